"""A memory as input and as output: drafts, filters, retention settings, and the JSON that answers show.

The names and docstrings of these classes are part of the OpenAPI schema.
"""

from datetime import UTC, datetime
from typing import Annotated, Any, NotRequired, overload
from uuid import UUID

from django.db.models import Q
from pydantic import BeforeValidator, Field, WithJsonSchema
from typing_extensions import TypedDict

from memorybase.core import fairness, inputs, limits
from memorybase.core.inputs import Content, Id, Input, Label, Metadata, Proportion, Seconds, Tags, Time
from memorybase.memories.models import Memory, MemoryType, MemoryVersion, State, unexpired_q
from memorybase.privacy.digests import metadata_facet, tag_facet
from memorybase.privacy.disclosure import mark_shown
from memorybase.privacy.sensitivity import SensitivityChoice

TypeChoice = Annotated[MemoryType, Field(strict=False)]
StateChoice = Annotated[State, Field(strict=False)]
States = Annotated[
    list[StateChoice],
    Field(min_length=1, max_length=len(State)),
    BeforeValidator(
        lambda states: [states] if isinstance(states, str) else states,
        json_schema_input_type=State | Annotated[list[State], Field(min_length=1, max_length=len(State))],
    ),
]

_MAX_METADATA_KEYS = 50


class EditableFields(Input):
    """The fields of a memory that a write sets and an edit can change."""

    content: Content
    type: TypeChoice = MemoryType.FACT
    category: Label | None = None
    tags: Tags = []
    importance: Proportion = 0.5
    metadata: Metadata = {}
    expires_at: Time | None = None


# One memory as a caller writes it.
class Draft(EditableFields, inputs.ShareableInput):
    session_id: Label | None = None
    app_id: Label | None = Field(None, description="The same content under another app is another memory.")
    key: Label | None = Field(None, description="Writing the same key in the same scope makes a new version.")
    created_at: Time | None = None
    pinned: bool = Field(False, description="Keep it in its user's profile, which every prompt has.")


class Batch(Input):
    memories: Annotated[list[Draft], Field(min_length=1, max_length=limits.BATCH)]


class Filters(inputs.ScopedInput):
    """The filters that a list and a search have in common. All of them match exactly."""

    session_id: Label | None = None
    app_id: Label | None = None
    type: TypeChoice | None = None
    category: Label | None = None
    tag: Label | None = None
    key: Label | None = None
    strategy: Id | None = None
    sensitivity: SensitivityChoice | None = None
    min_importance: Proportion | None = None
    since: Time | None = Field(None, description="Created at or after this time.")
    until: inputs.EndTime | None = Field(None, description="Created at or before this time, or on this date.")
    shared: bool | None = None
    no_user: bool | None = Field(None, description="True for the memories with no user, shared or not.")
    pinned: bool | None = None

    def condition(self, base_id: UUID) -> Q:
        lookups = {
            "user_id": self.user_id,
            "user_id__isnull": self.no_user,
            "shared": self.shared,
            "pinned": self.pinned,
            "agent_id": self.agent_id,
            "session_id": self.session_id,
            "app_id": self.app_id,
            "type": self.type,
            "category": self.category,
            "facets__contains": self.tag and tag_facet(base_id, self.tag),
            "key": self.key,
            "strategy_id": self.strategy,
            "sensitivity": self.sensitivity,
            "importance__gte": self.min_importance,
            "created_at__gte": self.since,
            "created_at__lte": self.until,
        }
        return Q(**{lookup: value for lookup, value in lookups.items() if value is not None})


class ListFilters(Filters):
    state: StateChoice = State.ACTIVE
    expired: bool = Field(False, description="List the memories that have expired, instead of the others.")

    def condition(self, base_id: UUID) -> Q:
        expiry = ~unexpired_q() if self.expired else unexpired_q()
        return super().condition(base_id) & Q(state=self.state) & expiry


class SearchFilters(Filters):
    state: States | None = Field(
        None, description="One or several. Without it: active, and superseded for a question about the past."
    )
    metadata: Annotated[Metadata, Field(max_length=_MAX_METADATA_KEYS)] | None = Field(
        None, description="Top-level keys, and the value that each must have."
    )

    def condition(self, base_id: UUID) -> Q:
        facets = [metadata_facet(base_id, *item) for item in (self.metadata or {}).items()]
        return super().condition(base_id) & Q(*(("facets__contains", facet) for facet in facets))


# Null stands for no policy.
_NULL_AS_EMPTY = BeforeValidator(lambda value: {} if value is None else value)


class Retention(Input):
    """Ages are in seconds, since a memory was created or last reworded, restated or restored."""

    max_age: Seconds | None = Field(None, description="Delete it at this age.")
    max_versions: Annotated[int, Field(ge=1, le=2**30)] | None = Field(
        None, description="Keep this many versions, the current one included."
    )
    compress_after: Seconds | None = Field(None, description="Store it compressed from this age.")
    archive_after: Seconds | None = Field(None, description="Take it out of search at this age.")

    def as_json(self) -> dict[str, Any]:
        """Returns the rules that are set, as their JSON column holds them."""
        return self.model_dump(exclude_none=True)


OptionalRetention = Annotated[Retention | None, _NULL_AS_EMPTY]


class ClassRetention(Input):
    """Each is a ceiling: where the base or a strategy sets the same field, the lower value holds."""

    confidential: OptionalRetention = Retention()
    restricted: OptionalRetention = Retention()
    internal: OptionalRetention = Retention()

    def as_json(self) -> dict[str, Any]:
        return {name: rules for name, rules in self.model_dump(exclude_none=True).items() if rules}


OptionalClassRetention = Annotated[ClassRetention | None, _NULL_AS_EMPTY]


TimeText = Annotated[str, WithJsonSchema({"type": "string", "format": "date-time"})]
IdText = Annotated[str, WithJsonSchema({"type": "string", "format": "uuid"})]


class SourceBody(TypedDict):
    kind: str
    extractor: str | None
    messages: list[dict[str, Any]] | None
    strategy_type: NotRequired[str]
    model: NotRequired[str]


class VersionBody(TypedDict):
    content: str
    type: str
    category: str | None
    tags: list[str]
    importance: float
    metadata: dict[str, Any]
    source: SourceBody
    shared: bool
    sensitivity: str | None
    version: int
    expires_at: TimeText | None
    updated_at: TimeText


class MemoryBody(VersionBody):
    id: IdText
    user_id: str | None
    agent_id: str | None
    session_id: str | None
    app_id: str | None
    key: str | None
    strategy: IdText | None
    state: str
    superseded_by: IdText | None
    outdated_by: IdText | None
    pinned: bool
    confirmations: int
    confirmed_at: TimeText | None
    recall_count: int
    last_recalled_at: TimeText | None
    created_at: TimeText


def plain_source(kind: str) -> SourceBody:
    """Returns the `source` of a memory that was stored as written, and not extracted."""
    return {"kind": kind, "extractor": None, "messages": None}


@overload
def format_time(moment: datetime) -> str: ...
@overload
def format_time(moment: datetime | None) -> str | None: ...
def format_time(moment: datetime | None) -> str | None:
    """Returns a time in ISO 8601 and UTC, as every answer and export gives it."""
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z") if moment else None


def serialize_version(version: Memory | MemoryVersion) -> VersionBody:
    """Returns a version as JSON, and notes for the audit log that its text was shown."""
    fairness.give_way()
    mark_shown(version)
    return {
        "content": version.content,
        "type": version.type,
        "category": version.category,
        "tags": version.tags,
        "importance": version.importance,
        "metadata": version.metadata,
        "source": version.source,
        "shared": version.shared,
        "sensitivity": version.sensitivity,
        "version": version.version,
        "expires_at": format_time(version.expires_at),
        "updated_at": format_time(version.updated_at),
    }


def serialize_memory(memory: Memory) -> MemoryBody:
    """Returns a memory as JSON. The API, job results and exports all show it this way."""
    return {
        "id": str(memory.id),
        **serialize_version(memory),
        "created_at": format_time(memory.created_at),
        "user_id": memory.user_id,
        "agent_id": memory.agent_id,
        "session_id": memory.session_id,
        "app_id": memory.app_id,
        "key": memory.key,
        "strategy": str(memory.strategy_id) if memory.strategy_id else None,
        "state": memory.state,
        "superseded_by": str(memory.superseded_by) if memory.superseded_by else None,
        "outdated_by": str(memory.outdated_by) if memory.outdated_by else None,
        "pinned": memory.pinned,
        "confirmations": memory.confirmations,
        "confirmed_at": format_time(memory.confirmed_at),
        "recall_count": memory.recall_count,
        "last_recalled_at": format_time(memory.last_recalled_at),
    }
