"""Searches a base's long-term memory, and logs agents' searches.

Every search starts here. `search_memories` turns a request into a `Query` and hands it to the base's engine,
which on a local base calls `query.run_query` through mem0. `successors` then adds the later memories.
`recall` does the same for an agent, and also writes the log from which the recall rate and the list of misses
are made.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from sys import getsizeof
from typing import Annotated, Any, Self
from uuid import UUID

from django.db import connection
from django.db.models import Q
from django.utils import timezone
from pydantic import AfterValidator, Field, model_validator

from memorybase.accounts.caller import Caller, require_active_base
from memorybase.accounts.keys import Layers
from memorybase.accounts.models import Layer
from memorybase.capture.models import LoggedQuery
from memorybase.capture.readers import new_reader
from memorybase.core import deferred, limits
from memorybase.core.database import bulk_insert, select_rows
from memorybase.core.errors import Forbidden, NotFound, Unavailable
from memorybase.core.inputs import (
    EndTime,
    Label,
    Proportion,
    ResultCount,
    ScopedInput,
    ZoneName,
    in_zone,
    parse_zone,
    require_no_user_if_all_users,
    validate_not_blank,
)
from memorybase.core.messages import Message
from memorybase.engine.adapter import engine_for
from memorybase.memories.changes import ErasedScopes
from memorybase.memories.models import Erasure, Memory, MemoryBase, State, true_at_q
from memorybase.memories.schemas import SearchFilters
from memorybase.privacy.digests import query_digest
from memorybase.privacy.policy import redact_barred
from memorybase.privacy.sensitivity import Sensitivity
from memorybase.privacy.user_text import classify_rows
from memorybase.search.index import ProfileChanged
from memorybase.search.intent import parse_periods
from memorybase.search.query import Cutoff, Query, QueryResult
from memorybase.search.successors import add_successors
from memorybase.search.text import fold_text
from memorybase.sessions.models import SessionMessage
from metrics.models import Retrieval
from metrics.recall import build_retrieval
from strategies.models import MemoryStrategy
from strategies.reader import Flag

QueryText = Annotated[str, Field(max_length=limits.QUERY), AfterValidator(validate_not_blank)]

# For estimating the size of a deferred write: a row's number in a list, and parsed JSON at its largest.
_ROW_BYTES = 40
_JSON_BYTES_A_CHARACTER = 20
_NO_USER_HINT = "Without a user_id, only memories with no user are searched. Pass one, or all_users: true."
WHOLE_HELP = "Give a long message whole, in place of its matching passage."
TIMEZONE_HELP = (
    "The user's time zone, such as Europe/Oslo or -08:00, in which days are counted. "
    "Without it: the offset that their latest messages came with, or else UTC."
)
# How many of a user's newest memories are looked at for the offset of their messages.
_MEMORIES_FOR_ZONE = 20


def times_in_zone(fields: Any, request: Any = None) -> Any:
    """Puts the `as_of`, `since` and `until` that name no offset into the `timezone` of the request."""
    request = request or fields
    if not (isinstance(fields, dict) and isinstance(name := request.get("timezone"), str)):
        return fields
    with suppress(ValueError):
        zone, times = parse_zone(name), fields.keys() & {"as_of", "since", "until"}
        return fields | {time: in_zone(fields[time], zone, is_end=time != "since") for time in times}
    return fields


class SearchRequest(ScopedInput):
    query: QueryText
    all_users: bool = False
    filters: SearchFilters | None = None
    as_of: EndTime | None = Field(None, description="Search what was true at this time, or on this date.")
    limit: ResultCount | None = Field(
        None, description="Overrides the base's and the strategies' max_memories."
    )
    threshold: Proportion | None = Field(None, description="Overrides their similarity_threshold.")
    timezone: ZoneName | None = Field(None, description=TIMEZONE_HELP)
    whole: bool = Field(False, description=WHOLE_HELP)
    rerank: bool = Field(False, description="Have the judge read more of the best results. Slower.")
    explain: bool = Field(False, description="Give each signal's share of each result's rank.")

    @model_validator(mode="before")
    @classmethod
    def _apply_timezone(cls, data: Any) -> Any:
        data = times_in_zone(data)
        if isinstance(data, dict) and isinstance(filters := data.get("filters"), dict):
            return {**data, "filters": times_in_zone(filters, data)}
        return data

    @model_validator(mode="after")
    def _check_users(self) -> Self:
        require_no_user_if_all_users(self.user_id, self.all_users)
        return self


class LayeredSearch(SearchRequest):
    layers: Layers | None = Field(None, description="Where to search. Without it, long-term memory only.")
    session_id: Annotated[Label | None, Field(description="The session of the other two layers.")] = None

    @property
    def is_long_term_only(self) -> bool:
        """Whether `search_long_term` can answer it. Any other request goes to `sessions.search`."""
        return self.session_id is None and set(self.layers or []) <= {Layer.PERSISTENT}


@dataclass(frozen=True)
class RecallResult:
    """The answer to an agent's search. `retrieval_id` names the search in the log, for feedback."""

    found: QueryResult
    retrieval_id: UUID
    hint: str | None


def search_long_term(caller: Caller, base: MemoryBase, request: SearchRequest) -> RecallResult:
    caller.require_layers(Layer.PERSISTENT)
    require_active_base(base)
    return recall(caller, base, request)


def recall(
    caller: Caller,
    base: MemoryBase,
    request: SearchRequest,
    *,
    condition: Q | None = None,
    message_id: int | None = None,
    now: datetime | None = None,
) -> RecallResult:
    """Runs an agent's search and logs it. The search counts toward the recall rate even if it fails.

    `condition` narrows the memories further. `message_id` is the primary key of the session's message whose
    text is the query. Dates in the query count from `now`, if that is given.
    """
    if request.all_users and caller.user_id:
        raise Forbidden(Message("This key is bound to one user, so it cannot search all_users."))
    request = caller.apply_key_scope(request)
    require_active_base(base)
    logged = {"filters", "as_of", "timezone", "limit", "threshold", "rerank"}
    options = request.model_dump(mode="json", include=logged, exclude_defaults=True)
    if caller.max_sensitivity != Sensitivity.CONFIDENTIAL:
        options["max_sensitivity"] = str(caller.max_sensitivity)
    if condition is not None or now is not None:
        options["other_filters"] = True
    found, began = None, timezone.now()
    try:
        found = search_memories(base, request, condition=caller.readable_q & (condition or Q()), now=now)
    finally:
        retrieval_id = _log_search(base, request, found, began, options, message_id)
    forgot_user = not (found.hits or request.user_id or request.all_users)
    return RecallResult(found, retrieval_id, _NO_USER_HINT if forgot_user else None)


def search_memories(
    base: MemoryBase, request: SearchRequest, *, condition: Q | None = None, now: datetime | None = None
) -> QueryResult:
    """Runs a search without logging or counting it, as the dashboard and test questions need.

    If the base changed its embedding profile during the search, the search is repeated with the new one.
    """
    query = build_query(base, request, condition=condition, now=now)
    try:
        found = engine_for(base).search(query)
    except ProfileChanged as error:
        current = MemoryBase.objects.filter(id=base.id).first()
        if current is None:
            raise NotFound(Message("The base was deleted.")) from error
        if current.active_embedding != base.active_embedding:
            return search_memories(current, request, condition=condition, now=now)
        detail = Message(
            "Some of the base's memories have no vectors. Change its embedding profile to make them."
        )
        raise Unavailable(detail, code="vectors_missing") from error
    return replace(found, hits=add_successors(base, query, found.hits, partial(_asks_about_past, request)))


def _asks_about_past(request: SearchRequest) -> bool:
    """Whether the query asks how something was before it changed, and the request names no state."""
    if request.filters and request.filters.state:
        return False
    return Flag.PAST in new_reader(wait=False).read(request.query).flags


def build_query(
    base: MemoryBase, request: SearchRequest, *, condition: Q | None = None, now: datetime | None = None
) -> Query:
    """Makes the engine's query from a request, with the cutoffs of the base and of each of its strategies."""
    cutoff = partial(Cutoff.from_config, limit=request.limit, threshold=request.threshold)
    if request.filters:
        condition = request.filters.condition(base.id) & (condition or Q())
    states = {State.ACTIVE}
    if request.as_of:
        states, condition = {State.ACTIVE, State.SUPERSEDED}, true_at_q(request.as_of) & (condition or Q())
    if request.filters and request.filters.state:
        states = set(request.filters.state)
    # Not `base.strategies.all()`, which would serve strategies that were prefetched earlier.
    strategies = select_rows(MemoryStrategy, "base", [base.id])
    return Query(
        # Redacted because it may leave this server, for an operator's embedder or for the hosted engine.
        text=redact_barred(base.sensitive_data, request.query),
        cutoff=cutoff(base),
        strategy_cutoffs={strategy.id: cutoff(strategy) for strategy in strategies},
        user_id=request.user_id,
        agent_id=request.agent_id,
        all_users=request.all_users,
        condition=condition,
        states=frozenset(states),
        with_leads=states == {State.ACTIVE} and not request.as_of,
        judge=True,
        rerank=request.rerank,
        explain=request.explain,
        now=now or _users_now(base, request),
    )


def _users_now(base: MemoryBase, request: SearchRequest) -> datetime | None:
    """Returns the time on the user's clock, or None if UTC will do."""
    now = timezone.now()
    if request.timezone:
        return now.astimezone(parse_zone(request.timezone))
    if request.all_users or not parse_periods(fold_text(request.query), now):
        return None
    own = Memory.objects.filter(base_id=base.id, user_id=request.user_id, state=State.ACTIVE)
    sources = own.order_by("-row").values_list("source", flat=True)[:_MEMORIES_FOR_ZONE]
    zones = (Memory(source=source).zone for source in sources)
    return next((now.astimezone(zone) for zone in zones if zone is not UTC), None)


def _log_search(
    base: MemoryBase,
    request: SearchRequest,
    found: QueryResult | None,
    began: datetime,
    options: dict[str, Any],
    message_id: int | None,
) -> UUID:
    """Logs a search, and returns its retrieval id. `found` is None if the search failed.

    The id is returned at once. The rows are written later if the database is busy or its disk is full.
    """
    now = timezone.now()
    hits = found.hits if found else []
    retrieval = build_retrieval(
        base.id,
        at=now,
        best_score=hits[0].score if hits else None,
        empty_scope=found is not None and not found.searched,
        failed=found is None,
        degraded=found is not None and found.degraded,
        seconds=max((now - began).total_seconds(), 0),
        results=[(hit.memory.strategy_id, hit.score) for hit in hits],
    )
    # A search of all users that is filtered to one is that user's, and must be erased with them.
    filters = request.filters or ScopedInput()
    user_id = filters.user_id if request.all_users else request.user_id
    query = LoggedQuery(
        retrieval_id=retrieval.id,
        base_id=base.id,
        user_id=user_id,
        agent_id=request.agent_id or filters.agent_id,
        all_users=request.all_users and not user_id,
        best_score=retrieval.best_score,
        strategy_id=hits[0].memory.strategy_id if hits else None,
        created_at=now,
        text=redact_barred(base.sensitive_data, request.query),
        options=redact_barred(base.sensitive_data, options),
        returned=[hit.memory.row for hit in hits],
        message_id=message_id,
    )
    # Classified now, so that the text need not be read under the lock.
    query.kinds()
    size = getsizeof(query.text) + _JSON_BYTES_A_CHARACTER * len(repr(options)) + _ROW_BYTES * len(hits)
    deferred.write(partial(_write_log, retrieval, query, began), size=size)
    return retrieval.id


def _write_log(retrieval: Retrieval, query: LoggedQuery, began: datetime) -> None:
    """Stores a search's figures and its query, in the transaction that `deferred.write` opens.

    This may run long after the search, so it first takes the base's lock, as an erasure and a change of
    `sensitive_data` do, and then looks again. If the base is gone, nothing is stored. If the user was erased
    since the search began, or the message that the query copies is gone, the figures are stored without the
    query. If the base now redacts more, the query is redacted again.
    """
    # Every search comes here, and the ORM would take a millisecond to build these two statements.
    bases, erasures = MemoryBase._meta.db_table, Erasure._meta.db_table
    base_id = MemoryBase._meta.pk.get_db_prep_value(query.base_id, connection)
    at, since = map(connection.ops.adapt_datetimefield_value, (retrieval.at, began))
    with connection.cursor() as cursor:
        # This takes the base's lock.
        cursor.execute(f'UPDATE "{bases}" SET last_used_at = %s WHERE id = %s', [at, base_id])
        if not cursor.rowcount:
            return
        cursor.execute(
            f'SELECT sensitive_data, EXISTS (SELECT 1 FROM "{erasures}" '
            f'WHERE base_id = %s AND created_at >= %s) FROM "{bases}" WHERE id = %s',
            [base_id, since, base_id],
        )
        handling, has_erased = cursor.fetchone()
    bulk_insert(retrieval)
    _write_recall_counts(query.returned or [], retrieval.at)
    if has_erased and ErasedScopes(query.base_id, since=began).covers(query):
        return
    if query.message_id and not SessionMessage.objects.filter(pk=query.message_id).exists():
        return
    query.text = redact_barred(handling, query.text)
    query.options = redact_barred(handling, query.options)
    query.miss = None if retrieval.successful else query_digest(query.base_id, query.text)
    classify_rows([query], handling)
    bulk_insert(query)


def count_recalled(memories: Sequence[Memory], now: datetime) -> None:
    """Adds one to each memory's recall count, later if the database is busy."""
    rows = [memory.row for memory in memories]
    deferred.write(partial(_write_recall_counts, rows, now), size=_ROW_BYTES * len(rows))


def _write_recall_counts(rows: Sequence[int], now: datetime) -> None:
    """Updates the memories' recall counts and times. The index holds neither, so no change is logged."""
    if rows:
        with connection.cursor() as cursor:
            cursor.execute(
                f'UPDATE "{Memory._meta.db_table}" '
                "SET recall_count = recall_count + 1, last_recalled_at = %s "
                f'WHERE "row" IN ({", ".join(["%s"] * len(rows))})',
                [connection.ops.adapt_datetimefield_value(now), *rows],
            )
