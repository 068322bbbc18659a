"""The `local` engine: mem0's `Memory`, on our database and our models."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from django.db.models import QuerySet

from memorybase.bases.models import Memory, MemoryBase
from memorybase.engine import catalogue
from memorybase.engine.assembly import assemble
from memorybase.engine.providers import OURS, Embedder, Store
from memorybase.retrieval.finder import find
from memorybase.retrieval.profiles import Profile
from memorybase.retrieval.query import Found, Query
from memorybase.retrieval.transformer import Floats

_EXPORT_PAGE = 500
_CHUNK = 5
_EMBEDDING_THREADS = min(os.cpu_count() or 1, 8)


@dataclass(frozen=True)
class LocalEngine:
    base: MemoryBase

    @property
    def _owner(self) -> dict[str, str]:
        return {"user_id": str(self.base.id)}

    def add(self, texts: Sequence[str], profile: Profile) -> list[Floats]:
        """The vectors of each text. Nothing is stored until the caller commits them."""
        if len(texts) <= _CHUNK:
            return self._add(profile, texts)
        chunks = [texts[start : start + _CHUNK] for start in range(0, len(texts), _CHUNK)]
        # A pool for each call, so that a long import never has a short batch waiting behind it.
        with ThreadPoolExecutor(_EMBEDDING_THREADS, "embedding") as pool:
            return [vectors for chunk in pool.map(partial(self._add, profile), chunks) for vectors in chunk]

    def _add(self, profile: Profile, texts: Sequence[str]) -> list[Floats]:
        store = Store()
        messages = [{"role": "user", "content": text} for text in texts]
        assemble(store, embedder=Embedder(profile)).add(messages, infer=False, **self._owner)
        return [row.vectors for row in store.inserted]

    def search(self, query: Query) -> Found:
        profile = catalogue.profile(self.base.active_embedding)
        store = Store(find=partial(find, self.base, profile, query))
        memory = assemble(store, embedder=Embedder(profile))
        answer = memory.search(query.text, top_k=query.cutoff.limit, threshold=0, filters=self._owner)
        return Found([item["metadata"][OURS] for item in answer["results"]], store.searched)

    def export(self, memories: QuerySet[Memory]) -> Iterator[Memory]:
        """In the order written. mem0's `get_all` has no cursor, so its store is given one."""
        rest = memories = memories.filter(base=self.base).order_by("row")
        while page := self._first_page(rest):
            yield from page
            rest = memories.filter(row__gt=page[-1].row)

    def _first_page(self, memories: QuerySet[Memory]) -> list[Memory]:
        store = Store(page=lambda count: list(memories[:count]))
        answer = assemble(store).get_all(filters=self._owner, top_k=_EXPORT_PAGE, show_expired=True)
        return [item["metadata"][OURS] for item in answer["results"]]
