"""LangGraph's `BaseStore`, on a Memorybase server.

The server finds items by namespace and by meaning. LangGraph's filters on values are applied here, since the
server stores a value as text.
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

# The user_id of the items that belong to no user. With None, every search that names no user would find them.
_DEFAULT_USER = "langgraph"
# This many of the largest items still fit in one request.
_PUT_BATCH = 32
_EQUALITIES = {"$eq": operator.eq, "$ne": operator.ne}
_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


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
        """Runs the operations, and returns their results in order.

        As in LangGraph's own stores, reads see none of the batch's puts, and an item's last put wins.
        """
        ops = list(ops)
        for op in ops:
            validate_op_namespace(op)
        puts = {(op.namespace, op.key): op for op in ops if isinstance(op, PutOp)}.values()
        drafts = [self._build_memory(op) for op in puts if op.value is not None]
        results = [None if isinstance(op, PutOp) else self._run_read(op) for op in ops]
        for batch in batches(drafts, _PUT_BATCH):
            self._rest.call("POST", "memories/", {"memories": batch})
        for op in puts:
            if op.value is None and (stored := self._find(op) or self._find(op, expired=True)):
                self._delete_item(stored)
        minutes = self.ttl_config.get("sweep_interval_minutes") if self.ttl_config else None
        if drafts and minutes and time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + 60 * minutes
            self.sweep_ttl()
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await asyncio.to_thread(self.batch, list(ops))

    def sweep_ttl(self) -> int:
        """Deletes the items that have expired, which are hidden already. Returns how many."""
        return sum(self._delete_item(stored) for stored in self._list_items((), expired=True))

    def _owner(self, namespace: Namespace) -> str | None:
        """Returns the user_id of a namespace's items. None leaves it to a key that is bound to a user."""
        is_users = self._users and _namespace_matches(MatchCondition("prefix", self._users), namespace)
        if is_users and (user_id := namespace[self._users.index("*")]):
            return user_id
        return None if "user_id" in self._rest.bound_ids else _DEFAULT_USER

    def _spans_users(self, prefix: Namespace) -> bool:
        """Whether the namespaces under this prefix can belong to several users that the key reaches."""
        above = len(prefix) < len(self._users)
        on_the_way = _namespace_matches(MatchCondition("prefix", self._users[: len(prefix)]), prefix)
        return above and on_the_way and "user_id" not in self._rest.bound_ids

    def _own_items(self, memories: Iterable[Json]) -> Iterator[StoredItem]:
        """Yields the items among the memories that are in this store's scope.

        Other keys may have put the same namespace into the scope of another user or agent.
        """
        for stored in filter(None, map(StoredItem.from_memory, memories)):
            user_id, agent_id = stored.memory["user_id"], stored.memory["agent_id"]
            agent_matches = (agent_id is not None) == ("agent_id" in self._rest.bound_ids)
            if agent_matches and user_id and self._owner(stored.item.namespace) in (None, user_id):
                yield stored

    def _list_items(
        self, prefix: Namespace, *, first_page_size: int = limits.PAGE, expired: bool = False
    ) -> Iterator[StoredItem]:
        user_id = None if self._spans_users(prefix) else self._owner(prefix)
        filters = {"user_id": user_id, "tag": items.namespace_tag(prefix), "expired": expired}
        return self._own_items(self._rest.list_memories(first_page_size=first_page_size, **filters))

    def _find(self, op: GetOp | PutOp, *, expired: bool = False) -> StoredItem | None:
        key = items.memory_key(op.namespace, op.key)
        memories = self._rest.list_memories(key=key, user_id=self._owner(op.namespace), expired=expired)
        return next(self._own_items(memories), None)

    def _build_memory(self, op: PutOp) -> Json:
        paths = self._fields if op.index is None else op.index or []
        return items.build_memory(op, paths) | {"user_id": self._owner(op.namespace)}

    def _delete_item(self, stored: StoredItem) -> bool:
        """Returns False if the item has gone already."""
        try:
            self._rest.call("DELETE", f"memories/{stored.memory['id']}/")
        except StoreError as error:
            if error.status != 404:
                raise
            return False
        return True

    def _renew_ttl(self, stored: StoredItem) -> None:
        try:
            if edit := stored.ttl_renewal():
                self._rest.call("PATCH", f"memories/{stored.memory['id']}/", edit)
        except StoreError as error:
            # A read key cannot, the item may have been deleted since, and the base may be switched off.
            if error.status not in (403, 404, 409):
                raise

    def _run_read(self, op: Op) -> Result:
        if isinstance(op, GetOp):
            stored = self._find(op)
            if stored and op.refresh_ttl:
                self._renew_ttl(stored)
            return stored.item if stored else None
        if not isinstance(op, SearchOp | ListNamespacesOp):
            raise ValueError(f"Unknown operation type: {type(op)}")
        if min(op.limit, op.offset) < 0:
            raise ValueError("limit and offset must not be negative.")
        return self._search(op) if isinstance(op, SearchOp) else self._list_namespaces(op)

    def _candidates(self, op: SearchOp) -> Iterator[StoredItem]:
        """Yields the items that the query finds, best first, and then the others, oldest first."""
        prefix = op.namespace_prefix
        limit = limits.RESULTS if op.filter else min(op.offset + op.limit, limits.RESULTS)
        seen = set()
        if query := items.clean_text(op.query or "")[: limits.QUERY]:
            scope = {"all_users": True} if self._spans_users(prefix) else {"user_id": self._owner(prefix)}
            filters = {"tag": items.namespace_tag(prefix), "metadata": {"indexed": True}, "state": "active"}
            request = {"query": query, "filters": filters, "limit": limit, "threshold": 0, **scope}
            for stored in self._own_items(self._rest.call("POST", "search/", request)["results"]):
                seen.add(stored.memory["id"])
                yield stored
        others = self._list_items(prefix, first_page_size=limit)
        yield from (stored for stored in others if stored.memory["id"] not in seen)

    def _search(self, op: SearchOp) -> list[SearchItem]:
        passes = _compile_filter(op.filter or {})
        matches = (stored for stored in self._candidates(op) if passes(stored.item.value))
        found = list(islice(matches, op.offset, op.offset + op.limit)) if op.limit else []
        if op.refresh_ttl:
            for stored in found:
                self._renew_ttl(stored)
        return [stored.to_search_item() for stored in found]

    def _list_namespaces(self, op: ListNamespacesOp) -> list[Namespace]:
        conditions = op.match_conditions or ()
        prefixes = [condition.path for condition in conditions if condition.match_type == "prefix"]
        # The server can narrow by the labels before a prefix's first wildcard.
        starts = [tuple(takewhile(lambda label: label != "*", path)) for path in prefixes]
        fixed = max(starts, key=len, default=())
        namespaces = {stored.item.namespace for stored in self._list_items(fixed)}
        fitting = (found for found in namespaces if all(_namespace_matches(c, found) for c in conditions))
        return sorted({found[: op.max_depth] for found in fitting})[op.offset : op.offset + op.limit]


def _namespace_matches(condition: MatchCondition, namespace: tuple[str, ...]) -> bool:
    """Whether a namespace starts or ends with the condition's path, in which `*` stands for any label."""
    if condition.match_type not in ("prefix", "suffix"):
        raise ValueError(f"Unsupported match type: {condition.match_type}")
    spare = len(namespace) - len(condition.path)
    labels = namespace if condition.match_type == "prefix" else namespace[spare:]
    return spare >= 0 and all(
        wanted in ("*", label) for wanted, label in zip(condition.path, labels, strict=False)
    )


def _compile_filter(wanted: Mapping[str, Any]) -> Predicate:
    """Returns a function that tests a value against a LangGraph filter. A missing field counts as None.

    An unknown operator is refused here, before any call to the server.
    """
    tests = {name: _compile_value(of_field) for name, of_field in wanted.items()}
    return lambda value: isinstance(value, dict) and all(tests[name](value.get(name)) for name in tests)


def _compile_value(wanted: Any) -> Predicate:
    if isinstance(wanted, Mapping):
        if not any(str(name).startswith("$") for name in wanted):
            return _compile_filter(wanted)
        operations = [_compile_operator(name, operand) for name, operand in wanted.items()]
        return lambda value: all(passes(value) for passes in operations)
    if isinstance(wanted, list | tuple):
        tests = [_compile_value(item) for item in wanted]
        return lambda value: (
            isinstance(value, list | tuple)
            and len(value) == len(tests)
            and all(passes(item) for passes, item in zip(tests, value, strict=True))
        )
    return _compile_operator("$eq", wanted)


def _compile_operator(name: str, operand: Any) -> Predicate:
    if name in _EQUALITIES:
        return lambda value: bool(_EQUALITIES[name](value, operand))
    if name in _ORDERS:
        return lambda value: _compare(_ORDERS[name], value, operand)
    raise ValueError(f"Unsupported operator: {name}. Use one of {', '.join([*_EQUALITIES, *_ORDERS])}.")


def _compare(compare: Callable[[Any, Any], bool], value: Any, bound: Any) -> bool:
    """Compares numbers by size, even in strings, and other strings as text. Nothing else matches."""
    try:
        return compare(float(value), float(bound))
    except (TypeError, ValueError, OverflowError):
        return isinstance(value, str) and isinstance(bound, str) and compare(value, bound)
