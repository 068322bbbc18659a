"""A filter as a tree, and the tree as one condition for the database.

Text and metadata may be sealed, and SQLite's LIKE ignores case, so some leaves can only be tested in Python.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

from django.db.models import Case, Q, QuerySet, When
from django.db.models.expressions import RawSQL

from memorybase.bases.models import Memory

EVERYTHING, NOTHING = ~Q(pk__in=[]), Q(pk__in=[])


@dataclass(frozen=True)
class Check:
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


Node = Q | Check | Group | Not
Row = Mapping[str, Any]


def _joined(conditions: Iterable[Q], *, every: bool) -> Q:
    return reduce(operator.and_ if every else operator.or_, conditions)


def group(members: Iterable[Node], *, every: bool) -> Node:
    """What the database can test becomes one leaf."""
    nodes = list(members)
    plain = [node for node in nodes if isinstance(node, Q)]
    rest = [node for node in nodes if not isinstance(node, Q)]
    nodes = [_joined(plain, every=every), *rest] if plain else list(rest)
    if not nodes:
        return EVERYTHING if every else NOTHING
    return nodes[0] if len(nodes) == 1 else Group(every, nodes)


def negated(node: Node) -> Node:
    return ~node if isinstance(node, Q) else Not(node)


def _bound(node: Node, *, upper: bool) -> Q:
    """An upper bound holds wherever the node may, and a lower one only where it must."""
    if isinstance(node, Check):
        return EVERYTHING if upper else NOTHING
    if isinstance(node, Not):
        return ~_bound(node.member, upper=not upper)
    if isinstance(node, Group):
        return _joined((_bound(member, upper=upper) for member in node.members), every=node.every)
    return node


def _leaves(node: Node) -> Iterator[Q | Check]:
    if isinstance(node, Q | Check):
        yield node
    else:
        for member in node.members if isinstance(node, Group) else [node.member]:
            yield from _leaves(member)


def _flag(condition: Q) -> str:
    return f"holds_{id(condition)}"


def _holds(node: Node, row: Row) -> bool:
    if isinstance(node, Check):
        return node.holds(*(row[column] for column in node.columns))
    if isinstance(node, Not):
        return not _holds(node.member, row)
    if isinstance(node, Group):
        return (all if node.every else any)(_holds(member, row) for member in node.members)
    return bool(row[_flag(node)])


def condition(node: Node, memories: QuerySet[Memory]) -> Q:
    """Among `memories`, it picks just those that the node holds for. They are read at most once."""
    if isinstance(node, Q):
        return node
    leaves = list(_leaves(node))
    columns = {column for leaf in leaves if isinstance(leaf, Check) for column in leaf.columns}
    flags = {_flag(q): Case(When(q, then=True), default=False) for q in leaves if isinstance(q, Q)}
    rows = memories.filter(_bound(node, upper=True)).values("row", *columns, **flags)
    found = [f"{row['row']:d}" for row in rows.iterator() if _holds(node, row)]
    # Written into the statement, since there may be more of them than a database takes parameters.
    return Q(row__in=RawSQL(",".join(found), [])) if found else NOTHING
