"""Erasing and exporting one person's data. The id is posted, so it stays out of addresses and their logs."""

from collections import Counter
from uuid import UUID

from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import redirect, render

from memorybase.access.caller import Caller
from memorybase.bases.models import MemoryBase, MemoryVersion
from memorybase.dashboard.door import action, dialog, posted
from memorybase.dashboard.forms.privacy import WhomForm
from memorybase.inputs import parse
from memorybase.sessions.models import Action
from memorybase.upkeep.erasure import Whom, start_erasure
from memorybase.upkeep.holdings import FIGURES, HOLDINGS, scoped
from memorybase.upkeep.person import Person, export_person

# These go with their parents, so they are no holdings of their own.
_CHILDREN = (scoped(MemoryVersion, "memory__"), scoped(Action, "session__"))


def _held(base: MemoryBase, whom: Whom) -> dict[str, int]:
    """By the names that the receipt will use."""
    counts = Counter[str]()
    for rows_of in (*(holding.rows for holding in HOLDINGS), *_CHILDREN):
        rows = rows_of(base, whom)
        if figure := FIGURES.get(rows.model._meta.label):
            counts[figure] += rows.count()
    return dict(+counts)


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
            return render(request, "privacy/erase_confirm.html", context | {"held": _held(base, whom)})
    return render(request, "privacy/erase_dialog.html", context)


@action
def export(request: HttpRequest, caller: Caller, base_id: UUID) -> StreamingHttpResponse:
    base = caller.base(base_id)
    return export_person(caller, base, parse(Person, {"user_id": request.POST.get("user_id", "")}))
