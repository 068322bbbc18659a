"""A search that mem0 ranks. The mirror says which of its hits may be shown, and stands in when it is down."""

import hashlib
import json
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

from django.core.cache.backends.locmem import LocMemCache
from django.db.models import Q, QuerySet
from django.utils import timezone

from memorybase.core import deferred, limits
from memorybase.engine import hosted
from memorybase.engine.hosted import mirrors, service, shared_deadline
from memorybase.engine.hosted.copies import owner_for, wording_digest
from memorybase.engine.hosted.errors import Misconfigured, Rejected, ServiceError
from memorybase.engine.hosted.models import Mirror, Outgoing
from memorybase.engine.hosted.remote import RemoteBase
from memorybase.engine.local import LocalEngine
from memorybase.memories.models import Memory
from memorybase.search.query import Hit, Query, QueryResult

CACHE_SECONDS = 30
_LEAST_DEPTH = 30
_RECONCILED_LATELY = timedelta(hours=1)

# Holds mem0's ids and scores, and no text. An answer takes at most 50 kB, so the whole stays within 15 MB.
_answers = LocMemCache("hosted-searches", {"OPTIONS": {"MAX_ENTRIES": 300}})


@dataclass(frozen=True)
class _Ranked:
    """`is_cut` if mem0 may have had more to give."""

    scores: dict[str, float]
    is_cut: bool


@dataclass(frozen=True)
class HostedEngine(LocalEngine):
    """The mirror has vectors of its own, which `add` makes. Writes reach mem0 through `sender`."""

    def search(self, query: Query) -> QueryResult:
        until = shared_deadline.get() or service.deadline_after(hosted.SEARCH_SECONDS)
        # In this order, a memory that is sent meanwhile is in one answer or the other, cached or not.
        unsent = self._unsent(query)
        remote = RemoteBase(mirrors.get_mirror(self.base.id), until=until)
        try:
            hits = self._ranked_there(remote, query)
        except (Misconfigured, Rejected):
            raise
        except ServiceError:
            return replace(super().search(query), degraded=True)
        by_row = {hit.memory.row: hit for hit in [*unsent, *hits]}
        return QueryResult(_cut(list(by_row.values()), query), self._visible(query).count())

    def _unsent(self, query: Query) -> list[Hit]:
        outgoing = Outgoing.objects.filter(mirror_id=self.base.id)
        if not outgoing.exists():
            return []
        condition = Q(row__in=outgoing.values("row")) & (query.condition or Q())
        return super().search(replace(query, condition=condition)).hits

    def _visible(self, query: Query) -> QuerySet[Memory]:
        memories = Memory.objects.live().filter(query.condition or Q(), base=self.base)
        return memories.seen_by(query.user_id, query.agent_id, all_users=query.all_users)

    def _ranked_there(self, remote: RemoteBase, query: Query) -> list[Hit]:
        """Agents, filters and expiry are applied here, so mem0 is asked for more than will be shown."""
        for depth in sorted({min(max(3 * query.cutoff.limit, _LEAST_DEPTH), limits.RESULTS), limits.RESULTS}):
            ranked = self._ask(remote, query, depth)
            hits = self._mirrored(remote.mirror, query, ranked.scores)
            if not ranked.is_cut or len(_cut(hits, query)) == query.cutoff.limit:
                return hits
        # A narrow filter in a large scope: mem0 gives no more than a thousand.
        return [*super().search(query).hits, *hits]

    def _ask(self, remote: RemoteBase, query: Query, depth: int) -> _Ranked:
        own, shared = owner_for(self.base.id, query.user_id), owner_for(self.base.id, None, shared=True)
        owners = None if query.all_users else [own, shared]
        options: dict[str, object] = {"top_k": depth, "threshold": query.least_score, "rerank": query.rerank}
        if query.now:
            options["reference_date"] = query.now.date().isoformat()
        # A write moves the revision at once, and `sent` when mem0 has it.
        asked = [str(self.base.id), self.base.revision, remote.mirror.sent, query.text, owners, options]
        name = hashlib.blake2b(json.dumps(asked).encode(), digest_size=16).hexdigest()
        ranked: _Ranked | None = _answers.get(name)
        if ranked is None:
            copies, count = remote.search(query.text, owners, **options)
            is_cut = count >= depth and all(copy.score >= query.least_score for copy in copies)
            ranked = _Ranked({copy.id: copy.score for copy in copies}, is_cut)
            _answers.set(name, ranked, CACHE_SECONDS)
        return ranked

    def _mirrored(self, mirror: Mirror, query: Query, scores: dict[str, float]) -> list[Hit]:
        """A copy that no memory here stands behind is never shown, so a deleted one cannot come back."""
        links = list(mirror.links.filter(remote_id__in=scores))
        unknown = len({link.remote_id for link in links}) < len(scores)
        # What the last reconciling could not place is no reason for another.
        lately = mirror.reconciled_at and mirror.reconciled_at > timezone.now() - _RECONCILED_LATELY
        if unknown and not lately and not mirror.outgoing.exists():
            deferred.write(partial(mirrors.reconcile_soon, mirror.base_id))
        by_row = {link.row: link for link in links if link.row}
        return [
            Hit(memory, scores[str(link.remote_id)], {"mem0": 1.0} if query.explain else None)
            for memory in self._visible(query).filter(row__in=by_row)
            # mem0's score is for the text that it has, which an edit that still waits has replaced.
            if (link := by_row[memory.row]).wording == wording_digest(memory)
        ]


def _cut(hits: list[Hit], query: Query) -> list[Hit]:
    hits = sorted(hits, key=lambda hit: (-hit.score, hit.memory.row))
    chosen, _ = query.cut((hit.score, hit.memory.strategy_id) for hit in hits)
    return [hits[position] for position in chosen]
