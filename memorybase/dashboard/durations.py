"""Converts between seconds and durations as people read and type them."""

from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext_lazy

UNIT_SECONDS = {"year": 365 * 86_400, "day": 86_400, "hour": 3_600, "minute": 60, "second": 1}
UNIT_NAMES = {
    "second": _("seconds"),
    "minute": _("minutes"),
    "hour": _("hours"),
    "day": _("days"),
    "year": _("years"),
}
_AMOUNTS = {
    "year": ngettext_lazy("{count:,} year", "{count:,} years", "count"),
    "day": ngettext_lazy("{count:,} day", "{count:,} days", "count"),
    "hour": ngettext_lazy("{count:,} hour", "{count:,} hours", "count"),
    "minute": ngettext_lazy("{count:,} minute", "{count:,} minutes", "count"),
    "second": ngettext_lazy("{count:,} second", "{count:,} seconds", "count"),
}


def split_duration(seconds: int) -> tuple[int, str]:
    """Returns an amount and its unit, which is the largest that divides the seconds exactly."""
    return next((seconds // size, unit) for unit, size in UNIT_SECONDS.items() if seconds % size == 0)


def format_duration(seconds: int) -> str:
    """Returns a duration in the page's language, such as "90 days"."""
    amount, unit = split_duration(seconds)
    return _AMOUNTS[unit].format(count=amount)


def parse_duration(amount: str, unit: str) -> int | str:
    """Returns the seconds of a typed duration. What is not one stays text, for validation to refuse."""
    try:
        return round(float(amount) * UNIT_SECONDS[unit])
    except (ValueError, OverflowError, KeyError):
        return f"{amount} {unit}s"
