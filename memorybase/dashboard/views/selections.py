"""Changes the memories that were ticked in a base's list."""

from typing import NamedTuple
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext_lazy, ngettext_lazy, pgettext_lazy
from django_stubs_ext import StrOrPromise

from memorybase.access.caller import Caller
from memorybase.dashboard.door import dialog, done, posted
from memorybase.dashboard.forms.selections import BulkForm, MoveForm, TagForm, Ticked
from memorybase.dashboard.views.bases import page_of
from memorybase.errors import Invalid
from memorybase.jobs import queue
from memorybase.jobs.models import Job
from memorybase.memories.bulk import start_bulk

# A page of memories is done within this, and needs no dialog for its progress.
_QUICK_SECONDS = 2


class _Action(NamedTuple):
    form: type[BulkForm]
    button: StrOrPromise
    heading: StrOrPromise
    outcome: StrOrPromise


ACTIONS = {
    "tag": _Action(
        TagForm,
        pgettext_lazy("verb", "Tag"),
        ngettext_lazy("Tag {count:,} memory", "Tag {count:,} memories", "count"),
        ngettext_lazy("Tagged {count:,} memory.", "Tagged {count:,} memories.", "count"),
    ),
    "untag": _Action(
        TagForm,
        gettext_lazy("Untag"),
        ngettext_lazy("Untag {count:,} memory", "Untag {count:,} memories", "count"),
        ngettext_lazy("Untagged {count:,} memory.", "Untagged {count:,} memories.", "count"),
    ),
    "move": _Action(
        MoveForm,
        gettext_lazy("Move"),
        ngettext_lazy("Move {count:,} memory", "Move {count:,} memories", "count"),
        ngettext_lazy("Moved {count:,} memory.", "Moved {count:,} memories.", "count"),
    ),
    "archive": _Action(
        BulkForm,
        gettext_lazy("Archive"),
        ngettext_lazy("Archive {count:,} memory", "Archive {count:,} memories", "count"),
        ngettext_lazy("Archived {count:,} memory.", "Archived {count:,} memories.", "count"),
    ),
    "restore": _Action(
        BulkForm,
        gettext_lazy("Restore"),
        ngettext_lazy("Restore {count:,} memory", "Restore {count:,} memories", "count"),
        ngettext_lazy("Restored {count:,} memory.", "Restored {count:,} memories.", "count"),
    ),
    "delete": _Action(
        BulkForm,
        gettext_lazy("Delete"),
        ngettext_lazy("Delete {count:,} memory", "Delete {count:,} memories", "count"),
        ngettext_lazy("Deleted {count:,} memory.", "Deleted {count:,} memories.", "count"),
    ),
}


@dialog
def change(request: HttpRequest, caller: Caller, base_id: UUID, action: str) -> HttpResponse:
    base, data = caller.base(base_id), posted(request) or request.GET
    chosen = ACTIONS[action]
    form = chosen.form(posted(request))
    if isinstance(form, MoveForm):
        form.offer(caller.bases().exclude(id=base.id).order_by("name"))
    if not (data.get("ids") or "all" in data):
        raise Invalid.field("ids", "Tick some memories first.")
    ticked = Ticked.read(data, base)
    if form.is_valid():
        with form.showing_problems():
            job = queue.wait(start_bulk(caller, base, form.request(action, ticked)), _QUICK_SECONDS)
            if job.state != Job.State.SUCCEEDED or job.result["skipped"] or job.result["unchanged"]:
                return redirect("dashboard:job", job.id)
            return done(request, chosen.outcome.format(count=job.result["changed"]), page_of(base))
    context = {"base": base, "form": form, "action": action, "verb": chosen.button, "given": ticked.given}
    heading = chosen.heading.format(count=ticked.memories.count())
    return render(request, "dialogs/selection.html", context | {"heading": heading})
