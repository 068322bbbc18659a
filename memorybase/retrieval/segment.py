"""The vectors and keyword postings of one set of memories, in memory. It keeps no memory's text."""

import math
import threading
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

import numpy as np
import simsimd
from numpy.typing import DTypeLike, NDArray

from memorybase.retrieval.terms import terms
from memorybase.retrieval.transformer import Floats

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Thread = tuple[str | None, str]

NO_SLOT = -1
# A posting is one 32-bit number: the slot, then the term's count in the low bits.
_COUNT_BITS = 4
_MOST_COUNT = 2**_COUNT_BITS - 1
# What Python's own objects take, as measured with tracemalloc.
_BYTES_PER_TERM, _BYTES_PER_SLOT, _BYTES_EMPTY = 200, 180, 4096


@dataclass(frozen=True, slots=True)
class Entry:
    """A memory as the index takes it. Turns with the same `thread` are neighbours, in the order of `row`."""

    row: int
    text: str
    vectors: NDArray[Any]
    trusted: bool = True
    created_at: float = 0
    expires_at: float = math.inf
    agent_id: str | None = None
    strategy: UUID | None = None
    thread: Thread | None = None


class Column:
    """An array that grows at its end in amortised constant time."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._store: NDArray[Any] = np.empty(0, dtype)
        self.values = self._store

    def extend(self, more: Sequence[Any] | NDArray[Any]) -> None:
        old, new = len(self.values), len(self.values) + len(more)
        if new > len(self._store):
            grown = np.empty((new + new // 2, *np.shape(more)[1:]), self._store.dtype)
            if old:
                grown[:old] = self.values
            self._store = grown
        if new > old:
            self._store[old:new] = more
            self.values = self._store[:new]

    def keep(self, mask: Mask) -> None:
        self._store = self.values = self.values[mask]

    @property
    def nbytes(self) -> int:
        return self._store.nbytes


def _quantize(vectors: NDArray[Any]) -> tuple[NDArray[np.int8], Floats]:
    vectors = vectors.astype(np.float32)
    scales = np.maximum(np.abs(vectors).max(axis=1), 1e-9) / 127
    return np.rint(vectors / scales[:, None]).astype(np.int8), scales


class Vectors:
    """Unit vectors in 8 bits. A scan is bound by memory, and the error (under 0.001) is below the model's."""

    def __init__(self) -> None:
        self.codes, self.scales = Column(np.int8), Column(np.float32)

    def extend(self, vectors: NDArray[Any]) -> None:
        codes, scales = _quantize(vectors)
        self.codes.extend(codes)
        self.scales.extend(scales)

    def keep(self, mask: Mask) -> None:
        self.codes.keep(mask)
        self.scales.keep(mask)

    def cosines(self, query: Floats) -> Floats:
        codes, scale = _quantize(query[None])
        dots = simsimd.cdist(codes, self.codes.values, metric="dot", out_dtype="float32")
        cosines: Floats = np.asarray(dots)[0] * self.scales.values * scale[0]
        return cosines


class Segment:
    """Each memory has a slot: its position in every column. Hold `lock` to read or change it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.revision: int | None = None
        self.rows = Column(np.int64)
        self.lengths = Column(np.float32)
        self.trusted = Column(np.bool_)
        self.created_at = Column(np.float64)
        self.strategies = Column(object)
        self.before, self.after = Column(np.int64), Column(np.int64)
        # A removed memory keeps its slot until the next compaction, and counts as expired for ever.
        self._expires_at = Column(np.float64)
        self._agents = Column(np.int32)
        self._agent_numbers: dict[str | None, int] = {None: 0}
        self._first_windows, self._more_windows = Vectors(), Vectors()
        self._window_slots = Column(np.int64)
        self._slots: dict[int, int] = {}
        self._postings: dict[str, array[int]] = {}
        self._posting_count = 0
        self._threads: dict[Thread, list[int]] = {}
        self._thread_of: dict[int, list[int]] = {}

    def __len__(self) -> int:
        return len(self._slots)

    @property
    def nbytes(self) -> int:
        vectors = self._first_windows.codes.nbytes + self._more_windows.codes.nbytes
        postings = 4 * self._posting_count + _BYTES_PER_TERM * len(self._postings)
        return _BYTES_EMPTY + vectors + postings + _BYTES_PER_SLOT * len(self.rows.values)

    def visible(self, now: float, agent_id: str | None) -> Mask:
        mask: Mask = self._expires_at.values > now
        if agent_id is not None:
            mask &= (self._agents.values == 0) | (self._agents.values == self._agent_numbers.get(agent_id, 0))
        return mask

    def cosines(self, query: Floats) -> Floats:
        """For each slot, the cosine of its closest window."""
        cosines = self._first_windows.cosines(query)
        if len(self._window_slots.values):
            np.maximum.at(cosines, self._window_slots.values, self._more_windows.cosines(query))
        return cosines

    def postings(self, term: str) -> tuple[Ints, Ints]:
        """The slots that hold `term`, and how often each does."""
        packed = np.array(self._postings.get(term, ()), np.int64)
        return packed >> _COUNT_BITS, packed & _MOST_COUNT

    def add(self, entries: Sequence[Entry]) -> None:
        """The rows must not be in the segment: remove a changed memory first."""
        if not entries:
            return
        slots = range(len(self.rows.values), len(self.rows.values) + len(entries))
        numbers = self._agent_numbers
        self.rows.extend([entry.row for entry in entries])
        self.lengths.extend(
            [self._post(slot, entry.text) for slot, entry in zip(slots, entries, strict=True)]
        )
        self.trusted.extend([entry.trusted for entry in entries])
        self.created_at.extend([entry.created_at for entry in entries])
        self.strategies.extend([entry.strategy for entry in entries])
        self.before.extend([NO_SLOT] * len(entries))
        self.after.extend([NO_SLOT] * len(entries))
        self._expires_at.extend([entry.expires_at for entry in entries])
        self._agents.extend([numbers.setdefault(entry.agent_id, len(numbers)) for entry in entries])
        self._first_windows.extend(np.stack([entry.vectors[0] for entry in entries]))
        for slot, entry in zip(slots, entries, strict=True):
            self._slots[entry.row] = slot
            if len(entry.vectors) > 1:
                self._more_windows.extend(entry.vectors[1:])
                self._window_slots.extend([slot] * (len(entry.vectors) - 1))
            if entry.thread:
                self._thread(entry.row, self._threads.setdefault(entry.thread, []))

    def remove(self, rows: Iterable[int]) -> None:
        for row in rows:
            if (slot := self._slots.pop(row, None)) is None:
                continue
            self._expires_at.values[slot] = -math.inf
            if thread := self._thread_of.pop(row, None):
                del thread[bisect_left(thread, row)]
                self._link(self.before.values[slot], self.after.values[slot])
        if len(self.rows.values) > 2 * len(self):
            self._compact()

    def _post(self, slot: int, text: str) -> int:
        counts = Counter(terms(text))
        for term, count in counts.items():
            if (postings := self._postings.get(term)) is None:
                postings = self._postings[term] = array("I")
            postings.append(slot << _COUNT_BITS | min(count, _MOST_COUNT))
        self._posting_count += len(counts)
        return counts.total()

    def _thread(self, row: int, thread: list[int]) -> None:
        at = bisect_left(thread, row)
        self._link(self._slots[thread[at - 1]] if at else NO_SLOT, self._slots[row])
        self._link(self._slots[row], self._slots[thread[at]] if at < len(thread) else NO_SLOT)
        thread.insert(at, row)
        self._thread_of[row] = thread

    def _link(self, earlier: int, later: int) -> None:
        if earlier != NO_SLOT:
            self.after.values[earlier] = later
        if later != NO_SLOT:
            self.before.values[later] = earlier

    def _compact(self) -> None:
        live = self._expires_at.values > -math.inf
        # The extra item at the end maps NO_SLOT to itself.
        moved = np.append(np.cumsum(live) - 1, NO_SLOT)
        for term in list(self._postings):
            slots, counts = self.postings(term)
            packed = (moved[slots] << _COUNT_BITS | counts)[live[slots]]
            if len(packed):
                self._postings[term] = array("I", packed.tolist())
            else:
                del self._postings[term]
        self._posting_count = sum(map(len, self._postings.values()))
        live_windows = live[self._window_slots.values]
        self._more_windows.keep(live_windows)
        self._window_slots.keep(live_windows)
        self._first_windows.keep(live)
        for column in (
            *(self.rows, self.lengths, self.trusted, self.created_at, self.strategies),
            *(self.before, self.after, self._expires_at, self._agents),
        ):
            column.keep(live)
        for column in (self.before, self.after, self._window_slots):
            column.values[:] = moved[column.values]
        self._slots = {row: slot for slot, row in enumerate(self.rows.values.tolist())}
        self._threads = {name: rows for name, rows in self._threads.items() if rows}
