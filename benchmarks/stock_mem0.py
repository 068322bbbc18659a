"""mem0 as it comes, on pgvector or local Qdrant, called in this process with the `fast` profile's model."""

import json
import uuid
import warnings
from collections.abc import Iterable
from typing import Any

import psycopg

from benchmarks.in_process import set_up_django

_USER, _TABLE = "benchmark", "memories"
# mem0 builds its default clients whether or not they are used. These are never called.
_NOWHERE = {"provider": "openai", "config": {"api_key": "unused", "openai_base_url": "http://127.0.0.1:9"}}
# The rest of what mem0's `add` stores with a text.
_AS_ADDED = {"user_id": _USER, "role": "user", "hash": "0" * 32}
_AS_ADDED |= dict.fromkeys(["created_at", "updated_at"], "2026-01-01T00:00:00.000000+00:00")


class _Embedder:
    def __init__(self) -> None:
        from memorybase.search.embeddings.profiles import FAST

        self._encoder = FAST.encoder

    def embed(self, text: str, memory_action: str | None = None) -> list[float]:
        return list(self._encoder.query(text).tolist())


class StockMem0:
    """Given the address of a PostgreSQL database, it keeps its memories there, under an HNSW index."""

    def __init__(self, database: str | None = None) -> None:
        scratch = set_up_django()
        from mem0 import Memory
        from qdrant_client import QdrantClient

        warnings.filterwarnings("ignore", message=".*(local Qdrant|Local mode)")
        self._database = database
        options: dict[str, Any] = {"embedding_model_dims": 384}
        if database:
            options |= {"connection_string": database, "collection_name": _TABLE, "hnsw": True}
        else:
            # Local Qdrant searches in memory either way. Without a folder it only loads faster.
            options |= {"client": QdrantClient(":memory:"), "path": scratch}
        self._memory = Memory.from_config(
            {
                "vector_store": {"provider": "pgvector" if database else "qdrant", "config": options},
                "embedder": _NOWHERE,
                "llm": _NOWHERE,
                "history_db_path": ":memory:",
            }
        )
        self._memory.embedding_model = _Embedder()

    def add(self, text: str, metadata: dict[str, Any]) -> None:
        self._memory.add(text, user_id=_USER, metadata=metadata, infer=False)

    def load(self, memories: Iterable[tuple[str, list[float]]]) -> None:
        """Fills PostgreSQL with texts and the vectors that the same model has made of them already."""
        store = self._memory.vector_store
        store.create_col()
        with psycopg.connect(str(self._database), autocommit=True) as database:
            # mem0's own index is made again afterwards, which is many times quicker than growing it.
            database.execute(f"DROP INDEX {_TABLE}_hnsw_idx")
            with database.cursor().copy(f"COPY {_TABLE} (id, vector, payload) FROM STDIN") as copy:
                for text, vector in memories:
                    payload = {**_AS_ADDED, "data": text, "text_lemmatized": text}
                    copy.write_row([uuid.uuid4(), json.dumps(vector), json.dumps(payload)])
            store.create_col()
            database.execute("VACUUM ANALYZE")

    def close(self) -> None:
        self._memory.vector_store.connection_pool.close()

    def search(self, query: str, **options: float) -> list[dict[str, Any]]:
        return list(self._memory.search(query, filters={"user_id": _USER}, top_k=10, **options)["results"])
