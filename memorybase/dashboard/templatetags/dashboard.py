"""What the templates need to say where a memory came from, and where it went."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from django import template
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.translation import gettext_lazy as _

from memorybase.accounts.caller import Caller
from memorybase.accounts.models import Layer
from memorybase.capture.extract import missing_fact_strategies
from memorybase.capture.results import ResolvedResult, resolve_result
from memorybase.core import limits
from memorybase.dashboard.forms.common import quote_id
from memorybase.dashboard.forms.memories import SHARING_FILTERS
from memorybase.insight.models import Evaluation
from memorybase.jobs.models import Job
from memorybase.memories.models import Memory, MemoryType
from memorybase.memories.schemas import format_time
from memorybase.sessions import working_memory
from metrics.rounding import round_half_up
from strategies.models import MemoryStrategy, StrategyType

register = template.Library()
register.filter(working_memory.as_text)

# Of the stylesheet's numbered tones, this one is grey, and bases take those before it.
_GREY = 5
_LEAST_SHARE = 0.005
_SIGNALS = {"vector": 0, "keyword": 1, "neighbours": 2, "date": 3, "rerank": 4, "exact": 6, "subject": 7}


@register.simple_tag
def icon(name: str) -> SafeString:
    """One of the symbols in layout/icons.html."""
    return format_html('<svg class="icon" aria-hidden="true"><use href="#icon-{}"/></svg>', name)


@register.simple_tag
def opens(route: str, *arguments: object, **query: str) -> SafeString:
    """The attributes of a button that opens a route of the dashboard in the dialog."""
    url = reverse(f"dashboard:{route}", args=arguments, query=query)
    return format_html('type="button" hx-get="{}" hx-target="#dialog" aria-haspopup="dialog"', url)


@register.filter
@register.simple_tag
def when(moment: datetime, style: str = "relative") -> SafeString:
    """The browser rewrites it in the viewer's zone. The styles are relative, full and clock.

    As a filter, it can stand in a `blocktranslate`.
    """
    return format_html(
        '<time datetime="{}" data-style="{}">{}</time>',
        format_time(moment),
        style,
        f"{moment:%Y-%m-%d %H:%M} UTC",
    )


@register.filter
def is_past(moment: datetime) -> bool:
    return moment <= timezone.now()


@register.filter
def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


@register.filter
def layer_name(layer: str) -> str:
    return str(Layer(layer).label)


@register.filter
def tone(identity: UUID) -> int:
    return identity.int % _GREY


@dataclass(frozen=True)
class Segment:
    """A stretch of a bar, in percent."""

    name: str
    tone: int
    start: float
    width: float


@register.filter
def score_segments(shares: dict[str, float] | None) -> list[Segment]:
    """Signals that would show as 0% are left out. Those with no colour of their own are grey."""
    adding = {name: share for name, share in (shares or {}).items() if share >= _LEAST_SHARE}
    bar: list[Segment] = []
    for name, share in adding.items():
        start = bar[-1].start + bar[-1].width if bar else 0
        bar.append(Segment(name, _SIGNALS.get(name, _GREY), start, 100 * share / sum(adding.values())))
    return bar


@register.filter
def percent(exact: float) -> str:
    return f"{round_half_up(exact, 1):g}%"


@register.filter
def percent_of(part: int, whole: int) -> str:
    """From the counts, since the rate that the API gives is rounded already."""
    return percent(100 * part / whole) if whole else "–"


@register.filter
def stored_run(run: Evaluation | dict[str, Any]) -> object:
    """The stored run in place of a job's result, whose figures are rounded already."""
    return Evaluation.objects.filter(id=run["id"]).first() or run if isinstance(run, dict) else run


@register.filter
def lookup(key: str, names: dict[str, str]) -> str:
    return names[key]


register.filter(quote_id)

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


@register.filter
def strategy_name(kind: str) -> str:
    """An imported memory may name a type that this version does not know."""
    return str(StrategyType(kind).label) if kind in StrategyType.values else kind


@register.filter
def type_name(kind: str) -> str:
    return MemoryType(kind).label.capitalize() if kind in MemoryType.values else kind


@register.filter
def source_label(kind: str) -> str:
    return _SOURCE_LABELS.get(kind, _("Source: {kind}")).format(kind=kind)


@register.filter
def successor(memory: Memory) -> Memory | None:
    if memory.superseded_by is None:
        return None
    return Memory.objects.filter(base_id=memory.base_id, id=memory.superseded_by).first()


@register.filter
def active_filters(given: dict[str, str]) -> list[tuple[str, object]]:
    """The filters among what a dialog of ticked memories carries."""
    return [
        (name, SHARING_FILTERS[value][0] if name == "sharing" else value)
        for name, value in given.items()
        if name not in ("all", "as_of")
    ]


@register.filter
def lacks_fact_strategies(strategies: Sequence[MemoryStrategy]) -> bool:
    return bool(missing_fact_strategies(strategies))


@register.simple_tag
def capture_result(job: Job, most: int | None = None) -> ResolvedResult:
    """A page shows only the jobs of the account that is signed in."""
    return resolve_result(job, Caller(job.account_id), most)


@register.filter
def skip_reason(code: str) -> str:
    return _BULK_SKIP_REASONS[code].format(tags=limits.TAGS)
