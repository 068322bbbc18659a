"""The `local` engine: mem0's `Memory`, on our database and our models. It also defines what an engine is."""

import os
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Protocol, TypeVar
from uuid import UUID

from django.db.models import QuerySet

from memorybase.core.errors import Conflict
from memorybase.core.iterables import batches
from memorybase.core.messages import Message
from memorybase.engine.embedding_profiles import get_profile
from memorybase.engine.mem0_memory import OBJECT_KEY, Embedder, VectorStore, build_memory
from memorybase.jobs.models import Job
from memorybase.jobs.run import JobRun
from memorybase.memories.models import Memory, MemoryBase
from memorybase.search.embeddings.encoders import Floats
from memorybase.search.embeddings.profiles import Profile
from memorybase.search.query import Query, QueryResult, run_query
from strategies.conversation import Kept, Utterance

if TYPE_CHECKING:
    from memorybase.engine.hosted.mirrors import HostedStatus

_EXPORT_PAGE = 500
_TEXTS_PER_THREAD = 5
_EMBEDDING_THREADS = min(os.cpu_count() or 1, 8)
_NOT_HOSTED = Message("This is for a base with the hosted engine, and this base's is local.")


class Strategy(Protocol):
    """What an engine reads of a capture's strategy. One that is only being tried has no `id`."""

    @property
    def id(self) -> UUID | None: ...

    @property
    def type(self) -> str: ...

    @property
    def prompt(self) -> str | None: ...


StrategyT = TypeVar("StrategyT", bound=Strategy)


@dataclass(frozen=True)
class CaptureInput:
    """A capture job's conversation, and whom it is captured for.

    `known` are the memories that the capture would take a new fact for a repeat of. `on_progress` is given
    the steps done and their total. `heartbeat` is called before each request, and may raise to stop. `warn`
    adds a warning to the job's result.
    """

    run: JobRun
    utterances: Sequence[Utterance]
    user_id: str | None
    shared: bool
    known: QuerySet[Memory]
    on_progress: Callable[[int, int], None]
    heartbeat: Callable[[], None]
    warn: Callable[[str], None]


@dataclass(frozen=True)
class LocalEngine:
    """Adds, searches and exports one base's memories through mem0.

    The methods after those three are for an engine that keeps a second copy of the base elsewhere. Here they
    do nothing or refuse, and `HostedEngine` overrides them.
    """

    base: MemoryBase

    # Whether its work waits for an outside service, so that its jobs may be slow.
    is_remote: ClassVar[bool] = False

    def add(self, texts: Sequence[str], profile: Profile) -> list[Floats]:
        """Embeds the texts, and returns the vectors of each. Storing them is left to the caller."""
        if len(texts) <= _TEXTS_PER_THREAD:
            return self._add_batch(profile, texts)
        # A pool for each call, so that a long import never has a short batch waiting behind it.
        with ThreadPoolExecutor(_EMBEDDING_THREADS, "embedding") as pool:
            # The context says whose work it is. It can be entered by only one thread, so each has a copy.
            context = copy_context()
            embedded = pool.map(
                lambda batch: context.copy().run(self._add_batch, profile, batch),
                batches(texts, _TEXTS_PER_THREAD),
            )
            return [vectors for batch in embedded for vectors in batch]

    def _add_batch(self, profile: Profile, texts: Sequence[str]) -> list[Floats]:
        store = VectorStore()
        messages = [{"role": "user", "content": text} for text in texts]
        build_memory(store, embedder=Embedder(profile)).add(messages, infer=False, user_id=str(self.base.id))
        return [vectors for _, vectors in store.inserted]

    def search(self, query: Query) -> QueryResult:
        """Returns the best hits for the query. mem0 embeds it, and our own index ranks."""
        profile = get_profile(self.base.active_embedding)
        store = VectorStore(find=partial(run_query, self.base, profile, query))
        # Leads come beside the limit.
        answer = build_memory(store, embedder=Embedder(profile)).search(
            query.text, top_k=2 * query.cutoff.limit, threshold=0, filters={"user_id": str(self.base.id)}
        )
        return QueryResult([item["metadata"][OBJECT_KEY] for item in answer["results"]], store.searched)

    def export(self, memories: QuerySet[Memory]) -> Iterator[Memory]:
        """Yields those of `memories` that are in the base, in the order in which they were written."""
        # Listed once: with some filters, SQLite would sort all the rest again for each page.
        in_order = memories.filter(base=self.base).order_by("row").values_list("row", flat=True)
        for rows in batches(array("q", in_order.iterator()), _EXPORT_PAGE):
            # mem0's `get_all` has no cursor, so its store is given one page at a time.
            store = VectorStore(page=Memory.objects.filter(row__in=rows).order_by("row"))
            answer = build_memory(store).get_all(
                filters={"user_id": str(self.base.id)}, top_k=_EXPORT_PAGE, show_expired=True
            )
            yield from (item["metadata"][OBJECT_KEY] for item in answer["results"])

    def extract(
        self, strategies: Sequence[StrategyT], capture: CaptureInput
    ) -> list[tuple[StrategyT, Kept]] | None:
        """Runs the strategies, in their order, on the engine's own service, and returns what each kept.

        With None, the caller extracts for itself: the engine has no service, or could not reach it and has
        said so with `capture.warn`.
        """
        return None

    def check_available(self) -> None:
        """Raises `Invalid` if this server cannot make a base with this engine. Call it in no transaction."""

    def check_settings(self) -> None:
        """Raises `Invalid` if the base has a setting that this engine cannot honour."""

    def on_base_created(self) -> None:
        """Call it in the transaction that creates the base."""

    def on_base_deleted(self) -> None:
        """Call it in the transaction that deletes the base."""

    def on_memories_changed(self, rows: Iterable[int]) -> None:
        """Call it in the transaction that adds, edits or deletes the memories with these row numbers."""

    def count_remote_copies(self, memories: QuerySet[Memory]) -> int:
        """Returns how many of the memories have a copy outside this server."""
        return 0

    def status(self) -> "HostedStatus":
        """Returns how far the base is in step with its copy. Raises `Conflict` if it has none."""
        raise Conflict(_NOT_HOSTED, code="not_hosted")

    def start_reconcile(self, *, move: bool = False) -> Job:
        """Starts a job that compares the base with its copy and mends both. Raises `Conflict` if it has none.

        With `move`, the base is sent to the mem0 project that the server's key belongs to now.
        """
        raise Conflict(_NOT_HOSTED, code="not_hosted")

    def last_reconcile_job(self) -> Job | None:
        return None
