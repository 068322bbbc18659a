"""Every part of a base that an archive holds. `PARTS`, at the end, is the list.

To add a table, subclass `TablePart` here and list it. A test fails for a table of a base that is neither
listed nor left out for a reason.
"""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal

from django.apps import apps
from django.db import transaction
from django.db.models import F, Q, QuerySet
from pydantic import AfterValidator, Field, TypeAdapter, field_serializer
from typing_extensions import TypedDict

from memorybase.accounts.caller import ALL_LAYERS, Caller
from memorybase.accounts.models import Layer
from memorybase.capture.models import Review
from memorybase.capture.schemas import MessageText
from memorybase.core import limits
from memorybase.core.days import MAX_OFFSET
from memorybase.core.errors import Forbidden, Invalid
from memorybase.core.inputs import (
    Id,
    Input,
    JsonValue,
    Label,
    Proportion,
    ScopedInput,
    parse,
    validate_json_value,
)
from memorybase.core.iterables import batches
from memorybase.core.messages import Message
from memorybase.insight.models import Question
from memorybase.insight.questions import QuestionRequest, question_identity
from memorybase.memories import changes
from memorybase.memories.models import (
    VERSIONED_FIELDS,
    Embedding,
    Memory,
    MemoryBase,
    MemoryType,
    MemoryVersion,
)
from memorybase.memories.schemas import EditableFields
from memorybase.memories.strategies import Prompt
from memorybase.memories.write import find_memory_secrets, screen_draft
from memorybase.memories.writer import Writer
from memorybase.portability.archive.base import ExportRow, Loader, LongText, Part, TablePart
from memorybase.portability.imports.dedupe import DuplicateFinder
from memorybase.portability.imports.rows import MEMORIES_PART, FileEntry, ImportContext, ImportRow
from memorybase.portability.records import (
    MemoryRecord,
    RecordSource,
    Selection,
    build_memory_from_record,
    serialize_record,
)
from memorybase.privacy.policy import redact_barred
from memorybase.search.index import index_cache
from memorybase.sessions import models
from memorybase.sessions.agents import ProfileRequest, get_agent_profile
from memorybase.sessions.index import build_message_embeddings, searchable_text
from memorybase.sessions.lifecycle import SessionRequest, delete_session
from memorybase.sessions.models import MessageEmbedding, Session, SessionMessage
from memorybase.sessions.providers import Reasoning, Signature
from memorybase.sessions.transcript import MessageContext, Role, context_facets
from memorybase.sessions.working_memory import Working

# The memories. Every import that is no archive goes through this part too


class _Memories:
    """The `Part` for memories. They are written as every other export writes them, not column for column."""

    name = MEMORIES_PART
    has_vectors = True

    def selected(self, selection: Selection) -> QuerySet[Memory]:
        return selection.memories

    def dump(self, selection: Selection) -> Iterator[ExportRow]:
        embeddings = Embedding.objects.filter(profile=selection.base.active_embedding)
        for batch in batches(selection.in_order()):
            rows = [memory.row for memory in batch]
            packed = dict(embeddings.filter(memory__in=rows).values_list("memory_id", "vectors"))
            for memory in batch:
                yield ExportRow(serialize_record(memory), memory.content, bytes(packed.get(memory.row, b"")))

    def loader(self, context: ImportContext) -> Loader:
        return _MemoryLoader(context)

    def finish(self, context: ImportContext) -> None:
        pass

    def undo(self, writer: Writer, marks: dict[int, int], since: datetime) -> tuple[int, dict[int, str]]:
        memories = Memory.objects.filter(row__in=marks).only("version", "confirmations")
        changed = [memory.row for memory in memories if _change_mark(memory) != marks[memory.row]]
        kept: dict[int, str] = {
            memory.row: Message("It was edited, restored or restated after the import.")
            for memory in Memory.objects.filter(row__in=changed)
            if not _was_only_tagged(memory, marks[memory.row], since)
        }
        unchanged = [memory.row for memory in memories if memory.row not in kept]
        writer.delete(unchanged)
        return len(unchanged), kept

    def name_of(self, key: int) -> str | None:
        memory_id = Memory.objects.filter(row=key).values_list("id", flat=True).first()
        return str(memory_id) if memory_id else None


def _change_mark(memory: Memory) -> int:
    """Returns a number that changes when the memory does. A sum will do, since both terms only ever rise."""
    return memory.version + memory.confirmations


def _was_only_tagged(memory: Memory, mark: int, since: datetime) -> bool:
    """Whether the memory's versions since the import differ in nothing but their tags."""
    imported_version = mark - memory.confirmations
    if imported_version < 1 or (memory.confirmed_at and memory.confirmed_at >= since):
        return False
    names = [name for name in VERSIONED_FIELDS if name not in ("tags", "version", "updated_at")]
    versions = memory.versions.filter(version__gte=imported_version)
    return all(getattr(version, name) == getattr(memory, name) for version in versions for name in names)


class _MemoryLoader(Loader):
    def __init__(self, context: ImportContext) -> None:
        self._context = context
        self._duplicates = DuplicateFinder(context)

    def validate(self, entry: FileEntry) -> ImportRow:
        context, base = self._context, self._context.base
        record = context.caller.apply_key_scope(parse(MemoryRecord, entry.fields))
        secrets = None
        if record.secrets:
            secrets = Memory(secrets=record.secrets).noted_secrets | find_memory_secrets([vars(record)])
        record = screen_draft(base, record, secrets=secrets or None)
        memory = build_memory_from_record(base, record, context.strategies, context.strategy_map)
        memory.source = redact_barred(base.sensitive_data, memory.source, secrets=secrets or None)

        if record.user_id or "shared" in record.model_fields_set:
            memory.shared = record.shared
        elif entry.predates_sharing:
            memory.shared = Memory.shared_by_default(record.source.model_dump())
        else:
            memory.shared = bool(context.job.payload.get("shared"))

        identity = self._duplicates.identify(memory, record, entry.source_id)
        return ImportRow(entry, memory, memory.content, identity)

    def replay(self, entry: FileEntry) -> None:
        # Equal turns are told apart by how many came before them, so the earlier ones are counted again.
        if isinstance(entry.fields, dict) and entry.fields.get("type") == MemoryType.TURN:
            with suppress(Invalid, Forbidden):
                self.validate(entry)

    def mark_duplicates(self, rows: Sequence[ImportRow]) -> None:
        self._duplicates.mark_duplicates(rows)

    def insert(self, writer: Writer, rows: Sequence[ImportRow]) -> None:
        memories = [row.instance for row in rows]
        # A strategy may have been deleted since the import began.
        strategy_ids = set(writer.base.strategies.values_list("id", flat=True))
        for memory in memories:
            if memory.strategy_id not in strategy_ids:
                memory.strategy_id = None
        writer.insert(memories)
        self._context.save_receipt(MEMORIES_PART, [(memory.row, _change_mark(memory)) for memory in memories])


# The memories' past: their earlier versions, and the reviews of conflicts between them


class _VersionRow(EditableFields):
    memory: Id
    version: Annotated[int, Field(ge=1, le=2**30)]
    source: RecordSource
    shared: bool | None = None


class _Versions(TablePart):
    def selected(self, selection: Selection) -> QuerySet[MemoryVersion]:
        caller = selection.caller
        # Sharing a memory does not share its past.
        seen = Q(shared=True) | Q(memory__shared=False) if caller.user_id else Q()
        return self.objects.filter(seen, caller.readable_q, memory__in=selection.memories)

    def complete(self, row: MemoryVersion, base: MemoryBase) -> None:
        if row.version >= row.memory.version:
            raise Invalid.field("version", Message("Must be below the memory's own version."))
        # The first release had no `shared`, so the versions in its archives follow their memory.
        if not isinstance(row.shared, bool):
            row.shared = row.memory.shared


class _ReviewRow(Input):
    old: Id
    new: Id


class _Reviews(TablePart):
    def selected(self, selection: Selection) -> QuerySet[Review]:
        memories = selection.memories
        reviews = self.objects.filter(base=selection.base, old__in=memories, new__in=memories)
        return reviews.order_by("created_at", "old_id", "new_id")

    def complete(self, row: Review, base: MemoryBase) -> None:
        if row.old == row.new or (row.old.user_id, row.old.agent_id) != (row.new.user_id, row.new.agent_id):
            raise Invalid.field("new", Message("Must be another memory of the same scope."))


# Agents' profiles, and sessions with what they hold


# A session's row holds working memory, and means little without its messages.
_SESSION_LAYERS = {Layer.CONTEXTUAL, Layer.EPHEMERAL}
_Params = Annotated[dict[str, Any], AfterValidator(validate_json_value)]


class _AgentRow(ProfileRequest):
    agent_id: Label


class _Agents(TablePart):
    def selected(self, selection: Selection) -> QuerySet[Any]:
        return self.objects.filter(selection.owned(names=("agent_id",)), base=selection.base)

    def check_permission(self, caller: Caller, record: _AgentRow) -> None:
        caller.apply_key_scope(ScopedInput(agent_id=record.agent_id))
        caller.require_whole_agent()


class _ShortTermPart(TablePart):
    """A part of short-term memory. `path` leads from its rows to the one with the base and the scope."""

    path = ""

    def selected(self, selection: Selection) -> QuerySet[Any]:
        rows = self.objects.filter(selection.owned(self.path), Q((f"{self.path}base", selection.base)))
        return rows if selection.caller.layers >= _SESSION_LAYERS else rows.none()

    def check_permission(self, caller: Caller, record: Any) -> None:
        caller.require_layers(*_SESSION_LAYERS)


class _Working(Working):
    # The results of several tools may be longer than one request could make them.
    partial_results: dict[Label, JsonValue] | None = {}


def _validate_working(given: dict[str, Any]) -> dict[str, Any]:
    """Validates working memory, and returns only the fields that were given."""
    checked = _Working.model_validate(given).model_dump()
    return {name: checked[name] for name in given if checked[name] is not None}


class _SessionRow(SessionRequest):
    id: Annotated[Label, AfterValidator(lambda text: parse(SessionRequest, {"id": text}).id)]
    system_prompt: LongText = models.DEFAULT_SYSTEM_PROMPT
    working: Annotated[dict[str, Any], AfterValidator(_validate_working)] = {}


class _Sessions(_ShortTermPart):
    kept_reason = Message("An agent has used it since the import.")

    def complete(self, row: Session, base: MemoryBase) -> None:
        if row.transferred > row.last_number:
            raise Invalid.field("transferred", Message("Must be at most last_number."))

    def differs(self, row: Session) -> bool:
        return self.objects.filter(base_id=row.base_id, id=row.id, last_number__lt=row.last_number).exists()

    def change_mark(self, row: Session) -> int:
        return zlib.crc32(f"{row.last_activity_at.timestamp()} {row.last_number}".encode())

    def finish(self, context: ImportContext) -> None:
        """Schedules when the imported sessions go idle.

        It waits for the end of the import, or a session would be transferred with half of its messages.
        """
        added = context.added_keys(self.name)
        for rows in batches(added):
            with transaction.atomic():
                changes.lock_base(context.base)
                waiting = self.objects.filter(row__in=rows, state=Session.State.ACTIVE, idle_at=None)
                for agent_id in set(waiting.values_list("agent_id", flat=True)):
                    if timeout := get_agent_profile(context.base.id, agent_id).idle_timeout:
                        idle_at = F("last_activity_at") + timedelta(seconds=timeout)
                        waiting.filter(agent_id=agent_id).update(idle_at=idle_at)
        if added:
            index_cache.drop(context.base.id, lambda part: getattr(part, "row", None) in added)

    def remove(self, writer: Writer, rows: Sequence[Session]) -> None:
        for session in rows:
            delete_session(writer.base, session)


class _Function(TypedDict):
    name: Label
    arguments: LongText


class _ToolCall(Signature):
    id: Label
    type: Literal["function"]
    function: _Function


_text_of_parts: TypeAdapter[str] = TypeAdapter(MessageText)


def _validate_parts(parts: list[Any]) -> list[Any]:
    _text_of_parts.validate_python(parts)
    return validate_json_value(parts)


class _MessageRow(Input):
    session: Label
    number: Annotated[int, Field(ge=1, le=2**30)]
    role: Role
    priority: Proportion = models.DEFAULT_PRIORITY
    context: MessageContext = MessageContext()
    parts: Annotated[list[Any], AfterValidator(_validate_parts)] | None = None
    tool_calls: Annotated[list[_ToolCall], Field(max_length=limits.BATCH)] = []
    reasoning: Reasoning | None = None
    forgotten: list[int] = []
    utc_offset: Annotated[int, Field(ge=-MAX_OFFSET, le=MAX_OFFSET)] = 0

    @field_serializer("context")
    def _as_stored(self, context: MessageContext) -> dict[str, Any]:
        return context.model_dump(exclude_defaults=True)


class _SessionChildren(_ShortTermPart):
    """A part whose rows have their base and scope only through their session."""

    path = "session__"


class _Messages(_SessionChildren):
    has_vectors = True

    def text_to_embed(self, row: SessionMessage) -> str:
        return searchable_text(row)

    def stored_vectors(self, rows: Sequence[SessionMessage], profile: str) -> dict[int, bytes]:
        embeddings = MessageEmbedding.objects.filter(message__in=rows, profile=profile)
        return {key: bytes(packed) for key, packed in embeddings.values_list("message_id", "vectors")}

    def complete(self, row: SessionMessage, base: MemoryBase) -> None:
        if row.number > row.session.last_number:
            raise Invalid.field("number", Message("Must be at most the session's last_number."))
        row.facets = context_facets(base, row.context)

    def after_insert(self, writer: Writer, rows: Sequence[SessionMessage]) -> None:
        MessageEmbedding.objects.bulk_create(build_message_embeddings(rows, writer.embedded))


class _ActionRow(Input):
    session: Label
    params: _Params = {}


class _ScopedRow(ScopedInput):
    session: Label | None = None


class _HabitRow(_ScopedRow):
    params: _Params


# Test questions


class _Questions(TablePart):
    def selected(self, selection: Selection) -> QuerySet[Any]:
        if selection.caller.layers != ALL_LAYERS:
            return self.objects.none()
        return self.objects.filter(selection.owned(), selection.caller.readable_q, base=selection.base)

    def check_permission(self, caller: Caller, record: Any) -> None:
        if record.all_users:
            caller.require_whole_base()

    def match_stored(self, rows: Sequence[Any], base: MemoryBase) -> None:
        """A question that asks the same in the same scope takes the id of the stored one."""
        known = {question_identity(question): question.id for question in base.questions.all()}
        for row in rows:
            row.id = known.get(question_identity(row), row.id)


# What mem0's protocol keeps: a project's custom instructions, and feedback on memories


class _InstructionsRow(Input):
    custom_instructions: Prompt | None = None
    agent_custom_instructions: Prompt | None = None


class _Projects(TablePart):
    def selected(self, selection: Selection) -> QuerySet[Any]:
        caller = selection.caller
        whole = not (caller.scope or selection.filters.explicit_fields()) and caller.layers == ALL_LAYERS
        return self.objects.filter(base=selection.base) if whole else self.objects.none()

    def check_permission(self, caller: Caller, record: Any) -> None:
        caller.require_whole_base()

    def name_of(self, key: int) -> str | None:
        return "The custom instructions" if self.objects.filter(pk=key).exists() else None


class _FeedbackRow(Input):
    memory: Id


class _Feedback(TablePart):
    def selected(self, selection: Selection) -> QuerySet[Any]:
        return self.objects.filter(memory__in=selection.memories).order_by("memory_id")


_OF_A_MEMORY = {"memory": MEMORIES_PART}
_IN_A_SESSION = {"session": "sessions"}
_OWNER = ("user_id", "agent_id", "session_id")

# Each part comes after those that it points to. Archives are written and imported in this order.
_PARTS: list[Part] = [
    _Memories(),
    _Versions("versions", MemoryVersion, _VersionRow, _OF_A_MEMORY, ("memory_id", "version")),
    _Reviews(
        "reviews", Review, _ReviewRow, {"old": MEMORIES_PART, "new": MEMORIES_PART}, ("old_id", "new_id")
    ),
    AGENTS := _Agents("agents", models.AgentProfile, _AgentRow, unique_by=("agent_id",)),
    _Sessions(
        "sessions",
        Session,
        _SessionRow,
        unique_by=("id",),
        left_out={
            "idle_at": "It follows from the last activity and the agent's timeout.",
            "transfer_job": "Jobs are left out.",
            "secret_digests": "They are made with this installation's key.",
        },
    ),
    MESSAGES := _Messages(
        "messages",
        SessionMessage,
        _MessageRow,
        _IN_A_SESSION,
        unique_by=("session_id", "number"),
        left_out={"facets": "Digests of the context, made with the base's id."},
    ),
    _SessionChildren("actions", models.Action, _ActionRow, _IN_A_SESSION),
    _ShortTermPart("storage", models.Item, _ScopedRow, _IN_A_SESSION, ("key", *_OWNER)),
    _ShortTermPart("interactions", models.Interaction, _ScopedRow, _IN_A_SESSION, ("created_at", *_OWNER)),
    _ShortTermPart("habits", models.ToolHabit, _HabitRow, _IN_A_SESSION, ("tool", *_OWNER)),
    _Questions(
        "questions",
        Question,
        QuestionRequest,
        unique_by=("id",),
        left_out={"version": "It ties a question to its runs, which an archive does not have."},
    ),
    # These two models belong to an interface, which is a layer above, so they are named by their labels.
    _Projects("instructions", apps.get_model("compat.Project"), _InstructionsRow, unique_by=("base_id",)),
    _Feedback("feedback", apps.get_model("compat.Feedback"), _FeedbackRow, _OF_A_MEMORY, ("memory_id",)),
]
PARTS = {part.name: part for part in _PARTS}

# The kinds of row that an import brings in, as words that a page can translate. Each equals its English.
PART_NAMES: dict[str, str] = {
    name: name
    for name in (
        Message("bases"),
        Message("memories"),
        Message("versions"),
        Message("vectors"),
        Message("reviews"),
        Message("strategies"),
        Message("agents"),
        Message("sessions"),
        Message("messages"),
        Message("storage"),
        Message("actions"),
        Message("interactions"),
        Message("habits"),
        Message("questions"),
        Message("instructions"),
        Message("feedback"),
    )
}
