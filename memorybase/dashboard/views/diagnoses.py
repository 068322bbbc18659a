from typing import Any
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from memorybase.access.caller import Caller, one
from memorybase.bases.models import MemoryBase
from memorybase.dashboard import masking
from memorybase.dashboard.door import dialog, posted, queried
from memorybase.dashboard.forms.insight import DiagnosisForm
from memorybase.inputs import Id, Input
from memorybase.insight import feedback
from memorybase.insight.diagnosis.diagnosing import diagnose
from memorybase.insight.models import Question
from memorybase.jobs.models import Job
from memorybase.memories.models import LoggedQuery
from metrics.recall import SUCCESS_ABOVE


class _Origin(Input):
    miss: Id | None = None
    question: Id | None = None


def _opened_on(request: HttpRequest, caller: Caller, base: MemoryBase) -> dict[str, Any]:
    """A miss or a test question fills the form in."""
    origin = queried(request, _Origin)
    row: LoggedQuery | Question
    if origin.miss:
        row = feedback.logged(caller, base, origin.miss)
        texts = {"query": row.text}
    elif origin.question:
        row = one(base.questions.all(), "question", id=origin.question)
        memories = [] if row.expected else list(base.memories.filter(id__in=row.memory_ids)[:1])
        for memory in memories:
            masking.put_in_form(base, memory)
        texts = {
            "query": row.query,
            "expected": next(iter(row.expected or [m.content for m in memories]), ""),
        }
    else:
        return {}
    masking.put_in_form(base, row)
    return texts | {name: getattr(row, name) for name in ("user_id", "agent_id", "all_users")}


@dialog
def ask_why(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    form, found = DiagnosisForm(posted(request), initial=_opened_on(request, caller, base)), None
    form.fields["expected" if form.initial else "query"].widget.attrs["autofocus"] = not form.is_bound
    if form.is_valid():
        with form.showing_problems():
            found = diagnose(base, form.request(request.POST.get("memory_id")))
    row = found.trace.row if found and found.trace else None
    context = {"base": base, "form": form, "found": found, "job": row if isinstance(row, Job) else None}
    return render(request, "insight/diagnosis.html", context | {"success_above": SUCCESS_ABOVE})
