"""Changes many memories in a job, a batch to a transaction. After a restart it carries on where it was."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, Self
from uuid import UUID

from django.db.models import Max, QuerySet
from pydantic import Field, model_validator

from memorybase import commits, limits
from memorybase.access import audit
from memorybase.access.actions import Action
from memorybase.access.caller import Caller
from memorybase.bases.filters import ListFilters
from memorybase.bases.models import Memory, MemoryBase, State
from memorybase.batching import batches
from memorybase.errors import Conflict, Invalid
from memorybase.inputs import Id, Input, Tags, parse
from memorybase.jobs import queue
from memorybase.jobs.models import Job
from memorybase.jobs.run import Run, handler
from memorybase.memories import edit, moving
from memorybase.memories.pace import Pace
from memorybase.memories.screening import screened_fields
from memorybase.memories.writer import Writer, writing

KIND = "bulk"

Deed = Literal["tag", "untag", "move", "archive", "restore", "delete"]

_BATCH = 100


class BulkRequest(Input):
    """It names the memories by `ids` or by `filters`. Empty filters take every active memory."""

    action: Deed
    ids: Annotated[list[Id], Field(min_length=1, max_length=limits.BATCH)] | None = None
    filters: ListFilters | None = None
    tags: Tags = Field([], description="For tag and untag.")
    to: moving.Destination | None = Field(None, description="For move.")

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.ids is None) == (self.filters is None):
            raise Invalid.field("ids", "Name the memories with either ids or filters.")
        # A list passes over a null. Here that would reach every user, where the shared ones were meant.
        for name, value in self.filters.given().items() if self.filters else ():
            if value is None:
                raise Invalid.field(f"filters.{name}", "Must not be null. Name shared memories by their ids.")
        if bool(self.tags) != (self.action in ("tag", "untag")):
            raise Invalid.field("tags", "To tag or untag, name at least one tag. No other action takes any.")
        if bool(self.to and self.to.given()) != (self.action == "move"):
            raise Invalid.field("to", "To move, name a base, a user_id or an agent_id. No other action does.")
        return self


def selected(base: MemoryBase, ids: Sequence[UUID] | None, filters: ListFilters | None) -> QuerySet[Memory]:
    return (
        base.memories.filter(filters.condition(base.id))
        if filters
        else base.memories.filter(id__in=ids or [])
    )


@commits.atomic()
def start_bulk(caller: Caller, base: MemoryBase, request: BulkRequest) -> Job:
    caller.require_all_text()
    if request.to and request.to.base:
        caller.base(request.to.base)
    if request.action == "restore" and request.filters and "state" not in request.filters.given():
        archived = request.filters.model_copy(update={"state": State.ARCHIVED})
        request = request.model_copy(update={"filters": archived})
    memories = selected(base, request.ids, request.filters)
    if request.ids and (unknown := set(request.ids) - set(memories.values_list("id", flat=True))):
        raise Invalid.field("ids", f"The base has no memory {min(unknown)}.")
    screened = screened_fields(base, {"tags": request.tags}) if request.action == "tag" else {}
    # What is written later was not what the caller saw, and a moved memory must not be met again.
    last = base.memories.aggregate(last=Max("row", default=0))["last"]
    payload = {"request": request.model_dump(mode="json", exclude_unset=True) | screened, "last_row": last}
    job = queue.enqueue(KIND, account_id=base.account_id, base_id=base.id, payload=payload)
    audit.record(Action.BULK, base, job_id=job.id, detail=request.action)
    return job


def scopes_named(job: Job) -> list[dict[str, Any]]:
    """Whose memories it changes, and whom in the same base it gives them to."""
    filters, to = (job.payload["request"].get(part) or {} for part in ("filters", "to"))
    return [filters] if to.get("base") not in (None, str(job.base_id)) else [filters, to]


def _wanted(request: BulkRequest, memory: Memory) -> dict[str, Any]:
    match request.action:
        case "tag":
            tags = [*memory.tags, *(tag for tag in dict.fromkeys(request.tags) if tag not in memory.tags)]
            if len(tags) > limits.TAGS:
                raise Conflict(f"It would have more than {limits.TAGS} tags.", code="too_many_tags")
            return {"tags": tags}
        case "untag":
            return {"tags": [tag for tag in memory.tags if tag not in request.tags]}
    return {"state": State.ACTIVE}


def _change(writer: Writer, request: BulkRequest, memory: Memory) -> bool:
    if request.action == "archive":
        # A superseded one is out of search already, and must go on saying what replaced it.
        if is_active := memory.state == State.ACTIVE:
            writer.amend(memory, {"state": State.ARCHIVED})
        return is_active
    version = memory.version
    return edit.apply(writer, memory, edit.Patch(memory, _wanted(request, memory), {})).version > version


def _in_place(
    base: MemoryBase, request: BulkRequest, batch: QuerySet[Memory], commit: Callable[[Counter[str]], None]
) -> None:
    outcomes = Counter[str]()
    with writing(base) as writer:
        if request.action == "delete":
            writer.delete(rows := list(batch.values_list("row", flat=True)))
            outcomes["changed"] = len(rows)
        else:
            for memory in batch.order_by("row"):
                try:
                    outcomes["changed" if _change(writer, request, memory) else "unchanged"] += 1
                except Conflict as conflict:
                    outcomes[conflict.code] += 1
        commit(outcomes)


@handler(KIND, long=True)
def run_job(run: Run) -> None:
    base, request = run.job.base, parse(BulkRequest, run.job.payload["request"])
    assert base is not None
    reached = run.job.checkpoint or {"row": 0, "outcomes": {}}
    memories = selected(base, request.ids, request.filters).filter(row__lte=run.job.payload["last_row"])
    rows = list(memories.filter(row__gt=reached["row"]).order_by("row").values_list("row", flat=True))
    outcomes, pace = Counter[str](reached["outcomes"]), Pace()
    total = outcomes.total() + len(rows)
    for chunk in batches(rows, _BATCH):

        def commit(more: Counter[str], last: int = chunk[-1]) -> None:
            outcomes.update(more)
            run.progress(outcomes.total(), total, checkpoint={"row": last, "outcomes": dict(outcomes)})

        # The filter is asked again under the lock, since a memory may have been edited meanwhile.
        batch = memories.filter(row__in=chunk)
        if request.to:
            moving.move(base, batch, request.to, commit)
        else:
            _in_place(base, request, batch, commit)
        pace.rest()
    counts = {name: outcomes.pop(name, 0) for name in ("changed", "unchanged")}
    run.succeed({"action": request.action, **counts, "skipped": outcomes.total(), "reasons": dict(outcomes)})
