"""Words in the page's language. Like Django's `i18n`, every template has these without loading them."""

from django import template
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext, pgettext_lazy

from memorybase.dashboard import core_text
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
