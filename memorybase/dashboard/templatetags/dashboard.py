"""The tags and filters of `{% load dashboard %}`: icons, dialogs, times, figures and look-ups."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from django import template
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString

from memorybase.accounts.caller import Caller
from memorybase.capture.extract import missing_fact_strategies
from memorybase.capture.results import ResolvedResult, resolve_result
from memorybase.dashboard.forms.common import quote_id
from memorybase.dashboard.forms.memories import SHARING_FILTERS
from memorybase.insight.models import Evaluation
from memorybase.jobs.models import Job
from memorybase.memories.models import Memory
from memorybase.memories.schemas import format_time
from memorybase.sessions.working_memory import as_text
from metrics.recall import round_half_up

register = template.Library()
register.filter("as_text", as_text)
register.filter("quote_id", quote_id)
register.filter("missing_fact_strategies", missing_fact_strategies)

# Of the stylesheet's numbered tones, this one is grey, and bases take those before it.
_GREY = 5
_LEAST_SHARE = 0.005
_SIGNAL_TONES = {"vector": 0, "keyword": 1, "neighbours": 2, "date": 3, "rerank": 4, "exact": 6, "subject": 7}


@register.simple_tag
def icon(name: str) -> SafeString:
    """Draws one of the symbols in layout/icons.html."""
    return format_html('<svg class="icon" aria-hidden="true"><use href="#icon-{}"/></svg>', name)


@register.simple_tag
def opens(route: str, *arguments: object, **query: str) -> SafeString:
    """Returns the attributes of a button that opens a route of the dashboard in the dialog."""
    url = reverse(f"dashboard:{route}", args=arguments, query=query)
    return format_html('type="button" hx-get="{}" hx-target="#dialog" aria-haspopup="dialog"', url)


@register.filter
@register.simple_tag
def when(moment: datetime, style: str = "relative") -> SafeString:
    """Draws a time, which the browser rewrites in the viewer's zone. The styles are relative, full and clock.

    It is a filter too, so that it can stand in a `blocktranslate`.
    """
    text = f"{moment:%Y-%m-%d %H:%M} UTC"
    return format_html('<time datetime="{}" data-style="{}">{}</time>', format_time(moment), style, text)


@register.filter
def is_past(moment: datetime) -> bool:
    return moment <= timezone.now()


@register.filter
def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


@register.filter
def tone(identity: UUID) -> int:
    """Returns the number of a base's colour, which follows from its id."""
    return identity.int % _GREY


@dataclass(frozen=True)
class Segment:
    """One signal's part of the bar that explains a score. `start` and `width` are in percent."""

    name: str
    tone: int
    start: float
    width: float


@register.filter
def score_segments(shares: dict[str, float] | None) -> list[Segment]:
    """Lays out the bar that explains a score.

    Signals that would show as 0% are left out. Those with no colour of their own are grey.
    """
    shown = {name: share for name, share in (shares or {}).items() if share >= _LEAST_SHARE}
    bar: list[Segment] = []
    for name, share in shown.items():
        start = bar[-1].start + bar[-1].width if bar else 0
        bar.append(Segment(name, _SIGNAL_TONES.get(name, _GREY), start, 100 * share / sum(shown.values())))
    return bar


@register.filter
def percent(exact: float) -> str:
    return f"{round_half_up(exact, 1):g}%"


@register.filter
def percent_of(part: int, whole: int) -> str:
    """Formats a share from its counts, since the rate that the API gives is rounded already."""
    return percent(100 * part / whole) if whole else "–"


@register.filter
def stored_run(run: Evaluation | dict[str, Any]) -> object:
    """Returns the stored run of test questions for a job's result, whose own figures are rounded already."""
    if isinstance(run, dict):
        return Evaluation.objects.filter(id=run["id"]).first() or run
    return run


@register.filter
def lookup(key: str, names: dict[str, str]) -> str:
    return names[key]


@register.filter
def successor(memory: Memory) -> Memory | None:
    """Returns the memory that superseded or outdated this one, if the base still has it."""
    later = memory.superseded_by or memory.outdated_by
    return Memory.objects.filter(base_id=memory.base_id, id=later).first() if later else None


@register.filter
def active_filters(given: dict[str, str]) -> list[tuple[str, object]]:
    """Returns the name and value of each filter among a `Selection`'s parameters."""
    return [
        (name, SHARING_FILTERS[value][0] if name == "sharing" else value)
        for name, value in given.items()
        if name not in ("all", "as_of")
    ]


@register.simple_tag
def capture_result(job: Job, most: int | None = None) -> ResolvedResult:
    """Returns a capture's result with its text, as its own account sees it. Pages show no other's jobs."""
    return resolve_result(job, Caller(job.account_id), most)
