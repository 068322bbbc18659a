"""Changes the memories that were ticked in a base's list."""

from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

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
# Each action's form, its button, and what is said once it is done.
ACTIONS = {
    "tag": (TagForm, "Tag", "Tagged"),
    "untag": (TagForm, "Untag", "Untagged"),
    "move": (MoveForm, "Move", "Moved"),
    "archive": (BulkForm, "Archive", "Archived"),
    "restore": (BulkForm, "Restore", "Restored"),
    "delete": (BulkForm, "Delete", "Deleted"),
}


@dialog
def change(request: HttpRequest, caller: Caller, base_id: UUID, action: str) -> HttpResponse:
    base, data = caller.base(base_id), posted(request) or request.GET
    kind, verb, past = ACTIONS[action]
    form = kind(posted(request))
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
            count = job.result["changed"]
            return done(request, f"{past} {count:,} {'memory' if count == 1 else 'memories'}.", page_of(base))
    context = {"base": base, "form": form, "action": action, "verb": verb, "given": ticked.given}
    return render(request, "dialogs/selection.html", context | {"count": ticked.memories.count()})
