"""Seconds, as people read and type them."""

UNITS = {"year": 365 * 86_400, "day": 86_400, "hour": 3_600, "minute": 60, "second": 1}


def in_units(seconds: int) -> tuple[int, str]:
    """In the largest unit that loses nothing."""
    return next((seconds // size, unit) for unit, size in UNITS.items() if seconds % size == 0)


def in_words(seconds: int) -> str:
    amount, unit = in_units(seconds)
    return f"{amount:,} {unit}{'' if amount == 1 else 's'}"


def in_seconds(amount: str, unit: str) -> int | str:
    """What is no duration stays text, for the core to refuse."""
    try:
        return round(float(amount) * UNITS[unit])
    except (ValueError, OverflowError, KeyError):
        return f"{amount} {unit}s"
