"""Reads mem0's filter language.

A filter as a tree, and the tree as one condition for the database.

Text and metadata may be sealed, and SQLite's LIKE ignores case, so some leaves can only be tested in Python.

What each operator of mem0's filters means for each field.
"""

import operator
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial, reduce
from typing import Any
from uuid import UUID

from django.db.models import Case, Q, QuerySet, When
from django.db.models.expressions import RawSQL

from memorybase.core import limits
from memorybase.core.errors import Invalid
from memorybase.core.inputs import Content, Input, Metadata, parse
from memorybase.mem0_api.fields import (
    DAY,
    ID_COLUMNS,
    MICROSECOND,
    WILDCARD,
    FilterId,
    Timestamp,
    parse_date,
    parse_uuid,
)
from memorybase.memories.models import Memory
from memorybase.privacy.digests import metadata_facet, tag_facet

EVERYTHING, NOTHING = ~Q(pk__in=[]), Q(pk__in=[])


@dataclass(frozen=True)
class PythonCheck:
    """`holds` is called with the values of the columns."""

    columns: tuple[str, ...]
    holds: Callable[..., bool]


@dataclass(frozen=True)
class Group:
    every: bool
    members: list["Node"]


@dataclass(frozen=True)
class Not:
    member: "Node"


Node = Q | PythonCheck | Group | Not
Row = Mapping[str, Any]


def _joined(conditions: Iterable[Q], *, every: bool) -> Q:
    return reduce(operator.and_ if every else operator.or_, conditions)


def _group(members: Iterable[Node], *, every: bool) -> Node:
    """What the database can test becomes one leaf."""
    nodes = list(members)
    plain = [node for node in nodes if isinstance(node, Q)]
    rest = [node for node in nodes if not isinstance(node, Q)]
    nodes = [_joined(plain, every=every), *rest] if plain else list(rest)
    if not nodes:
        return EVERYTHING if every else NOTHING
    return nodes[0] if len(nodes) == 1 else Group(every, nodes)


def _negate(node: Node) -> Node:
    return ~node if isinstance(node, Q) else Not(node)


def _bound(node: Node, *, upper: bool) -> Q:
    """An upper bound holds wherever the node may, and a lower one only where it must."""
    if isinstance(node, PythonCheck):
        return EVERYTHING if upper else NOTHING
    if isinstance(node, Not):
        return ~_bound(node.member, upper=not upper)
    if isinstance(node, Group):
        return _joined((_bound(member, upper=upper) for member in node.members), every=node.every)
    return node


def _leaves(node: Node) -> Iterator[Q | PythonCheck]:
    if isinstance(node, Q | PythonCheck):
        yield node
    else:
        for member in node.members if isinstance(node, Group) else [node.member]:
            yield from _leaves(member)


def _flag(condition: Q) -> str:
    return f"holds_{id(condition)}"


def _holds(node: Node, row: Row) -> bool:
    if isinstance(node, PythonCheck):
        return node.holds(*(row[column] for column in node.columns))
    if isinstance(node, Not):
        return not _holds(node.member, row)
    if isinstance(node, Group):
        return (all if node.every else any)(_holds(member, row) for member in node.members)
    return bool(row[_flag(node)])


def compile_condition(node: Node, memories: QuerySet[Memory]) -> Q:
    """Among `memories`, it picks just those that the node holds for. They are read at most once."""
    if isinstance(node, Q):
        return node
    leaves = list(_leaves(node))
    columns = {column for leaf in leaves if isinstance(leaf, PythonCheck) for column in leaf.columns}
    flags = {_flag(q): Case(When(q, then=True), default=False) for q in leaves if isinstance(q, Q)}
    rows = memories.filter(_bound(node, upper=True)).values("row", *columns, **flags)
    found = [f"{row['row']:d}" for row in rows.iterator() if _holds(node, row)]
    # Written into the statement, since there may be more of them than a database takes parameters.
    return Q(row__in=RawSQL(",".join(found), [])) if found else NOTHING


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
    name: FilterId = ""
    text: Content = ""
    moment: Timestamp = datetime.fromtimestamp(0, UTC)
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
            return _negate(compile_(Comparison(self.base_id, self.path, _OPPOSITES[self.how], self.value)))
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
            return PythonCheck((column,), lambda name: _has(name, names[0], self.how))
        return Q((f"{column}__isnull", False)) if WILDCARD in names else Q((f"{column}__in", names))

    def memory_id(self) -> Node:
        self._allow(())
        return Q(id__in=set(map(parse_uuid, self.names())) - {None})

    def text(self) -> Node:
        self._allow(SEARCHES)
        texts = {self._as("text", value) for value in self._given}
        if self.how in SEARCHES:
            return PythonCheck(("content",), lambda text: _has(text, self.value, self.how))
        return PythonCheck(("content",), lambda text: WILDCARD in texts or text in texts)

    def category(self) -> Node:
        """A memory's categories are its category and its tags."""
        self._allow(SEARCHES)
        names = set(self.names())
        if len(names) == 1 and self.how not in SEARCHES and WILDCARD not in names:
            return Q(category__in=names) | Q(facets__contains=tag_facet(self.base_id, *names))

        def matches(name: str) -> bool:
            if self.how in SEARCHES:
                return _has(name, str(self.value), self.how)
            return name in names or WILDCARD in names

        return PythonCheck(
            ("category", "tags"), lambda one, tags: any(map(matches, filter(None, [one, *tags])))
        )

    def time(self, column: str) -> Node:
        """A date stands for the whole of that day in UTC."""
        self._allow(ORDERINGS)
        if self.how == "eq" and self.value == WILDCARD:
            return Q((f"{column}__isnull", False))
        spans = [self._span(column, value) for value in self._given]
        if self.how in ORDERINGS:
            [(start, end)] = spans
            edges = {"gt": ("gte", end), "gte": ("gte", start), "lt": ("lt", start), "lte": ("lt", end)}
            lookup, edge = edges[self.how]
            return Q((f"{column}__{lookup}", edge))
        if len(spans) > 1:
            return PythonCheck((column,), lambda at: at is not None and any(a <= at < b for a, b in spans))
        return _group((Q((f"{column}__gte", a), (f"{column}__lt", b)) for a, b in spans), every=False)

    def _span(self, column: str, value: object) -> tuple[datetime, datetime]:
        start: datetime = self._as("moment", value)
        if not parse_date(value):
            return start, start + MICROSECOND
        # The midnight at which a memory expires belongs to the day before.
        start += MICROSECOND * (column == "expires_at")
        return start, start + DAY

    def metadata(self, key: str) -> Node:
        values = [self._as("pair", {key: value})[key] for value in self._given]
        if self.how == "eq" and self.value not in (WILDCARD, None):
            return Q(facets__contains=metadata_facet(self.base_id, key, self.value))
        if self.how in ORDERINGS and not (_is_number(self.value) or isinstance(self.value, str)):
            raise Invalid.field(self.path, "Must be a number or a string.")
        facets = {metadata_facet(self.base_id, key, value) for value in values}

        def is_wanted(found: object) -> bool:
            return metadata_facet(self.base_id, key, found) in facets

        return PythonCheck(("metadata",), lambda metadata: self._meets(metadata.get(key), is_wanted))

    def _meets(self, found: Any, is_wanted: Callable[[object], bool]) -> bool:
        value = self.value
        if self.how in ORDERINGS:
            alike = isinstance(found, str) if isinstance(value, str) else _is_number(found)
            return alike and ORDERINGS[self.how](found, value)
        if self.how not in SEARCHES:
            return found is not None if value == WILDCARD else is_wanted(found)
        if not isinstance(found, list):
            return isinstance(value, str) and _has(found, value, self.how)
        if self.how == "icontains" and isinstance(value, str):
            return any(isinstance(item, str) and item.casefold() == value.casefold() for item in found)
        return any(map(is_wanted, found))


MAX_LEVELS = 10
MAX_CONDITIONS = 100
MAX_VALUES = 5_000

_TIMES = {
    "created_at": "created_at",
    "timestamp": "created_at",
    "updated_at": "updated_at",
    "expiration_date": "expires_at",
}
_FIELDS: dict[str, Callable[[Comparison], Node]] = {
    **{name: partial(Comparison.id, column=column) for name, column in ID_COLUMNS.items()},
    **{name: partial(Comparison.time, column=column) for name, column in _TIMES.items()},
    **dict.fromkeys(["text", "keywords", "keywords_search"], Comparison.text),
    "categories": Comparison.category,
    "memory_ids": Comparison.memory_id,
}
_UNKNOWN = (
    f"A filter takes AND, OR, NOT, {', '.join(_FIELDS)}, shared and metadata. "
    'A key of your own goes inside that: {"metadata": {"key": "value"}}.'
)


@dataclass(frozen=True)
class Filter:
    """`pinned` has the columns of the ids that every match must have, with their values.

    `names_id`: it asks for some id, if only `*`, or for what is shared. `confined`: every match has an id
    that it spells out. `only_ids`: it looks at nothing else. `only_pinned`: nothing but the pinned ids.
    """

    node: Node
    pinned: Mapping[str, str] = field(default_factory=dict)
    names_id: bool = False
    confined: bool = False
    only_ids: bool = False
    only_pinned: bool = False


def _combined(filters: Iterable[Filter], *, every: bool) -> Filter:
    parts = list(filters)
    pins = [pin for part in parts for pin in part.pinned.items()]
    return Filter(
        _group((part.node for part in parts), every=every),
        pinned=dict(pin for pin in pins if every or pins.count(pin) == len(parts)),
        names_id=any(part.names_id for part in parts),
        confined=(any if every else all)(part.confined for part in parts),
        only_ids=all(part.only_ids for part in parts),
        only_pinned=(every or len(parts) == 1)
        and len(set(pins)) == len(dict(pins))
        and all(part.only_pinned for part in parts),
    )


def snake_case(name: str) -> str:
    """The npm client sends the keys of a filter as they were written."""
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name[: limits.LABEL]).lower()


@dataclass
class _FilterParser:
    base_id: UUID
    conditions: int = 0
    values: int = 0

    def clause(self, data: object, path: str, level: int) -> Filter:
        if not (isinstance(data, dict) and data):
            raise Invalid.field(path, 'Must be an object with a condition, such as {"user_id": "ada"}.')
        if level > MAX_LEVELS:
            raise Invalid.field("filters", f"Must be nested at most {MAX_LEVELS} levels deep.")
        entries = (self.entry(key, value, path, level) for key, value in data.items())
        return _combined(entries, every=True)

    def entry(self, key: str, value: object, path: str, level: int) -> Filter:
        name, path = snake_case(key), _below(path, key)
        if name in ("and", "or", "not"):
            return self.logic(name, value, path, level)
        if name == "metadata":
            return Filter(_group(self.metadata(value, path), every=True))
        if name == "shared":
            if not isinstance(value, bool):
                raise Invalid.field(path, "Must be true or false.")
            return Filter(Q(shared=value), names_id=value)
        if name not in _FIELDS:
            raise Invalid.field(path, _UNKNOWN)
        if not isinstance(value, dict):
            plain = "icontains" if name.startswith("keywords") else "eq"
            return _leaf(name, self.comparison(path, "in" if isinstance(value, list) else plain, value))
        return _combined((_leaf(name, each) for each in self.comparisons(value, path)), every=True)

    def logic(self, name: str, value: object, path: str, level: int) -> Filter:
        items = [value] if isinstance(value, dict) else value
        if not (isinstance(items, list) and items):
            raise Invalid.field(path, "Must be a list of one or more conditions.")
        parts = (self.clause(item, f"{path}.{at}", level + 1) for at, item in enumerate(items))
        found = _combined(parts, every=name == "and")
        return Filter(_negate(found.node), only_ids=found.only_ids) if name == "not" else found

    def metadata(self, pairs: object, path: str) -> Iterator[Node]:
        if not (isinstance(pairs, dict) and pairs):
            raise Invalid.field(path, 'Must be an object with a key, such as {"topic": "food"}.')
        for key, value in pairs.items():
            if isinstance(value, dict) and any(f"${name}" in value for name in OPERATORS):
                raise Invalid.field(_below(path, key), "Write operators without a $, such as gte.")
            # An object with no operator in it is a value, to be matched whole.
            has_operator = isinstance(value, dict) and value.keys() & OPERATORS
            for each in self.comparisons(value if has_operator else {"eq": value}, _below(path, key)):
                yield each.of(partial(Comparison.metadata, key=key))

    def comparisons(self, operators: dict[str, Any], path: str) -> list[Comparison]:
        if not operators or operators.keys() - OPERATORS:
            raise Invalid.field(path, f"Must be a value, or an object of operators: {', '.join(OPERATORS)}.")
        return [self.comparison(path, how, value) for how, value in operators.items()]

    def comparison(self, path: str, how: str, value: object) -> Comparison:
        self.conditions += 1
        self.values += len(value) if isinstance(value, list) else 1
        if self.conditions > MAX_CONDITIONS or self.values > MAX_VALUES:
            fault = f"Must have at most {MAX_CONDITIONS} conditions and {MAX_VALUES:,} values."
            raise Invalid.field("filters", fault)
        return Comparison(self.base_id, path, how, value)


def _below(path: str, key: str) -> str:
    return ".".join(filter(None, [path, key[: limits.LABEL].encode(errors="replace").decode()]))


def _leaf(name: str, comparison: Comparison) -> Filter:
    node, column = comparison.of(_FIELDS[name]), ID_COLUMNS.get(name)
    if not (column or name == "memory_ids") or comparison.how not in ("eq", "in"):
        return Filter(node, only_ids=column is not None and comparison.how in ("ne", "nin"))
    names = set(comparison.names())
    exact = WILDCARD not in names
    pinned = {column: names.pop()} if column and exact and len(names) == 1 else {}
    return Filter(
        node, pinned, names_id=True, confined=exact, only_ids=column is not None, only_pinned=bool(pinned)
    )


def parse_filter(base_id: UUID, clauses: Mapping[str, object]) -> Filter:
    """The filter that all of the clauses make together. Each is known by its place in the request."""
    reader = _FilterParser(base_id)
    return _combined((reader.clause(data, path, 1) for path, data in clauses.items()), every=True)
