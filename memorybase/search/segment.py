"""The in-memory index of one set of memories: their vectors and keyword postings, but none of their text.

Nothing here touches the database. `index` fills and caches segments, and `candidates` searches them.
"""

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

from memorybase.search.embeddings.encoders import Floats
from memorybase.search.languages import foreign_terms
from memorybase.search.text import (
    ANY_CODE,
    TIME_TERMS,
    code_kinds,
    extract_keywords,
    has_words,
    name_digests,
    opens_with_subject,
)
from memorybase.search.windows import window_texts
from strategies.dates import without_dates

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Thread = tuple[str | None, str]

NO_SLOT = -1
# A posting is one 32-bit number: the slot, two flags, then the term's count in the low bits.
SLOT_SHIFT, MAX_TERM_COUNT = 5, 0b111
# The flag for a term that opens the memory.
LEADS = 0b1000
# The flag for a term that an earlier window of the memory has too.
REPEATED = 0b10000
_NO_POSTINGS = array("I")
# What Python's own objects take, as measured with tracemalloc.
_BYTES_PER_TERM, _BYTES_PER_SLOT, _BYTES_EMPTY = 200, 220, 4096


@dataclass(frozen=True, slots=True)
class IndexEntry:
    """A memory as the index takes it.

    `vectors` has a row for each window. `trusted` says that the profile can read the text. Turns with the
    same `thread`, which is a user and a session, are neighbours in the order of `row`. `weight` is from
    `index.rank_weight`, and `labels` are from `labels.memory_labels`.
    """

    row: int
    text: str
    vectors: NDArray[Any]
    trusted: bool = True
    created_at: float = 0
    expires_at: float = math.inf
    agent_id: str | None = None
    strategy: UUID | None = None
    thread: Thread | None = None
    weight: float = 1
    importance: float = 0.5
    labels: Sequence[int] = ()
    superseded: bool = False

    def is_readable(self) -> bool:
        """Whether its vectors mean anything."""
        return self.trusted and has_words(self.text)


def min_bytes_per_memory(dimensions: int) -> int:
    """The bytes that a memory takes in a segment, before its keywords."""
    return dimensions + _BYTES_PER_SLOT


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
    """Returns the vectors as 8-bit integers, and the scale that restores each."""
    vectors = vectors.astype(np.float32)
    scales = np.maximum(np.abs(vectors).max(axis=1), 1e-9) / 127
    return np.rint(vectors / scales[:, None]).astype(np.int8), scales


class Vectors:
    """Unit vectors, stored in 8 bits.

    A scan's speed is bound by memory bandwidth, and the rounding error (under 0.001) is below the model's.
    """

    def __init__(self) -> None:
        self.codes, self.scales = Column(np.int8), Column(np.float32)

    def extend(self, vectors: NDArray[Any]) -> None:
        codes, scales = _quantize(vectors)
        self.codes.extend(codes)
        self.scales.extend(scales)

    def keep(self, mask: Mask) -> None:
        self.codes.keep(mask)
        self.scales.keep(mask)

    def cosines(self, query: Floats, slots: Ints | slice = slice(None)) -> Floats:
        codes, scale = _quantize(query[None])
        dots = simsimd.cdist(codes, self.codes.values[slots], metric="dot", out_dtype="float32")
        cosines: Floats = np.asarray(dots)[0] * self.scales.values[slots]
        cosines *= scale[0]
        return cosines

    def restore(self, slots: Ints, readable: Mask) -> Floats:
        """Returns the vectors of these slots, with zeros for those that are not `readable`."""
        vectors: Floats = self.codes.values[slots].astype(np.float32)
        vectors *= (self.scales.values[slots] * readable)[:, None]
        return vectors


class Segment:
    """The index of one set of memories, as parallel columns. Hold `lock` to read or change it.

    Each window of a memory has a slot: its position in every column. A memory's slots are consecutive, and
    the first stands for the memory. Words are posted by window, so that a long memory matches a query only
    where the words stand together. `revision` is the last change that the segment has taken in.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.revision: int | None = None
        # False once the same scope is known to have no superseded memory. Those have a segment of their own.
        self.may_have_superseded = True
        self.rows = Column(np.int64)
        self.lengths = Column(np.float32)
        self.trusted = Column(np.bool_)
        self.created_at = Column(np.float64)
        self.strategies = Column(object)
        self.before, self.after = Column(np.int64), Column(np.int64)
        self.window_counts = Column(np.int32)
        self.asks, self.tells_time = Column(np.bool_), Column(np.bool_)
        self.has_subject, self.weight = Column(np.bool_), Column(np.float32)
        self.importance, self.names = Column(np.float32), Column(np.uint32)
        self.vectors = Vectors()
        # Every label of every memory, and the first slot of the memory that has it.
        self._labels, self._label_slots = Column(np.int64), Column(np.int32)
        # The slots of all windows but the first, and the first slot of the memory that each belongs to.
        self.later_windows, self.owners = Column(np.int64), Column(np.int64)
        # A removed memory keeps its slot until the next compaction, and counts as expired for ever.
        self._expires_at = Column(np.float64)
        self._agents = Column(np.int32)
        self._agent_numbers: dict[str | None, int] = {None: 0}
        self._dead_slots = 0
        self._slots: dict[int, int] = {}
        self._postings: dict[str, array[int]] = {}
        self._posting_count = 0
        self._threads: dict[Thread, list[int]] = {}
        self._thread_of: dict[int, list[int]] = {}

    def __len__(self) -> int:
        return len(self._slots)

    def held_rows(self) -> set[int]:
        return set(self._slots)

    @property
    def nbytes(self) -> int:
        postings = 4 * self._posting_count + _BYTES_PER_TERM * len(self._postings)
        arrays = self.vectors.codes.nbytes + self._labels.nbytes + self._label_slots.nbytes
        return _BYTES_EMPTY + arrays + postings + _BYTES_PER_SLOT * len(self.rows.values)

    def visible(self, now: float, agent_id: str | None) -> Mask:
        """Returns a mask of the slots that have not expired, and that a search for this agent may see."""
        mask: Mask = self._expires_at.values > now
        if agent_id is not None:
            mask &= (self._agents.values == 0) | (self._agents.values == self._agent_numbers.get(agent_id, 0))
        return mask

    def having_any(self, labels: Sequence[int]) -> Mask:
        """Returns a mask of the slots of the memories that have one of the labels."""
        mask = np.zeros(len(self.rows.values), np.bool_)
        mask[self._label_slots.values[np.isin(self._labels.values, labels, kind="sort")]] = True
        mask[self.later_windows.values] = mask[self.owners.values]
        return mask

    def postings(self, term: str) -> "array[int]":
        return self._postings.get(term, _NO_POSTINGS)

    def add(self, entries: Sequence[IndexEntry]) -> None:
        """Adds memories that are not in the segment. To replace one that changed, remove it first."""
        if not entries:
            return
        texts = [window_texts(entry.text, len(entry.vectors)) for entry in entries]
        self._extend_columns(entries, texts)
        slot = len(self.rows.values) - sum(map(len, texts))
        lengths, tells_time = [], []
        for entry, parts in zip(entries, texts, strict=True):
            self._slots[entry.row] = slot
            seen: set[str] = set()
            for offset, part in enumerate(parts):
                lengths.append(self._add_postings(slot + offset, part, seen))
            tells_time += [not TIME_TERMS.isdisjoint(seen)] * len(parts)
            if len(parts) > 1:
                self.later_windows.extend(range(slot + 1, slot + len(parts)))
                self.owners.extend([slot] * (len(parts) - 1))
            if entry.thread:
                # A turn takes its place among its session's turns, and is linked with its neighbours.
                thread = self._thread_of[entry.row] = self._threads.setdefault(entry.thread, [])
                at = bisect_left(thread, entry.row)
                self._link(self._slots[thread[at - 1]] if at else NO_SLOT, slot)
                self._link(slot, self._slots[thread[at]] if at < len(thread) else NO_SLOT)
                thread.insert(at, entry.row)
            slot += len(parts)
        self.lengths.extend(lengths)
        self.tells_time.extend(tells_time)
        self._labels.extend([label for entry in entries for label in entry.labels])
        self._label_slots.extend([self._slots[entry.row] for entry in entries for _ in entry.labels])

    def remove(self, rows: Iterable[int]) -> None:
        """Hides memories at once, and frees their slots when more than half of all slots are dead."""
        for row in rows:
            if (slot := self._slots.pop(row, None)) is None:
                continue
            count = int(self.window_counts.values[slot])
            self._expires_at.values[slot : slot + count] = -math.inf
            self._dead_slots += count
            if thread := self._thread_of.pop(row, None):
                del thread[bisect_left(thread, row)]
                self._link(self.before.values[slot], self.after.values[slot])
        if 2 * self._dead_slots > len(self.rows.values):
            self._compact()

    def _extend_columns(self, entries: Sequence[IndexEntry], texts: Sequence[list[str]]) -> None:
        owners = [entry for entry, parts in zip(entries, texts, strict=True) for _ in parts]
        numbers = self._agent_numbers
        self.vectors.extend(np.concatenate([entry.vectors for entry in entries]))
        self.rows.extend([entry.row for entry in owners])
        self.window_counts.extend([len(entry.vectors) for entry in owners])
        self.trusted.extend([entry.is_readable() for entry in owners])
        self.has_subject.extend([opens_with_subject(entry.text) for entry in owners])
        self.weight.extend([entry.weight for entry in owners])
        self.importance.extend([entry.importance for entry in owners])
        self.names.extend([name_digests(part) for parts in texts for part in parts])
        self.asks.extend(["?" in parts[-1] or "？" in parts[-1] for parts in texts for _ in parts])
        self.created_at.extend([entry.created_at for entry in owners])
        self.strategies.extend([entry.strategy for entry in owners])
        self.before.extend([NO_SLOT] * len(owners))
        self.after.extend([NO_SLOT] * len(owners))
        self._expires_at.extend([entry.expires_at for entry in owners])
        self._agents.extend([numbers.setdefault(entry.agent_id, len(numbers)) for entry in owners])

    def _add_postings(self, slot: int, text: str, seen: set[str]) -> int:
        """Indexes one window, and returns its number of keywords. `seen` gathers all the memory's terms."""
        found = extract_keywords(text)
        counts = Counter([*(keyword.term for keyword in found), *foreign_terms(text)])
        if any(keyword.is_code for keyword in found):
            # The date after "yesterday" must not pass for some other order's number.
            plain = without_dates(text)
            if plain == text or any(keyword.is_code for keyword in extract_keywords(plain)):
                counts.update([ANY_CODE, *code_kinds(plain)])
        for term, count in counts.items():
            if (postings := self._postings.get(term)) is None:
                postings = self._postings[term] = array("I")
            flags = REPEATED if term in seen else 0
            postings.append(slot << SLOT_SHIFT | flags | min(count, MAX_TERM_COUNT))
        if found and not seen:
            self._postings[found[0].term][-1] |= LEADS
        seen.update(counts)
        self._posting_count += len(counts)
        return len(found)

    def _link(self, earlier: int, later: int) -> None:
        if earlier != NO_SLOT:
            self.after.values[earlier] = later
        if later != NO_SLOT:
            self.before.values[later] = earlier

    def _compact(self) -> None:
        """Drops the slots of removed memories, and renumbers the rest."""
        live = self._expires_at.values > -math.inf
        # The extra item at the end maps NO_SLOT to itself.
        moved = np.append(np.cumsum(live) - 1, NO_SLOT)
        for term in list(self._postings):
            packed = np.array(self._postings[term], np.int64)
            slots = packed >> SLOT_SHIFT
            packed = (packed + ((moved[slots] - slots) << SLOT_SHIFT))[live[slots]]
            if len(packed):
                self._postings[term] = array("I", packed.tolist())
            else:
                del self._postings[term]
        self._posting_count = sum(map(len, self._postings.values()))
        live_windows = live[self.later_windows.values]
        self.later_windows.keep(live_windows)
        self.owners.keep(live_windows)
        live_labels = live[self._label_slots.values]
        self._labels.keep(live_labels)
        self._label_slots.keep(live_labels)
        self.vectors.keep(live)
        for column in (
            *(self.rows, self.lengths, self.trusted, self.created_at, self.strategies, self.window_counts),
            *(self.has_subject, self.weight, self.importance, self.names, self.asks, self.tells_time),
            *(self.before, self.after, self._expires_at, self._agents),
        ):
            column.keep(live)
        for column in (self.before, self.after, self.later_windows, self.owners, self._label_slots):
            column.values[:] = moved[column.values]
        self._slots = dict(zip(self._slots, moved[list(self._slots.values())].tolist(), strict=True))
        self._dead_slots = 0
        self._threads = {name: rows for name, rows in self._threads.items() if rows}
