"""mem0's filter language: parsing a filter, and turning it into a condition for the database.

`parse_filter` makes a tree whose leaves are Django `Q`s where possible. Text and metadata may be encrypted,
and SQLite's LIKE ignores case, so some leaves are `PythonCheck`s instead. `compile_condition` runs those on
the rows that could match, and returns one `Q` for the whole tree.
"""

import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial, reduce
from typing import Any
from uuid import UUID

from django.db.models import Case, Q, QuerySet, When
from django.db.models.expressions import RawSQL

from memorybase.core import limits
from memorybase.core.errors import Invalid
from memorybase.core.inputs import Content, Input, Metadata, parse
from memorybase.mem0_api.schemas import (
    DAY,
    ID_COLUMNS,
    MICROSECOND,
    WILDCARD,
    FilterId,
    Timestamp,
    parse_date,
    parse_uuid,
    snake_case,
)
from memorybase.memories.models import Memory
from memorybase.privacy.digests import metadata_facet, tag_facet

MAX_LEVELS = 10
MAX_CONDITIONS = 100
MAX_VALUES = 5_000

_EVERYTHING, _NOTHING = ~Q(pk__in=[]), Q(pk__in=[])
_ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
}
_SEARCHES = ("contains", "icontains")
_OPERATORS = ("eq", "ne", "in", "nin", *_ORDERINGS, *_SEARCHES)
_OPPOSITES = {"ne": "eq", "nin": "in"}


@dataclass(frozen=True)
class PythonCheck:
    """A leaf that only Python can test. `test` is called with a row's values of the `columns`."""

    columns: tuple[str, ...]
    test: Callable[..., bool]


@dataclass(frozen=True)
class Group:
    """An AND of its members if `match_all` is set, and otherwise an OR."""

    match_all: bool
    members: list["Node"]


@dataclass(frozen=True)
class Not:
    member: "Node"


Node = Q | PythonCheck | Group | Not


@dataclass(frozen=True)
class Filter:
    """A parsed filter: its tree, and what it says about ids, which decides what it is allowed to do."""

    node: Node
    # The id columns in which all matches have one known value, with those values.
    pinned: Mapping[str, str] = field(default_factory=dict)
    # It asks for some id, if only `*`, or for the shared memories.
    names_id: bool = False
    # Every match has one of the ids that it spells out.
    confined: bool = False
    # It looks at nothing but ids.
    only_ids: bool = False
    # It says nothing more than `pinned` does.
    only_pinned: bool = False


def parse_filter(base_id: UUID, clauses: Mapping[str, object]) -> Filter:
    """Parses the clauses into one filter that requires them all. Their keys are their paths, for errors."""
    parser = _FilterParser(base_id)
    return _combine((parser.clause(data, path, 1) for path, data in clauses.items()), match_all=True)


def compile_condition(node: Node, memories: QuerySet[Memory]) -> Q:
    """Returns a condition that picks, among `memories`, just those that the node matches.

    If the node has a Python check, this reads the memories that could match, once.
    """
    if isinstance(node, Q):
        return node
    leaves = list(_leaves(node))
    columns = {column for leaf in leaves if isinstance(leaf, PythonCheck) for column in leaf.columns}
    flags = {_column_name(q): Case(When(q, then=True), default=False) for q in leaves if isinstance(q, Q)}
    rows = memories.filter(_bound(node, upper=True)).values("row", *columns, **flags)
    found = [f"{row['row']:d}" for row in rows.iterator() if _evaluate(node, row)]
    # The row numbers are written into the SQL, since there may be more than a database takes parameters.
    return Q(row__in=RawSQL(",".join(found), [])) if found else _NOTHING


def _bound(node: Node, *, upper: bool) -> Q:
    """Approximates a node by a condition that the database can test.

    The upper bound matches at least the rows that the node does, and the lower bound at most those.
    """
    if isinstance(node, PythonCheck):
        return _EVERYTHING if upper else _NOTHING
    if isinstance(node, Not):
        return ~_bound(node.member, upper=not upper)
    if isinstance(node, Group):
        return _join((_bound(member, upper=upper) for member in node.members), match_all=node.match_all)
    return node


def _leaves(node: Node) -> Iterator[Q | PythonCheck]:
    if isinstance(node, Q | PythonCheck):
        yield node
    else:
        for member in node.members if isinstance(node, Group) else [node.member]:
            yield from _leaves(member)


def _column_name(condition: Q) -> str:
    """Names the annotation in which the database says whether a row meets one `Q` leaf."""
    return f"holds_{id(condition)}"


def _evaluate(node: Node, row: Mapping[str, Any]) -> bool:
    if isinstance(node, PythonCheck):
        return node.test(*(row[column] for column in node.columns))
    if isinstance(node, Not):
        return not _evaluate(node.member, row)
    if isinstance(node, Group):
        results = (_evaluate(member, row) for member in node.members)
        return all(results) if node.match_all else any(results)
    return bool(row[_column_name(node)])


def _join(conditions: Iterable[Q], *, match_all: bool) -> Q:
    return reduce(operator.and_ if match_all else operator.or_, conditions)


def _group(members: Iterable[Node], *, match_all: bool) -> Node:
    """Combines nodes with AND or OR. All that the database can test are merged into one leaf."""
    nodes = list(members)
    plain = [node for node in nodes if isinstance(node, Q)]
    rest = [node for node in nodes if not isinstance(node, Q)]
    nodes = [_join(plain, match_all=match_all)] if plain else []
    nodes += rest
    if not nodes:
        return _EVERYTHING if match_all else _NOTHING
    return nodes[0] if len(nodes) == 1 else Group(match_all, nodes)


def _negate(node: Node) -> Node:
    return ~node if isinstance(node, Q) else Not(node)


class _Operand(Input):
    """The types that a comparison's value is checked against, one at a time."""

    name: FilterId = ""
    text: Content = ""
    moment: Timestamp = datetime.fromtimestamp(0, UTC)
    pair: Metadata = {}


def _contains(text: object, part: str, op: str) -> bool:
    if not isinstance(text, str):
        return False
    return part in text if op == "contains" else part.casefold() in text.casefold()


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


@dataclass(frozen=True)
class Comparison:
    """One operator with its value. `path` is its place in the request, for errors.

    Each `on_` method returns the node that applies it to one kind of field.
    """

    base_id: UUID
    path: str
    op: str
    value: Any

    def compile(self, on_field: Callable[["Comparison"], Node]) -> Node:
        """Applies one of the `on_` methods.

        `ne` and `nin` match wherever their opposites do not, and so also where the field is missing.
        """
        if self.op in _OPPOSITES:
            return _negate(on_field(replace(self, op=_OPPOSITES[self.op])))
        return on_field(self)

    def _require_operator(self, more: Collection[str]) -> None:
        if self.op not in (allowed := [*_OPPOSITES.values(), *more]):
            raise Invalid.field(self.path, f"This field takes only {', '.join([*allowed, *_OPPOSITES])}.")

    def _parse_as(self, kind: str, value: object) -> Any:
        try:
            return getattr(parse(_Operand, {kind: value}), kind)
        except Invalid as error:
            raise Invalid.field(self.path, next(iter(error.fields.values()))[0]) from None

    @property
    def _values(self) -> list[Any]:
        if self.op != "in":
            return [self.value]
        if not isinstance(self.value, list):
            raise Invalid.field(self.path, "Must be a list.")
        return self.value

    def names(self) -> list[str]:
        """Returns the value, or the values of an `in`, as ids or category names."""
        return [self._parse_as("name", value) for value in self._values]

    def on_id(self, column: str) -> Node:
        self._require_operator(_SEARCHES)
        names = self.names()
        if self.op in _SEARCHES:
            return PythonCheck((column,), lambda name: _contains(name, names[0], self.op))
        return Q((f"{column}__isnull", False)) if WILDCARD in names else Q((f"{column}__in", names))

    def on_memory_id(self) -> Node:
        self._require_operator(())
        return Q(id__in=set(map(parse_uuid, self.names())) - {None})

    def on_text(self) -> Node:
        self._require_operator(_SEARCHES)
        texts = {self._parse_as("text", value) for value in self._values}
        if self.op in _SEARCHES:
            return PythonCheck(("content",), lambda text: _contains(text, self.value, self.op))
        return PythonCheck(("content",), lambda text: WILDCARD in texts or text in texts)

    def on_category(self) -> Node:
        """Matches a memory's category and its tags, which together are its categories to mem0."""
        self._require_operator(_SEARCHES)
        names = set(self.names())
        if len(names) == 1 and self.op not in _SEARCHES and WILDCARD not in names:
            return Q(category__in=names) | Q(facets__contains=tag_facet(self.base_id, *names))

        def matches(name: str) -> bool:
            if self.op in _SEARCHES:
                return _contains(name, str(self.value), self.op)
            return name in names or WILDCARD in names

        def any_matches(category: str | None, tags: list[str]) -> bool:
            return any(matches(name) for name in [category, *tags] if name)

        return PythonCheck(("category", "tags"), any_matches)

    def on_time(self, column: str) -> Node:
        """Matches a time column. A bare date stands for the whole of that day in UTC."""
        self._require_operator(_ORDERINGS)
        if self.op == "eq" and self.value == WILDCARD:
            return Q((f"{column}__isnull", False))
        spans = [self._span(column, value) for value in self._values]
        if self.op in _ORDERINGS:
            [(start, end)] = spans
            edges = {"gt": ("gte", end), "gte": ("gte", start), "lt": ("lt", start), "lte": ("lt", end)}
            lookup, edge = edges[self.op]
            return Q((f"{column}__{lookup}", edge))
        if len(spans) > 1:

            def in_any_span(moment: datetime | None) -> bool:
                return moment is not None and any(start <= moment < end for start, end in spans)

            return PythonCheck((column,), in_any_span)
        # One span, or none for an empty list.
        conditions = (Q((f"{column}__gte", start), (f"{column}__lt", end)) for start, end in spans)
        return _group(conditions, match_all=False)

    def _span(self, column: str, value: object) -> tuple[datetime, datetime]:
        """Returns the start and the exclusive end of the time that a value stands for."""
        start: datetime = self._parse_as("moment", value)
        if not parse_date(value):
            return start, start + MICROSECOND
        # The midnight at which a memory expires belongs to the day before.
        if column == "expires_at":
            start += MICROSECOND
        return start, start + DAY

    def on_metadata(self, key: str) -> Node:
        values = [self._parse_as("pair", {key: value})[key] for value in self._values]
        if self.op == "eq" and self.value not in (WILDCARD, None):
            return Q(facets__contains=metadata_facet(self.base_id, key, self.value))
        if self.op in _ORDERINGS and not (_is_number(self.value) or isinstance(self.value, str)):
            raise Invalid.field(self.path, "Must be a number or a string.")
        facets = {metadata_facet(self.base_id, key, value) for value in values}

        def is_wanted(found: object) -> bool:
            return metadata_facet(self.base_id, key, found) in facets

        return PythonCheck(("metadata",), lambda data: self._metadata_matches(data.get(key), is_wanted))

    def _metadata_matches(self, found: Any, is_wanted: Callable[[object], bool]) -> bool:
        """Tests what a memory's metadata has under the key. `is_wanted` tests for equality."""
        value = self.value
        if self.op in _ORDERINGS:
            alike = isinstance(found, str) if isinstance(value, str) else _is_number(found)
            return alike and _ORDERINGS[self.op](found, value)
        if self.op not in _SEARCHES:
            return found is not None if value == WILDCARD else is_wanted(found)
        if not isinstance(found, list):
            return isinstance(value, str) and _contains(found, value, self.op)
        if self.op == "icontains" and isinstance(value, str):
            return any(isinstance(item, str) and item.casefold() == value.casefold() for item in found)
        return any(map(is_wanted, found))


_TIME_COLUMNS = {
    "created_at": "created_at",
    "timestamp": "created_at",
    "updated_at": "updated_at",
    "expiration_date": "expires_at",
}
_FIELDS: dict[str, Callable[[Comparison], Node]] = {
    **{name: partial(Comparison.on_id, column=column) for name, column in ID_COLUMNS.items()},
    **{name: partial(Comparison.on_time, column=column) for name, column in _TIME_COLUMNS.items()},
    **dict.fromkeys(["text", "keywords", "keywords_search"], Comparison.on_text),
    "categories": Comparison.on_category,
    "memory_ids": Comparison.on_memory_id,
}
_UNKNOWN_FIELD = (
    f"A filter takes AND, OR, NOT, {', '.join(_FIELDS)}, shared and metadata. "
    'A key of your own goes inside that: {"metadata": {"key": "value"}}.'
)


def _combine(filters: Iterable[Filter], *, match_all: bool) -> Filter:
    parts = list(filters)
    pins = [pin for part in parts for pin in part.pinned.items()]
    pins_agree = len(set(pins)) == len(dict(pins))
    only_pinned = pins_agree and all(part.only_pinned for part in parts)
    if match_all:
        confined = any(part.confined for part in parts)
    else:
        pins = [pin for pin in pins if pins.count(pin) == len(parts)]
        confined = all(part.confined for part in parts)
        only_pinned = only_pinned and len(parts) == 1
    return Filter(
        _group((part.node for part in parts), match_all=match_all),
        pinned=dict(pins),
        names_id=any(part.names_id for part in parts),
        confined=confined,
        only_ids=all(part.only_ids for part in parts),
        only_pinned=only_pinned,
    )


@dataclass
class _FilterParser:
    """Parses one request's filter, and counts its conditions and values against the limits."""

    base_id: UUID
    conditions: int = 0
    values: int = 0

    def clause(self, data: object, path: str, level: int) -> Filter:
        """Parses an object, all of whose entries must match. `level` is how deeply it is nested."""
        if not (isinstance(data, dict) and data):
            raise Invalid.field(path, 'Must be an object with a condition, such as {"user_id": "ada"}.')
        if level > MAX_LEVELS:
            raise Invalid.field("filters", f"Must be nested at most {MAX_LEVELS} levels deep.")
        entries = (self.entry(key, value, path, level) for key, value in data.items())
        return _combine(entries, match_all=True)

    def entry(self, key: str, value: object, path: str, level: int) -> Filter:
        """Parses one key of a clause: AND, OR or NOT, or a field with its condition."""
        name, path = snake_case(key), _join_path(path, key)
        if name in ("and", "or", "not"):
            return self.logic(name, value, path, level)
        if name == "metadata":
            return Filter(_group(self.metadata(value, path), match_all=True))
        if name == "shared":
            if not isinstance(value, bool):
                raise Invalid.field(path, "Must be true or false.")
            return Filter(Q(shared=value), names_id=value)
        if name not in _FIELDS:
            raise Invalid.field(path, _UNKNOWN_FIELD)
        if isinstance(value, dict):
            comparisons = self.comparisons(value, path)
            return _combine((_comparison_filter(name, each) for each in comparisons), match_all=True)
        # A bare value implies its operator.
        if isinstance(value, list):
            op = "in"
        elif name.startswith("keywords"):
            op = "icontains"
        else:
            op = "eq"
        return _comparison_filter(name, self.comparison(path, op, value))

    def logic(self, name: str, value: object, path: str, level: int) -> Filter:
        """Parses an AND, an OR or a NOT. A NOT matches where none of its clauses does."""
        items = [value] if isinstance(value, dict) else value
        if not (isinstance(items, list) and items):
            raise Invalid.field(path, "Must be a list of one or more conditions.")
        parts = (self.clause(item, f"{path}.{at}", level + 1) for at, item in enumerate(items))
        found = _combine(parts, match_all=name == "and")
        return Filter(_negate(found.node), only_ids=found.only_ids) if name == "not" else found

    def metadata(self, pairs: object, path: str) -> Iterator[Node]:
        if not (isinstance(pairs, dict) and pairs):
            raise Invalid.field(path, 'Must be an object with a key, such as {"topic": "food"}.')
        for key, value in pairs.items():
            if isinstance(value, dict) and any(f"${name}" in value for name in _OPERATORS):
                raise Invalid.field(_join_path(path, key), "Write operators without a $, such as gte.")
            # An object with no operator in it is a value, to be matched whole.
            has_operator = isinstance(value, dict) and value.keys() & _OPERATORS
            for each in self.comparisons(value if has_operator else {"eq": value}, _join_path(path, key)):
                yield each.compile(partial(Comparison.on_metadata, key=key))

    def comparisons(self, operators: dict[str, Any], path: str) -> list[Comparison]:
        if not operators or operators.keys() - _OPERATORS:
            raise Invalid.field(path, f"Must be a value, or an object of operators: {', '.join(_OPERATORS)}.")
        return [self.comparison(path, op, value) for op, value in operators.items()]

    def comparison(self, path: str, op: str, value: object) -> Comparison:
        self.conditions += 1
        self.values += len(value) if isinstance(value, list) else 1
        if self.conditions > MAX_CONDITIONS or self.values > MAX_VALUES:
            detail = f"Must have at most {MAX_CONDITIONS} conditions and {MAX_VALUES:,} values."
            raise Invalid.field("filters", detail)
        return Comparison(self.base_id, path, op, value)


def _join_path(path: str, key: str) -> str:
    """Adds a key to the path that an error names. The key is the user's, so it is made safe to show."""
    return ".".join(filter(None, [path, key[: limits.LABEL].encode(errors="replace").decode()]))


def _comparison_filter(name: str, comparison: Comparison) -> Filter:
    node = comparison.compile(_FIELDS[name])
    column = ID_COLUMNS.get(name)
    if column and comparison.op in ("ne", "nin"):
        return Filter(node, only_ids=True)
    is_id_field = column is not None or name == "memory_ids"
    if not is_id_field or comparison.op not in ("eq", "in"):
        return Filter(node)
    names = set(comparison.names())
    exact = WILDCARD not in names
    pinned = {column: names.pop()} if column and exact and len(names) == 1 else {}
    return Filter(
        node, pinned, names_id=True, confined=exact, only_ids=column is not None, only_pinned=bool(pinned)
    )
