"""What the templates need to say where a memory came from, and where it went."""

from django import template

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
