from django import template
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from memorybase.operations import pulses

register = template.Library()


@register.simple_tag
def last_pulses() -> pulses.Pulses:
    return pulses.read()


@register.filter
def with_code(text: str) -> SafeString:
    """Sets what stands between backticks as code."""
    parts = [
        format_html("<code>{}</code>", part) if at % 2 else part for at, part in enumerate(text.split("`"))
    ]
    return format_html_join("", "{}", ([part] for part in parts))
