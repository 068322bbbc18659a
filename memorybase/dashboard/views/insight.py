"""The Insight page with its misses, the diagnosis of a search, and a base's test questions."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby
from operator import itemgetter
from typing import Any
from uuid import UUID

from django.db.models import Count, OuterRef, Subquery
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.template.defaultfilters import floatformat
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from memorybase.accounts.caller import Caller, get_or_404
from memorybase.core.errors import Invalid, NotFound, Problem
from memorybase.core.inputs import Id, Input, parse
from memorybase.core.messages import Message
from memorybase.dashboard import masking, status
from memorybase.dashboard.decorators import action_view, dialog_view, page_view
from memorybase.dashboard.forms import insight as forms
from memorybase.dashboard.shortcuts import finish_in_place, paginate, parse_query, post_data, translate
from memorybase.dashboard.templatetags.labels import format_duration
from memorybase.insight import evaluation, misses, questions
from memorybase.insight.diagnosis import Diagnosis, diagnose, diagnose_deleted
from memorybase.insight.misses import SearchReplay
from memorybase.insight.models import Evaluation
from memorybase.insight.questions import Expectations
from memorybase.insight.schemas import serialize_outcomes
from memorybase.insight.trends import PeriodRequest, compute_trends
from memorybase.jobs.models import Job
from memorybase.memories.bases import set_search_config
from memorybase.memories.models import Memory, MemoryBase
from memorybase.memories.strategies import Config
from memorybase.memories.write import remember
from memorybase.portability import question_files
from memorybase.portability.readers.source import TextEncoding
from metrics.recall import STEPS, SUCCESS_ABOVE, TimeRange, is_success, round_half_up

_RUNS_SHOWN = 8
_SCOPE = ("user_id", "agent_id", "all_users")


@page_view
def insight_overview(request: HttpRequest, caller: Caller, base_id: UUID | None = None) -> HttpResponse:
    """The Insight page over all bases, or the Insight tab of one."""
    base = caller.base(base_id) if base_id else None
    period = parse_query(request, PeriodRequest, range="day").period()
    figures = compute_trends(caller.select_bases(base), period, by_type=base is None)
    points = [{**point, "start": datetime.fromisoformat(point["timestamp"])} for point in figures["buckets"]]
    context: dict[str, Any] = {
        "figures": figures,
        "busy_points": [point for point in points if point["total_retrievals"] or point["memories_added"]],
        "stored": figures["buckets"][-1]["memories"],
        "set_aside": figures["buckets"][-1]["memories"] - figures["active_memories"],
        "added": sum(point["memories_added"] for point in figures["buckets"]),
        "period": period,
        "ranges": list(STEPS),
        "steps": [(step.seconds, format_duration(step.seconds)) for step in sorted(STEPS[period.range])],
        "success_above": SUCCESS_ABOVE,
        **status.score_caveats(list(caller.select_bases(base))),
    }
    if base:
        return render(request, "insight/tab.html", status.tabs_context(caller, base) | context)
    # Each base, with its last run of test questions that was not a trial.
    runs = Evaluation.objects.filter(base=OuterRef("id"), trial=False).order_by("-created_at")
    bases = caller.bases().annotate(asked=Count("questions"), run=Subquery(runs.values("id")[:1]))
    bases = bases.order_by("name")
    run_ids = [each.run for each in bases if each.run]
    latest = Evaluation.objects.defer("outcomes", "alternatives").in_bulk(run_ids)
    tested = [(each, latest.get(each.run)) for each in bases]
    names = {str(each.id): each.name for each in bases}
    return render(request, "insight/page.html", context | {"tested": tested, "base_names": names})


def _miss_row(miss: misses.Miss) -> dict[str, Any]:
    """Returns what `insight/miss.html` needs.

    `scopes` has a search of each scope, and whether all of that scope's searches have a likely match now.
    """
    by_scope: defaultdict[object, list[misses.ReplayedWording]] = defaultdict(list)
    for each in miss.checked:
        by_scope[each.latest.user_id, each.latest.agent_id, bool(each.latest.all_users)].append(each)
    return {
        "miss": miss,
        "scopes": [(own[0].latest, all(each.found_now for each in own)) for own in by_scope.values()],
        "found": sum(each.found_now for each in miss.checked),
        "still_missed": next((each.latest for each in miss.checked if not each.found_now), miss.example),
        "unhelpful": any(is_success(each.latest.best_score) for each in miss.checked),
        "inexact": not all(each.exact for each in miss.checked),
        "nearest": misses.nearest_memories(miss.base, miss.example),
    }


@page_view
def miss_list(request: HttpRequest, caller: Caller, base_id: UUID | None = None) -> HttpResponse:
    """The list of misses. The page loads it separately, since grouping them takes the encoder."""
    base = caller.base(base_id) if base_id else None
    span = parse_query(request, PeriodRequest, range="day")
    groups = misses.list_misses(caller.select_bases(base), misses.MissFilters(range=span.range))
    shown = paginate(request, groups, size=10)
    rows = [_miss_row(miss) for miss in shown]
    context = {"base": base, "groups": shown, "rows": rows, "span": span, "success_above": SUCCESS_ABOVE}
    return render(request, "insight/misses.html", context)


def _range_shown(request: HttpRequest) -> TimeRange:
    """Returns the range of the page whose button was pressed. It says which searches a miss stands for."""
    name = request.POST.get("range") or request.GET.get("range") or "month"
    return parse(PeriodRequest, {"range": name}).range


def _describe_effect(miss: misses.Miss, memory: Memory) -> tuple[str, bool]:
    """Says what the searches of a miss do with a new memory, and whether it is a likely match for all."""
    if not miss.base.is_active:
        return _("The base is inactive, so agents cannot search it."), False
    scores = [next((hit.score for hit in each.hits if hit.memory == memory), None) for each in miss.checked]
    found = sum(map(is_success, scores))
    score = max(scores, key=lambda each: each or 0, default=None)
    if miss.unchecked:
        verdict = _("It is a likely match for {found} of the latest {total} different searches.")
    elif len(scores) > 1 and found == len(scores):
        verdict = _("All {total} different searches now find it.")
    elif len(scores) > 1:
        verdict = _(
            "It is a likely match for {found} of the {total} different searches. The rest still miss it."
        )
    elif found:
        verdict = _("The search now finds it, with a score of {score}.")
    elif score is None:
        verdict = _("The search does not return it. Ask why.")
    else:
        verdict = _("The search returns it with a score of {score}, but a likely match scores above {bar}.")
    verdict = verdict.format(found=found, total=len(scores), score=floatformat(score, 2), bar=SUCCESS_ABOVE)
    if not all(each.exact for each in miss.checked):
        verdict += " " + _("The log lacks some of the search’s filters, so the agent may get less.")
    return verdict, found == len(scores)


@dialog_view
def miss_add_memory(request: HttpRequest, caller: Caller, base_id: UUID, retrieval_id: UUID) -> HttpResponse:
    """Adds the memory that a miss should have found, and says whether its searches find it now."""
    base = caller.base(base_id)
    miss = misses.get_miss(base, misses.get_logged_query(caller, base, retrieval_id), _range_shown(request))
    form = forms.MissingMemoryForm(post_data(request), miss, _range_shown(request))
    if form.is_valid():
        with form.catch_problems():
            [stored] = remember(base, [form.to_draft()], source="dashboard", only_new=True)
            verdict, is_fixed = _describe_effect(miss, stored.memory)
            message = _("Added the memory.") + " " + verdict
            try:
                if form.cleaned_data["keep"]:
                    misses.save_miss_as_questions(miss, Expectations(memory_ids=[stored.memory.id]))
            except Problem as problem:
                error = problem.detail
                if isinstance(problem, Invalid):
                    error = next(iter(problem.fields.values()))[0]
                message += " " + _("No test question was kept.") + " " + translate(error)
                is_fixed = False
            return finish_in_place(request, message, "dashboard:base-insight", base.id, warn=not is_fixed)
    context = {"base": base, "form": form, "miss": miss, "query": miss.example}
    return render(request, "insight/add_missing.html", context)


@action_view
def miss_keep(request: HttpRequest, caller: Caller, base_id: UUID, retrieval_id: UUID) -> HttpResponse:
    """Saves a miss as test questions."""
    base = caller.base(base_id)
    expecting = parse(Expectations, {"memory_ids": request.POST.getlist("memory_id")})
    miss = misses.get_miss(base, misses.get_logged_query(caller, base, retrieval_id), _range_shown(request))
    kept = misses.save_miss_as_questions(miss, expecting)
    message = ngettext(
        "Kept as {count} test question.", "Kept as {count} test questions, one for each scope.", len(kept)
    ).format(count=len(kept))
    if not all(saved.question.expectations for saved in kept):
        message += " " + _("Say under Tests what should come back.")
    return finish_in_place(request, message, "dashboard:base-insight", base.id)


@action_view
def miss_dismiss(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    named = parse(misses.Dismissal, {"retrieval_ids": request.POST.get("retrieval_ids", "").split()})
    misses.dismiss_misses(base, named.retrieval_ids)
    message = _("Dismissed. It comes back if such a search misses again.")
    return finish_in_place(request, message, "dashboard:base-insight", base.id)


class _DiagnosisLink(Input):
    miss: Id | None = None
    question: Id | None = None


@dataclass(frozen=True)
class _DiagnosisOrigin:
    """What a diagnosis was opened on: the form's values, and a miss's search or a question's memory."""

    initial: dict[str, Any] = field(default_factory=dict)
    replay: SearchReplay | None = None
    memory_id: str | None = None


def _diagnosis_origin(request: HttpRequest, caller: Caller, base: MemoryBase) -> _DiagnosisOrigin:
    """Reads the miss or the test question that the link to the dialog names, if any."""
    sent = post_data(request) or request.GET
    given = {name: sent[name] for name in _DiagnosisLink.model_fields if sent.get(name)}
    link = parse(_DiagnosisLink, given, from_text=True)
    if link.miss:
        query = misses.get_logged_query(caller, base, link.miss)
        masking.log_read_in_form(base, query)
        scope = {name: getattr(query, name) for name in _SCOPE}
        return _DiagnosisOrigin(given | scope | {"query": query.text}, replay=SearchReplay.from_log(query))
    if not link.question:
        return _DiagnosisOrigin()
    question = get_or_404(base.questions.all(), Message("question"), id=link.question)
    masking.log_read_in_form(base, question)
    initial = given | {name: getattr(question, name) for name in ("query", *_SCOPE)}
    memory_ids, texts = evaluation.unmet_expectations(base, question)
    if not (memory_ids or texts):
        memory_ids, texts = question.memory_ids, question.expected
    if texts or not memory_ids:
        return _DiagnosisOrigin(initial | {"expected": next(iter(texts), "")})
    for memory in base.memories.filter(id=memory_ids[0]):
        masking.log_read_in_form(base, memory)
        initial["expected"] = memory.content
    return _DiagnosisOrigin(initial, memory_id=memory_ids[0])


@dialog_view
def diagnose_search(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    """The dialog that says why a search did not return something."""
    base = caller.base(base_id)
    origin = _diagnosis_origin(request, caller, base)
    form = forms.DiagnosisForm(post_data(request), initial=origin.initial)
    form.fields["expected" if form.initial else "query"].widget.attrs["autofocus"] = not form.is_bound
    found: Diagnosis | None = None
    replay = origin.replay
    if form.is_valid():
        # In another scope it is no longer the agent's search, whose filters may name the user.
        if any(map(form.field_changed, _SCOPE)):
            replay = None
        linked_id = None if form.field_changed("expected") else origin.memory_id
        memory_id = request.POST.get("memory_id") or linked_id
        with form.catch_problems():
            if replay:
                options = replay.request.model_dump(mode="json", exclude_defaults=True)
                found = diagnose(base, form.to_request(memory_id, options), replay.max_sensitivity)
            else:
                found = diagnose(base, form.to_request(memory_id, {}))
    elif origin.memory_id and "expected" not in origin.initial:
        # The memory is gone, so there is no text to ask about.
        found = diagnose_deleted(base, UUID(origin.memory_id))
    row = found.trace.row if found and found.trace else None
    context = {"base": base, "form": form, "found": found, "job": row if isinstance(row, Job) else None}
    context |= {"replay": replay, "success_above": SUCCESS_ABOVE}
    return render(request, "insight/diagnosis.html", context)


@page_view
def question_list(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    runs, asked = base.evaluations.order_by("-created_at"), base.questions.order_by("-row")
    own = list(runs.filter(trial=False)[:2])
    latest = own[0] if own else None
    # The latest run's recall at other settings: a row for each limit.
    grid = []
    for limit, cells in groupby(latest.alternatives if latest else [], itemgetter("limit")):
        gains = [{**cell, "gain": round_half_up(cell["recall"] - own[0].recall, 1)} for cell in cells]
        grid.append((limit, gains))
    ran = serialize_outcomes(latest) if latest else []
    outcomes = {each["question"]: each for each in ran if not each["edited_since"]}
    failing = [question_id for question_id, each in outcomes.items() if each["found"] < each["expected"]]
    only_failing = request.GET.get("show") == "failing"
    shown = paginate(request, asked.filter(id__in=failing) if only_failing else asked)
    named = {memory_id for question in shown for memory_id in question.memory_ids}
    memories = {str(memory.id): memory for memory in base.memories.filter(id__in=named)}
    context = {
        "runs": runs.defer("outcomes", "alternatives")[:_RUNS_SHOWN],
        "latest": latest,
        "change": round_half_up(own[0].recall - own[1].recall, 1) if own[1:] else None,
        "grid": grid,
        "questions": shown,
        "rows": [(q, outcomes.get(str(q.id)), [memories.get(id_) for id_ in q.memory_ids]) for q in shown],
        "failing": asked.filter(id__in=failing).count(),
        "only_failing": only_failing,
        "edited": len(ran) - len(outcomes),
    }
    return render(request, "questions/page.html", status.tabs_context(caller, base) | context)


@dialog_view
def question_add(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    base, form = caller.base(base_id), forms.QuestionForm(post_data(request))
    if form.is_valid():
        with form.catch_problems():
            is_new = questions.save_question(base, form.to_request()).created
            message = _("Added the question.") if is_new else _("Added to the question with this query.")
            return finish_in_place(request, message, "dashboard:questions", base.id)
    return render(request, "questions/dialog.html", {"form": form})


@dialog_view
def question_edit(request: HttpRequest, caller: Caller, base_id: UUID, question_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    question = get_or_404(base.questions.all(), Message("question"), id=question_id)
    form = forms.QuestionForm(post_data(request), question)
    if form.is_valid():
        with form.catch_problems():
            questions.edit_question(base, question, form.to_edit())
            return finish_in_place(request, _("Saved the question."), "dashboard:questions", base.id)
    masking.log_read_in_form(base, question)
    return render(request, "questions/dialog.html", {"form": form, "question": question})


@dialog_view
def question_delete(request: HttpRequest, caller: Caller, base_id: UUID, question_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    question = get_or_404(base.questions.all(), Message("question"), id=question_id)
    if request.method == "POST":
        questions.delete_question(base, question)
        return finish_in_place(request, _("Deleted the question."), "dashboard:questions", base.id)
    return render(request, "questions/delete.html", {"base": base, "question": question})


@dialog_view
def question_import(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    base, form = caller.base(base_id), forms.QuestionFileForm(post_data(request), request.FILES or None)
    if form.is_valid():
        with form.catch_problems():
            encoding = parse(TextEncoding, {"encoding": form.cleaned_data["encoding"] or None}).encoding
            counts = question_files.import_questions(base, form.cleaned_data["file"].chunks(), encoding)
            message = _("Questions: {imported:,} new, {extended:,} extended, {duplicates:,} known already.")
            if counts["encoding"] != "utf-8":
                message += " " + _("The file was read as {encoding}.")
            if ignored := ", ".join(counts["ignored"]):
                message += " " + _("These columns were passed over: {names}.")
            message = message.format(**counts, names=ignored)
            return finish_in_place(request, message, "dashboard:questions", base.id)
    return render(request, "questions/import.html", {"form": form})


@action_view
def evaluation_start(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    return redirect("dashboard:job", evaluation.start_evaluation(caller.base(base_id), evaluation.Trial()).id)


@dialog_view
def evaluation_apply(
    request: HttpRequest, caller: Caller, base_id: UUID, evaluation_id: UUID
) -> HttpResponse:
    """Gives the base a limit and a threshold that a run tried."""
    base = caller.base(base_id)
    run = get_or_404(base.evaluations.all(), Message("run"), id=evaluation_id)
    given = post_data(request) or request.GET
    for other in run.alternatives:
        if all(str(other[name]) == given.get(name) for name in ("limit", "threshold")):
            break
    else:
        raise NotFound(Message("The run did not try this limit and threshold."))
    if request.method == "POST":
        set_search_config(base, Config(max_memories=other["limit"], similarity_threshold=other["threshold"]))
        message = _("Applied. Run the tests again to see it.")
        return finish_in_place(request, message, "dashboard:questions", base.id)
    return render(request, "questions/apply.html", {"base": base, "run": run, "other": other})
