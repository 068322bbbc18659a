from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse

from memorybase.access.caller import Caller
from memorybase.bases.models import MemoryBase
from memorybase.dashboard.door import action, dialog, done, leave, page, posted
from memorybase.dashboard.forms.bases import MemoryBaseForm, StrategyForm
from memorybase.inputs import parse
from memorybase.memories.bases import BaseEdit, create_base, delete_base, edit_base
from strategies.models import MemoryStrategy


def page_of(base: MemoryBase) -> str:
    return reverse("dashboard:base", args=[base.id])


@dialog
def create(request: HttpRequest, caller: Caller) -> HttpResponse:
    form = MemoryBaseForm(posted(request))
    if form.is_valid():
        with form.showing_problems():
            base = create_base(caller.account_id, form.request())
            return done(request, f"Created “{base.name}”.", reverse("dashboard:home"))
    return render(request, "dialogs/base.html", {"form": form})


@dialog
def edit(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    form = MemoryBaseForm(posted(request), base)
    if not form.is_bound and "embedding" in request.GET:
        form.initial["embedding"] = request.GET["embedding"]
    if form.is_valid():
        with form.showing_problems():
            return done(request, f"Saved “{edit_base(base, form.edit()).name}”.", page_of(base))
    return render(request, "dialogs/base.html", {"form": form, "base": base})


@page
def strategy_row(request: HttpRequest, caller: Caller) -> HttpResponse:
    """One more row for the base's dialog. Nothing is stored until the dialog is saved."""
    row = StrategyForm.showing(MemoryStrategy(type=request.GET.get("type", "")))
    return render(request, "dialogs/strategy_row.html", {"row": row, "added": True})


@action
def switch(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    base = edit_base(caller.base(base_id), parse(BaseEdit, {"status": request.POST.get("status")}))
    return done(request, f"“{base.name}” is now {base.status}.", page_of(base))


@dialog
def delete(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    if request.method == "POST":
        delete_base(base)
        return leave(request, f"Deleted “{base.name}”.", reverse("dashboard:home"))
    return render(request, "dialogs/delete_base.html", {"base": base})
