"""Terms, threads and vectors as the large index holds them."""

from typing import Any

from django.db import connection
from numpy.typing import NDArray

from memorybase.privacy import keys
from memorybase.retrieval.models import IndexedWindow, LargeScope
from memorybase.retrieval.segment import Thread

TABLE = IndexedWindow._meta.db_table
# pgvector's limit for an HNSW index. Longer vectors are compared one by one.
MOST_DIMENSIONS = 4_000


def _digest(scope: LargeScope, text: str) -> int:
    """Each scope has digests of its own, so a look-up by digest never reads another scope's rows."""
    return int.from_bytes(bytes.fromhex(keys.digest(f"index {scope.id} {text}")), signed=True)


def term_digest(scope: LargeScope, term: str) -> int:
    return _digest(scope, f"term {term}")


def thread_digest(scope: LargeScope, thread: Thread) -> int:
    return _digest(scope, f"thread {thread!r}")


def literal(vector: NDArray[Any]) -> str:
    # Five digits tell every float16 from the next.
    return f"[{','.join(['%.5g'] * len(vector)) % tuple(vector.tolist())}]"


def ensure_hnsw(dimensions: int) -> None:
    """The migration has made those of the built-in profiles. An operator's model may need another."""
    name = f"window_hnsw_{dimensions}"
    with connection.cursor() as cursor:
        # Asked first, since even CREATE INDEX IF NOT EXISTS would stop writes to the table.
        cursor.execute("SELECT to_regclass(%s) IS NULL", [name])
        if cursor.fetchone()[0] and dimensions <= MOST_DIMENSIONS:
            cursor.execute(
                f"CREATE INDEX IF NOT EXISTS {name} ON {TABLE} "
                f"USING hnsw ((vector::halfvec({dimensions})) halfvec_ip_ops) "
                f"WHERE vector_dims(vector) = {dimensions}"
            )
