"""Words for what retention, upkeep and an erasure count, and for the audit log."""

from collections.abc import Mapping

from django import template

from memorybase.access.actions import CATEGORIES
from memorybase.dashboard.durations import in_words

register = template.Library()

# Each figure's name for one and for many, and what is done to them.
_UPKEEP = {
    "expired": ("expired memory", "expired memories", "deleted"),
    "deleted": ("old memory", "old memories", "deleted"),
    "versions_deleted": ("earlier version", "earlier versions", "deleted"),
    "sessions_deleted": ("session", "sessions", "deleted"),
    "messages_deleted": ("message", "messages", "deleted"),
    "items_deleted": ("expired item", "expired items", "deleted"),
    "queries_deleted": ("logged query", "logged queries", "deleted"),
    "jobs_deleted": ("finished job", "finished jobs", "deleted"),
    "archived": ("memory", "memories", "archived"),
    "compressed": ("memory", "memories", "compressed"),
    "versions_compressed": ("earlier version", "earlier versions", "compressed"),
}
_HOLDINGS = {
    "memories": ("memory", "memories"),
    "versions": ("earlier version", "earlier versions"),
    "vectors": ("vector", "vectors"),
    "sessions": ("session", "sessions"),
    "messages": ("message", "messages"),
    "working_memory": ("entry of working memory", "entries of working memory"),
    "queries": ("logged query", "logged queries"),
    "questions": ("test question", "test questions"),
    "jobs": ("capture job", "capture jobs"),
    "replies": ("answer kept for a retry", "answers kept for retries"),
    "hosted_copies": ("copy on mem0’s service", "copies on mem0’s service"),
    "uploads": ("uploaded file", "uploaded files"),
    "rejected_rows": ("rejected row of an import", "rejected rows of imports"),
}


def _counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


@register.filter
def duration(seconds: int) -> str:
    return in_words(seconds)


@register.filter
def deeds(figures: Mapping[str, int]) -> dict[str, list[str]]:
    """What was deleted, archived and compressed. Figures of nought are left out."""
    found: dict[str, list[str]] = {}
    for name, (one, many, deed) in _UPKEEP.items():
        if count := figures.get(name):
            found.setdefault(deed, []).append(_counted(count, one, many))
    return found


@register.filter
def holdings(counts: Mapping[str, int]) -> list[str]:
    return [_counted(counts[name], *words) for name, words in _HOLDINGS.items() if counts.get(name)]


@register.filter
def category(action: str) -> str:
    return CATEGORIES.get(action, "")
