"""Rounds a figure for showing.

Round the exact figure, and only once: 7 of 13 is 53.8%, but 53.85% would become 53.9%.
"""

from decimal import ROUND_HALF_UP, Decimal


def round_half_up(figure: float, places: int) -> float:
    """Rounds a half up, as Django's `floatformat` and the charts do. `round` would take 6.25 down."""
    return float(Decimal(f"{figure:.10f}").quantize(Decimal(10) ** -places, ROUND_HALF_UP))


def percentage(part: int, whole: int) -> float | None:
    """Returns a percentage as the API gives it. Of nothing it is None, which is not the same as 0."""
    return round_half_up(100 * part / whole, 2) if whole else None
