"""The dialog that follows a job, and its buttons."""

from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _

from memorybase.accounts.caller import Caller
from memorybase.dashboard.decorators import action_view, page_view
from memorybase.dashboard.shortcuts import finish_in_place
from memorybase.erasure import erase, upkeep
from memorybase.insight import evaluation
from memorybase.jobs import queue
from memorybase.memories import bulk
from memorybase.memories.bases import PROTECT_KIND
from memorybase.portability.imports import start, undo
from memorybase.portability.imports.results import job_for_display

# The kinds of job that remove text, where the others store it.
_REMOVING = {PROTECT_KIND, upkeep.KIND, erase.KIND}
# The kinds that are started from the page that shows what they did, and so need no link to the base.
_IN_PLACE = {evaluation.JOB_KIND, bulk.KIND}


@page_view
def job_detail(request: HttpRequest, caller: Caller, job_id: UUID) -> HttpResponse:
    job = caller.job(job_id)
    if job.kind == start.PREVIEW_KIND:
        return redirect("dashboard:preview", job.id)
    job = job_for_display(job, caller)
    context = {"job": job, "removes": job.kind in _REMOVING, "undoable": undo.undo_refusal(job) is None}
    return render(request, "dialogs/job.html", context | {"in_place": job.kind in _IN_PLACE})


@action_view
def job_retry(request: HttpRequest, caller: Caller, job_id: UUID) -> HttpResponse:
    queue.retry_job(caller.job(job_id))
    return finish_in_place(request, _("Trying again."), "dashboard:job", job_id)


@action_view
def job_cancel(request: HttpRequest, caller: Caller, job_id: UUID) -> HttpResponse:
    job = queue.cancel_job(caller.job(job_id))
    if job.kind == start.IMPORT_KIND and not job.error:
        # Its dialog stays open, with the choice to carry on or to undo.
        return redirect("dashboard:job", job.id)
    partly = job.kind in _REMOVING
    message = _("Stopped. It is only partly done.") if partly else _("Stopped. What was stored so far stays.")
    return finish_in_place(request, message, "dashboard:job", job_id)
