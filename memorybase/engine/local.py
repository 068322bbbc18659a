"""The `local` engine: mem0's `Memory`, on our database and our models."""

import os
from array import array
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

from django.db.models import QuerySet

from memorybase.core.bulk import fetch
from memorybase.core.iterables import batches
from memorybase.engine import embedding_profiles
from memorybase.engine.mem0_memory import OBJECT_KEY, Embedder, VectorStore, build_memory
from memorybase.memories.models import Memory, MemoryBase
from memorybase.search.embeddings.encoders import Floats
from memorybase.search.embeddings.profiles import Profile
from memorybase.search.query import Query, QueryResult, run_query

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
        chunks = batches(texts, _CHUNK)
        # A pool for each call, so that a long import never has a short batch waiting behind it.
        with ThreadPoolExecutor(_EMBEDDING_THREADS, "embedding") as pool:
            # The context says whose work it is. It can be entered by only one thread, so each has a copy.
            context = copy_context()
            embedded = pool.map(lambda chunk: context.copy().run(self._add, profile, chunk), chunks)
            return [vectors for chunk in embedded for vectors in chunk]

    def _add(self, profile: Profile, texts: Sequence[str]) -> list[Floats]:
        store = VectorStore()
        messages = [{"role": "user", "content": text} for text in texts]
        build_memory(store, embedder=Embedder(profile)).add(messages, infer=False, **self._owner)
        return [row.vectors for row in store.inserted]

    def search(self, query: Query) -> QueryResult:
        profile = embedding_profiles.get_profile(self.base.active_embedding)
        store = VectorStore(find=partial(run_query, self.base, profile, query))
        memory = build_memory(store, embedder=Embedder(profile))
        answer = memory.search(query.text, top_k=query.cutoff.limit, threshold=0, filters=self._owner)
        return QueryResult([item["metadata"][OBJECT_KEY] for item in answer["results"]], store.searched)

    def export(self, memories: QuerySet[Memory]) -> Iterator[Memory]:
        """In the order written. mem0's `get_all` has no cursor, so its store is given each page."""
        # Listed once: with some filters, SQLite would sort all the rest again for each page.
        rows = array(
            "q", memories.filter(base=self.base).order_by("row").values_list("row", flat=True).iterator()
        )
        for page in batches(rows, _EXPORT_PAGE):
            yield from self._page(page)

    def _page(self, rows: Sequence[int]) -> list[Memory]:
        store = VectorStore(page=lambda count: sorted(fetch(Memory, "row", *rows), key=attrgetter("row")))
        answer = build_memory(store).get_all(filters=self._owner, top_k=_EXPORT_PAGE, show_expired=True)
        return [item["metadata"][OBJECT_KEY] for item in answer["results"]]
