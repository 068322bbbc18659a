"""Answers the commonest filters from the index, where the database would read every memory of the scope.

A label stands for one exact value that a memory has: a tag, a key and value of its metadata, or one of
`COLUMNS`. Every change of these is in the base's change log, so a segment's labels are as new as its text.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from django.db.models import Q

from memorybase.search.segment import Mask, Segment

COLUMNS = ("type", "category", "user_id", "agent_id", "session_id", "app_id")
_FACETS = "facets__contains"
_FACET = re.compile("<[^<>]+>")


def memory_labels(values: Sequence[str | None], facets: str) -> list[int]:
    """Returns a memory's labels, given its values of `COLUMNS` and its `facets` column."""
    labels = [hash(pair) for pair in zip(COLUMNS, values, strict=True) if pair[1] is not None]
    return [*labels, *(hash((_FACETS, facet)) for facet in _FACET.findall(facets))]


def _wanted_labels(lookup: str, value: Any) -> list[int] | None:
    """Returns the labels of which a memory needs one to pass a lookup, or None if labels cannot tell."""
    column = lookup.removesuffix("__in")
    values = [value] if column == lookup else value
    is_known = column in COLUMNS or lookup == _FACETS
    if is_known and isinstance(values, list | set | tuple) and all(isinstance(each, str) for each in values):
        return [hash((column, str(each))) for each in values]
    return None


def _is_about_labels(node: Any) -> bool:
    if isinstance(node, Q):
        return bool(node) and node.connector != Q.XOR and all(map(_is_about_labels, node.children))
    return isinstance(node, tuple) and _wanted_labels(*node) is not None


def split_condition(condition: Q) -> tuple[Q, Q]:
    """Splits a filter on memories into the part that labels answer, and the rest. Both must hold."""
    parts = condition.children if condition.connector == Q.AND and not condition.negated else [condition]
    by_labels = [part for part in parts if _is_about_labels(part)]
    return Q(*by_labels), Q(*(part for part in parts if not _is_about_labels(part)))


def passing_slots(node: Any, segment: Segment) -> Mask:
    """Returns a mask of the slots that pass the first part from `split_condition`."""
    if not isinstance(node, Q):
        return segment.having_any(_wanted_labels(*node) or [])
    combine = np.logical_and if node.connector == Q.AND else np.logical_or
    passing: Mask = combine.reduce([passing_slots(child, segment) for child in node.children])
    return ~passing if node.negated else passing
