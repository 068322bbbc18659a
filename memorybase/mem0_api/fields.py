"""Ids and times as mem0's clients write them."""

from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, BeforeValidator, PlainValidator

from memorybase.core.inputs import Label, Time

WILDCARD = "*"
# mem0's name for each id, and our column.
ID_FIELDS = {"user_id": "user_id", "agent_id": "agent_id", "app_id": "app_id", "run_id": "session_id"}
# A filter or an answer may also call a run's id `session_id`.
ID_COLUMNS = {**ID_FIELDS, "session_id": "session_id"}
MICROSECOND = timedelta(microseconds=1)
DAY = timedelta(days=1)


def _number_as_text(value: object) -> object:
    return str(value) if type(value) is int else value


def _not_any(name: str) -> str:
    if name == WILDCARD:
        raise ValueError("Must not be *, which means every id in a filter")
    return name


def parse_uuid(text: str) -> UUID | None:
    """What is no UUID names nothing here."""
    with suppress(ValueError):
        return UUID(text)
    return None


def parse_date(value: object) -> date | None:
    """The date, if the value has no time of day."""
    with suppress(ValueError):
        return date.fromisoformat(value) if isinstance(value, str) and "-" in value else None
    return None


def _from_unix(value: object) -> object:
    # Shorter runs of digits are dates, such as 20240101.
    is_number = type(value) in (int, float) or (
        isinstance(value, str) and value.isdecimal() and len(value) > 8
    )
    if not (is_number and isinstance(value, int | float | str)):
        return value
    try:
        return datetime.fromtimestamp(float(value), UTC)
    except (ValueError, OverflowError, OSError):
        raise ValueError("Must be a Unix time in seconds, or an ISO 8601 time") from None


def _through_its_day(value: object) -> object:
    day = parse_date(value)
    return datetime.combine(day, time(), UTC) + DAY if day and day < date.max else value


def _parse_zone(name: object) -> ZoneInfo:
    try:
        return name if isinstance(name, ZoneInfo) else ZoneInfo(str(name))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("Must be the name of a time zone, such as Europe/Oslo") from None


def with_default_zone(value: object, zone: ZoneInfo) -> object:
    """A time that names no offset is one in `zone`. Anything else is left for its field to check."""
    if isinstance(value, str) and not value.isdecimal():
        with suppress(ValueError):
            moment = datetime.fromisoformat(value)
            return moment if moment.tzinfo else moment.replace(tzinfo=zone)
    return value


def expiration_date(expires_at: datetime | None) -> str | None:
    """A memory's `expiration_date`: the last day on which it can be found."""
    return (expires_at - MICROSECOND).date().isoformat() if expires_at else None


FilterId = Annotated[Label, BeforeValidator(_number_as_text)]
OwnerId = Annotated[FilterId, AfterValidator(_not_any)]
Zone = Annotated[ZoneInfo, PlainValidator(_parse_zone)]
Timestamp = Annotated[Time, BeforeValidator(_from_unix)]
Expiry = Annotated[Timestamp, BeforeValidator(_through_its_day)]
