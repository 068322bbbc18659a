"""Validates input, whichever interface it came through: the base class, the shared types, and `parse`."""

import codecs
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time, tzinfo
from functools import partial
from io import BytesIO
from typing import Annotated, Any, Self, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WrapValidator,
    model_validator,
)
from pydantic_core import ErrorDetails, from_json

from memorybase.core import fairness, limits
from memorybase.core.errors import Invalid, TooLarge
from memorybase.core.messages import Message

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_MAX_ERRORS = 20
CHUNK_BYTES = 32 * limits.KIB
# Our words in place of pydantic's, by the type of its error.
_OUR_WORDING = {
    "extra_forbidden": Message("This field is unknown."),
    "missing": Message("This field is required."),
    "model_type": Message("Must be a JSON object."),
    "dict_type": Message("Must be a JSON object."),
    "string_unicode": Message("Must not hold a lone surrogate."),
}
# Those of pydantic's own sentences that can be translated. The parameters are keys of an error's context.
_PYDANTIC_WORDING = (
    Message("Input should be a valid string"),
    Message("Input should be a valid integer"),
    Message("Input should be a valid integer, unable to parse string as an integer"),
    Message("Input should be a valid integer, got a number with a fractional part"),
    Message("Unable to parse input string as an integer, exceeded maximum size"),
    Message("Input should be a valid number"),
    Message("Input should be a valid number, unable to parse string as a number"),
    Message("Input should be a finite number"),
    Message("Input should be a valid boolean"),
    Message("Input should be a valid boolean, unable to interpret input"),
    Message("Input should be a valid list"),
    Message("Input should be a valid datetime"),
    Message("Input should be greater than {gt}"),
    Message("Input should be greater than or equal to {ge}"),
    Message("Input should be less than {lt}"),
    Message("Input should be less than or equal to {le}"),
    Message("Input should be {expected}"),
    Message("String should have at most {max_length} characters"),
    Message("String should have at least 1 character"),
    Message("List should have at most {max_length} items after validation, not {actual_length}"),
    Message("List should have at least 1 item after validation, not 0"),
)


# The base of every request. This is no docstring, because pydantic would publish that in the API's schema.
class Input(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _limit_field_count(cls, data: object) -> object:
        """Refuses an object with very many fields, or an error would be made for each unknown one."""
        fairness.give_way()
        if isinstance(data, dict) and len(data) > limits.FIELDS and cls.model_config["extra"] == "forbid":
            raise ValueError(Message("Must have at most {count} fields", count=limits.FIELDS))
        return data

    def explicit_fields(self) -> dict[str, Any]:
        """Returns the fields that the caller named, as opposed to those that took a default."""
        return {name: getattr(self, name) for name in self.model_fields_set}


I = TypeVar("I", bound=Input)  # noqa: E741
J = TypeVar("J")


def parse(kind: type[I], data: object, *, from_text: bool = False) -> I:
    """Validates `data` as an input of this kind, or raises `Invalid`.

    With `from_text`, numbers and booleans may be strings, as in a URL or a form.
    """
    try:
        return kind.model_validate(data, strict=False if from_text else None)
    except ValidationError as error:
        fields: dict[str, list[str]] = {}
        for details in _first_errors(error):
            path = ".".join(str(part)[: limits.LABEL] for part in details["loc"]) or "body"
            fields.setdefault(path, []).append(_error_message(details))
        raise Invalid(fields or {"body": [Message("Has too many faults.")]}) from None


def _first_errors(error: ValidationError) -> list[ErrorDetails]:
    """Returns the first few errors cheaply, however many there are. It may give none if they are huge."""
    if error.error_count() <= limits.BATCH:
        return error.errors(include_url=False)[:_MAX_ERRORS]
    # `errors` would make several objects for each of them. As JSON they are one string, which can be cut.
    as_json = error.json(include_url=False, include_input=False, include_context=False)
    errors: list[ErrorDetails] = from_json(as_json[: 64 * limits.KIB], allow_partial=True)[:-1]
    return errors[:_MAX_ERRORS]


def _error_message(details: ErrorDetails) -> str:
    """Returns one of pydantic's errors as a sentence: a `Message` if its wording is known, else English."""
    if details["type"] in _OUR_WORDING:
        return _OUR_WORDING[details["type"]]
    english = details["msg"].removeprefix("Value error, ").rstrip(".") + "."
    context = details.get("ctx", {})
    if isinstance(context.get("error"), ValueError):
        # One of our validators raised it.
        candidates = [argument for argument in context["error"].args if isinstance(argument, Message)]
    else:
        # pydantic writes the bound 1.0 as 1.
        params = {
            name: int(value) if isinstance(value, float) and value.is_integer() else value
            for name, value in context.items()
        }
        candidates = []
        for template in _PYDANTIC_WORDING:
            with suppress(KeyError):
                candidates.append(Message(template.code, **params))
    for message in candidates:
        if message == english:
            return message
        if f"{message}." == english:
            return Message("{sentence}.", sentence=message)
    return english


def parse_body(kind: type[I], data: object, *, from_text: bool = False) -> I:
    """Parses a request's body, and limits its total text. An ignored part, such as an image, adds none."""
    body = parse(kind, data, from_text=from_text)
    if (length := _text_length(body)) > limits.TEXT:
        detail = Message(
            "The request has {length:,} characters of text, over the limit of {limit:,}. Send it in parts.",
            length=length,
            limit=limits.TEXT,
        )
        raise TooLarge(detail)
    return body


def _text_length(value: object) -> int:
    if isinstance(value, str):
        return len(value)
    if isinstance(value, BaseModel):
        value = vars(value)
    if isinstance(value, dict):
        value = list(value.values())
    return sum(map(_text_length, value)) if isinstance(value, list) else 0


def limit_json_values(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Passes chunks of JSON on unparsed, and raises `TooLarge` once they hold too many values.

    Parsed, each value takes up to a hundred bytes. They are counted without parsing: every value but the
    outermost follows a comma or an opening bracket that is not inside a string.
    """
    count = 1
    in_string = False
    # A backslash at the end of one chunk escapes the first character of the next.
    escape = ""
    decoder = None
    for chunk in chunks:
        decoder = decoder or codecs.getincrementaldecoder(json.detect_encoding(chunk))("replace")
        text = (escape + decoder.decode(chunk)).replace("\\\\", "").replace('\\"', "")
        escape = "\\" if text.endswith("\\") else ""
        parts = text.split('"')
        # Each string becomes one letter, so that a list of one string is not taken for an empty list.
        outside = "s".join(parts[in_string::2])
        in_string ^= len(parts) % 2 == 0
        count += sum(map(outside.count, ",[{")) - outside.count("[]") - outside.count("{}")
        if count > limits.JSON_VALUES:
            detail = Message(
                "The body is over the limit of {limit:,} JSON values. Send it in parts.",
                limit=limits.JSON_VALUES,
            )
            raise TooLarge(detail)
        yield chunk
        fairness.give_way()


def check_json_value_count(data: bytes) -> None:
    """Raises `TooLarge` if a whole body of JSON holds too many values."""
    for _ in limit_json_values(iter(partial(BytesIO(data).read, CHUNK_BYTES), b"")):
        pass


def validate_storable(text: str) -> str:
    """Refuses the characters that a database cannot store."""
    if found := _UNSTORABLE.search(text):
        if found[0] == "\0":
            raise ValueError(Message("Must not hold a NUL character"))
        raise ValueError(Message("Must not hold a lone surrogate"))
    return text


def validate_not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError(Message("Must not be blank"))
    return validate_storable(text)


def _from_text(read: Callable[[str], object], expected: str) -> BeforeValidator:
    """Makes a validator that converts a string with `read`. `expected` says what the string should be."""

    def convert(value: object) -> object:
        if not isinstance(value, str):
            return value
        try:
            return read(value)
        except ValueError:
            raise ValueError(Message("Must be {expected}", expected=expected)) from None

    return BeforeValidator(convert)


def _to_utc(moment: datetime) -> datetime:
    moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    if not datetime(2, 1, 1, tzinfo=UTC) <= moment < datetime(9999, 1, 1, tzinfo=UTC):
        raise ValueError(Message("The year must be from 2 to 9998"))
    return moment.astimezone(UTC)


def _parse_end_time(text: str) -> datetime:
    with suppress(ValueError):
        return datetime.combine(date.fromisoformat(text), time.max)
    return datetime.fromisoformat(text)


def _check_json(value: object, max_levels: int, level: int = 1) -> None:
    """Refuses JSON that is nested too deeply, or that holds something which cannot be stored."""
    if isinstance(value, dict | list):
        fairness.give_way()
        if level > max_levels:
            raise ValueError(Message("Must be nested at most {limit} levels deep", limit=max_levels))
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_json(item, max_levels, level + 1)
    elif isinstance(value, str):
        validate_storable(value)
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError(Message("Must not hold NaN or Infinity"))


def _compact_json(value: object) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    except RecursionError:
        raise ValueError(Message("Is nested too deeply")) from None


def _validate_metadata(value: dict[str, Any]) -> dict[str, Any]:
    if len(_compact_json(value).encode(errors="replace")) > limits.METADATA_BYTES:
        limit = limits.METADATA_BYTES // limits.KIB
        raise ValueError(Message("Must be at most {limit} KiB as JSON", limit=limit))
    _check_json(value, limits.METADATA_DEPTH)
    return value


def validate_json_value(value: J) -> J:
    """Accepts any JSON that can be stored and is no longer than a message."""
    if len(value if isinstance(value, str) else _compact_json(value)) > limits.MESSAGE:
        raise ValueError(Message("Must be at most {limit} characters as JSON", limit=limits.MESSAGE))
    _check_json(value, limits.VALUE_DEPTH)
    return value


Label = Annotated[str, Field(max_length=limits.LABEL), AfterValidator(validate_not_blank)]
Content = Annotated[str, Field(max_length=limits.CONTENT), AfterValidator(validate_not_blank)]
Tags = Annotated[list[Label], Field(max_length=limits.TAGS)]
Metadata = Annotated[dict[str, Any], AfterValidator(_validate_metadata)]
JsonValue = Annotated[Any, AfterValidator(validate_json_value)]
Seconds = Annotated[int, Field(ge=1, le=limits.DURATION_SECONDS)]
TimeToLive = Annotated[float, Field(gt=0, le=limits.DURATION_SECONDS, description="Seconds.")]
Proportion = Annotated[float, Field(ge=0, le=1)]
ResultCount = Annotated[int, Field(ge=1, le=limits.RESULTS)]
Id = Annotated[UUID, _from_text(UUID, Message("a UUID"))]
_EXPECTED_TIME = Message("an ISO 8601 time, such as 2026-03-01T09:30:00Z")
Time = Annotated[datetime, _from_text(datetime.fromisoformat, _EXPECTED_TIME), AfterValidator(_to_utc)]
# The end of a span. A date with no time takes in that whole day.
EndTime = Annotated[datetime, _from_text(_parse_end_time, _EXPECTED_TIME), AfterValidator(_to_utc)]


def _keep_offset(value: object, check: Callable[[object], datetime]) -> datetime:
    moment = check(value)
    given = datetime.fromisoformat(value) if isinstance(value, str) else value
    return moment.astimezone(given.tzinfo) if isinstance(given, datetime) and given.tzinfo else moment


# A time that stays in its own zone, since "yesterday" depends on the speaker's date.
LocalTime = Annotated[Time, WrapValidator(_keep_offset)]


def parse_zone(name: str) -> tzinfo:
    """Reads the name of a time zone, or an offset from UTC."""
    try:
        if name.startswith(("+", "-")):
            return datetime.strptime(name, "%z").tzinfo or UTC
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        detail = Message("Must be the name of a time zone, such as Europe/Oslo, or an offset, such as -08:00")
        raise ValueError(detail) from None


def _validate_zone(name: str) -> str:
    parse_zone(name)
    return name


ZoneName = Annotated[str, Field(max_length=limits.LABEL), AfterValidator(_validate_zone)]


def in_zone(text: object, zone: tzinfo, *, is_end: bool) -> object:
    """Reads a time or a date that names no offset as one in `zone`. Anything else is left to its field."""
    if isinstance(text, str):
        with suppress(ValueError):
            moment = _parse_end_time(text) if is_end else datetime.fromisoformat(text)
            return moment if moment.tzinfo else moment.replace(tzinfo=zone)
    return text


class ScopedInput(Input):
    user_id: Label | None = None
    agent_id: Label | None = None

    def scope_ids(self) -> dict[str, str]:
        """Returns the `user_id` and the `agent_id`, leaving out one that was not given."""
        return self.model_dump(include=set(ScopedInput.model_fields), exclude_none=True)


class ShareableInput(ScopedInput):
    """A request that stores memories."""

    shared: bool = Field(False, description="Every user of the base may see it. Not with a user_id.")

    @model_validator(mode="after")
    def _check_shared(self) -> Self:
        require_no_user_if_shared(self.user_id, self.shared)
        return self


def require_no_user_if_shared(user_id: str | None, shared: bool) -> None:
    if shared and user_id:
        raise Invalid.field("shared", Message("A memory is one user's or shared by all, not both."))


def require_no_user_if_all_users(user_id: str | None, all_users: bool) -> None:
    if all_users and user_id:
        raise Invalid.field("all_users", Message("Give either user_id or all_users, not both."))
