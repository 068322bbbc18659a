"""Erasing and exporting one person's data. The id is posted, so it stays out of addresses and their logs."""

from uuid import UUID

from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import redirect, render

from memorybase.access.caller import Caller
from memorybase.dashboard.door import action, dialog, posted
from memorybase.dashboard.forms.privacy import WhomForm
from memorybase.inputs import parse
from memorybase.upkeep.erasure import start_erasure
from memorybase.upkeep.holdings import held
from memorybase.upkeep.person import Person, export_person


@dialog
def erase(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    form = WhomForm(posted(request))
    context: dict[str, object] = {"base": base, "form": form}
    if form.is_valid() and "back" not in request.POST:
        with form.showing_problems():
            whom = form.whom()
            if "confirmed" in request.POST:
                return redirect("dashboard:job", start_erasure(caller, base, whom).id)
            return render(request, "privacy/erase_confirm.html", context | {"held": held(base, whom)})
    return render(request, "privacy/erase_dialog.html", context)


@action
def export(request: HttpRequest, caller: Caller, base_id: UUID) -> StreamingHttpResponse:
    base = caller.base(base_id)
    return export_person(caller, base, parse(Person, {"user_id": request.POST.get("user_id", "")}))
