from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from memorybase.access.caller import Caller
from memorybase.dashboard.door import action, done, page
from memorybase.insight import evaluating
from memorybase.memories import bulk, retrying
from memorybase.memories.bases import PROTECT
from memorybase.transfer import importing, undoing
from memorybase.upkeep import erasure, running

# These take text away, where the other kinds store it.
_TITLES = {PROTECT: "Protection", running.KIND: "Upkeep", erasure.KIND: "Erasure"}
# These are started from the page that shows what they did.
_IN_PLACE = {evaluating.KIND: "Test run", bulk.KIND: "Change"}


@page
def detail(request: HttpRequest, caller: Caller, job_id: UUID) -> HttpResponse:
    job = caller.job(job_id)
    if job.kind == importing.PREVIEW:
        return redirect("dashboard:preview", job.id)
    context = {"job": job, "title": _TITLES.get(job.kind), "undoable": undoing.why_not(job) is None}
    return render(request, "dialogs/job.html", context | {"in_place": _IN_PLACE.get(job.kind)})


@action
def retry(request: HttpRequest, caller: Caller, job_id: UUID) -> HttpResponse:
    retrying.retry(caller.job(job_id))
    return done(request, "Trying again.", reverse("dashboard:job", args=[job_id]))


@action
def cancel(request: HttpRequest, caller: Caller, job_id: UUID) -> HttpResponse:
    job = retrying.cancel(caller.job(job_id))
    if job.kind == importing.KIND and not job.error:
        # Its dialog stays open, with the choice to carry on or to undo.
        return redirect("dashboard:job", job.id)
    outcome = "It is only partly done." if job.kind in _TITLES else "What was stored so far stays."
    return done(request, f"Stopped. {outcome}", reverse("dashboard:job", args=[job_id]))
