import json
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from django import template
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString

from memorybase.bases.shapes import iso

register = template.Library()

# The stylesheet's numbered tones are colours up to this one.
_GREY = 5
_SIGNALS = ("vector", "keyword", "neighbours", "date", "rerank")


@register.simple_tag
def icon(name: str) -> SafeString:
    """One of the symbols in layout/icons.html."""
    return format_html('<svg class="icon" aria-hidden="true"><use href="#icon-{}"/></svg>', name)


@register.simple_tag
def opens(route: str, *arguments: object, **query: str) -> SafeString:
    """The attributes of a button that opens a route of the dashboard in the dialog."""
    url = reverse(f"dashboard:{route}", args=arguments, query=query)
    return format_html('type="button" hx-get="{}" hx-target="#dialog" aria-haspopup="dialog"', url)


@register.simple_tag
def when(moment: datetime, style: str = "relative") -> SafeString:
    """The browser rewrites it in the viewer's zone. The styles are relative, full and clock."""
    return format_html(
        '<time datetime="{}" data-style="{}">{}</time>', iso(moment), style, f"{moment:%Y-%m-%d %H:%M} UTC"
    )


@register.filter
def is_past(moment: datetime) -> bool:
    return moment <= timezone.now()


@register.filter
def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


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
def segments(shares: dict[str, float] | None) -> list[Segment]:
    """Signals that added nothing are left out. Those with no colour of their own are grey."""
    adding = {name: share for name, share in (shares or {}).items() if share > 0}
    bar: list[Segment] = []
    for name, share in adding.items():
        start = bar[-1].start + bar[-1].width if bar else 0
        colour = _SIGNALS.index(name) if name in _SIGNALS else _GREY
        bar.append(Segment(name, colour, start, 100 * share / sum(adding.values())))
    return bar
