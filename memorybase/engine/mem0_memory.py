"""Builds mem0's `Memory` on our own vector store, embedder and history.

All that relies on mem0's private parts is in this file: the attributes that are swapped, the methods that
mem0 calls on them, and the layout of its prompt. mem0 is imported only inside functions, since importing it
takes two seconds.

A store is made for one call. The real scope, limits and cursor are bound to it, and never pass through mem0,
which would read `*` as everyone and let a nested filter override the user.
"""

import copy
import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache
from typing import Any

from pydantic import BaseModel

from memorybase.memories.models import Memory
from memorybase.search.embeddings.encoders import Floats
from memorybase.search.embeddings.profiles import Profile
from memorybase.search.query import QueryResult

# The payload key that carries our own object through mem0, which hands it back under `metadata`.
OBJECT_KEY = "memorybase"

_PROVIDER = "memorybase"
# Nothing before this heading can hold a line break of a user's, so the first one is mem0's own.
_OBSERVATION_DATE = re.compile(r"(?<=\n## Observation Date\n)[\d-]+")


@dataclass(frozen=True, slots=True)
class StoreRow:
    """A search result in the shape that mem0 expects.

    Its payload has no `hash`, because mem0 would then drop a restated fact without a word.
    """

    id: str
    payload: dict[str, Any]
    score: float = 0


class VectorStore:
    """The vector store that mem0 sees during one call. `find` answers its search, and `page` its listing.

    `insert` only collects each text and its vectors. The caller commits those afterwards, in one transaction.
    """

    def __init__(
        self, find: Callable[[Floats], QueryResult] | None = None, page: Iterable[Memory] = ()
    ) -> None:
        self._find = find
        self._page = page
        self.inserted: list[tuple[str, Floats]] = []
        self.searched = 0

    def insert(
        self, vectors: Sequence[Floats], ids: Sequence[str], payloads: Sequence[dict[str, Any]]
    ) -> None:
        self.inserted += zip([payload["data"] for payload in payloads], vectors, strict=True)

    def search(self, query: str, vectors: Floats, top_k: int, filters: object) -> list[StoreRow]:
        assert self._find, "this store was not bound to a search"
        result = self._find(vectors)
        self.searched = result.searched
        return [
            StoreRow(str(hit.memory.row), {"data": hit.memory.content, OBJECT_KEY: hit}, hit.score)
            for hit in result.hits
        ]

    def keyword_search(self, query: str, top_k: int, filters: object) -> None:
        """Returns None, so that mem0 passes our scores on unchanged. `search` has used the keywords."""

    def list(self, filters: object, top_k: int) -> Sequence[Sequence[StoreRow]]:
        rows = [
            StoreRow(str(memory.row), {"data": memory.content, OBJECT_KEY: memory}) for memory in self._page
        ]
        return [rows]


class NeighbourStore(VectorStore):
    """The store for an extraction. It shows mem0 the texts of the memories near the conversation."""

    def __init__(self, neighbours: Callable[[Floats], Sequence[str]]) -> None:
        super().__init__()
        self._neighbours = neighbours

    def search(self, query: str, vectors: Floats, top_k: int, filters: object) -> list[StoreRow]:
        texts = self._neighbours(vectors)
        return [StoreRow(str(number), {"data": text}) for number, text in enumerate(texts)]


@dataclass(frozen=True)
class Embedder:
    """An embedding profile, in the shape that mem0 expects of an embedder."""

    profile: Profile

    def embed(self, text: str, memory_action: str) -> Floats:
        return self.profile.encoder.query(text) if memory_action == "search" else self.profile.embed(text)

    def embed_batch(self, texts: Sequence[str], memory_action: str = "add") -> list[Floats]:
        return [self.embed(text, memory_action) for text in texts]


@dataclass(frozen=True)
class ExtractionModel:
    """What mem0 takes for its LLM. `ask` gets mem0's system and user prompts, and returns the facts' texts.

    The reply is read by `ask`, since mem0 would take a bad one for "nothing to remember". `said_on` replaces
    the date in mem0's prompt, which is always today's.
    """

    ask: Callable[[str, str], Iterable[str]]
    said_on: date

    def generate_response(self, messages: list[dict[str, str]], response_format: object) -> str:
        system, user = (message["content"] for message in messages)
        user = _OBSERVATION_DATE.sub(self.said_on.isoformat(), user, count=1)
        reply = json.dumps({"memory": [{"text": text} for text in self.ask(system, user)]})
        # mem0 strips think tags from the reply, even from inside a memory's text.
        return reply.replace("<", "\\u003c")


@dataclass(frozen=True)
class _History:
    """A history for mem0 that records nothing, and gives `earlier` as the messages before a conversation.

    Versions are written with the memory, and mem0's own log would outlive a delete.
    """

    earlier: Sequence[dict[str, str]]

    def add_history(self, *event: object, **details: object) -> None: ...

    def batch_add_history(self, events: object) -> None: ...

    def save_messages(self, messages: object, scope: str) -> None: ...

    def get_last_messages(self, scope: str, limit: int) -> list[dict[str, str]]:
        return list(self.earlier)


class Placeholder:
    """What mem0's factories build for the template. `build_memory` replaces each with the real thing."""

    def __init__(self, *config: object, **options: object) -> None: ...


class _StoreConfig(BaseModel):
    collection_name: str = "memories"


@cache
def template_memory() -> Any:
    """Imports mem0, and returns the one `Memory` that `build_memory` copies."""
    import mem0
    from mem0.configs.base import MemoryConfig
    from mem0.embeddings.configs import EmbedderConfig
    from mem0.llms.configs import LlmConfig
    from mem0.utils import spacy_models
    from mem0.utils.factory import EmbedderFactory, LlmFactory, VectorStoreFactory
    from mem0.vector_stores.configs import VectorStoreConfig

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
    memory = mem0.Memory(config)
    memory.db.close()
    return memory


def build_memory(
    store: VectorStore,
    *,
    embedder: object = None,
    llm: ExtractionModel | None = None,
    earlier: Sequence[dict[str, str]] = (),
) -> Any:
    """Returns a mem0 `Memory` for one call. Copying one is a hundred times quicker than constructing it."""
    memory = copy.copy(template_memory())
    memory.vector_store = store
    memory.embedding_model = embedder
    memory.llm = llm
    memory.db = _History(earlier)
    return memory


def build_ollama_embedder(client: Any, model: str) -> Any:
    """Returns mem0's embedder for Ollama, having fetched the model through `client` if Ollama lacks it."""
    from mem0.configs.embeddings.base import BaseEmbedderConfig
    from mem0.embeddings.ollama import OllamaEmbedding

    class OllamaEmbedder(OllamaEmbedding):  # type: ignore[misc]
        def _ensure_model_exists(self) -> None:
            # mem0's own method would ask with no key and no time limit.
            if not {model, f"{model}:latest"} & {each.model for each in client.list().models}:
                list(client.pull(model, stream=True))

    return OllamaEmbedder(BaseEmbedderConfig(model=model))


def replace_client(embedder: Any, client: Any) -> Any:
    """Makes one of mem0's embedders call through our SDK client, with its address, key and time limit."""
    embedder.client = client
    return embedder
