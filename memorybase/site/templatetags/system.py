from django import template
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from memorybase.site import heartbeats

register = template.Library()


@register.simple_tag
def latest_heartbeats() -> heartbeats.Heartbeats:
    return heartbeats.get_latest()


@register.filter
def with_code(text: str) -> SafeString:
    """Sets what stands between backticks as code."""
    parts = [
        format_html("<code>{}</code>", part) if at % 2 else part for at, part in enumerate(text.split("`"))
    ]
    return format_html_join("", "{}", ([part] for part in parts))
