"""Keeps the offset from UTC that a time came with, since a day is the user's day and not the server's."""

from datetime import UTC, datetime, timedelta, timezone, tzinfo

MAX_OFFSET = 24 * 60 - 1


def offset_minutes(moment: datetime) -> int:
    return int((moment.utcoffset() or timedelta()) / timedelta(minutes=1))


def zone_of(minutes: object) -> tzinfo:
    """Returns the zone with this offset. A value that is no offset, as a file may hold, gives UTC."""
    if isinstance(minutes, int) and 0 < abs(minutes) <= MAX_OFFSET:
        return timezone(timedelta(minutes=minutes))
    return UTC
