"""LangGraph's `BaseStore`, on a Memorybase server.

LangGraph's filters on values, and its patterns for namespaces.
"""

import asyncio
import operator
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice, takewhile
from typing import Any, Self
from uuid import UUID

from langgraph.store.base import (
    BaseStore,
    GetOp,
    IndexConfig,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
    validate_op_namespace,
)

from memorybase.core import limits
from memorybase.core.iterables import batches
from memorybase.langgraph import items
from memorybase.langgraph.items import Namespace, StoredItem
from memorybase.langgraph.rest import Json, RestClient, StoreError

Predicate = Callable[[Any], bool]

_EQUALITIES = {"$eq": operator.eq, "$ne": operator.ne}
_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def _in_order(compare: Callable[[Any, Any], bool], value: Any, bound: Any) -> bool:
    """Numbers, also in strings, by size. Other strings, such as ISO dates, as text. Nothing else matches."""
    try:
        return compare(float(value), float(bound))
    except (TypeError, ValueError, OverflowError):
        return isinstance(value, str) and isinstance(bound, str) and compare(value, bound)


def _operation(name: str, operand: Any) -> Predicate:
    if name in _EQUALITIES:
        return lambda value: bool(_EQUALITIES[name](value, operand))
    if name in _ORDERS:
        return lambda value: _in_order(_ORDERS[name], value, operand)
    raise ValueError(f"Unsupported operator: {name}. Use one of {', '.join([*_EQUALITIES, *_ORDERS])}.")


def _test(wanted: Any) -> Predicate:
    if isinstance(wanted, Mapping):
        if not any(str(name).startswith("$") for name in wanted):
            return _compile_filter(wanted)
        operations = [_operation(name, operand) for name, operand in wanted.items()]
        return lambda value: all(passes(value) for passes in operations)
    if isinstance(wanted, list | tuple):
        tests = [_test(item) for item in wanted]
        return lambda value: (
            isinstance(value, list | tuple)
            and len(value) == len(tests)
            and all(passes(item) for passes, item in zip(tests, value, strict=True))
        )
    return _operation("$eq", wanted)


def _compile_filter(wanted: Mapping[str, Any]) -> Predicate:
    """A field that a value lacks counts as None. An unknown operator is refused here, before any call."""
    tests = {name: _test(of_field) for name, of_field in wanted.items()}
    return lambda value: isinstance(value, dict) and all(tests[name](value.get(name)) for name in tests)


def _namespace_matches(condition: MatchCondition, namespace: tuple[str, ...]) -> bool:
    if condition.match_type not in ("prefix", "suffix"):
        raise ValueError(f"Unsupported match type: {condition.match_type}")
    spare = len(namespace) - len(condition.path)
    labels = namespace if condition.match_type == "prefix" else namespace[spare:]
    return spare >= 0 and all(
        wanted in ("*", label) for wanted, label in zip(condition.path, labels, strict=False)
    )


# Not None: every search that names no user would find the store's items.
_NOBODY = "langgraph"
# So many of the largest items still fit in one request.
_PUTS_AT_ONCE = 32


class MemorybaseStore(BaseStore):
    """Keeps each item as a memory of one base. The server embeds, so a search needs no model here.

    `url` and `key` default to MEMORYBASE_URL and MEMORYBASE_KEY. `base` is needed only if the key reaches
    several. `users` is the prefix of the namespaces that belong to a user, with `*` for the user's id, as in
    `("memories", "*")`. Of `index`, only `fields` counts.
    """

    supports_ttl = True

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        base: str | UUID | None = None,
        users: Sequence[str] = (),
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
    ) -> None:
        if users and (isinstance(users, str) or list(users).count("*") != 1):
            raise ValueError('users must be a namespace with one "*" for the id, such as ("memories", "*").')
        if set(index or {}) - {"fields"}:
            raise ValueError("index takes only fields. The base's embedding profile makes the vectors.")
        self._users = tuple(users)
        self._fields = (index and index.get("fields")) or ["$"]
        self._rest = RestClient(url, key, base)
        self._next_sweep = 0.0
        self.ttl_config = ttl

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._rest.close()

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """As in LangGraph's own stores, reads see none of the batch's puts, and an item's last put wins."""
        ops = list(ops)
        for op in ops:
            validate_op_namespace(op)
        puts = {(op.namespace, op.key): op for op in ops if isinstance(op, PutOp)}.values()
        drafts = [self._draft(op) for op in puts if op.value is not None]
        results = [None if isinstance(op, PutOp) else self._read(op) for op in ops]
        for batch in batches(drafts, _PUTS_AT_ONCE):
            self._rest.call("POST", "memories/", {"memories": batch})
        for op in puts:
            if op.value is None:
                self._delete(op)
        if drafts:
            self._sweep_if_due()
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await asyncio.to_thread(self.batch, list(ops))

    def sweep_ttl(self) -> int:
        """Deletes the items that have expired, which are hidden already. Returns how many."""
        return sum(self._forget(kept) for kept in self._under((), expired=True))

    def _sweep_if_due(self) -> None:
        minutes = self.ttl_config.get("sweep_interval_minutes") if self.ttl_config else None
        if minutes and time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + 60 * minutes
            self.sweep_ttl()

    def _named_user(self, namespace: Namespace) -> str | None:
        if self._users and _namespace_matches(MatchCondition("prefix", self._users), namespace):
            return namespace[self._users.index("*")]
        return None

    def _owner(self, namespace: Namespace) -> str | None:
        """None leaves it to a key that is bound to a user."""
        return self._named_user(namespace) or (None if "user_id" in self._rest.bound else _NOBODY)

    def _spans_users(self, prefix: Namespace) -> bool:
        above = len(prefix) < len(self._users)
        on_the_way = _namespace_matches(MatchCondition("prefix", self._users[: len(prefix)]), prefix)
        return above and on_the_way and "user_id" not in self._rest.bound

    def _own(self, memories: Iterable[Json]) -> Iterator[StoredItem]:
        """Other keys may have put the same namespace into the scope of another user or agent."""
        for kept in filter(None, map(StoredItem.read, memories)):
            user_id, agent_id = kept.memory["user_id"], kept.memory["agent_id"]
            is_agents = (agent_id is not None) == ("agent_id" in self._rest.bound)
            if is_agents and user_id and self._owner(kept.item.namespace) in (None, user_id):
                yield kept

    def _under(
        self, prefix: Namespace, *, at_first: int = limits.PAGE, expired: bool = False
    ) -> Iterator[StoredItem]:
        user_id = None if self._spans_users(prefix) else self._owner(prefix)
        tag = items.namespace_tag(prefix)
        return self._own(self._rest.listed(at_first=at_first, user_id=user_id, tag=tag, expired=expired))

    def _find(self, op: GetOp | PutOp, *, expired: bool = False) -> StoredItem | None:
        key = items.memory_key(op.namespace, op.key)
        memories = self._rest.listed(key=key, user_id=self._owner(op.namespace), expired=expired)
        return next(self._own(memories), None)

    def _draft(self, op: PutOp) -> Json:
        paths = self._fields if op.index is None else op.index or []
        return items.build_memory(op, paths) | {"user_id": self._owner(op.namespace)}

    def _change(
        self, method: str, kept: StoredItem, body: Json | None = None, *, unless: Sequence[int]
    ) -> bool:
        try:
            self._rest.call(method, f"memories/{kept.memory['id']}/", body)
        except StoreError as error:
            if error.status not in unless:
                raise
            return False
        return True

    def _forget(self, kept: StoredItem) -> bool:
        return self._change("DELETE", kept, unless=[404])

    def _delete(self, op: PutOp) -> None:
        if kept := self._find(op) or self._find(op, expired=True):
            self._forget(kept)

    def _renew(self, found: Iterable[StoredItem]) -> None:
        for kept in found:
            if edit := kept.renewal():
                # A read key cannot, the item may have been deleted since, and the base may be switched off.
                self._change("PATCH", kept, edit, unless=[403, 404, 409])

    def _read(self, op: Op) -> Result:
        if isinstance(op, GetOp):
            return self._get(op)
        if not isinstance(op, SearchOp | ListNamespacesOp):
            raise ValueError(f"Unknown operation type: {type(op)}")
        if min(op.limit, op.offset) < 0:
            raise ValueError("limit and offset must not be negative.")
        return self._search(op) if isinstance(op, SearchOp) else self._namespaces(op)

    def _get(self, op: GetOp) -> Item | None:
        kept = self._find(op)
        self._renew([kept] if kept and op.refresh_ttl else [])
        return kept.item if kept else None

    def _ranked(self, prefix: Namespace, query: str, limit: int) -> Iterator[StoredItem]:
        whose = {"all_users": True} if self._spans_users(prefix) else {"user_id": self._owner(prefix)}
        filters = {"tag": items.namespace_tag(prefix), "metadata": {"indexed": True}}
        request = {"query": query, "filters": filters, "limit": limit, "threshold": 0, **whose}
        return self._own(self._rest.call("POST", "search/", request)["results"])

    def _candidates(self, op: SearchOp) -> Iterator[StoredItem]:
        """Those with a score, best first, and then the rest, oldest first."""
        wanted = limits.RESULTS if op.filter else min(op.offset + op.limit, limits.RESULTS)
        seen = set()
        if query := items.clean_text(op.query or "")[: limits.QUERY]:
            for kept in self._ranked(op.namespace_prefix, query, wanted):
                seen.add(kept.memory["id"])
                yield kept
        rest = self._under(op.namespace_prefix, at_first=wanted)
        yield from (kept for kept in rest if kept.memory["id"] not in seen)

    def _search(self, op: SearchOp) -> list[SearchItem]:
        passes = _compile_filter(op.filter or {})
        matches = (kept for kept in self._candidates(op) if passes(kept.item.value))
        found = list(islice(matches, op.offset, op.offset + op.limit)) if op.limit else []
        self._renew(found if op.refresh_ttl else [])
        return [kept.found() for kept in found]

    def _namespaces(self, op: ListNamespacesOp) -> list[Namespace]:
        conditions = op.match_conditions or ()
        prefixes = [condition.path for condition in conditions if condition.match_type == "prefix"]
        fixed = max((tuple(takewhile("*".__ne__, path)) for path in prefixes), key=len, default=())
        namespaces = {kept.item.namespace for kept in self._under(fixed)}
        fitting = (found for found in namespaces if all(_namespace_matches(c, found) for c in conditions))
        return sorted({found[: op.max_depth] for found in fitting})[op.offset : op.offset + op.limit]
