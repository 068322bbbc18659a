"""The requests that mem0's clients send, and memories in the form that they expect back.

An option that we cannot honour is refused, so that nobody relies on it, unless its value is empty or false.
"""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Annotated, Any, Literal, Self
from uuid import UUID, uuid5

from django.db.models import Q
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    ValidationInfo,
    field_validator,
    model_validator,
)

from memorybase.api.parsers import parse_literal
from memorybase.capture.schemas import ChatMessage
from memorybase.core import limits
from memorybase.core.errors import Invalid
from memorybase.core.inputs import (
    Content,
    Input,
    Label,
    Metadata,
    Proportion,
    ResultCount,
    Tags,
    Time,
    parse_zone,
)
from memorybase.mem0_api.models import Feedback
from memorybase.memories.history import list_versions
from memorybase.memories.models import Memory, Versioned
from memorybase.memories.schemas import format_time
from memorybase.memories.strategies import Prompt
from memorybase.privacy.disclosure import mark_shown
from memorybase.search.search import QueryText

WILDCARD = "*"
# mem0's name for each id, and our column.
ID_FIELDS = {"user_id": "user_id", "agent_id": "agent_id", "app_id": "app_id", "run_id": "session_id"}
# A filter or an answer may also call a run's id `session_id`.
ID_COLUMNS = {**ID_FIELDS, "session_id": "session_id"}
MICROSECOND = timedelta(microseconds=1)
DAY = timedelta(days=1)

# The API key already says which project is meant, and the versions only describe the client.
_IGNORED = {"org_id", "project_id", "org_name", "project_name", "version", "api_version"}
_NO_GRAPH = "Memorybase has no graph memory."
_NO_SCHEMA = "Say what to keep in custom_instructions instead."
_NOT_OFFERED = {
    "custom_categories": "Memories are not sorted into categories. Pass `categories` to add instead.",
    "decay": "Scores do not decay.",
    "enable_graph": _NO_GRAPH,
    "filter_memories": "Use a threshold instead.",
    "immutable": "Any memory can be updated. A key with only the read permission changes none.",
    "inclusion_prompt": _NO_SCHEMA,
    "exclusion_prompt": _NO_SCHEMA,
    "memory_depth": _NO_SCHEMA,
    "multilingual": "Choose the base's multilingual embedding profile in the dashboard instead.",
    "only_metadata_based_search": "Use get_all with a filter on metadata instead.",
    "prompt_profile_id": _NO_SCHEMA,
    "retrieval_criteria": "Use filters, a threshold or rerank instead.",
    "structured_data_schema": _NO_SCHEMA,
    "usecase_setting": _NO_SCHEMA,
}
_TIME_FIELDS = ("timestamp", "observation_datetime", "observation_date", "reference_date")


def snake_case(name: str) -> str:
    """Turns `userId` into `user_id`. The npm client sends the keys of a filter as they were written."""
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name[: limits.LABEL]).lower()


def parse_uuid(text: str) -> UUID | None:
    with suppress(ValueError):
        return UUID(text)
    return None


def parse_date(value: object) -> date | None:
    """Returns the date if the value is a date without a time of day, or else None."""
    with suppress(ValueError):
        return date.fromisoformat(value) if isinstance(value, str) and "-" in value else None
    return None


def _number_as_text(value: object) -> object:
    return str(value) if type(value) is int else value


def _reject_wildcard(name: str) -> str:
    if name == WILDCARD:
        raise ValueError("Must not be *, which means every id in a filter")
    return name


def _from_unix_time(value: object) -> object:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return value
    # Shorter runs of digits are dates, such as 20240101.
    if isinstance(value, str) and not (value.isdecimal() and len(value) > 8):
        return value
    try:
        return datetime.fromtimestamp(float(value), UTC)
    except (ValueError, OverflowError, OSError):
        raise ValueError("Must be a Unix time in seconds, or an ISO 8601 time") from None


def _end_of_day(value: object) -> object:
    """Turns a bare date into the midnight that ends it, so that a memory lasts through that day."""
    day = parse_date(value)
    return datetime.combine(day, time(), UTC) + DAY if day and day < date.max else value


def _parse_object(value: object) -> object:
    """Reads an object that came as text in the URL.

    The Python client writes it in Python's notation. The npm client writes "[object Object]", which loses it.
    """
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        if isinstance(parsed := parse_literal(value), dict):
            return parsed
    advice = " The npm client cannot send one here: pass userId and the like." if "[object" in value else ""
    raise ValueError(f"Must be a JSON object.{advice}")


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _as_messages(value: object) -> object:
    return [{"role": "user", "content": item} if isinstance(item, str) else item for item in _as_list(value)]


def _upper(value: object) -> object:
    return value.upper() if isinstance(value, str) else value


# An id in a filter may be the wildcard. One that says whose a new memory is may not.
FilterId = Annotated[Label, BeforeValidator(_number_as_text)]
OwnerId = Annotated[FilterId, AfterValidator(_reject_wildcard)]
Zone = Annotated[
    tzinfo, PlainValidator(lambda name: name if isinstance(name, tzinfo) else parse_zone(str(name)))
]
Timestamp = Annotated[Time, BeforeValidator(_from_unix_time)]
Expiry = Annotated[Timestamp, BeforeValidator(_end_of_day)]
JsonObject = Annotated[dict[str, Any], BeforeValidator(_parse_object)]
Names = Annotated[Tags, BeforeValidator(_as_list)]
PageNumber = Annotated[int, Field(ge=1, lt=2**31)]
PageSize = Annotated[int, Field(ge=1, le=limits.PAGE)]


class Mem0Request(Input):
    """The base of all requests: the options that any call may carry."""

    source: Label | None = None
    output_format: Literal["v1.0", "v1.1"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _drop_unused_options(cls, data: object) -> object:
        """Refuses the options that are not offered, and drops those that ask for nothing."""
        if not isinstance(data, dict):
            return data
        if refused := [name for name in _NOT_OFFERED if data.get(name) not in (None, False, "", [], {})]:
            raise Invalid({name: [f"This option is not offered. {_NOT_OFFERED[name]}"] for name in refused})
        return {
            name: value
            for name, value in data.items()
            if name not in _IGNORED
            and name not in _NOT_OFFERED
            and (value is not None or name in cls.model_fields)
        }


class DatedRequest(Mem0Request):
    """A request whose times are read in its `timezone`."""

    timezone: Zone | None = None
    temporal_reasoning: bool | None = Field(None, description="Dates are always read, whatever it says.")

    @field_validator(*_TIME_FIELDS, mode="before", check_fields=False)
    @classmethod
    def _apply_timezone(cls, value: object, info: ValidationInfo) -> object:
        """Reads a bare date as noon, which is the same day in most other zones, and today's as now."""
        zone = info.data.get("timezone") or UTC
        if info.field_name != "timestamp" and (day := parse_date(value)):
            now = datetime.now(zone)
            return now if day == now.date() else datetime.combine(day, time(12), zone)
        if isinstance(value, str) and not value.isdecimal():
            with suppress(ValueError):
                moment = datetime.fromisoformat(value)
                return moment if moment.tzinfo else moment.replace(tzinfo=zone)
        return value

    def localize(self, moment: datetime | None) -> datetime | None:
        """Converts a time to the request's `timezone`, if it has one. In that case None stands for now."""
        return (moment or datetime.now(UTC)).astimezone(self.timezone) if self.timezone else moment


class AddRequest(DatedRequest):
    messages: Annotated[list[ChatMessage], Field(max_length=limits.BATCH), BeforeValidator(_as_messages)]
    user_id: OwnerId | None = None
    agent_id: OwnerId | None = None
    app_id: OwnerId | None = None
    run_id: OwnerId | None = None
    shared: bool | None = Field(None, description="Our own option: every user of the base may see it.")
    metadata: Metadata | None = None
    categories: Names | None = None
    infer: bool | None = None
    async_mode: bool | None = None
    timestamp: Timestamp | None = None
    observation_datetime: Timestamp | None = None
    observation_date: Timestamp | None = None
    expiration_date: Expiry | None = None
    custom_instructions: Prompt | None = None
    agent_custom_instructions: Prompt | None = None
    includes: Prompt | None = None
    excludes: Prompt | None = None

    def message_time(self, message: ChatMessage) -> datetime | None:
        """Returns when a message was said: its own time, or else the one that the request gives."""
        given = message.created_at or self.timestamp or self.observation_datetime or self.observation_date
        return self.localize(given)

    def memory_fields(self) -> dict[str, Any]:
        """Returns the fields, by our names, that the request sets on every memory that it makes."""
        fields = {
            "metadata": self.metadata,
            "tags": self.categories,
            "expires_at": self.expiration_date,
            "shared": self.shared,
        }
        return {name: value for name, value in fields.items() if value}

    @model_validator(mode="before")
    @classmethod
    def _take_ids_from_filters(cls, data: object) -> object:
        """Moves ids out of `filters`, where the Python client's options put those of an add."""
        if not (isinstance(data, dict) and "filters" in data):
            return data
        data = dict(data)
        filters = data.pop("filters") or {}
        clauses = filters["AND"] if isinstance(filters, dict) and filters.keys() == {"AND"} else [filters]
        for clause in _as_list(clauses):
            if not isinstance(clause, dict) or {*map(snake_case, clause)} - ID_FIELDS.keys():
                raise Invalid.field("filters", f"In an add, it may hold only {', '.join(ID_FIELDS)}.")
            for name, value in zip(map(snake_case, clause), clause.values(), strict=True):
                if data.get(name) not in (None, value):
                    raise Invalid.field(name, "It is given twice, with different values.")
                data[name] = value
        return data


class FilteredRequest(Mem0Request):
    """A request that picks memories. The fields beside `filters` narrow it further.

    They take any type here, since their values are checked when the filter is parsed.
    """

    filters: JsonObject | None = None
    user_id: Any = None
    agent_id: Any = None
    app_id: Any = None
    run_id: Any = None
    metadata: JsonObject | None = None
    categories: Names | None = None
    keywords: Any = None
    start_date: Any = None
    end_date: Any = None

    def clauses(self) -> dict[str, object]:
        """Returns `filters` and a clause for the fields beside it, by their paths in the request."""
        bounds = {"gte": self.start_date, "lte": self.end_date}
        beside = {name: getattr(self, name) for name in [*ID_FIELDS, "keywords"]}
        beside["metadata"] = self.metadata or None
        beside["categories"] = self.categories or None
        beside["created_at"] = {op: bound for op, bound in bounds.items() if bound is not None} or None
        beside = {name: value for name, value in beside.items() if value is not None}
        clauses = {"filters": self.filters, "": beside}
        return {path: clause for path, clause in clauses.items() if clause}


class LookupRequest(FilteredRequest):
    """What a search and a list have in common."""

    fields: Names | None = None
    show_expired: bool | None = None
    latest_only: bool | None = None
    include_merged: bool | None = Field(None, description="No memory here is hidden for being merged.")


def _end_of_query(query: object) -> object:
    """Some clients search with a whole chat joined together. What is being asked is at its end."""
    return query.rstrip()[-limits.QUERY :] if isinstance(query, str) else query


class Mem0SearchRequest(LookupRequest, DatedRequest):
    query: Annotated[QueryText, BeforeValidator(_end_of_query)]
    top_k: ResultCount | None = None
    limit: ResultCount | None = None
    threshold: Proportion | None = None
    rerank: bool | None = None
    reference_date: Timestamp | None = None
    keyword_search: bool | None = Field(None, description="Every search goes by keywords as well.")

    @model_validator(mode="after")
    def _reject_show_expired(self) -> Self:
        if self.show_expired:
            raise Invalid.field("show_expired", "A search never finds an expired memory. A list can show it.")
        return self


class PagedRequest(Mem0Request):
    page: PageNumber | None = None
    page_size: PageSize | None = None


class ListRequest(LookupRequest, PagedRequest):
    top_k: PageSize | None = None
    limit: PageSize | None = None


class UpdateRequest(Mem0Request):
    text: Content | None = None
    metadata: Metadata | None = None
    timestamp: Timestamp | None = None
    expiration_date: Expiry | None = None

    @model_validator(mode="after")
    def _require_a_change(self) -> Self:
        if not self.changes() and self.metadata is None:
            raise ValueError("Give at least one of text, metadata, timestamp and expiration_date")
        return self

    def changes(self) -> dict[str, Any]:
        """Returns the columns to change, but for metadata. A null clears only the expiry."""
        given = {"content": self.text, "created_at": self.timestamp}
        expiry = {"expires_at": self.expiration_date} if "expiration_date" in self.model_fields_set else {}
        return {name: value for name, value in given.items() if value is not None} | expiry


class DeleteRequest(Mem0Request):
    delete_linked: bool | None = None


class MemoryIdRequest(Mem0Request):
    memory_id: Label


class BatchUpdateItem(MemoryIdRequest, UpdateRequest):
    pass


class BatchUpdateRequest(Mem0Request):
    memories: Annotated[list[BatchUpdateItem], Field(max_length=limits.BATCH)]


class BatchDeleteRequest(Mem0Request):
    memories: Annotated[list[MemoryIdRequest], Field(max_length=limits.BATCH)]

    @model_validator(mode="before")
    @classmethod
    def _accept_memory_ids(cls, data: object) -> object:
        """Accepts `memory_ids`, which mem0's reference describes, though its clients send `memories`."""
        if not isinstance(data, dict) or "memories" in data or not isinstance(data.get("memory_ids"), list):
            return data
        rest = {name: value for name, value in data.items() if name != "memory_ids"}
        return {**rest, "memories": [{"memory_id": each} for each in data["memory_ids"][: limits.BATCH + 1]]}


class FeedbackRequest(MemoryIdRequest):
    feedback: Annotated[Feedback.Rating, BeforeValidator(_upper)] | None = None
    feedback_reason: Prompt | None = None


class ProjectQuery(Mem0Request):
    fields: Names | None = None


class ProjectUpdateRequest(Mem0Request):
    custom_instructions: Prompt | None = None
    agent_custom_instructions: Prompt | None = None


def serialize_ids(owner: object) -> dict[str, str | None]:
    """Returns the user, agent, app and run ids of a memory or an event, by mem0's names."""
    return {name: getattr(owner, column) for name, column in ID_COLUMNS.items()}


def _categories(version: Versioned) -> list[str]:
    return list(dict.fromkeys(filter(None, [version.category, *version.tags])))


def change_marks(memory: Memory) -> dict[str, str]:
    """Returns the keys that an answer adds to the metadata of a memory that is superseded or outdated.

    Many of mem0's integrations show an agent only a memory's text and metadata.
    """
    ids = {"superseded_by": memory.superseded_by, "outdated_by": memory.outdated_by}
    return {name: str(later) for name, later in ids.items() if later}


def serialize_mem0_memory(memory: Memory) -> dict[str, Any]:
    mark_shown(memory)
    # mem0 gives an expiry as the last day on which the memory can be found.
    last_day = (memory.expires_at - MICROSECOND).date().isoformat() if memory.expires_at else None
    return {
        "id": str(memory.id),
        "memory": memory.content,
        **serialize_ids(memory),
        "shared": memory.shared,
        "metadata": memory.metadata | change_marks(memory),
        "categories": _categories(memory),
        "created_at": format_time(memory.created_at),
        "updated_at": format_time(memory.updated_at),
        "expiration_date": last_day,
        "replaced_by": str(memory.superseded_by) if memory.superseded_by else None,
        "lifecycle_state": memory.state,
        "outdated_by": str(memory.outdated_by) if memory.outdated_by else None,
        "pinned": memory.pinned,
    }


def serialize_history(memory: Memory, readable_q: Q) -> list[dict[str, Any]]:
    """Returns the versions of a memory that match `readable_q` as mem0's history, oldest first."""
    versions = list_versions(memory, readable_q)
    mark_shown(*versions)
    quoted = versions[0].source.get("messages") or []
    said = [{"role": message.get("role"), "content": message.get("content")} for message in quoted]
    return [
        {
            "id": str(uuid5(memory.id, str(version.version))),
            "memory_id": str(memory.id),
            "event": "UPDATE" if version.version > 1 else "ADD",
            "input": [] if version.version > 1 else said,
            "old_memory": before.content if before else None,
            "new_memory": version.content,
            **serialize_ids(memory),
            "metadata": version.metadata,
            "categories": _categories(version),
            "created_at": format_time(version.updated_at),
            "updated_at": format_time(version.updated_at),
        }
        for before, version in zip([None, *versions], versions, strict=False)
    ]
