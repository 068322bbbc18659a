"""What mem0's `Memory` runs on: our vector store, our embedder and our history.

Each is made for one call. The real scope, limits and cursor are bound here, and never pass through mem0,
which would read `*` as everyone and let a nested filter override the user.

Builds mem0's `Memory` on our providers.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from mem0 import Memory
from mem0.configs.base import MemoryConfig
from mem0.embeddings.configs import EmbedderConfig
from mem0.llms.configs import LlmConfig
from mem0.utils import spacy_models
from mem0.utils.factory import EmbedderFactory, LlmFactory, VectorStoreFactory
from mem0.vector_stores.configs import VectorStoreConfig
from pydantic import BaseModel

from memorybase.memories import models
from memorybase.search.embeddings.encoders import Floats
from memorybase.search.embeddings.profiles import Profile
from memorybase.search.query import QueryResult

# The payload key that carries our own object through mem0, which hands it back under `metadata`.
OBJECT_KEY = "memorybase"


@dataclass(frozen=True, slots=True)
class StoreRow:
    """Its payload has no `hash`: given one, mem0 drops a restated fact without a word."""

    id: str
    payload: dict[str, Any]
    score: float = 0


@dataclass(frozen=True)
class InsertedText:
    text: str
    vectors: Floats


class VectorStore:
    """`insert` only buffers. We commit afterwards, in one transaction."""

    def __init__(
        self,
        find: Callable[[Floats], QueryResult] | None = None,
        page: Callable[[int], Sequence[models.Memory]] | None = None,
    ) -> None:
        self._find, self._page = find, page
        self.inserted: list[InsertedText] = []
        self.searched = 0

    def insert(
        self, vectors: Sequence[Floats], ids: Sequence[str], payloads: Sequence[dict[str, Any]]
    ) -> None:
        self.inserted += [
            InsertedText(payload["data"], rows) for payload, rows in zip(payloads, vectors, strict=True)
        ]

    def search(self, query: str, vectors: Floats, top_k: int, filters: object) -> list[StoreRow]:
        assert self._find, "this store was not bound to a search"
        found = self._find(vectors)
        self.searched = found.searched
        return [
            StoreRow(str(hit.memory.row), {"data": hit.memory.content, OBJECT_KEY: hit}, hit.score)
            for hit in found.hits
        ]

    def keyword_search(self, query: str, top_k: int, filters: object) -> None:
        """`search` has used the keywords already. Given None here, mem0 passes its scores on unchanged."""

    def list(self, filters: object, top_k: int) -> Sequence[Sequence[StoreRow]]:
        assert self._page, "this store was not bound to a listing"
        return [
            [
                StoreRow(str(memory.row), {"data": memory.content, OBJECT_KEY: memory})
                for memory in self._page(top_k)
            ]
        ]


@dataclass(frozen=True)
class Embedder:
    profile: Profile

    def embed(self, text: str, memory_action: str) -> Floats:
        return self.profile.encoder.query(text) if memory_action == "search" else self.profile.embed(text)

    def embed_batch(self, texts: Sequence[str], memory_action: str = "add") -> list[Floats]:
        return [self.embed(text, memory_action) for text in texts]


class NullHistory:
    """Keeps nothing. Versions are written with the memory, and mem0's own log would outlive a delete."""

    def add_history(self, *event: object, **details: object) -> None: ...

    def batch_add_history(self, events: object) -> None: ...

    def save_messages(self, messages: object, scope: str) -> None: ...

    def get_last_messages(self, scope: str, limit: int) -> list[dict[str, str]]:
        return []


class Placeholder:
    """What mem0's factories build. Each call replaces it with a provider that is bound to that call."""

    def __init__(self, *config: object, **options: object) -> None: ...


_PROVIDER = "memorybase"


class _StoreConfig(BaseModel):
    collection_name: str = "memories"


@cache
def template_memory() -> Any:
    path = f"{Placeholder.__module__}.{Placeholder.__name__}"
    VectorStoreFactory.provider_to_class[_PROVIDER] = path
    EmbedderFactory.provider_to_class[_PROVIDER] = path
    LlmFactory.register_provider(_PROVIDER, path)
    # Where spaCy happens to be installed, mem0 would download its model and keep a second store of names.
    spacy_models._load_failed_full = spacy_models._load_failed_lemma = True
    # mem0's validators know only its own providers' names, so they are bypassed.
    config = MemoryConfig.model_construct(
        vector_store=VectorStoreConfig.model_construct(provider=_PROVIDER, config=_StoreConfig()),
        embedder=EmbedderConfig.model_construct(provider=_PROVIDER, config={}),
        llm=LlmConfig.model_construct(provider=_PROVIDER, config={}),
        history_db_path=":memory:",
    )
    memory = Memory(config)
    memory.db.close()
    memory.db = NullHistory()
    return memory


def build_memory(store: VectorStore, *, embedder: object = None, llm: object = None) -> Any:
    """A `Memory` for one call. Copying one is a hundred times quicker than constructing it."""
    memory = copy.copy(template_memory())
    memory.vector_store, memory.embedding_model, memory.llm = store, embedder, llm
    return memory
