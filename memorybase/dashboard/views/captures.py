"""A base's Captures and Review tabs, and trials of strategies, which are captures that store nothing."""

from contextlib import suppress
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from memorybase.accounts.caller import Caller, get_or_404, require_active_base
from memorybase.capture import review, start
from memorybase.capture.models import Decision
from memorybase.core.errors import Conflict
from memorybase.core.inputs import parse
from memorybase.core.messages import Message
from memorybase.dashboard import status
from memorybase.dashboard.decorators import action_view, page_view
from memorybase.dashboard.forms.bases import TrialForm
from memorybase.dashboard.shortcuts import finish_in_place, paginate
from memorybase.jobs import queue

_DECISION_MESSAGES = {
    Decision.KEEP_BOTH: gettext_lazy("Kept both."),
    Decision.KEEP_NEW: gettext_lazy("Kept the new one. The old one is superseded."),
    Decision.KEEP_OLD: gettext_lazy("Kept the old one. The new one is superseded."),
}
# Most trials end within this, and then need no polling.
_TRIAL_SECONDS = 1


@page_view
def capture_list(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    only_failed = request.GET.get("state") == "failed"
    rows = status.failed_captures(caller) if only_failed else status.capture_jobs(caller)
    jobs = paginate(request, rows.filter(base=base).order_by("-created_at"))
    context = {"jobs": jobs, "only_failed": only_failed, "running": any(job.is_open for job in jobs)}
    return render(request, "captures/page.html", status.tabs_context(caller, base) | context)


@action_view
def capture_retry_all(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    require_active_base(base)
    for job in status.failed_captures(caller).filter(base=base):
        # An agent may have retried it meanwhile.
        with suppress(Conflict):
            queue.retry_job(job)
    return finish_in_place(request, _("Trying them again."), "dashboard:captures", base.id)


@action_view
def trial_start(request: HttpRequest, caller: Caller, base_id: UUID | None = None) -> HttpResponse:
    """Tries the strategies of a base's dialog. There is no base while the dialog creates one."""
    base = caller.base(base_id) if base_id else None
    form, job = TrialForm(request.POST), None
    if form.is_valid():
        with form.catch_problems():
            job = queue.wait(start.start_trial(caller.account_id, base, form.to_request()), _TRIAL_SECONDS)
    return render(request, "captures/trial.html", {"form": form, "job": job})


@page_view
def trial_detail(request: HttpRequest, caller: Caller, job_id: UUID) -> HttpResponse:
    """The progress or the result of a trial, which the dialog polls for."""
    job = get_or_404(caller.jobs(), Message("trial"), id=job_id, kind=start.KIND)
    return render(request, "captures/trial.html", {"job": job})


@page_view
def review_list(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    pairs = paginate(request, review.open_reviews(caller, base).order_by("-created_at", "id"))
    context = {"pairs": pairs, "decisions": Decision.choices}
    return render(request, "review/page.html", status.tabs_context(caller, base) | context)


@action_view
def review_decide(request: HttpRequest, caller: Caller, base_id: UUID, review_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    pair = get_or_404(review.readable_reviews(caller, base), Message("review"), id=review_id)
    decision = parse(review.Verdict, {"decision": request.POST.get("decision")}).decision
    review.decide_review(base, pair, decision)
    return finish_in_place(request, str(_DECISION_MESSAGES[decision]), "dashboard:review", base.id)
