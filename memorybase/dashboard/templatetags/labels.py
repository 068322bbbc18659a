"""Words in the page's language. Like Django's `i18n`, every template has these without loading them.

Words for what retention, upkeep and an erasure count, and for the audit log.
"""

from collections.abc import Mapping

from django import template
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.text import capfirst
from django.utils.translation import gettext, ngettext_lazy, pgettext, pgettext_lazy
from django.utils.translation import gettext_lazy as _

from memorybase.accounts.models import ACTION_CATEGORIES
from memorybase.dashboard import core_text
from memorybase.dashboard.durations import format_duration
from memorybase.jobs.models import Job

register = template.Library()
register.filter(core_text.core)
register.filter(core_text.listed)

_WORDS = {
    # The audit log's categories.
    "write": _("Write"),
    "delete": _("Delete"),
    "export": _("Export"),
    "key": pgettext_lazy("for the API", "Key"),
    "setting": _("Setting"),
    "account": _("Account"),
    "refused": _("Refused"),
    "read": _("Read"),
    # Roles.
    "user": _("User"),
    "assistant": _("Assistant"),
    "system": _("System"),
    "developer": _("Developer"),
    "tool": _("Tool"),
    "reasoning": _("Reasoning"),
    # What Insight breaks down by, and its ranges.
    "agent": _("Agent"),
    "strategy": _("Strategy"),
    "hour": _("Hour"),
    "day": _("Day"),
    "week": _("Week"),
    "month": _("Month"),
    # The steps of a plan.
    "pending": _("Pending"),
    "in_progress": _("In progress"),
    "done": pgettext_lazy("a step", "Done"),
    "failed": _("Failed"),
    "skipped": _("Skipped"),
    # The levels of a check.
    "ok": _("OK"),
    "off": _("Off"),
    "warning": _("Warning"),
    "fault": _("Fault"),
    # What upkeep does.
    "deleted": _("Deleted"),
    "archived": _("Archived"),
    "compressed": _("Compressed"),
}
_SPANS = {
    "hour": pgettext_lazy("in the last", "hour"),
    "day": pgettext_lazy("in the last", "day"),
    "week": pgettext_lazy("in the last", "week"),
    "month": pgettext_lazy("in the last", "month"),
}
_JOBS = {
    "capture": _("Capture"),
    "import": _("Import"),
    "undo": _("Undo"),
    "reembed": _("Reembed"),
    "reconcile": _("Reconcile"),
    "index": _("Index"),
    "protect": _("Protection"),
    "upkeep": _("Upkeep"),
    "erase": _("Erasure"),
    "evaluate": _("Test run"),
    "bulk": _("Change"),
}
_ENDINGS = {
    "succeeded": _("{job} succeeded"),
    "failed": _("{job} failed"),
    "cancelled": _("{job} cancelled"),
}


@register.filter
def word(code: str) -> str:
    """A code as a label. One that a user made up, such as a role, only gets a capital."""
    return str(_WORDS.get(code) or capfirst(code))


@register.filter
def last_span(name: str) -> str:
    return str(_SPANS[name])


@register.filter
def headline(job: Job) -> str:
    return _ENDINGS.get(job.state, _("{job} in progress")).format(job=_JOBS.get(job.kind, job.kind))


@register.simple_tag
def comma() -> str:
    return pgettext("between the items of a list", ", ")


register.filter("duration", format_duration)

_MEMORIES = ngettext_lazy("{count:,} memory", "{count:,} memories", "count")
_VERSIONS = ngettext_lazy("{count:,} earlier version", "{count:,} earlier versions", "count")
_SESSIONS = ngettext_lazy("{count:,} session", "{count:,} sessions", "count")
_MESSAGES = ngettext_lazy("{count:,} message", "{count:,} messages", "count")
_QUERIES = ngettext_lazy("{count:,} logged query", "{count:,} logged queries", "count")
_OTHERS = ngettext_lazy("{count:,} other record", "{count:,} other records", "count")
# What each figure counts, and what is done to those.
_UPKEEP = {
    "expired": (ngettext_lazy("{count:,} expired memory", "{count:,} expired memories", "count"), "deleted"),
    "deleted": (ngettext_lazy("{count:,} old memory", "{count:,} old memories", "count"), "deleted"),
    "versions_deleted": (_VERSIONS, "deleted"),
    "sessions_deleted": (_SESSIONS, "deleted"),
    "messages_deleted": (_MESSAGES, "deleted"),
    "items_deleted": (ngettext_lazy("{count:,} expired item", "{count:,} expired items", "count"), "deleted"),
    "queries_deleted": (_QUERIES, "deleted"),
    "jobs_deleted": (ngettext_lazy("{count:,} finished job", "{count:,} finished jobs", "count"), "deleted"),
    "archived": (_MEMORIES, "archived"),
    "compressed": (_MEMORIES, "compressed"),
    "versions_compressed": (_VERSIONS, "compressed"),
}
_HOLDINGS = {
    "memories": _MEMORIES,
    "versions": _VERSIONS,
    "vectors": ngettext_lazy("{count:,} vector", "{count:,} vectors", "count"),
    "sessions": _SESSIONS,
    "messages": _MESSAGES,
    "working_memory": ngettext_lazy(
        "{count:,} entry of working memory", "{count:,} entries of working memory", "count"
    ),
    "queries": _QUERIES,
    "questions": ngettext_lazy("{count:,} test question", "{count:,} test questions", "count"),
    "jobs": ngettext_lazy("{count:,} job", "{count:,} jobs", "count"),
    "keys": ngettext_lazy("{count:,} API key bound to them", "{count:,} API keys bound to them", "count"),
    "replies": ngettext_lazy(
        "{count:,} answer kept for a retry", "{count:,} answers kept for retries", "count"
    ),
    "hosted_copies": ngettext_lazy(
        "{count:,} copy on mem0’s service", "{count:,} copies on mem0’s service", "count"
    ),
    "uploads": ngettext_lazy("{count:,} uploaded file", "{count:,} uploaded files", "count"),
    "rejected_rows": ngettext_lazy(
        "{count:,} rejected row of an import", "{count:,} rejected rows of imports", "count"
    ),
}


@register.filter
def with_others(memories: int, others: int) -> SafeString:
    own = format_html("<strong>{}</strong>", _MEMORIES.format(count=memories))
    return (
        format_html(gettext("{memories} and {others}"), memories=own, others=_OTHERS.format(count=others))
        if others
        else own
    )


@register.filter
def deeds(figures: Mapping[str, int]) -> dict[str, list[str]]:
    """What was deleted, archived and compressed. Figures of nought are left out."""
    found: dict[str, list[str]] = {}
    for name, (things, deed) in _UPKEEP.items():
        if count := figures.get(name):
            found.setdefault(deed, []).append(things.format(count=count))
    return found


@register.filter
def holdings(counts: Mapping[str, int]) -> list[str]:
    return [things.format(count=counts[name]) for name, things in _HOLDINGS.items() if counts.get(name)]


@register.filter
def category(action: str) -> str:
    return ACTION_CATEGORIES.get(action, "")
