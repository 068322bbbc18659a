"""Import and export."""

from uuid import UUID

from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import redirect, render

from memorybase.access.caller import Caller
from memorybase.dashboard.door import dialog, page, posted
from memorybase.dashboard.forms.imports import ImportForm
from memorybase.memories.bases import with_counts
from memorybase.transfer import exporting
from memorybase.transfer.importing import start_import


@dialog
def upload(request: HttpRequest, caller: Caller) -> HttpResponse:
    bases = caller.bases().order_by("name")
    form = ImportForm(posted(request), request.FILES or None, bases=bases, initial=request.GET.dict())
    if form.is_valid():
        with form.showing_problems():
            file, into = form.cleaned_data["file"], form.destination()
            base = caller.base(into.base) if into.base else None
            job = start_import(caller, base, file.chunks(), filename=file.name, name=into.name)
            return redirect("dashboard:job", job.id)
    return render(request, "dialogs/import.html", {"form": form})


@page
def choose_export(request: HttpRequest, caller: Caller) -> HttpResponse:
    return render(request, "dialogs/export.html", {"bases": with_counts(caller.bases()).order_by("name")})


@page
def download(request: HttpRequest, caller: Caller, base_id: UUID) -> StreamingHttpResponse:
    base = caller.base(base_id)
    return exporting.download(base, caller.memories(base))
