"""Searches and sorts the cards of the Memory page."""

from collections.abc import Callable, Sequence
from typing import Any

from django import forms

from memorybase.dashboard.forms.core import CoreForm, Text, menu
from memorybase.retrieval.terms import fold

_ORDERS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "": ("Newest first", lambda base: -base.created_at.timestamp()),
    "name": ("By name", lambda base: fold(base.name)),
    "memories": ("Most memories", lambda base: -base.memory_count),
    "used": ("Last used", lambda base: -base.last_used_at.timestamp() if base.last_used_at else 0),
}


class FinderForm(CoreForm):
    q = Text("Find a base", forms.SearchInput(), placeholder="Find a base", autocomplete="off")
    order = Text("Order", menu((name, label) for name, (label, _) in _ORDERS.items()))

    def applied_to(self, bases: Sequence[Any]) -> list[Any]:
        """Those whose name or description holds each word, in any case and with any accents."""
        words, (_, key) = (
            fold(self.data.get("q", "")).split(),
            _ORDERS.get(self.data.get("order", ""), _ORDERS[""]),
        )
        texts = ((base, fold(f"{base.name} {base.description}")) for base in bases)
        return sorted(
            (base for base, text in texts if words == [str(base.id)] or all(word in text for word in words)),
            key=key,
        )
