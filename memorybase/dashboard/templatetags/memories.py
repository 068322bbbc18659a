"""What the templates need to say where a memory came from, and where it went."""

from django import template

from memorybase import limits
from memorybase.bases.models import Memory
from strategies.models import StrategyType

register = template.Library()

_WRITERS = {
    "api": "Written through the API",
    "dashboard": "Added in the dashboard",
    "import": "Imported",
    "mem0": "Taken from mem0’s service",
    "mcp": "Saved through MCP",
    "demo": "A sample",
}
_SKIPPED = {
    "too_many_tags": f"It would have more than {limits.TAGS} tags.",
    "key_in_use": "Another memory of that scope has its key.",
    "duplicate": "The same memory is there already.",
    "id_in_use": "That base has a memory with its id.",
    "sensitive_data": "That base blocks confidential text.",
    "edited_meanwhile": "It was edited just then. Move it again.",
}


@register.filter
def strategy_name(kind: str) -> str:
    """An imported memory may name a type that this version does not know."""
    return str(dict(StrategyType.choices).get(kind, kind))


@register.filter
def writer(kind: str) -> str:
    return _WRITERS.get(kind, f"Source: {kind}")


@register.filter
def successor(memory: Memory) -> Memory | None:
    if memory.superseded_by is None:
        return None
    return Memory.objects.filter(base_id=memory.base_id, id=memory.superseded_by).first()


@register.filter
def why_skipped(code: str) -> str:
    return _SKIPPED[code]
