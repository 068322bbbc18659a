"""The types that input is checked against, whichever door it came through."""

import codecs
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import partial
from io import BytesIO
from typing import Annotated, Any, Self, TypeVar
from uuid import UUID

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails, from_json

from memorybase.core import fairness, limits
from memorybase.core.errors import Invalid, TooLarge
from memorybase.core.messages import Message

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_MOST_FAULTS = 20
CHUNK_BYTES = 32 * limits.KIB
_WORDING = {
    "extra_forbidden": Message("This field is unknown."),
    "missing": Message("This field is required."),
    "model_type": Message("Must be a JSON object."),
    "dict_type": Message("Must be a JSON object."),
    "string_unicode": "Must not hold a lone surrogate.",
}


class Input(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _has_few_fields(cls, data: object) -> object:
        """Otherwise an error would be made for each unknown field, however many there are."""
        fairness.give_way()
        if isinstance(data, dict) and len(data) > limits.FIELDS and cls.model_config["extra"] == "forbid":
            raise ValueError(Message("Must have at most {fields} fields", fields=limits.FIELDS))
        return data

    def explicit_fields(self) -> dict[str, Any]:
        """The fields that the caller named, as opposed to those that took a default."""
        return {name: getattr(self, name) for name in self.model_fields_set}


I = TypeVar("I", bound=Input)  # noqa: E741
J = TypeVar("J")


def parse(kind: type[I], data: object, *, from_text: bool = False) -> I:
    """Checks `data`. With `from_text` numbers and booleans may be strings, as in a URL or a form."""
    try:
        return kind.model_validate(data, strict=False if from_text else None)
    except ValidationError as error:
        fields: dict[str, list[str]] = {}
        for fault in _first_faults(error):
            fields.setdefault(_path(fault), []).append(_sentence(fault))
        raise Invalid(fields) from None


def _first_faults(error: ValidationError) -> list[ErrorDetails]:
    if error.error_count() <= limits.BATCH:
        return error.errors(include_url=False)[:_MOST_FAULTS]
    # `errors` would make several objects for each of them. As JSON they are one string, which can be cut.
    every = error.json(include_url=False, include_input=False, include_context=False)
    faults: list[ErrorDetails] = from_json(every[: 64 * limits.KIB], allow_partial=True)[:-1]
    return faults[:_MOST_FAULTS] or [
        {"type": "", "loc": (), "msg": Message("Has too many faults"), "input": None}
    ]


def limit_json_values(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Passes JSON on unparsed, until it has too many values. Parsed, each takes up to a hundred bytes.

    Every value but the outermost follows a comma or an opening bracket that is not inside a string.
    """
    count, in_string, escape, decoder = 1, False, "", None
    for chunk in chunks:
        decoder = decoder or codecs.getincrementaldecoder(json.detect_encoding(chunk))("replace")
        text = (escape + decoder.decode(chunk)).replace("\\\\", "").replace('\\"', "")
        escape = "\\" if text.endswith("\\") else ""
        parts = text.split('"')
        outside = "s".join(parts[in_string::2])
        in_string ^= len(parts) % 2 == 0
        count += sum(map(outside.count, ",[{")) - outside.count("[]") - outside.count("{}")
        if count > limits.JSON_VALUES:
            detail = Message(
                "The body is over the limit of {json_values:,} JSON values. Send it in parts.",
                json_values=limits.JSON_VALUES,
            )
            raise TooLarge(detail)
        yield chunk
        fairness.give_way()


def check_json_value_count(data: bytes) -> None:
    for _ in limit_json_values(iter(partial(BytesIO(data).read, CHUNK_BYTES), b"")):
        pass


def _text_length(value: object) -> int:
    if isinstance(value, str):
        return len(value)
    if isinstance(value, BaseModel):
        value = vars(value)
    if isinstance(value, dict):
        value = list(value.values())
    return sum(map(_text_length, value)) if isinstance(value, list) else 0


def parse_body(kind: type[I], data: object, *, from_text: bool = False) -> I:
    """`parse`, for what a caller sent. What is passed over, such as an image, does not count as text."""
    body = parse(kind, data, from_text=from_text)
    if (length := _text_length(body)) > limits.TEXT:
        raise TooLarge(
            Message(
                "The request has {length:,} characters of text, over the limit of {text:,}. Send it "
                "in parts.",
                length=length,
                text=limits.TEXT,
            )
        )
    return body


def _path(fault: ErrorDetails) -> str:
    return ".".join(str(part)[: limits.LABEL] for part in fault["loc"]) or "body"


def _sentence(fault: ErrorDetails) -> str:
    return _WORDING.get(fault["type"]) or fault["msg"].removeprefix("Value error, ").rstrip(".") + "."


def validate_storable(text: str) -> str:
    if found := _UNSTORABLE.search(text):
        raise ValueError(
            Message(
                "Must not hold {value}", value="a NUL character" if found[0] == chr(0) else "a lone surrogate"
            )
        )
    return text


def validate_not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError(Message("Must not be blank"))
    return validate_storable(text)


def _from_text(read: Callable[[str], object], expected: str) -> BeforeValidator:
    def convert(value: object) -> object:
        if not isinstance(value, str):
            return value
        try:
            return read(value)
        except ValueError:
            raise ValueError(Message("Must be {expected}", expected=expected)) from None

    return BeforeValidator(convert)


def _in_utc(moment: datetime) -> datetime:
    moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    if not datetime(2, 1, 1, tzinfo=UTC) <= moment < datetime(9999, 1, 1, tzinfo=UTC):
        raise ValueError(Message("The year must be from 2 to 9998"))
    return moment.astimezone(UTC)


def _last_moment(text: str) -> datetime:
    with suppress(ValueError):
        return datetime.combine(date.fromisoformat(text), time.max)
    return datetime.fromisoformat(text)


def _check_json(value: object, most_levels: int, level: int = 1) -> None:
    if isinstance(value, dict | list):
        fairness.give_way()
        if level > most_levels:
            raise ValueError(
                Message("Must be nested at most {most_levels} levels deep", most_levels=most_levels)
            )
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_json(item, most_levels, level + 1)
    elif isinstance(value, str):
        validate_storable(value)
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError(Message("Must not hold NaN or Infinity"))


def _compact(value: object) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    except RecursionError:
        raise ValueError(Message("Is nested too deeply")) from None


def _metadata(value: dict[str, Any]) -> dict[str, Any]:
    if len(_compact(value).encode(errors="replace")) > limits.METADATA_BYTES:
        raise ValueError(
            Message(
                "Must be at most {metadata_bytes} KiB as JSON",
                metadata_bytes=limits.METADATA_BYTES // limits.KIB,
            )
        )
    _check_json(value, limits.METADATA_DEPTH)
    return value


def validate_json_value(value: J) -> J:
    """Any JSON that is no longer than a message."""
    if len(value if isinstance(value, str) else _compact(value)) > limits.MESSAGE:
        raise ValueError(Message("Must be at most {message} characters as JSON", message=limits.MESSAGE))
    _check_json(value, limits.VALUE_DEPTH)
    return value


Label = Annotated[str, Field(max_length=limits.LABEL), AfterValidator(validate_not_blank)]
Content = Annotated[str, Field(max_length=limits.CONTENT), AfterValidator(validate_not_blank)]
Tags = Annotated[list[Label], Field(max_length=limits.TAGS)]
Metadata = Annotated[dict[str, Any], AfterValidator(_metadata)]
JsonValue = Annotated[Any, AfterValidator(validate_json_value)]
Seconds = Annotated[int, Field(ge=1, le=limits.DURATION_SECONDS)]
TimeToLive = Annotated[float, Field(gt=0, le=limits.DURATION_SECONDS, description="Seconds.")]
Proportion = Annotated[float, Field(ge=0, le=1)]
ResultCount = Annotated[int, Field(ge=1, le=limits.RESULTS)]
Id = Annotated[UUID, _from_text(UUID, Message("a UUID"))]
_A_TIME = Message("an ISO 8601 time, such as 2026-03-01T09:30:00Z")
Time = Annotated[datetime, _from_text(datetime.fromisoformat, _A_TIME), AfterValidator(_in_utc)]
# The end of a span. A date with no time takes in that whole day.
EndTime = Annotated[datetime, _from_text(_last_moment, _A_TIME), AfterValidator(_in_utc)]


class ScopedInput(Input):
    user_id: Label | None = None
    agent_id: Label | None = None


class ShareableInput(ScopedInput):
    """A request that stores memories."""

    shared: bool = Field(False, description="Every user of the base may see it. Not with a user_id.")

    @model_validator(mode="after")
    def _has_one_audience(self) -> Self:
        require_no_user_if_shared(self.user_id, self.shared)
        return self


def require_no_user_if_shared(user_id: str | None, shared: bool) -> None:
    if shared and user_id:
        raise Invalid.field("shared", Message("A memory is one user's or shared by all, not both."))


def require_no_user_if_all_users(user_id: str | None, all_users: bool) -> None:
    if all_users and user_id:
        raise Invalid.field("all_users", Message("Give either user_id or all_users, not both."))
