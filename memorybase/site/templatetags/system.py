"""Template tags for the System page, and for the warning that beat or the worker has stopped."""

from django import template
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from memorybase.site.models import Heartbeats

register = template.Library()


@register.simple_tag
def latest_heartbeats() -> Heartbeats:
    return Heartbeats.latest()


@register.filter
def with_code(text: str) -> SafeString:
    """Escapes text, and sets what stands between backticks as code."""
    parts = text.split("`")
    for index in range(1, len(parts), 2):
        parts[index] = format_html("<code>{}</code>", parts[index])
    return format_html_join("", "{}", ([part] for part in parts))
