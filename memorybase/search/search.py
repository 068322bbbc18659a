"""Search, and the log of agents' attempts that the recall rate is made from."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from sys import getsizeof
from typing import Annotated, Any, Self
from uuid import UUID

from django.apps import apps
from django.db import connection
from django.db.models import Q
from django.utils import timezone
from pydantic import AfterValidator, Field, model_validator

from memorybase.accounts.caller import Caller, require_active_base
from memorybase.accounts.keys import Layers
from memorybase.capture.models import LoggedQuery
from memorybase.core import deferred, limits
from memorybase.core.bulk import bulk_insert, fetch
from memorybase.core.errors import Forbidden, NotFound, Unavailable
from memorybase.core.inputs import (
    Label,
    Proportion,
    ResultCount,
    ScopedInput,
    require_no_user_if_all_users,
    validate_not_blank,
)
from memorybase.core.messages import Message
from memorybase.engine.adapter import engine_for
from memorybase.memories.changes import ErasedScopes
from memorybase.memories.models import Erasure, Memory, MemoryBase
from memorybase.memories.schemas import SearchFilters
from memorybase.privacy.digests import query_digest
from memorybase.privacy.policy import redact_barred
from memorybase.privacy.sensitivity import Sensitivity
from memorybase.privacy.user_text import classify_rows
from memorybase.search.index import ProfileChanged
from memorybase.search.query import Cutoff, Query, QueryResult
from metrics.models import Retrieval
from metrics.recall import build_retrieval
from strategies.models import MemoryStrategy

QueryText = Annotated[str, Field(max_length=limits.QUERY), AfterValidator(validate_not_blank)]

# The memory that the number of a row takes in a list, and the most that parsed JSON does.
_ROW_BYTES, _JSON_BYTES_A_CHARACTER = 40, 20
_NO_USER_HINT = "Without a user_id, only memories with no user are searched. Pass one, or all_users: true."


class SearchRequest(ScopedInput):
    query: QueryText
    all_users: bool = False
    filters: SearchFilters | None = None
    limit: ResultCount | None = Field(
        None, description="Overrides the base's and the strategies' max_memories."
    )
    threshold: Proportion | None = Field(None, description="Overrides their similarity_threshold.")
    rerank: bool = Field(False, description="Blend a cross-encoder into the top of the ranking. Slower.")
    explain: bool = Field(False, description="Give each signal's share of each result's rank.")

    @model_validator(mode="after")
    def _one_way_to_name_users(self) -> Self:
        require_no_user_if_all_users(self.user_id, self.all_users)
        return self


@dataclass(frozen=True)
class RecallResult:
    found: QueryResult
    retrieval_id: UUID
    hint: str | None


def build_query(
    base: MemoryBase, request: SearchRequest, *, condition: Q | None = None, now: datetime | None = None
) -> Query:
    cutoff = partial(Cutoff.from_config, limit=request.limit, threshold=request.threshold)
    return Query(
        # The encoder may be an outside service, and a hosted base's search is one.
        text=redact_barred(base.sensitive_data, request.query),
        cutoff=cutoff(base),
        strategy_cutoffs={
            strategy.id: cutoff(strategy) for strategy in fetch(MemoryStrategy, "base_id", base.id)
        },
        user_id=request.user_id,
        agent_id=request.agent_id,
        all_users=request.all_users,
        condition=request.filters.condition(base.id) & (condition or Q()) if request.filters else condition,
        rerank=request.rerank,
        explain=request.explain,
        now=now,
    )


def search_memories(
    base: MemoryBase, request: SearchRequest, *, condition: Q | None = None, now: datetime | None = None
) -> QueryResult:
    """A search that is not an agent's, such as one tried in the dashboard. It leaves no trace."""
    query = build_query(base, request, condition=condition, now=now)
    try:
        return engine_for(base).search(query)
    except ProfileChanged as error:
        current = MemoryBase.objects.filter(id=base.id).first()
        if current is None:
            raise NotFound(Message("The base was deleted.")) from error
        if current.active_embedding == base.active_embedding:
            detail = Message(
                "Some of the base's memories have no vectors. Change its embedding profile to make them."
            )
            raise Unavailable(detail, code="vectors_missing") from error
        return search_memories(current, request, condition=condition, now=now)


def recall(
    caller: Caller,
    base: MemoryBase,
    request: SearchRequest,
    *,
    condition: Q | None = None,
    message_id: int | None = None,
    now: datetime | None = None,
) -> RecallResult:
    """An agent's search, through whichever door. It counts toward the recall rate even if it fails.

    `message_id` is the primary key of the session's message whose text is the query. Dates in the query count
    from `now`, if that is given.
    """
    if request.all_users and caller.user_id:
        raise Forbidden(Message("This key is bound to one user, so it cannot search all_users."))
    request = caller.apply_key_scope(request)
    require_active_base(base)
    options = request.model_dump(
        mode="json", include={"filters", "limit", "threshold", "rerank"}, exclude_defaults=True
    )
    if caller.max_sensitivity != Sensitivity.CONFIDENTIAL:
        options["max_sensitivity"] = str(caller.max_sensitivity)
    if condition is not None or now is not None:
        options["other_filters"] = True
    found, began = None, timezone.now()
    try:
        found = search_memories(base, request, condition=caller.readable_q & (condition or Q()), now=now)
    finally:
        retrieval_id = _log(base, request, found, began, options, message_id)
    forgot_user = not (found.hits or request.user_id or request.all_users)
    return RecallResult(found, retrieval_id, _NO_USER_HINT if forgot_user else None)


def count_recalled(memories: Sequence[Memory], now: datetime) -> None:
    """Adds one to each memory's recall count, later if the database is busy."""
    rows = [memory.row for memory in memories]
    deferred.write(partial(_write_counts, rows, now), size=_ROW_BYTES * len(rows))


def _write_counts(rows: Sequence[int], now: datetime) -> None:
    """No change is logged, since the index holds neither figure."""
    if rows:
        with connection.cursor() as cursor:
            cursor.execute(
                f'UPDATE "{Memory._meta.db_table}" '
                "SET recall_count = recall_count + 1, last_recalled_at = %s "
                f'WHERE "row" IN ({", ".join(["%s"] * len(rows))})',
                [connection.ops.adapt_datetimefield_value(now), *rows],
            )


def _log(
    base: MemoryBase,
    request: SearchRequest,
    found: QueryResult | None,
    began: datetime,
    options: dict[str, Any],
    message_id: int | None,
) -> UUID:
    """Gives the search's id at once. Its rows are written later if the database is busy or its disk full."""
    now, hits = timezone.now(), found.hits if found else []
    logged = build_retrieval(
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
        retrieval_id=logged.id,
        base_id=base.id,
        user_id=user_id,
        agent_id=request.agent_id or filters.agent_id,
        all_users=request.all_users and not user_id,
        best_score=logged.best_score,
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
    deferred.write(partial(_write_log, logged, query, began), size=size)
    return logged.id


def _write_log(logged: Retrieval, query: LoggedQuery, began: datetime) -> None:
    """Meanwhile the base may have been set to redact, or the base, the user or the message be gone."""
    # Every search comes here, and the ORM would take a millisecond to build these two statements.
    bases, erasures = MemoryBase._meta.db_table, Erasure._meta.db_table
    base_id = MemoryBase._meta.pk.get_db_prep_value(query.base_id, connection)
    at, since = map(connection.ops.adapt_datetimefield_value, (logged.at, began))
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
    bulk_insert(logged)
    _write_counts(query.returned or [], logged.at)
    if has_erased and ErasedScopes(query.base_id, since=began).covers(query):
        return
    messages = apps.get_model("agent_sessions", "SessionMessage").objects
    if query.message_id and not messages.filter(pk=query.message_id).exists():
        return
    query.text, query.options = redact_barred(handling, query.text), redact_barred(handling, query.options)
    query.miss = None if logged.successful else query_digest(query.base_id, query.text)
    classify_rows([query], handling)
    bulk_insert(query)


class LayeredSearch(SearchRequest):
    layers: Layers | None = Field(None, description="Where to search. Without it, long-term memory only.")
    session_id: Annotated[Label | None, Field(description="The session of the other two layers.")] = None
