"""What a base knows about its memories' past: their earlier versions, and the doubts between them.

Agents' profiles, sessions, their messages and working memory.

Test questions, as a part of a base's archive.

What the protocol keeps of a base, as parts of the base's archive.

Every part of a base, each after those that it points to. A door adds its own when it is loaded.
"""

import zlib
from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated, Any, Literal

from django.db import transaction
from django.db.models import F, Q, QuerySet
from pydantic import AfterValidator, Field, TypeAdapter, field_serializer
from typing_extensions import TypedDict

from memorybase.accounts.caller import ALL_LAYERS, Caller
from memorybase.accounts.models import Layer
from memorybase.capture.models import Review
from memorybase.capture.schemas import MessageText
from memorybase.core import limits
from memorybase.core.errors import Invalid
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
from memorybase.mem0_api.models import Feedback, Project
from memorybase.memories import changes
from memorybase.memories.models import MemoryBase, MemoryVersion
from memorybase.memories.schemas import EditableFields
from memorybase.memories.strategies import Prompt
from memorybase.memories.writer import Writer
from memorybase.portability.archive.base import Part, TablePart
from memorybase.portability.archive.columns import LongText
from memorybase.portability.archive.memories import MemoriesPart
from memorybase.portability.imports.rows import ImportContext
from memorybase.portability.records import RecordSource, Selection
from memorybase.search.index import index_cache
from memorybase.sessions import models
from memorybase.sessions.agents import ProfileRequest, get_agent_profile
from memorybase.sessions.index import build_message_embeddings, searchable_text
from memorybase.sessions.lifecycle import SessionRequest, delete_session
from memorybase.sessions.models import MessageEmbedding, Session, SessionMessage
from memorybase.sessions.providers import Reasoning, Signature
from memorybase.sessions.transcript import MessageContext, Role, context_facets
from memorybase.sessions.working_memory import Working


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
        return self.rows.filter(seen, caller.readable_q, memory__in=selection.memories)

    def complete(self, row: MemoryVersion, base: MemoryBase) -> None:
        if row.version >= row.memory.version:
            raise Invalid.field("version", Message("Must be below the memory's own version."))
        # In an archive from before there was `shared`, a version says nothing of it.
        if not isinstance(row.shared, bool):
            row.shared = row.memory.shared


class _ReviewRow(Input):
    old: Id
    new: Id


class _Reviews(TablePart):
    def selected(self, selection: Selection) -> QuerySet[Review]:
        memories = selection.memories
        reviews = self.rows.filter(base=selection.base, old__in=memories, new__in=memories)
        return reviews.order_by("created_at", "old_id", "new_id")

    def complete(self, row: Review, base: MemoryBase) -> None:
        if row.old == row.new or (row.old.user_id, row.old.agent_id) != (row.new.user_id, row.new.agent_id):
            raise Invalid.field("new", Message("Must be another memory of the same scope."))


VERSIONS = _Versions(
    "versions", MemoryVersion, _VersionRow, {"memory": MemoriesPart.name}, ("memory_id", "version")
)
REVIEWS = _Reviews(
    "reviews", Review, _ReviewRow, dict.fromkeys(["old", "new"], MemoriesPart.name), ("old_id", "new_id")
)


_SESSIONS = "sessions"
_IN_A_SESSION = {"session": _SESSIONS}
# A session's row holds working memory, and means little without its messages.
_LAYERS = {Layer.CONTEXTUAL, Layer.EPHEMERAL}
Params = Annotated[dict[str, Any], AfterValidator(validate_json_value)]


class _AgentRow(ProfileRequest):
    agent_id: Label


class _Agents(TablePart):
    def selected(self, selection: Selection) -> QuerySet[Any]:
        return self.rows.filter(selection.owned(names=("agent_id",)), base=selection.base)

    def permit(self, caller: Caller, record: _AgentRow) -> None:
        caller.apply_key_scope(ScopedInput(agent_id=record.agent_id))
        caller.require_whole_agent()


class _ShortTermPart(TablePart):
    """`path` leads to the row that has the base and the scope."""

    path = ""

    def selected(self, selection: Selection) -> QuerySet[Any]:
        rows = self.rows.filter(selection.owned(self.path), Q((f"{self.path}base", selection.base)))
        return rows if selection.caller.layers >= _LAYERS else rows.none()

    def permit(self, caller: Caller, record: Any) -> None:
        caller.require_layers(*_LAYERS)


class _Working(Working):
    # The results of several tools may be longer than one request could make them.
    partial_results: dict[Label, JsonValue] | None = {}


def _validate_working(given: dict[str, Any]) -> dict[str, Any]:
    checked = _Working.model_validate(given).model_dump()
    return {name: checked[name] for name in given if checked[name] is not None}


class _SessionRow(SessionRequest):
    id: Annotated[Label, AfterValidator(lambda text: parse(SessionRequest, {"id": text}).id)]
    system_prompt: LongText = models.DEFAULT_SYSTEM_PROMPT
    working: Annotated[dict[str, Any], AfterValidator(_validate_working)] = {}


class _Sessions(_ShortTermPart):
    why_kept = Message("An agent has used it since the import.")

    def complete(self, row: Session, base: MemoryBase) -> None:
        if row.transferred > row.last_number:
            raise Invalid.field("transferred", Message("Must be at most last_number."))

    def differs(self, row: Session) -> bool:
        return self.rows.filter(base_id=row.base_id, id=row.id, last_number__lt=row.last_number).exists()

    def mark(self, row: Session) -> int:
        return zlib.crc32(f"{row.last_activity_at.timestamp()} {row.last_number}".encode())

    def finish(self, landing: ImportContext) -> None:
        """Only now may they go idle, or a session would be transferred with half of its messages."""
        added = landing.added(self.name)
        for rows in batches(added):
            with transaction.atomic():
                changes.lock_base(landing.base)
                waiting = self.rows.filter(row__in=rows, state=Session.State.ACTIVE, idle_at=None)
                for agent_id in set(waiting.values_list("agent_id", flat=True)):
                    if timeout := get_agent_profile(landing.base.id, agent_id).idle_timeout:
                        idle_at = F("last_activity_at") + timedelta(seconds=timeout)
                        waiting.filter(agent_id=agent_id).update(idle_at=idle_at)
        if added:
            index_cache.drop(landing.base.id, lambda part: getattr(part, "row", None) in added)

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

    @field_serializer("context")
    def _as_stored(self, context: MessageContext) -> dict[str, Any]:
        return context.model_dump(exclude_defaults=True)


class _SessionChildren(_ShortTermPart):
    path = "session__"


class _Messages(_SessionChildren):
    has_vectors = True

    def text(self, row: SessionMessage) -> str:
        return searchable_text(row)

    def vectors_of(self, rows: Sequence[SessionMessage], profile: str) -> dict[int, bytes]:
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
    params: Params = {}


class _ScopedRow(ScopedInput):
    session: Label | None = None


class _HabitRow(_ScopedRow):
    params: Params


_OWNER = ("user_id", "agent_id", "session_id")

AGENTS = _Agents("agents", models.AgentProfile, _AgentRow, known_by=("agent_id",))
SESSIONS = _Sessions(
    _SESSIONS,
    Session,
    _SessionRow,
    known_by=("id",),
    left_out={
        "idle_at": "It follows from the last activity and the agent's timeout.",
        "transfer_job": "Jobs are left out.",
        "secret_digests": "They are made with this installation's key.",
    },
)
MESSAGES = _Messages(
    "messages",
    SessionMessage,
    _MessageRow,
    _IN_A_SESSION,
    ("session_id", "number"),
    {"facets": "Digests of the context, made with the base's id."},
)
ACTIONS = _SessionChildren("actions", models.Action, _ActionRow, _IN_A_SESSION)
STORAGE = _ShortTermPart("storage", models.Item, _ScopedRow, _IN_A_SESSION, ("key", *_OWNER))
INTERACTIONS = _ShortTermPart(
    "interactions", models.Interaction, _ScopedRow, _IN_A_SESSION, ("created_at", *_OWNER)
)
HABITS = _ShortTermPart("habits", models.ToolHabit, _HabitRow, _IN_A_SESSION, ("tool", *_OWNER))


class _Questions(TablePart):
    def selected(self, selection: Selection) -> QuerySet[Any]:
        if selection.caller.layers != ALL_LAYERS:
            return self.rows.none()
        return self.rows.filter(selection.owned(), selection.caller.readable_q, base=selection.base)

    def permit(self, caller: Caller, record: Any) -> None:
        if record.all_users:
            caller.require_whole_base()

    def recognise(self, rows: Sequence[Any], base: MemoryBase) -> None:
        known = {question_identity(question): question.id for question in base.questions.all()}
        for row in rows:
            row.id = known.get(question_identity(row), row.id)


QUESTIONS = _Questions(
    "questions",
    Question,
    QuestionRequest,
    known_by=("id",),
    left_out={"version": "It ties a question to its runs, which an archive does not have."},
)


class _InstructionsRow(Input):
    custom_instructions: Prompt | None = None
    agent_custom_instructions: Prompt | None = None


class _Projects(TablePart):
    def selected(self, selection: Selection) -> QuerySet[Any]:
        caller = selection.caller
        whole = not (caller.scope or selection.filters.explicit_fields()) and caller.layers == ALL_LAYERS
        return self.rows.filter(base=selection.base) if whole else self.rows.none()

    def permit(self, caller: Caller, record: Any) -> None:
        caller.require_whole_base()

    def label(self, row: Project) -> str:
        return "The custom instructions"


class _FeedbackRow(Input):
    memory: Id


class _Feedback(TablePart):
    def selected(self, selection: Selection) -> QuerySet[Any]:
        return self.rows.filter(memory__in=selection.memories).order_by("memory_id")


TABLES = [
    _Projects("instructions", Project, _InstructionsRow, known_by=("base_id",)),
    _Feedback("feedback", Feedback, _FeedbackRow, {"memory": MemoriesPart.name}, ("memory_id",)),
]


MEMORIES = MemoriesPart()
_IN_ORDER: list[Part] = [
    MEMORIES,
    VERSIONS,
    REVIEWS,
    AGENTS,
    SESSIONS,
    MESSAGES,
    ACTIONS,
    STORAGE,
    INTERACTIONS,
    HABITS,
]
PARTS = {part.name: part for part in _IN_ORDER}
