"""The engine of a hosted base.

mem0 ranks a search. The mirror says which of its hits may be shown, and stands in when it is down.
"""

import hashlib
import json
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import ClassVar

from django.core.cache.backends.locmem import LocMemCache
from django.db.models import Q, QuerySet
from django.utils import timezone

from memorybase.core import deferred, limits
from memorybase.core.errors import Invalid
from memorybase.core.messages import Message
from memorybase.engine.hosted import mirrors, service
from memorybase.engine.hosted.copies import owner_for, wording_digest
from memorybase.engine.hosted.errors import EventFailed, Misconfigured, Rejected, ServiceError
from memorybase.engine.hosted.extraction import extract_on_service
from memorybase.engine.hosted.models import Link, Mirror, Outgoing
from memorybase.engine.hosted.remote import RemoteBase
from memorybase.engine.local import CaptureInput, LocalEngine, StrategyT
from memorybase.jobs import queue
from memorybase.jobs.models import Job
from memorybase.memories.models import Memory, State
from memorybase.privacy.policy import Handling
from memorybase.search.index import parts_in_scope, rank_weight
from memorybase.search.query import Hit, Query, QueryResult
from strategies.conversation import Kept

_RECONCILE_KIND = "reconcile"
# mem0's share of a search's three seconds. The rest is for the mirror, should mem0 not answer.
SEARCH_SECONDS = 2.5
CACHE_SECONDS = 30
_MIN_DEPTH = 30
_RECONCILED_LATELY = timedelta(hours=1)

# Set where several searches must end by one deadline.
shared_deadline: ContextVar[float | None] = ContextVar("shared_deadline", default=None)
# Holds mem0's ids and scores, and no text. An answer takes at most 50 kB, so the whole stays within 15 MB.
_rankings = LocMemCache("hosted-searches", {"OPTIONS": {"MAX_ENTRIES": 300}})


@dataclass(frozen=True)
class HostedEngine(LocalEngine):
    """Searches and extracts on mem0's service. `LocalEngine` says what each method is for.

    `add` and `export` are the local engine's, since the mirror has every memory and vectors of its own.
    """

    is_remote: ClassVar[bool] = True

    def check_available(self) -> None:
        if not service.has_key():
            detail = Message("The hosted engine needs MEM0_API_KEY, which this server does not have.")
            raise Invalid.field("engine", detail)
        try:
            service.get_service().ping(service.deadline_after(service.PING_SECONDS))
        except Misconfigured as error:
            raise Invalid.field("engine", error.detail) from None
        except ServiceError:
            # A service that is only down does not stand in the way.
            return

    def check_settings(self) -> None:
        if self.base.sensitive_data == Handling.ENCRYPT_ALL:
            detail = Message("mem0's service receives plain text, so a hosted base cannot use encrypt-all.")
            raise Invalid.field("sensitive_data", detail)

    def on_base_created(self) -> None:
        Mirror.objects.create(
            base_id=self.base.id,
            project_id=service.get_service().known_project(),
            due_at=timezone.now() + mirrors.RECONCILE_EVERY,
        )

    def on_base_deleted(self) -> None:
        # The `Mirror` stays until the sender has deleted mem0's copies.
        now = timezone.now()
        Outgoing.objects.filter(mirror_id=self.base.id).delete()
        Mirror.objects.filter(base_id=self.base.id).update(deleted_at=now, due_at=now)
        mirrors.wake_sender()

    def on_memories_changed(self, rows: Iterable[int]) -> None:
        mirrors.queue_changes(self.base.id, rows)

    def count_remote_copies(self, memories: QuerySet[Memory]) -> int:
        return Link.objects.filter(row__in=memories.values("row")).exclude(remote_id=None).count()

    def status(self) -> mirrors.HostedStatus:
        return mirrors.get_status([self.base.id])

    def start_reconcile(self, *, move: bool = False) -> Job:
        if not move and (running := self.base.jobs.filter(kind=_RECONCILE_KIND, state__in=Job.OPEN).first()):
            return running
        return queue.enqueue(
            _RECONCILE_KIND, account_id=self.base.account_id, base_id=self.base.id, payload={"move": move}
        )

    def last_reconcile_job(self) -> Job | None:
        return self.base.jobs.filter(kind=_RECONCILE_KIND).order_by("created_at").last()

    def extract(
        self, strategies: Sequence[StrategyT], capture: CaptureInput
    ) -> list[tuple[StrategyT, Kept]] | None:
        try:
            return extract_on_service(self.base.id, strategies, capture)
        except (Misconfigured, Rejected, EventFailed):
            raise
        except ServiceError as error:
            # Extracted here, the conversation can be found at once.
            warning = Message(
                "{error} The memories were extracted here, and will be sent later.", error=error.detail
            )
            capture.warn(warning)
            return None

    def search(self, query: Query) -> QueryResult:
        """Returns mem0's hits, together with the mirror's among the memories that mem0 does not have yet.

        The sender may deliver a memory while this runs, so the unsent ones are searched first, and the
        `Mirror` is read after that. A memory that has left the queue by then has also raised `Mirror.sent`,
        which is part of the cache's key. So it is in one answer or the other, and no cached ranking hides it.

        mem0 has only the active memories, so the mirror gives the leads and searches the other states.
        """
        if query.states != {State.ACTIVE}:
            return super().search(query)
        until = shared_deadline.get() or service.deadline_after(SEARCH_SECONDS)
        of_active = replace(query, with_leads=False)
        unsent = self._unsent(of_active)
        remote = RemoteBase(mirrors.get_mirror(self.base.id), until=until)
        try:
            hits = self._search_remote(remote, of_active)
        except (Misconfigured, Rejected):
            raise
        except ServiceError:
            return replace(super().search(query), degraded=True)
        by_row = {hit.memory.row: hit for hit in [*unsent, *hits]}
        best = sorted([*_best_hits(by_row.values(), query), *self._leads(query)], key=lambda hit: -hit.score)
        return QueryResult(best, self._visible(query).count())

    def _leads(self, query: Query) -> list[Hit]:
        """Returns the superseded memories that the mirror finds for the query."""
        if not (query.with_leads and self.base.superseded_count):
            return []
        parts = parts_in_scope(self.base, query.user_id, all_users=query.all_users)
        if not any(part.memories.filter(state=State.SUPERSEDED).exists() for part in parts):
            return []
        hits = super().search(replace(query, rerank=False)).hits
        return [hit for hit in hits if hit.memory.state == State.SUPERSEDED]

    def _unsent(self, query: Query) -> list[Hit]:
        """Searches the mirror among the memories whose changes still wait to be sent."""
        outgoing = Outgoing.objects.filter(mirror_id=self.base.id)
        if not outgoing.exists():
            return []
        condition = Q(row__in=outgoing.values("row")) & (query.condition or Q())
        return super().search(replace(query, condition=condition)).hits

    def _visible(self, query: Query) -> QuerySet[Memory]:
        memories = Memory.objects.live().filter(query.condition or Q(), base=self.base)
        return memories.seen_by(query.user_id, query.agent_id, all_users=query.all_users)

    def _search_remote(self, remote: RemoteBase, query: Query) -> list[Hit]:
        """Asks mem0 for more hits than will be shown, since agents, filters and expiry are applied here.

        If too few are left, it asks again for as many as mem0 gives.
        """
        first_depth = min(max(3 * query.cutoff.limit, _MIN_DEPTH), limits.RESULTS)
        for depth in sorted({first_depth, limits.RESULTS}):
            scores, has_more = self._get_ranking(remote, query, depth)
            hits = self._to_hits(remote.mirror, query, scores)
            if not has_more or len(_best_hits(hits, query)) == query.cutoff.limit:
                return hits
        # A narrow filter in a large scope: mem0 gives no more than a thousand.
        return [*super().search(query).hits, *hits]

    def _get_ranking(self, remote: RemoteBase, query: Query, depth: int) -> tuple[dict[str, float], bool]:
        """Returns the scores of mem0's best `depth` hits by its ids, and whether it may have more hits."""
        owners = None
        if not query.all_users:
            owners = [owner_for(self.base.id, query.user_id), owner_for(self.base.id, None, shared=True)]
        options: dict[str, object] = {"top_k": depth, "threshold": query.least_score, "rerank": query.rerank}
        if query.now:
            options["reference_date"] = query.now.date().isoformat()
        # A write moves the revision at once, and `sent` when mem0 has it.
        asked = [str(self.base.id), self.base.revision, remote.mirror.sent, query.text, owners, options]
        cache_key = hashlib.blake2b(json.dumps(asked).encode(), digest_size=16).hexdigest()
        ranking: tuple[dict[str, float], bool] | None = _rankings.get(cache_key)
        if ranking is None:
            copies, count = remote.search(query.text, owners, **options)
            has_more = count >= depth and all(copy.score >= query.least_score for copy in copies)
            ranking = {copy.id: copy.score for copy in copies}, has_more
            _rankings.set(cache_key, ranking, CACHE_SECONDS)
        return ranking

    def _to_hits(self, mirror: Mirror, query: Query, scores: dict[str, float]) -> list[Hit]:
        """Returns the visible memories behind mem0's hits.

        A copy that is linked to no memory is never shown, so a deleted memory cannot come back.
        """
        links = list(mirror.links.filter(remote_id__in=scores))
        has_unknown = len({link.remote_id for link in links}) < len(scores)
        # What the last reconcile could not place is no reason for another.
        lately = mirror.reconciled_at and mirror.reconciled_at > timezone.now() - _RECONCILED_LATELY
        if has_unknown and not lately and not mirror.outgoing.exists():
            deferred.write(partial(mirrors.reconcile_soon, mirror.base_id))
        by_row = {link.row: link for link in links if link.row}
        hits = []
        for memory in self._visible(query).filter(row__in=by_row):
            link = by_row[memory.row]
            # mem0's score is for the text that it has, which an edit that still waits has replaced.
            if link.wording == wording_digest(memory):
                explanation = {"mem0": 1.0} if query.explain else None
                share = min(rank_weight(memory.type, memory.source), 1)
                hits.append(Hit(memory, share * scores[str(link.remote_id)], explanation))
        return hits


def _best_hits(hits: Iterable[Hit], query: Query) -> list[Hit]:
    """Sorts the hits, and applies the query's limits and thresholds."""
    ranked = sorted(hits, key=lambda hit: (-hit.score, hit.memory.row))
    chosen, _ = query.cut((hit.score, hit.memory.strategy_id) for hit in ranked)
    return [ranked[position] for position in chosen]
