"""What mem0's `Memory` runs on: our vector store, our embedder and our history.

Each is made for one call. The real scope, limits and cursor are bound here, and never pass through mem0,
which would read `*` as everyone and let a nested filter override the user.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from memorybase.bases.models import Memory
from memorybase.retrieval.profiles import Profile
from memorybase.retrieval.query import Found
from memorybase.retrieval.transformer import Floats

# The payload key that carries our own object through mem0, which hands it back under `metadata`.
OURS = "memorybase"


@dataclass(frozen=True, slots=True)
class Row:
    """Its payload has no `hash`: given one, mem0 drops a restated fact without a word."""

    id: str
    payload: dict[str, Any]
    score: float = 0


@dataclass(frozen=True)
class Inserted:
    text: str
    vectors: Floats


class Store:
    """`insert` only buffers. We commit afterwards, in one transaction."""

    def __init__(
        self,
        find: Callable[[Floats], Found] | None = None,
        page: Callable[[int], Sequence[Memory]] | None = None,
    ) -> None:
        self._find, self._page = find, page
        self.inserted: list[Inserted] = []
        self.searched = 0

    def insert(
        self, vectors: Sequence[Floats], ids: Sequence[str], payloads: Sequence[dict[str, Any]]
    ) -> None:
        self.inserted += [
            Inserted(payload["data"], rows) for payload, rows in zip(payloads, vectors, strict=True)
        ]

    def search(self, query: str, vectors: Floats, top_k: int, filters: object) -> list[Row]:
        assert self._find, "this store was not bound to a search"
        found = self._find(vectors)
        self.searched = found.searched
        return [
            Row(str(hit.memory.row), {"data": hit.memory.content, OURS: hit}, hit.score) for hit in found.hits
        ]

    def keyword_search(self, query: str, top_k: int, filters: object) -> None:
        """`search` has used the keywords already. Given None here, mem0 passes its scores on unchanged."""

    def list(self, filters: object, top_k: int) -> Sequence[Sequence[Row]]:
        assert self._page, "this store was not bound to a listing"
        return [
            [Row(str(memory.row), {"data": memory.content, OURS: memory}) for memory in self._page(top_k)]
        ]


@dataclass(frozen=True)
class Embedder:
    profile: Profile

    def embed(self, text: str, memory_action: str) -> Floats:
        return self.profile.encoder.query(text) if memory_action == "search" else self.profile.embed(text)

    def embed_batch(self, texts: Sequence[str], memory_action: str = "add") -> list[Floats]:
        return [self.embed(text, memory_action) for text in texts]


class History:
    """Keeps nothing. Versions are written with the memory, and mem0's own log would outlive a delete."""

    def add_history(self, *event: object, **details: object) -> None: ...

    def batch_add_history(self, events: object) -> None: ...

    def save_messages(self, messages: object, scope: str) -> None: ...

    def get_last_messages(self, scope: str, limit: int) -> list[dict[str, str]]:
        return []


class Unbound:
    """What mem0's factories build. Each call replaces it with a provider that is bound to that call."""

    def __init__(self, *config: object, **options: object) -> None: ...
