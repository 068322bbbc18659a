"""What each operator of mem0's filters means for each field."""

import operator
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from django.db.models import Q

from memorybase.bases.digests import metadata_facet, tag_facet
from memorybase.compat.conditions import Check, Node, group, negated
from memorybase.compat.values import ANY, DAY, TICK, Moment, Name, as_day, as_id
from memorybase.errors import Invalid
from memorybase.inputs import Content, Input, Metadata, parse

ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
}
SEARCHES = ("contains", "icontains")
OPERATORS = ("eq", "ne", "in", "nin", *ORDERINGS, *SEARCHES)
_OPPOSITES = {"ne": "eq", "nin": "in"}


class _Operand(Input):
    name: Name = ""
    text: Content = ""
    moment: Moment = datetime.fromtimestamp(0, UTC)
    pair: Metadata = {}


def _has(text: object, part: str, how: str) -> bool:
    if not isinstance(text, str):
        return False
    return part in text if how == "contains" else part.casefold() in text.casefold()


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


@dataclass(frozen=True)
class Comparison:
    """One operator and its value. `path` says where it stands in the request."""

    base_id: UUID
    path: str
    how: str
    value: Any

    def of(self, compile_: Callable[["Comparison"], Node]) -> Node:
        """`ne` and `nin` hold wherever their opposites do not, so also where the field is missing."""
        if self.how in _OPPOSITES:
            return negated(compile_(Comparison(self.base_id, self.path, _OPPOSITES[self.how], self.value)))
        return compile_(self)

    def _allow(self, more: Collection[str]) -> None:
        if self.how not in (allowed := [*_OPPOSITES.values(), *more]):
            raise Invalid.field(self.path, f"This field takes only {', '.join([*allowed, *_OPPOSITES])}.")

    def _as(self, kind: str, value: object) -> Any:
        try:
            return getattr(parse(_Operand, {kind: value}), kind)
        except Invalid as error:
            raise Invalid.field(self.path, next(iter(error.fields.values()))[0]) from None

    @property
    def _given(self) -> list[Any]:
        if self.how != "in":
            return [self.value]
        if not isinstance(self.value, list):
            raise Invalid.field(self.path, "Must be a list.")
        return self.value

    def names(self) -> list[str]:
        return [self._as("name", value) for value in self._given]

    def id(self, column: str) -> Node:
        self._allow(SEARCHES)
        names = self.names()
        if self.how in SEARCHES:
            return Check((column,), lambda name: _has(name, names[0], self.how))
        return Q((f"{column}__isnull", False)) if ANY in names else Q((f"{column}__in", names))

    def memory_id(self) -> Node:
        self._allow(())
        return Q(id__in=set(map(as_id, self.names())) - {None})

    def text(self) -> Node:
        self._allow(SEARCHES)
        texts = {self._as("text", value) for value in self._given}
        if self.how in SEARCHES:
            return Check(("content",), lambda text: _has(text, self.value, self.how))
        return Check(("content",), lambda text: ANY in texts or text in texts)

    def category(self) -> Node:
        """A memory's categories are its category and its tags."""
        self._allow(SEARCHES)
        names = set(self.names())
        if len(names) == 1 and self.how not in SEARCHES and ANY not in names:
            return Q(category__in=names) | Q(facets__contains=tag_facet(self.base_id, *names))

        def matches(name: str) -> bool:
            if self.how in SEARCHES:
                return _has(name, str(self.value), self.how)
            return name in names or ANY in names

        return Check(("category", "tags"), lambda one, tags: any(map(matches, filter(None, [one, *tags]))))

    def time(self, column: str) -> Node:
        """A date stands for the whole of that day in UTC."""
        self._allow(ORDERINGS)
        if self.how == "eq" and self.value == ANY:
            return Q((f"{column}__isnull", False))
        spans = [self._span(column, value) for value in self._given]
        if self.how in ORDERINGS:
            [(start, end)] = spans
            edges = {"gt": ("gte", end), "gte": ("gte", start), "lt": ("lt", start), "lte": ("lt", end)}
            lookup, edge = edges[self.how]
            return Q((f"{column}__{lookup}", edge))
        if len(spans) > 1:
            return Check((column,), lambda at: at is not None and any(a <= at < b for a, b in spans))
        return group((Q((f"{column}__gte", a), (f"{column}__lt", b)) for a, b in spans), every=False)

    def _span(self, column: str, value: object) -> tuple[datetime, datetime]:
        start: datetime = self._as("moment", value)
        if not as_day(value):
            return start, start + TICK
        # The midnight at which a memory expires belongs to the day before.
        start += TICK * (column == "expires_at")
        return start, start + DAY

    def metadata(self, key: str) -> Node:
        values = [self._as("pair", {key: value})[key] for value in self._given]
        if self.how == "eq" and self.value not in (ANY, None):
            return Q(facets__contains=metadata_facet(self.base_id, key, self.value))
        if self.how in ORDERINGS and not (_is_number(self.value) or isinstance(self.value, str)):
            raise Invalid.field(self.path, "Must be a number or a string.")
        facets = {metadata_facet(self.base_id, key, value) for value in values}

        def is_wanted(found: object) -> bool:
            return metadata_facet(self.base_id, key, found) in facets

        return Check(("metadata",), lambda metadata: self._meets(metadata.get(key), is_wanted))

    def _meets(self, found: Any, is_wanted: Callable[[object], bool]) -> bool:
        value = self.value
        if self.how in ORDERINGS:
            alike = isinstance(found, str) if isinstance(value, str) else _is_number(found)
            return alike and ORDERINGS[self.how](found, value)
        if self.how not in SEARCHES:
            return found is not None if value == ANY else is_wanted(found)
        if not isinstance(found, list):
            return isinstance(value, str) and _has(found, value, self.how)
        if self.how == "icontains" and isinstance(value, str):
            return any(isinstance(item, str) and item.casefold() == value.casefold() for item in found)
        return any(map(is_wanted, found))
