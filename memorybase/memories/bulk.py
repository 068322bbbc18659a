"""Tags, shares, moves, archives, restores or deletes many memories, in a job.

Each batch is one transaction, which also stores the job's checkpoint. So after a restart the job carries on
where it was, and no memory is changed or counted twice.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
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
from memorybase.jobs.run import JobRun
from memorybase.memories import changes, edit, move
from memorybase.memories.models import Memory, MemoryBase, State
from memorybase.memories.move import BatchOutcome
from memorybase.memories.schemas import ListFilters
from memorybase.memories.throttle import JobThrottle
from memorybase.memories.write import merge_tags, screen_memory_fields
from memorybase.memories.writer import Writer, writing

KIND = "bulk"

BulkAction = Literal["tag", "untag", "share", "unshare", "move", "archive", "restore", "delete"]

_BATCH = 100
_MAX_REDACTED_IDS = 100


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
    def _fields_fit_the_action(self) -> Self:
        if (self.ids is None) == (self.filters is None):
            raise Invalid.field("ids", Message("Name the memories with either ids or filters."))
        # A list ignores a null filter. Here that would reach every user, where those with none were meant.
        given = self.filters.explicit_fields() if self.filters else {}
        for name, value in given.items():
            if value is None:
                error = Message("Must not be null. For the memories with no user, filter by no_user: true.")
                raise Invalid.field(f"filters.{name}", error)
        if bool(self.tags) != (self.action in ("tag", "untag")):
            detail = Message("To tag or untag, name at least one tag. No other action takes any.")
            raise Invalid.field("tags", detail)
        if bool(self.to and self.to.explicit_fields()) != (self.action == "move"):
            detail = Message("To move, name a base, a user_id, an agent_id or shared. No other action does.")
            raise Invalid.field("to", detail)
        if self.redact and self.action != "move":
            raise Invalid.field("redact", Message("Only a move takes it."))
        return self


class AsOf(Input):
    """The moment at which someone was told how many memories a change would reach.

    The change then leaves alone whatever was stored, edited or expired after this moment.
    """

    last_row: Annotated[int, Field(ge=0, lt=2**63)]
    revision: Annotated[int, Field(ge=0, lt=2**62)]
    at: Time

    @classmethod
    def now(cls, base: MemoryBase) -> Self:
        revision = MemoryBase.objects.filter(id=base.id).aggregate(last=Max("revision", default=0))["last"]
        last_row = base.memories.aggregate(last=Max("row", default=0))["last"]
        return cls(last_row=last_row, revision=revision, at=timezone.now())

    def condition(self, filters: ListFilters | None) -> Q:
        """Leaves out what was stored later, and from a list of expired memories what expired later."""
        condition = Q(row__lte=self.last_row)
        if filters and filters.expired:
            condition &= Q(expires_at__lte=self.at)
        return condition


def select_memories(
    base: MemoryBase, ids: Sequence[UUID] | None, filters: ListFilters | None
) -> QuerySet[Memory]:
    if filters:
        return base.memories.filter(filters.condition(base.id))
    return base.memories.filter(id__in=ids or [])


@transactions.idempotent_atomic()
def start_bulk(caller: Caller, base: MemoryBase, request: BulkRequest, as_of: AsOf | None = None) -> Job:
    """Queues the job. With `as_of` it skips a memory edited since, which may not have been counted."""
    caller.require_all_text()
    if request.to and request.to.base:
        caller.base(request.to.base)
    if request.action == "restore" and request.filters and "state" not in request.filters.explicit_fields():
        archived = request.filters.model_copy(update={"state": State.ARCHIVED})
        request = request.model_copy(update={"filters": archived})
    memories = select_memories(base, request.ids, request.filters)
    if request.ids and (unknown := set(request.ids) - set(memories.values_list("id", flat=True))):
        raise Invalid.field("ids", Message("The base has no memory {id}.", id=min(unknown)))
    screened = screen_memory_fields(base, {"tags": request.tags}) if request.action == "tag" else {}
    payload = {
        "request": request.model_dump(mode="json", exclude_unset=True) | screened,
        # The job stops at this row: the caller did not see later ones, and a move makes new rows.
        "last_row": AsOf.now(base).last_row,
        "dry_run": request.dry_run,
    }
    if as_of:
        payload["as_of"] = as_of.model_dump(mode="json")
    job = queue.enqueue(KIND, account_id=base.account_id, base_id=base.id, payload=payload)
    if not request.dry_run:
        audit.record(Action.BULK, base, job_id=job.id, detail=request.action)
    return job


def bulk_job_scopes(job: Job) -> list[dict[str, Any]]:
    """Returns the scopes of its base that a job names: its filters, and where it moves the memories."""
    request = job.payload["request"]
    filters, to = request.get("filters") or {}, request.get("to") or {}
    stays_in_base = to.get("base") in (None, str(job.base_id))
    return [filters, to] if stays_in_base else [filters]


def run_bulk_job(run: JobRun) -> None:
    """Applies the action to the memories in the order of their rows, from the checkpoint on."""
    base, payload = run.job.base, run.job.payload
    assert base is not None
    request = parse(BulkRequest, payload["request"])
    reached = run.job.checkpoint or {"row": 0, "outcomes": {}}
    memories = select_memories(base, request.ids, request.filters).filter(row__lte=payload["last_row"])
    edited: set[int] = set()
    if "as_of" in payload:
        as_of = parse(AsOf, payload["as_of"])
        memories = memories.filter(as_of.condition(request.filters))
        edited.update(changes.rows_changed_between(base.id, as_of.revision, AsOf.now(base).revision))
    rows = list(memories.filter(row__gt=reached["row"]).order_by("row").values_list("row", flat=True))
    counts = Counter[str](reached["outcomes"])
    redacted = reached.get("lost", {"redacted": 0, "redacted_ids": []})
    total = counts.total() + len(rows)

    def save_progress(batch: Sequence[int], outcome: BatchOutcome) -> None:
        counts.update(outcome.counts + Counter(edited_meanwhile=len(edited.intersection(batch))))
        ids = [*redacted["redacted_ids"], *map(str, outcome.redacted)]
        redacted["redacted"] += len(outcome.redacted)
        redacted["redacted_ids"] = ids[:_MAX_REDACTED_IDS]
        checkpoint = {"row": batch[-1], "outcomes": dict(counts), "lost": redacted}
        run.progress(counts.total(), total, checkpoint=checkpoint)

    throttle = JobThrottle()
    for batch in batches(rows, _BATCH):
        # A query and not a list, so that the filters are applied again under the lock.
        selected = memories.filter(row__in=set(batch) - edited)
        _run_batch(base, request, selected, partial(save_progress, batch))
        throttle.rest()

    if request.action == "delete" and request.filters and not request.dry_run:
        _reset_history(base, request.filters)
    changed, unchanged = counts.pop("changed", 0), counts.pop("unchanged", 0)
    result = {
        "action": request.action,
        "changed": changed,
        "unchanged": unchanged,
        "skipped": counts.total(),
        "reasons": dict(counts),
    }
    run.succeed(result | redacted if request.to else result)


def _reset_history(base: MemoryBase, filters: ListFilters) -> None:
    """Lets conversations be captured again after a whole base, user or agent was cleared."""
    given = filters.model_dump(exclude_defaults=True)
    if given.keys() <= {"user_id", "agent_id"}:
        base.seen_messages.filter(**given).delete()


def _run_batch(
    base: MemoryBase, request: BulkRequest, batch: QuerySet[Memory], commit: Callable[[BatchOutcome], None]
) -> None:
    """Applies the action to a batch. `commit` gets the outcome, in the transaction that makes the changes."""
    if request.to and request.dry_run:
        commit(move.preview_move(base, batch, request.to, redact=request.redact))
    elif request.to:
        move.move_memories(base, batch, request.to, commit, redact=request.redact)
    elif request.dry_run:
        # It is done and rolled back, so that it meets the same refusals as a real run.
        with transaction.atomic():
            with writing(base) as writer:
                outcome = _change_batch(writer, request, batch)
            transaction.set_rollback(True)
        commit(outcome)
    else:
        with writing(base) as writer:
            commit(_change_batch(writer, request, batch))


def _change_batch(writer: Writer, request: BulkRequest, batch: QuerySet[Memory]) -> BatchOutcome:
    """Applies any action but a move. A memory that cannot take it is counted under the conflict's code."""
    outcome = BatchOutcome()
    if request.action == "delete":
        rows = list(batch.values_list("row", flat=True))
        writer.delete(rows, asked=True)
        outcome.counts["changed"] = len(rows)
        return outcome
    for memory in batch.order_by("row"):
        try:
            outcome.counts["changed" if _change_memory(writer, request, memory) else "unchanged"] += 1
        except Conflict as conflict:
            outcome.counts[conflict.code] += 1
    return outcome


def _change_memory(writer: Writer, request: BulkRequest, memory: Memory) -> bool:
    """Applies the action to one memory, and says whether that changed it."""
    fields: dict[str, Any]
    match request.action:
        case "archive":
            # A superseded one is out of search already, and must go on saying what replaced it.
            if memory.state != State.ACTIVE:
                return False
            writer.update(memory, {"state": State.ARCHIVED})
            return True
        case "tag":
            fields = {"tags": merge_tags(memory.tags, request.tags)}
            if len(fields["tags"]) > limits.TAGS:
                detail = Message("It would have more than {limit} tags.", limit=limits.TAGS)
                raise Conflict(detail, code="too_many_tags")
        case "untag":
            fields = {"tags": [tag for tag in memory.tags if tag not in request.tags]}
        case "share" | "unshare":
            if memory.user_id:
                raise Conflict(Message("It belongs to a user."), code="has_user")
            fields = {"shared": request.action == "share"}
        case "restore":
            if memory.is_expired:
                raise Conflict(Message("Its expiry has passed, so no search would find it."), code="expired")
            fields = {"state": State.ACTIVE}
    version = memory.version
    edit.apply_patch(writer, memory, edit.Patch(memory, fields, {}))
    return memory.version > version
