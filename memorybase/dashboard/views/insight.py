"""The Insight page, over all bases or for one, and the misses on it."""

from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import Count, OuterRef, Subquery
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils.translation import gettext as _

from memorybase.access.caller import Caller
from memorybase.bases.models import MemoryBase
from memorybase.dashboard import status
from memorybase.dashboard.door import action, dialog, done, page, posted
from memorybase.dashboard.durations import in_words
from memorybase.dashboard.forms.insight import MissingForm
from memorybase.dashboard.paging import paged
from memorybase.inputs import parse
from memorybase.insight import feedback, misses
from memorybase.insight.models import Evaluation
from memorybase.insight.questions import Expecting
from memorybase.insight.spans import Span
from memorybase.insight.trends import trends
from memorybase.memories.remember import remember
from memorybase.retrieval.query import Found
from metrics.periods import STEPS
from metrics.recall import SUCCESS_ABOVE

_MISSES_SHOWN = 10


def _span(request: HttpRequest) -> Span:
    given = {name: request.GET[name] for name in Span.model_fields if request.GET.get(name)}
    return parse(Span, {"range": "day", **given}, from_text=True)


def _tab_of(base: MemoryBase) -> str:
    return reverse("dashboard:base-insight", args=[base.id])


def _tested(caller: Caller) -> list[tuple[Any, Evaluation | None]]:
    """Each base, with its last run at its own settings."""
    runs = Evaluation.objects.filter(base=OuterRef("id"), trial=False).order_by("-created_at")
    bases = (
        caller.bases()
        .annotate(asked=Count("questions"), run=Subquery(runs.values("id")[:1]))
        .order_by("name")
    )
    latest = Evaluation.objects.defer("outcomes", "alternatives").in_bulk(
        [base.run for base in bases if base.run]
    )
    return [(base, latest.get(base.run)) for base in bases]


@page
def overview(request: HttpRequest, caller: Caller, base_id: UUID | None = None) -> HttpResponse:
    base, period = caller.base(base_id) if base_id else None, _span(request).period()
    figures = trends(caller.among(base), period, by_type=base is None)
    points = [{**point, "start": datetime.fromisoformat(point["timestamp"])} for point in figures["buckets"]]
    context: dict[str, Any] = {
        "figures": figures,
        "busy_points": [point for point in points if point["total_retrievals"] or point["memories_added"]],
        "added": sum(point["memories_added"] for point in figures["buckets"]),
        "period": period,
        "ranges": list(STEPS),
        "steps": [(step.seconds, in_words(step.seconds)) for step in sorted(STEPS[period.range])],
        "success_above": SUCCESS_ABOVE,
        **status.caveats(list(caller.among(base))),
    }
    if base:
        return render(request, "insight/tab.html", status.of_tabs(caller, base) | context)
    tested = _tested(caller)
    names = {str(each.id): each.name for each, _run in tested}
    return render(request, "insight/page.html", context | {"tested": tested, "base_names": names})


@page
def missed(request: HttpRequest, caller: Caller, base_id: UUID | None = None) -> HttpResponse:
    """A request of its own, since grouping them takes the encoder."""
    base, span = caller.base(base_id) if base_id else None, _span(request)
    groups = misses.misses(caller.among(base), misses.MissFilters(range=span.range))
    shown = paged(request, groups, size=_MISSES_SHOWN)
    found = [misses.nearest(miss.base, miss.example) for miss in shown]
    context = {
        "base": base,
        "groups": shown,
        "rows": list(zip(shown, found, map(misses.is_found, found), strict=True)),
        "span": span,
        "success_above": SUCCESS_ABOVE,
    }
    return render(request, "insight/misses.html", context)


def _verdict(found: Found, memory_id: UUID) -> str:
    score = next((hit.score for hit in found.hits if hit.memory.id == memory_id), None)
    if score is None:
        return _("The search does not find it among its best yet. Ask why.")
    return _("The search now finds it, with a score of {score}.").format(score=f"{score:.2f}")


@dialog
def add_missing(request: HttpRequest, caller: Caller, base_id: UUID, retrieval_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    query = feedback.logged(caller, base, retrieval_id)
    form = MissingForm(posted(request), initial={"user_id": query.user_id, "keep": True})
    if form.is_valid():
        with form.showing_problems():
            [stored] = remember(base, [form.draft()], source="dashboard")
            if form.cleaned_data["keep"]:
                feedback.keep(base, query, Expecting(memory_ids=[stored.memory.id]))
            deed = _("Added the memory.") if stored.created else _("The base had this memory already.")
            return done(
                request, f"{deed} {_verdict(misses.nearest(base, query), stored.memory.id)}", _tab_of(base)
            )
    return render(request, "insight/add_missing.html", {"base": base, "form": form, "query": query})


@action
def keep(request: HttpRequest, caller: Caller, base_id: UUID, retrieval_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    expecting = parse(Expecting, {"memory_ids": request.POST.getlist("memory_id")})
    question = feedback.keep(base, feedback.logged(caller, base, retrieval_id), expecting).question
    waits = _("Kept as a test question. Say under Tests what should come back.")
    return done(request, _("Kept as a test question.") if question.expectations else waits, _tab_of(base))


@action
def dismiss(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    named = parse(misses.Dismissal, {"retrieval_ids": request.POST.get("retrieval_ids", "").split()})
    misses.dismiss(base, named.retrieval_ids)
    return done(request, _("Dismissed. It comes back if such a search misses again."), _tab_of(base))
