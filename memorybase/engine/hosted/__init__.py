"""The `hosted` engine: mem0's service extracts and ranks, and our table is its mirror and its fallback."""

from django.conf import settings


def is_offered() -> bool:
    return bool(settings.MEM0_API_KEY)
