"""The routes for a base as a whole: its settings, strategies, hosted copy, upkeep and erasure."""

import time
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.http import StreamingHttpResponse
from django.utils import timezone
from pydantic import Field
from typing_extensions import TypedDict

from memorybase.accounts.accounts import require_administrator
from memorybase.accounts.caller import Caller, get_or_404
from memorybase.api.endpoint import Endpoint, Operation, Wait, wait_for_job
from memorybase.api.pagination import Page, Paging, paginate, paginate_list
from memorybase.api.schemas import BaseBody, StrategyBody, serialize_base, serialize_strategy
from memorybase.core.errors import NotFound
from memorybase.core.inputs import Input
from memorybase.engine.adapter import engine_for
from memorybase.erasure import preview, upkeep
from memorybase.erasure.erase import EraseRequest, erase_base, start_erasure
from memorybase.erasure.models import Report
from memorybase.erasure.people import Person, export_person
from memorybase.jobs.models import Job
from memorybase.memories.bases import (
    BaseEdit,
    BaseRequest,
    annotate_counts,
    create_base,
    edit_base,
    protecting_job,
    set_search_config,
)
from memorybase.memories.models import MemoryBase
from memorybase.memories.reembed import reembedding_job
from memorybase.memories.schemas import TimeText, format_time
from memorybase.memories.strategies import (
    Config,
    StrategyEdit,
    StrategyRequest,
    add_strategy,
    delete_strategy,
    edit_strategy,
)
from memorybase.portability.imports.start import Options, start_pull
from strategies.models import MemoryStrategy
from strategies.templates import TEMPLATES, Template


def _serialize_with_counts(caller: Caller, base_id: UUID) -> BaseBody:
    """Reads the base again, for its count of memories."""
    return serialize_base(get_or_404(annotate_counts(caller.bases()), "base", id=base_id))


class Bases(Endpoint):
    @Operation("List the bases", "read", layers=())
    def get(self, query: Paging) -> Page[BaseBody]:
        return paginate(self.request, query, annotate_counts(self.caller.bases()), serialize_base)

    @Operation("Create a base", "manage", status=201)
    def post(self, body: BaseRequest) -> BaseBody:
        """Without `strategies`, it gets facts, user preferences and summarization."""
        self.caller.require_whole_account()
        return _serialize_with_counts(self.caller, create_base(self.caller.account_id, body).id)


class Base(Endpoint):
    @Operation("Get a base", "read", layers=())
    def get(self, base: MemoryBase) -> BaseBody:
        return _serialize_with_counts(self.caller, base.id)

    @Operation("Edit a base", "manage")
    def patch(self, base: MemoryBase, body: BaseEdit, query: Wait) -> BaseBody:
        """Another `embedding` starts `embedding_job`. Until that ends, searches use `active_embedding`.

        Another `sensitive_data` starts `sensitive_data_job`. What that redacts cannot be brought back.
        """
        self.caller.require_whole_base()
        base = edit_base(base, body)
        deadline = time.monotonic() + query.wait
        for job in filter(None, [reembedding_job(base), protecting_job(base)]):
            with suppress(NotFound):
                wait_for_job(job, max(deadline - time.monotonic(), 0))
        return _serialize_with_counts(self.caller, base.id)

    @Operation("Delete a base, with all that it holds", "manage")
    def delete(self, base: MemoryBase) -> None:
        self.caller.require_whole_base()
        erase_base(base)


class Configure(Endpoint):
    @Operation("Set a limit or a threshold on a base and all its strategies", "manage")
    def post(self, base: MemoryBase, body: Config) -> BaseBody:
        """Searches then get what a run of the test questions showed for those figures."""
        self.caller.require_whole_base()
        set_search_config(base, body)
        return _serialize_with_counts(self.caller, base.id)


def _get_strategy(base: MemoryBase, strategy_id: UUID) -> MemoryStrategy:
    return get_or_404(base.strategies.all(), "strategy", id=strategy_id)


class Strategies(Endpoint):
    tag = "strategies"

    @Operation("List a base's strategies", "read")
    def get(self, base: MemoryBase, query: Paging) -> Page[StrategyBody]:
        strategies = base.strategies.all()
        return paginate(self.request, query, strategies, serialize_strategy, order=("created_at", "id"))

    @Operation("Add a strategy", "manage", status=201)
    def post(self, base: MemoryBase, body: StrategyRequest) -> StrategyBody:
        self.caller.require_whole_base()
        return serialize_strategy(add_strategy(base, body))


class Strategy(Endpoint):
    tag = "strategies"

    @Operation("Get a strategy", "read")
    def get(self, base: MemoryBase, strategy_id: UUID) -> StrategyBody:
        return serialize_strategy(_get_strategy(base, strategy_id))

    @Operation("Edit a strategy", "manage")
    def patch(self, base: MemoryBase, strategy_id: UUID, body: StrategyEdit) -> StrategyBody:
        self.caller.require_whole_base()
        return serialize_strategy(edit_strategy(base, _get_strategy(base, strategy_id), body))

    @Operation("Delete a strategy, and keep its memories", "manage")
    def delete(self, base: MemoryBase, strategy_id: UUID) -> None:
        self.caller.require_whole_base()
        delete_strategy(base, _get_strategy(base, strategy_id))


class TemplateStrategyBody(TypedDict):
    type: str
    prompt: str | None


class TemplateBody(TypedDict):
    id: str
    name: str
    description: str
    strategies: list[TemplateStrategyBody]


def _serialize_template(template: Template) -> TemplateBody:
    return {
        "id": template.id,
        "name": template.name,
        "description": template.description,
        "strategies": [{"type": kind, "prompt": prompt} for kind, prompt in template.strategies],
    }


class Templates(Endpoint):
    tag = "templates"

    @Operation("List the templates that a base can start from", "read", layers=())
    def get(self, query: Paging) -> Page[TemplateBody]:
        return paginate_list(self.request, query, list(TEMPLATES.values()), _serialize_template, key="id")


class FaultBody(TypedDict):
    code: str
    detail: str
    since: TimeText | None


class StandingBody(TypedDict):
    fault: FaultBody | None
    waiting: int
    rejected: int
    reconciled_at: TimeText | None


class ReconcileRequest(Input):
    move: bool = Field(
        False, description="Send the base to the project of the present key. For administrators."
    )


class Standing(Endpoint):
    tag = "hosted"

    @Operation("How a hosted base stands with mem0's service", "read")
    def get(self, base: MemoryBase) -> StandingBody:
        status = engine_for(base).status()
        fault: FaultBody | None = None
        if found := status.fault:
            fault = {"code": found.code, "detail": found.detail, "since": format_time(found.since)}
        return {
            "fault": fault,
            "waiting": status.waiting,
            "rejected": status.rejected,
            "reconciled_at": format_time(status.reconciled_at),
        }


class Reconcile(Endpoint):
    tag = "hosted"

    @Operation("Compare a hosted base with mem0's copy, and mend both", "manage")
    def post(self, base: MemoryBase, body: ReconcileRequest) -> Job:
        self.caller.require_whole_base()
        if body.move:
            require_administrator(self.caller.account_id, "move a base to another mem0 project")
        return engine_for(base).start_reconcile(move=body.move)


class Pull(Endpoint):
    tag = "hosted"

    @Operation("Import the operator's mem0 project into a base", "manage")
    def post(self, base: MemoryBase, body: Options) -> Job:
        """For administrators. Rows that belong to any base are skipped."""
        return start_pull(self.caller, base, body)


class ReportBody(TypedDict):
    scheduled: bool
    created_at: TimeText
    finished_at: TimeText | None
    figures: dict[str, int]


class ReportsBody(Page[ReportBody]):
    last_run_at: TimeText | None
    next_run_at: TimeText | None


def _serialize_report(report: Report) -> ReportBody:
    return {
        "scheduled": report.scheduled,
        "created_at": format_time(report.created_at),
        "finished_at": format_time(report.finished_at),
        "figures": report.figures,
    }


class Upkeep(Endpoint):
    tag = "upkeep"

    @Operation("List what upkeep did to a base, newest first", "manage")
    def get(self, base: MemoryBase, query: Paging) -> ReportsBody:
        """A scheduled run that found nothing to do leaves no report."""
        self.caller.require_whole_base()
        last = upkeep.last_run()
        return {
            **paginate(self.request, query, base.upkeep_reports.all(), _serialize_report),
            "last_run_at": format_time(last.created_at if last else None),
            "next_run_at": format_time(upkeep.next_run_after(timezone.now())),
        }

    @Operation("Apply a base's retention now", "manage")
    def post(self, base: MemoryBase, body: Input) -> Job:
        self.caller.require_whole_base()
        return upkeep.start_upkeep(base)


class Preview(Endpoint):
    tag = "upkeep"

    @Operation("Say what an edit of a base would do", "manage", saves=False)
    def post(self, base: MemoryBase, body: BaseEdit) -> preview.Preview:
        """It takes the body of a PATCH, and changes nothing. An empty one previews the next upkeep."""
        self.caller.require_whole_base()
        return preview.preview_base_edit(base, body)


class Erase(Endpoint):
    tag = "upkeep"

    @Operation("Erase all that a user or an agent left in a base", "manage")
    def post(self, base: MemoryBase, body: EraseRequest) -> Job:
        """The job's result is a receipt, with counts. It cannot be undone. An unknown id is 404."""
        return start_erasure(self.caller, base, body)


class PersonalData(Endpoint):
    tag = "upkeep"

    @Operation("Export all that a base holds of one user", "manage", answers={200: dict[str, Any]})
    def get(self, base: MemoryBase, query: Person) -> StreamingHttpResponse:
        return export_person(self.caller, base, query)
