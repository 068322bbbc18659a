"""mem0 as it comes, on local Qdrant and called in this process, with the `fast` profile's model."""

import uuid
import warnings
from collections.abc import Sequence
from typing import Any

from benchmarks.in_process import set_up_django

_USER = "benchmark"
# mem0 builds its default clients whether or not they are used. These are never called.
_NOWHERE = {"provider": "openai", "config": {"api_key": "unused", "openai_base_url": "http://127.0.0.1:9"}}


class _Embedder:
    def __init__(self) -> None:
        from memorybase.search.embeddings.profiles import FAST

        self._encoder = FAST.encoder

    def embed(self, text: str, memory_action: str | None = None) -> list[float]:
        return list(self._encoder.query(text).tolist())


class StockMem0:
    def __init__(self) -> None:
        scratch = set_up_django()
        from mem0 import Memory
        from qdrant_client import QdrantClient

        warnings.filterwarnings("ignore", message=".*(local Qdrant|Local mode)")
        # Local Qdrant searches in memory either way. Without a folder it only loads faster.
        qdrant = {"client": QdrantClient(":memory:"), "embedding_model_dims": 384, "path": scratch}
        self._memory = Memory.from_config(
            {
                "vector_store": {"provider": "qdrant", "config": qdrant},
                "embedder": _NOWHERE,
                "llm": _NOWHERE,
                "history_db_path": ":memory:",
            }
        )
        self._memory.embedding_model = _Embedder()

    def add(self, text: str, metadata: dict[str, Any]) -> None:
        self._memory.add(text, user_id=_USER, metadata=metadata, infer=False)

    def load(self, texts: Sequence[str], vectors: Sequence[list[float]]) -> None:
        """Fills the store with vectors that the same model has made already."""
        payloads = [{"data": text, "user_id": _USER} for text in texts]
        self._memory.vector_store.insert(vectors, payloads, [str(uuid.uuid4()) for _ in texts])

    def search(self, query: str, **options: float) -> list[dict[str, Any]]:
        return list(self._memory.search(query, filters={"user_id": _USER}, top_k=10, **options)["results"])
