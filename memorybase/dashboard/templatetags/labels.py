"""Filters that put codes, counts, durations and messages into the page's language.

Every template has them without loading them, as it has Django's `i18n`. A code that a table lacks is shown as
it is.
"""

from collections.abc import Iterable, Mapping

from django import template
from django.utils.functional import lazy
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.text import capfirst
from django.utils.translation import gettext, ngettext_lazy, pgettext, pgettext_lazy
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from memorybase.accounts.models import ACTION_CATEGORIES, Layer
from memorybase.core import limits
from memorybase.dashboard.shortcuts import translate
from memorybase.jobs.models import Job
from memorybase.memories.models import MemoryType
from memorybase.portability.archive.parts import PART_NAMES
from strategies.models import StrategyType

register = template.Library()
register.filter("translate", translate)

_LABELS = {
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
# As they stand in "in the last hour".
_RANGES = {
    "hour": pgettext_lazy("in the last", "hour"),
    "day": pgettext_lazy("in the last", "day"),
    "week": pgettext_lazy("in the last", "week"),
    "month": pgettext_lazy("in the last", "month"),
}
_JOB_NAMES = {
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
_JOB_HEADINGS = {
    "succeeded": _("{job} succeeded"),
    "failed": _("{job} failed"),
    "cancelled": _("{job} cancelled"),
}

# The fields of a memory, a filter or a strategy, where a page names one by its code.
_FIELDS = {
    "prompt": pgettext_lazy("field", "prompt"),
    "content": pgettext_lazy("field", "content"),
    "type": pgettext_lazy("field", "type"),
    "role": pgettext_lazy("field", "role"),
    "category": pgettext_lazy("field", "category"),
    "tags": pgettext_lazy("field", "tags"),
    "tag": pgettext_lazy("field", "tag"),
    "importance": pgettext_lazy("field", "importance"),
    "metadata": pgettext_lazy("field", "metadata"),
    "expires_at": pgettext_lazy("field", "expires_at"),
    "user_id": pgettext_lazy("field", "user_id"),
    "agent_id": pgettext_lazy("field", "agent_id"),
    "session_id": pgettext_lazy("field", "session_id"),
    "state": pgettext_lazy("field", "state"),
    "sensitivity": pgettext_lazy("field", "sensitivity"),
    "sharing": pgettext_lazy("field", "sharing"),
    "strategy": pgettext_lazy("field", "strategy"),
    "shared": pgettext_lazy("field", "shared"),
    "max_memories": pgettext_lazy("field", "max memories"),
    "similarity_threshold": pgettext_lazy("field", "similarity threshold"),
}
# What a score is made of.
_SIGNALS = {
    "vector": pgettext_lazy("signal", "vector"),
    "keyword": pgettext_lazy("signal", "keyword"),
    "neighbours": pgettext_lazy("signal", "neighbours"),
    "date": pgettext_lazy("signal", "date"),
    "rerank": pgettext_lazy("signal", "judge"),
    "exact": pgettext_lazy("signal", "exact"),
    "subject": pgettext_lazy("signal", "subject"),
    "importance": pgettext_lazy("signal", "importance"),
}
# How long an item of working memory lasts.
_LIFETIMES = {
    "task": pgettext_lazy("lifetime", "task"),
    "session": pgettext_lazy("lifetime", "session"),
    "agent": pgettext_lazy("lifetime", "agent"),
}
# The kinds of job, as in "By the import job".
_JOB_KINDS = {
    "capture": pgettext_lazy("job", "capture"),
    "import": pgettext_lazy("job", "import"),
    "undo": pgettext_lazy("job", "undo"),
    "reembed": pgettext_lazy("job", "reembed"),
    "reconcile": pgettext_lazy("job", "reconcile"),
    "protect": pgettext_lazy("job", "protect"),
    "upkeep": pgettext_lazy("job", "upkeep"),
    "erase": pgettext_lazy("job", "erase"),
    "evaluate": pgettext_lazy("job", "evaluate"),
    "bulk": pgettext_lazy("job", "bulk"),
}
# The topics of a user's profile.
_TOPICS = {
    "name": pgettext_lazy("topic", "Name"),
    "home": pgettext_lazy("topic", "Home"),
    "work": pgettext_lazy("topic", "Work"),
    "allergy": pgettext_lazy("topic", "Allergy"),
    "diet": pgettext_lazy("topic", "Diet"),
    "medication": pgettext_lazy("topic", "Medication or condition"),
    "accessibility": pgettext_lazy("topic", "Accessibility"),
    "instruction": pgettext_lazy("topic", "Standing instruction"),
}
_TERMS: dict[str, Mapping[str, StrOrPromise]] = {
    "range": _RANGES,
    "field": _FIELDS,
    "part": {code: lazy(translate, str)(name) for code, name in PART_NAMES.items()},
    "signal": _SIGNALS,
    "lifetime": _LIFETIMES,
    "job": _JOB_KINDS,
    "topic": _TOPICS,
    "extractor": {"built-in": pgettext_lazy("extractor", "built-in")},
    "layer": dict(Layer.choices),
}

# How a memory was written, by the kind of its source.
_SOURCE_LABELS = {
    "api": _("Written through the API"),
    "dashboard": _("Added in the dashboard"),
    "import": _("Imported"),
    "mem0": _("Taken from mem0’s service"),
    "mcp": _("Saved through MCP"),
    "demo": _("A sample"),
}
_BULK_SKIP_REASONS = {
    "too_many_tags": _("It would have more than {tags} tags."),
    "key_in_use": _("Another memory of that scope has its key."),
    "duplicate": _("The same memory is there already."),
    "id_in_use": _("That base has a memory with its id."),
    "sensitive_data": _("That base blocks confidential text."),
    "edited_meanwhile": _("It was changed meanwhile. Check it, and try again."),
    "would_be_redacted": _("That base would redact some of its text."),
    "has_user": _("It belongs to a user. To share it, choose Move and give it to all users."),
    "expired": _("Its expiry has passed, so no search would find it. Edit its expiry first."),
}

_MEMORIES = ngettext_lazy("{count:,} memory", "{count:,} memories", "count")
_VERSIONS = ngettext_lazy("{count:,} earlier version", "{count:,} earlier versions", "count")
_SESSIONS = ngettext_lazy("{count:,} session", "{count:,} sessions", "count")
_MESSAGES = ngettext_lazy("{count:,} message", "{count:,} messages", "count")
_QUERIES = ngettext_lazy("{count:,} logged query", "{count:,} logged queries", "count")
_OTHERS = ngettext_lazy("{count:,} other record", "{count:,} other records", "count")
# What each figure of an upkeep run counts, and what is done to those.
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
# What each figure of an erasure counts.
_ERASED = {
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

UNIT_SECONDS = {"year": 365 * 86_400, "day": 86_400, "hour": 3_600, "minute": 60, "second": 1}
_DURATIONS = {
    "year": ngettext_lazy("{count:,} year", "{count:,} years", "count"),
    "day": ngettext_lazy("{count:,} day", "{count:,} days", "count"),
    "hour": ngettext_lazy("{count:,} hour", "{count:,} hours", "count"),
    "minute": ngettext_lazy("{count:,} minute", "{count:,} minutes", "count"),
    "second": ngettext_lazy("{count:,} second", "{count:,} seconds", "count"),
}


def split_duration(seconds: int) -> tuple[int, str]:
    """Returns an amount and its unit, which is the largest that divides the seconds exactly."""
    return next((seconds // size, unit) for unit, size in UNIT_SECONDS.items() if seconds % size == 0)


@register.filter("duration")
def format_duration(seconds: int) -> str:
    amount, unit = split_duration(seconds)
    return _DURATIONS[unit].format(count=amount)


@register.filter
def label(code: str) -> str:
    """Returns the label of a code. One that a user made up, such as a role, only gets a capital."""
    return str(_LABELS.get(code) or capfirst(code))


@register.filter
def term(code: str, table: str) -> str:
    """Returns the word for a code from one of `_TERMS`, as in `{{ name|term:"field" }}`."""
    return str(_TERMS[table].get(code, code))


@register.filter
def strategy_name(kind: str) -> str:
    """Returns the label of a strategy's type. An imported memory may name one that this version lacks."""
    return str(StrategyType(kind).label) if kind in StrategyType.values else kind


@register.filter
def type_name(kind: str) -> str:
    return MemoryType(kind).label.capitalize() if kind in MemoryType.values else kind


@register.filter
def source_label(kind: str) -> str:
    return _SOURCE_LABELS.get(kind, _("Source: {kind}")).format(kind=kind)


@register.filter
def skip_reason(code: str) -> str:
    """Says why a bulk change skipped a memory."""
    return _BULK_SKIP_REASONS[code].format(tags=limits.TAGS)


@register.filter
def job_heading(job: Job) -> str:
    """Returns the heading of a job's dialog, such as "Import failed"."""
    return _JOB_HEADINGS.get(job.state, _("{job} in progress")).format(job=_JOB_NAMES.get(job.kind, job.kind))


@register.simple_tag
def comma() -> str:
    return pgettext("between the items of a list", ", ")


@register.filter
def memories_and_others(memories: int, others: int) -> SafeString:
    """Words the two counts of a preview, as in "3 memories and 5 other records"."""
    own = format_html("<strong>{}</strong>", _MEMORIES.format(count=memories))
    if not others:
        return own
    return format_html(gettext("{memories} and {others}"), memories=own, others=_OTHERS.format(count=others))


@register.filter
def upkeep_summary(figures: Mapping[str, int]) -> dict[str, list[str]]:
    """Words what an upkeep run deleted, archived and compressed, by action. Figures of zero are left out."""
    found: dict[str, list[str]] = {}
    for name, (things, action) in _UPKEEP.items():
        if count := figures.get(name):
            found.setdefault(action, []).append(things.format(count=count))
    return found


@register.filter
def erasure_summary(counts: Mapping[str, int]) -> list[str]:
    """Words the counts of an erasure. Those of zero are left out."""
    return [things.format(count=counts[name]) for name, things in _ERASED.items() if counts.get(name)]


@register.filter
def action_category(action: str) -> str:
    return ACTION_CATEGORIES.get(action, "")


@register.filter
def comma_separated(items: Iterable[object]) -> str:
    return comma().join(map(str, items))
