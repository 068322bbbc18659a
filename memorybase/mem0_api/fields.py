"""Pydantic field types and parsers for ids and times, as mem0's clients write them."""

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


def _reject_wildcard(name: str) -> str:
    if name == WILDCARD:
        raise ValueError("Must not be *, which means every id in a filter")
    return name


def parse_uuid(text: str) -> UUID | None:
    """Returns the UUID that the text spells, or None."""
    with suppress(ValueError):
        return UUID(text)
    return None


def parse_date(value: object) -> date | None:
    """Returns the date if the value is a date without a time of day, or else None."""
    with suppress(ValueError):
        return date.fromisoformat(value) if isinstance(value, str) and "-" in value else None
    return None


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


def _parse_zone(name: object) -> ZoneInfo:
    try:
        return name if isinstance(name, ZoneInfo) else ZoneInfo(str(name))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("Must be the name of a time zone, such as Europe/Oslo") from None


def with_default_zone(value: object, zone: ZoneInfo) -> object:
    """Parses an ISO time, in `zone` if it has no offset. Any other value is left for its field to check."""
    if isinstance(value, str) and not value.isdecimal():
        with suppress(ValueError):
            moment = datetime.fromisoformat(value)
            return moment if moment.tzinfo else moment.replace(tzinfo=zone)
    return value


def expiration_date(expires_at: datetime | None) -> str | None:
    """Returns a memory's expiry as mem0 gives it: the last day on which the memory can be found."""
    return (expires_at - MICROSECOND).date().isoformat() if expires_at else None


# An id in a filter may be the wildcard. One that says whose a new memory is may not.
FilterId = Annotated[Label, BeforeValidator(_number_as_text)]
OwnerId = Annotated[FilterId, AfterValidator(_reject_wildcard)]
Zone = Annotated[ZoneInfo, PlainValidator(_parse_zone)]
Timestamp = Annotated[Time, BeforeValidator(_from_unix_time)]
Expiry = Annotated[Timestamp, BeforeValidator(_end_of_day)]
