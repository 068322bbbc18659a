"""Changes many memories in a job, a batch to a transaction. After a restart it carries on where it was."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, Self
from uuid import UUID

from django.db import transaction
from django.db.models import Max, Q, QuerySet
from django.utils import timezone
from pydantic import Field, model_validator

from memorybase.accounts import audit
from memorybase.accounts.caller import Caller
from memorybase.accounts.models import Action
from memorybase.core import limits, transactions
from memorybase.core.errors import Conflict, Invalid
from memorybase.core.inputs import Id, Input, Tags, Time, parse
from memorybase.core.iterables import batches
from memorybase.core.messages import Message
from memorybase.jobs import queue
from memorybase.jobs.models import Job
from memorybase.jobs.run import JobRun, handler
from memorybase.memories import changes, edit, move
from memorybase.memories.models import Memory, MemoryBase, State
from memorybase.memories.move import BatchOutcome
from memorybase.memories.schemas import ListFilters
from memorybase.memories.throttle import JobThrottle
from memorybase.memories.write import screen_fields
from memorybase.memories.writer import Writer, writing

KIND = "bulk"

BulkAction = Literal["tag", "untag", "share", "unshare", "move", "archive", "restore", "delete"]

_BATCH = 100
_REDACTED_IDS = 100


class BulkRequest(Input):
    """It names the memories by `ids` or by `filters`. Empty filters take every active memory."""

    action: BulkAction
    ids: Annotated[list[Id], Field(min_length=1, max_length=limits.BATCH)] | None = None
    filters: ListFilters | None = None
    tags: Tags = Field([], description="For tag and untag.")
    to: move.Destination | None = Field(None, description="For move.")
    redact: bool = Field(
        False,
        description="For move: also move those that the other base redacts, which loses that text for good.",
    )
    dry_run: bool = Field(False, description="Count what would happen, and change nothing.")

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.ids is None) == (self.filters is None):
            raise Invalid.field("ids", Message("Name the memories with either ids or filters."))
        # A list passes over a null. Here that would reach every user, where those with none were meant.
        for name, value in self.filters.explicit_fields().items() if self.filters else ():
            if value is None:
                fault = "Must not be null. For the memories with no user, filter by no_user: true."
                raise Invalid.field(f"filters.{name}", fault)
        if bool(self.tags) != (self.action in ("tag", "untag")):
            raise Invalid.field(
                "tags", Message("To tag or untag, name at least one tag. No other action takes any.")
            )
        if bool(self.to and self.to.explicit_fields()) != (self.action == "move"):
            raise Invalid.field(
                "to", Message("To move, name a base, a user_id, an agent_id or shared. No other action does.")
            )
        if self.redact and self.action != "move":
            raise Invalid.field("redact", Message("Only a move takes it."))
        return self


class AsOf(Input):
    """The moment at which someone was told how many memories a change would reach. It reaches no others."""

    last_row: Annotated[int, Field(ge=0, lt=2**63)]
    revision: Annotated[int, Field(ge=0, lt=2**62)]
    at: Time

    @classmethod
    def now(cls, base: MemoryBase) -> Self:
        revision = MemoryBase.objects.filter(id=base.id).aggregate(last=Max("revision", default=0))["last"]
        last_row = base.memories.aggregate(last=Max("row", default=0))["last"]
        return cls(last_row=last_row, revision=revision, at=timezone.now())

    def condition(self, filters: ListFilters | None) -> Q:
        """Leaves out what was stored later, and in a list of expired memories what expired later."""
        return Q(row__lte=self.last_row) & (
            Q(expires_at__lte=self.at) if filters and filters.expired else Q()
        )


def select_memories(
    base: MemoryBase, ids: Sequence[UUID] | None, filters: ListFilters | None
) -> QuerySet[Memory]:
    return (
        base.memories.filter(filters.condition(base.id))
        if filters
        else base.memories.filter(id__in=ids or [])
    )


@transactions.idempotent_atomic()
def start_bulk(caller: Caller, base: MemoryBase, request: BulkRequest, as_of: AsOf | None = None) -> Job:
    """With `as_of`, a memory that was edited since is skipped: it may not have been among those counted."""
    caller.require_all_text()
    if request.to and request.to.base:
        caller.base(request.to.base)
    if request.action == "restore" and request.filters and "state" not in request.filters.explicit_fields():
        archived = request.filters.model_copy(update={"state": State.ARCHIVED})
        request = request.model_copy(update={"filters": archived})
    memories = select_memories(base, request.ids, request.filters)
    if request.ids and (unknown := set(request.ids) - set(memories.values_list("id", flat=True))):
        raise Invalid.field("ids", Message("The base has no memory {unknown}.", unknown=min(unknown)))
    screened = screen_fields(base, {"tags": request.tags}) if request.action == "tag" else {}
    # What is written later was not what the caller saw, and a moved memory must not be met again.
    payload = {
        "request": request.model_dump(mode="json", exclude_unset=True) | screened,
        "last_row": AsOf.now(base).last_row,
        "dry_run": request.dry_run,
        **({"as_of": as_of.model_dump(mode="json")} if as_of else {}),
    }
    job = queue.enqueue(KIND, account_id=base.account_id, base_id=base.id, payload=payload)
    if not request.dry_run:
        audit.record(Action.BULK, base, job_id=job.id, detail=request.action)
    return job


def bulk_job_scopes(job: Job) -> list[dict[str, Any]]:
    """Whose memories it changes, and whom in the same base it gives them to."""
    filters, to = (job.payload["request"].get(part) or {} for part in ("filters", "to"))
    return [filters] if to.get("base") not in (None, str(job.base_id)) else [filters, to]


def _wanted(request: BulkRequest, memory: Memory) -> dict[str, Any]:
    match request.action:
        case "tag":
            tags = [*memory.tags, *(tag for tag in dict.fromkeys(request.tags) if tag not in memory.tags)]
            if len(tags) > limits.TAGS:
                raise Conflict(
                    Message("It would have more than {tags} tags.", tags=limits.TAGS), code="too_many_tags"
                )
            return {"tags": tags}
        case "untag":
            return {"tags": [tag for tag in memory.tags if tag not in request.tags]}
        case "share" | "unshare":
            if memory.user_id:
                raise Conflict(Message("It belongs to a user."), code="has_user")
            return {"shared": request.action == "share"}
    if memory.is_expired:
        raise Conflict(Message("Its expiry has passed, so no search would find it."), code="expired")
    return {"state": State.ACTIVE}


def _change(writer: Writer, request: BulkRequest, memory: Memory) -> bool:
    if request.action == "archive":
        # A superseded one is out of search already, and must go on saying what replaced it.
        if is_active := memory.state == State.ACTIVE:
            writer.update(memory, {"state": State.ARCHIVED})
        return is_active
    version = memory.version
    return (
        edit.apply_patch(writer, memory, edit.Patch(memory, _wanted(request, memory), {})).version > version
    )


def _in_place(writer: Writer, request: BulkRequest, batch: QuerySet[Memory]) -> BatchOutcome:
    outcomes = BatchOutcome()
    if request.action == "delete":
        writer.delete(rows := list(batch.values_list("row", flat=True)), asked=True)
        outcomes.counts["changed"] = len(rows)
        return outcomes
    for memory in batch.order_by("row"):
        try:
            outcomes.counts["changed" if _change(writer, request, memory) else "unchanged"] += 1
        except Conflict as conflict:
            outcomes.counts[conflict.code] += 1
    return outcomes


def _run_batch(
    base: MemoryBase, request: BulkRequest, batch: QuerySet[Memory], commit: Callable[[BatchOutcome], None]
) -> None:
    if request.to and request.dry_run:
        commit(move.preview_move(base, batch, request.to, redact=request.redact))
    elif request.to:
        move.move_memories(base, batch, request.to, commit, redact=request.redact)
    elif request.dry_run:
        # It is done and rolled back, so it meets the same refusals.
        with transaction.atomic():
            with writing(base) as writer:
                outcomes = _in_place(writer, request, batch)
            transaction.set_rollback(True)
        commit(outcomes)
    else:
        with writing(base) as writer:
            commit(_in_place(writer, request, batch))


@handler(KIND, long=True)
def run_bulk_job(run: JobRun) -> None:
    base, payload = run.job.base, run.job.payload
    assert base is not None
    request, reached = (
        parse(BulkRequest, payload["request"]),
        run.job.checkpoint or {"row": 0, "outcomes": {}},
    )
    memories = select_memories(base, request.ids, request.filters).filter(row__lte=payload["last_row"])
    edited = set[int]()
    if "as_of" in payload:
        as_of = parse(AsOf, payload["as_of"])
        memories = memories.filter(as_of.condition(request.filters))
        edited.update(changes.rows_changed_between(base.id, as_of.revision, AsOf.now(base).revision))
    rows = list(memories.filter(row__gt=reached["row"]).order_by("row").values_list("row", flat=True))
    counts, pace = Counter[str](reached["outcomes"]), JobThrottle()
    lost = reached.get("lost", {"redacted": 0, "redacted_ids": []})
    total = counts.total() + len(rows)
    for chunk in batches(rows, _BATCH):

        def commit(more: BatchOutcome, chunk: Sequence[int] = chunk) -> None:
            counts.update(more.counts + Counter(edited_meanwhile=len(edited.intersection(chunk))))
            lost["redacted"] += len(more.redacted)
            lost["redacted_ids"] = [*lost["redacted_ids"], *map(str, more.redacted)][:_REDACTED_IDS]
            checkpoint = {"row": chunk[-1], "outcomes": dict(counts), "lost": lost}
            run.progress(counts.total(), total, checkpoint=checkpoint)

        # The filter is asked again under the lock, since a memory may have been edited meanwhile.
        _run_batch(base, request, memories.filter(row__in=set(chunk) - edited), commit)
        pace.rest()
    result = {"action": request.action, **{name: counts.pop(name, 0) for name in ("changed", "unchanged")}}
    run.succeed(
        {**result, "skipped": counts.total(), "reasons": dict(counts), **(lost if request.to else {})}
    )
