from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils.translation import gettext_lazy

from memorybase.access.caller import Caller, one
from memorybase.dashboard import status
from memorybase.dashboard.door import action, done, page
from memorybase.dashboard.paging import paged
from memorybase.inputs import parse
from memorybase.memories import review
from memorybase.memories.models import Decision

_OUTCOMES = {
    Decision.KEEP_BOTH: gettext_lazy("Kept both."),
    Decision.KEEP_NEW: gettext_lazy("Kept the new one. The old one is superseded."),
    Decision.KEEP_OLD: gettext_lazy("Kept the old one. The new one is superseded."),
}


@page
def listing(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    pairs = paged(request, review.open_reviews(caller, base).order_by("-created_at", "id"))
    context = {"pairs": pairs, "decisions": Decision.choices}
    return render(request, "review/page.html", status.of_tabs(caller, base) | context)


@action
def decide(request: HttpRequest, caller: Caller, base_id: UUID, review_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    pair = one(review.reviews(caller, base), "review", id=review_id)
    decision = parse(review.Verdict, {"decision": request.POST.get("decision")}).decision
    review.decide(base, pair, decision)
    return done(request, str(_OUTCOMES[decision]), reverse("dashboard:review", args=[base.id]))
