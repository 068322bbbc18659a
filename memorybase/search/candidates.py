"""Picks the memories worth ranking out of all that a search may see.

`gather_candidates`, at the end, scans each segment for the best memories by vector, by keyword and by date,
adds the turns next to them, and returns what the ranking needs to know of each as parallel arrays.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memorybase.search.embeddings.encoders import Floats
from memorybase.search.intent import Intent, date_fit, parse_intent, stated_terms
from memorybase.search.segment import (
    LEADS,
    MAX_TERM_COUNT,
    NO_SLOT,
    REPEATED,
    SLOT_SHIFT,
    Ints,
    Mask,
    Segment,
)
from memorybase.search.text import ANY_CODE, Keyword

# BM25's parameters. Length counts for less than is usual, since a very short turn seldom answers anything.
_K1, _B = 1.2, 0.3
# A small scope cannot show which words are rare, so rarity is counted as if it had this many more memories.
_UNSEEN_MEMORIES = 20
_MAX_KEYWORDS = 64
# Below this share of a segment, copying the visible vectors out is cheaper than scanning them all.
_SPARSE_SHARE = 0.2
# Below any real cosine. It stands for a vector that is hidden, or that means nothing.
_NO_COSINE = -2.0
# So many of the nearest preferences are candidates, however far they are.
_NEAREST_PREFERENCES = 5
# Among memories with the same keywords, the nearest vectors go first.
TIE_BREAK = 0.01


@dataclass(frozen=True)
class Probe:
    """A query in the form that the index takes: its text, its vector, and what it may see.

    `trusted` says that the profile can read the text. `rows`, if given, are the only ones that passed the
    database's filters, and `passing` applies the other filters. `parts` are sentences of a long query, each
    of which is also looked for alone.
    """

    text: str
    vector: Floats
    now: datetime
    trusted: bool = True
    agent_id: str | None = None
    rows: Ints | None = None
    passing: Callable[[Segment], Mask] | None = None
    parts: Sequence["Probe"] = ()
    # What dates in the text count from, if not from `now`. What has expired is always judged by `now`.
    dates_from: datetime | None = None
    # The vector as the profile's adapter turns it, toward what such a query needs.
    adapted: Floats | None = None

    def intent(self) -> Intent:
        return parse_intent(self.text, self.dates_from or self.now)


@dataclass(frozen=True)
class CandidateArrays:
    """What is known of each candidate, as arrays whose last axis runs over the candidates.

    - `before` and `after` hold a turn's neighbours as positions on that axis, or NO_SLOT.
    - `matches` has a row for each keyword, with BM25's factor for its count.
    - `leader` is the row of the keyword that opens the memory, or NO_SLOT.
    - `vectors` has a column for each: its window that is nearest to the query, or zeros if it is unreadable.
    - `names` has a column for each: digests of the first names in its text, and then zeros.
    - `dated` is how well the memory's time, or a date that it states, fits the dates in the query.
    - If the query has a code, `has_code` says that the memory has one too, and `like_code` one of that kind.
    - `best_windows` has two rows: the best window by vector, and by keyword.
    """

    rows: Ints
    strategies: NDArray[Any]
    created_at: NDArray[np.float64]
    before: Ints
    after: Ints
    cosine: Floats
    vectors: Floats
    names: Ints
    trusted: Mask
    matches: Floats
    leader: Ints
    dated: Floats
    has_subject: Mask
    weight: Floats
    importance: Floats
    asks: Mask
    tells_time: Mask
    has_code: Mask
    like_code: Mask
    lengths: Floats
    window_counts: Ints
    best_windows: Ints

    @property
    def is_turn(self) -> Mask:
        linked: Mask = np.maximum(self.before, self.after) != NO_SLOT
        return linked


@dataclass(frozen=True)
class Candidates(CandidateArrays):
    """The candidates of one probe, with the figures of the whole scope that the ranking needs.

    `weights` (summing to 1) and `holders` (how many memories have the term) run over `keywords`. `searched`
    counts the memories in the scope. `parts` are the candidates for each of the probe's parts.
    """

    probe: Probe
    intent: Intent
    keywords: list[Keyword]
    weights: Floats
    holders: Ints
    searched: int
    mean_cosine: float
    parts: Sequence["Candidates"]


@dataclass(frozen=True)
class ScopeStats:
    """Counts and sums over all the memories that one probe may see, candidates or not."""

    searched: int = 0
    windows: int = 0
    length: float = 0
    readable: int = 0
    cosine_sum: float = 0
    holders: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: "ScopeStats") -> "ScopeStats":
        return ScopeStats(**{name: value + vars(other)[name] for name, value in vars(self).items()})


class Excerpt(Segment):
    """A segment with only the likely answers out of a larger set of memories.

    It carries the whole set's figures for each probe, by the probe's text, so that it ranks as the set would.
    """

    def __init__(self, stats_by_text: Mapping[str, ScopeStats]) -> None:
        super().__init__()
        self.stats_by_text = stats_by_text


def _top_positions(values: NDArray[Any], count: int, *, above: float = -np.inf) -> Ints:
    """Returns the positions of the `count` highest values. Among equals, the newest win."""
    least = np.partition(values, -count)[-count] if len(values) > count else above
    if least <= above:
        return (values > above).nonzero()[0]
    best = (values >= least).nonzero()[0]
    return best if len(best) == count else best[values[best].argsort(kind="stable")[-count:]]


class _Scan:
    """One probe's pass over one segment: its cosines, and the postings of its keywords."""

    def __init__(self, segment: Segment, probe: Probe, keywords: Sequence[Keyword]) -> None:
        self.segment = segment
        self.visible = segment.visible(probe.now.timestamp(), probe.agent_id)
        if probe.rows is not None:
            self.visible &= np.isin(segment.rows.values, probe.rows)
        if probe.passing:
            self.visible &= probe.passing(segment)
        self.windows = int(np.count_nonzero(self.visible))
        self.searched = self.windows - int(np.count_nonzero(self.visible[segment.later_windows.values]))
        self._read_vectors(probe)

        # The keywords' postings are joined into one array, so that the work does not grow with their number.
        lists = [segment.postings(keyword.term) for keyword in keywords]
        self.postings = np.frombuffer(b"".join(lists), np.uint32)
        self.sizes = np.array([len(postings) for postings in lists], np.int64)
        self.ends = self.sizes.cumsum()
        self.slots = np.right_shift(self.postings, SLOT_SHIFT, dtype=np.int64)
        self.holders = self.sizes
        if self.searched < len(self.visible):
            counted = self.visible.take(self.slots) & (self.postings & REPEATED == 0)
            spans = pairwise([0, *self.ends.tolist()])
            self.holders = np.array([np.count_nonzero(counted[start:end]) for start, end in spans], np.int64)

        if isinstance(segment, Excerpt):
            # It reports the whole set's figures. They may be estimates, and must not be lower than its own.
            whole = segment.stats_by_text[probe.text]
            self.searched, self.windows = max(whole.searched, self.searched), max(whole.windows, self.windows)
            holders = np.array([whole.holders[keyword.term] for keyword in keywords], np.int64)
            self.holders = np.maximum(self.holders, holders)
            self.length, self.readable, self.cosine_sum = whole.length, whole.readable, whole.cosine_sum
        elif self.windows == len(self.visible):
            self.length = float(segment.lengths.values.sum())
        else:
            self.length = float(np.einsum("i,i", segment.lengths.values, self.visible))

    def _read_vectors(self, probe: Probe) -> None:
        """Computes the probe's cosine with each visible window that the profile can read."""
        trusted = self.visible & self.segment.trusted.values
        self.readable = int(np.count_nonzero(trusted)) if probe.trusted else 0
        if self.readable >= _SPARSE_SHARE * len(trusted):
            self.cosine = self.segment.vectors.cosines(probe.vector)
            hidden = ~trusted if self.readable < len(trusted) else slice(0)
            self.cosine_sum = float(self.cosine.sum() - self.cosine[hidden].sum())
            self.cosine[hidden] = _NO_COSINE
            return
        self.cosine, self.cosine_sum = np.full(len(trusted), _NO_COSINE, np.float32), 0.0
        if self.readable:
            slots = trusted.nonzero()[0]
            self.cosine[slots] = cosines = self.segment.vectors.cosines(probe.vector, slots)
            self.cosine_sum = float(cosines.sum())

    def _merge_windows(self, values: NDArray[Any], *, nothing: float) -> Ints:
        """Moves each memory's best value to its first slot, and sets its other slots to `nothing`.

        Returns the later windows that were the best, as positions in `segment.later_windows`.
        """
        later, owners = self.segment.later_windows.values, self.segment.owners.values
        if not len(later):
            return later
        theirs, firsts = values[later], values[owners]
        np.maximum.at(values, owners, theirs)
        values[later] = nothing
        winners: Ints = ((theirs == values[owners]) & (theirs > firsts)).nonzero()[0]
        return winners

    def _choose(self, words: NDArray[Any], dated: Floats | None, depth: int) -> Ints:
        """Returns the slots of the best by vector, keyword and date, and of the turns within two of them."""
        segment = self.segment
        eligible = self.visible.copy()
        eligible[segment.later_windows.values] = False
        if self.searched <= depth:
            return eligible.nonzero()[0]
        with_words = ((words > 0) & eligible).nonzero()[0]
        picks = [
            _top_positions(self.cosine, depth, above=_NO_COSINE),
            with_words[_top_positions(words[with_words] + TIE_BREAK * self.cosine[with_words], depth)],
        ]
        preferences = (segment.weight.values > 1).nonzero()[0]
        nearest = _top_positions(self.cosine[preferences], _NEAREST_PREFERENCES, above=_NO_COSINE)
        picks.append(preferences[nearest])
        if dated is not None:
            within = ((dated > 0) & eligible).nonzero()[0]
            picks.append(within[_top_positions(dated[within] + self.cosine[within] + words[within], depth)])
        slots = np.concatenate(picks)
        # The spare item at the end is where NO_SLOT points.
        chosen = np.zeros(len(eligible) + 1, np.bool_)
        chosen[slots] = True
        for links in (segment.before.values, segment.after.values):
            near = links[slots]
            near = near[near != NO_SLOT]
            chosen[near] = chosen[links[near]] = True
        return (chosen[:-1] & eligible).nonzero()[0]

    def _matches(self, slots: Ints, mean_length: float) -> tuple[Floats, Ints]:
        """BM25's factor for each keyword in each of the sorted `slots`, and the keyword that opens each."""
        wanted = np.zeros(len(self.visible), np.bool_)
        wanted[slots] = True
        at = wanted.take(self.slots).nonzero()[0]
        postings, held = self.postings[at], self.slots[at]
        keyword, position = self.ends.searchsorted(at, "right"), slots.searchsorted(held)
        counts = (postings & MAX_TERM_COUNT).astype(np.float32)
        damping = self.segment.lengths.values[held] * (_K1 * _B / mean_length) + _K1 * (1 - _B)
        matches = np.zeros((len(self.sizes), len(slots)), np.float32)
        matches[keyword, position] = counts * (_K1 + 1) / (counts + damping)
        leader, leading = np.full(len(slots), NO_SLOT), (postings & LEADS).nonzero()[0]
        leader[position[leading]] = keyword[leading]
        return matches, leader

    def pick(
        self, intent: Intent, priorities: Floats, mean_length: float, depth: int, offset: int
    ) -> CandidateArrays:
        """Chooses this segment's candidates. `offset` is the number that earlier segments gave."""
        segment = self.segment
        # Counts and lengths seldom change who is a candidate, so only candidates get the whole of BM25.
        words = np.bincount(self.slots, priorities.astype(np.float64).repeat(self.sizes), len(self.visible))
        winners = self._merge_windows(self.cosine, nothing=_NO_COSINE), self._merge_windows(words, nothing=0)
        dated = self._date_fit(intent) if intent.periods else None
        slots = self._choose(words, dated, depth)
        position = np.full(len(words) + 1, NO_SLOT, np.int32)
        position[slots] = np.arange(len(slots))
        neighbours = np.array([segment.before.values[slots], segment.after.values[slots]])
        links = position[neighbours].astype(np.int64)
        if offset:
            links[links != NO_SLOT] += offset
        # The spare column at the end takes the windows of memories that are no candidates.
        best_windows = np.zeros((2, len(slots) + 1), np.int64)
        for row, won in zip(best_windows, winners, strict=True):
            if len(won):
                owners = segment.owners.values[won]
                row[position[owners]] = segment.later_windows.values[won] - owners
        best_windows = best_windows[:, :-1]
        matches, leader = self._matches(slots + best_windows[1], mean_length)
        cosine, nearest = self.cosine[slots], slots + best_windows[0]
        return CandidateArrays(
            rows=segment.rows.values[slots],
            strategies=segment.strategies.values[slots],
            created_at=segment.created_at.values[slots],
            before=links[0],
            after=links[1],
            cosine=cosine,
            vectors=segment.vectors.restore(nearest, cosine > _NO_COSINE).T,
            names=segment.names.values[nearest].T,
            trusted=cosine > _NO_COSINE,
            matches=matches,
            leader=leader,
            dated=np.zeros(len(slots), np.float32) if dated is None else dated[slots],
            has_subject=segment.has_subject.values[slots],
            weight=segment.weight.values[slots],
            importance=segment.importance.values[slots],
            asks=segment.asks.values[slots],
            tells_time=segment.tells_time.values[slots],
            has_code=self._holds_any({ANY_CODE} if intent.code_kinds else set(), nearest),
            like_code=self._holds_any(intent.code_kinds, nearest),
            lengths=segment.lengths.values[slots],
            window_counts=segment.window_counts.values[slots],
            best_windows=best_windows,
        )

    def _date_fit(self, intent: Intent) -> Floats:
        """Returns how well each slot fits the query's dates, by when it was made or by a date in its text."""
        fits = date_fit(intent.periods, self.segment.created_at.values)
        for period in intent.periods:
            states_it = self._holds_any(stated_terms(period), np.arange(len(fits)))
            fits[states_it] = np.maximum(fits[states_it], period.strength)
        return fits

    def _holds_any(self, terms: set[str], slots: Ints) -> Mask:
        if not terms:
            return np.zeros(len(slots), np.bool_)
        holds = np.zeros(len(self.visible), np.bool_)
        holds[np.frombuffer(b"".join(map(self.segment.postings, terms)), np.uint32) >> SLOT_SHIFT] = True
        return holds[slots]


def segment_stats(segment: Segment, probe: Probe) -> ScopeStats:
    """Returns the figures of all that the probe may see in the segment."""
    keywords = probe.intent().keywords
    scan = _Scan(segment, probe, keywords)
    holders = Counter(dict(zip((k.term for k in keywords), scan.holders.tolist(), strict=True)))
    return ScopeStats(scan.searched, scan.windows, scan.length, scan.readable, scan.cosine_sum, holders)


def select_keywords(keywords: list[Keyword], holders: Callable[[str], int]) -> list[Keyword]:
    """Chooses the terms to look for.

    A word is looked for by whichever of its stems most memories have. A very long query is cut down to its
    codes and the rarest words that the scope has.
    """
    best = {keyword.term: keyword for keyword in keywords if not keyword.stem_of}
    for guess in keywords:
        if (word := best.get(guess.stem_of or "")) and holders(guess.term) > holders(word.term):
            best[str(guess.stem_of)] = replace(word, term=guess.term)
    keywords = list(dict.fromkeys(best.values()))
    if len(keywords) <= _MAX_KEYWORDS:
        return keywords
    held = {keyword: holders(keyword.term) for keyword in keywords}
    present = sorted((k for k in keywords if held[k]), key=lambda k: (not k.is_code, -k.weight, held[k]))
    absent = [keyword for keyword in keywords if not held[keyword]]
    # Absent words keep their share, or any long query would seem to be well covered.
    room = max(_MAX_KEYWORDS * len(present) // len(keywords), _MAX_KEYWORDS // 4)
    return [*present[:room], *absent][:_MAX_KEYWORDS]


def weigh_keywords(keywords: Sequence[Keyword], holders: Ints, searched: int) -> tuple[Floats, Floats]:
    """Returns the keywords' weights in the ranking, and their priorities in choosing candidates."""
    rarity = np.log((searched + _UNSEEN_MEMORIES + 1) / (holders + 0.5))
    weights = (rarity * [keyword.weight for keyword in keywords]).astype(np.float32)
    weights /= weights.sum() or 1
    # A memory with the code must become a candidate, however many share the query's other words.
    return weights, weights + np.array([keyword.is_code for keyword in keywords], np.float32)


def probe_and_parts(probe: Probe) -> list[Probe]:
    """Returns the probe, and then each of its parts with the same agent and filters."""
    parts = [
        replace(
            probe, text=part.text, vector=part.vector, adapted=part.adapted, trusted=part.trusted, parts=()
        )
        for part in probe.parts
    ]
    return [probe, *parts]


def gather_candidates(segments: Sequence[Segment], probe: Probe, depth: int) -> Candidates | None:
    """Returns each segment's `depth` best by vector, by keyword and by date, with their neighbours.

    Returns None if the probe may see no memory at all.
    """

    def count_holders(term: str) -> int:
        return sum(
            s.stats_by_text[probe.text].holders[term] if isinstance(s, Excerpt) else len(s.postings(term))
            for s in segments
        )

    intent = probe.intent()
    keywords = select_keywords(intent.keywords, count_holders)
    scans = [_Scan(segment, probe, keywords) for segment in segments if len(segment)]
    scans = [scan for scan in scans if scan.searched]
    if not scans:
        return None
    searched = sum(scan.searched for scan in scans)
    holders = sum((scan.holders for scan in scans[1:]), scans[0].holders)
    weights, priorities = weigh_keywords(keywords, holders, searched)
    mean_length = max(sum(scan.length for scan in scans) / sum(scan.windows for scan in scans), 1)
    parts: list[CandidateArrays] = []
    for scan in scans:
        offset = sum(len(part.rows) for part in parts)
        parts.append(scan.pick(intent, priorities, mean_length, depth, offset))
    arrays = vars(parts[0])
    if len(parts) > 1:
        arrays = {name: np.concatenate([vars(part)[name] for part in parts], axis=-1) for name in arrays}
    by_sentence = [gather_candidates(segments, part, depth) for part in probe_and_parts(probe)[1:]]
    return Candidates(
        **arrays,
        probe=probe,
        intent=intent,
        keywords=keywords,
        weights=weights,
        holders=holders,
        searched=searched,
        mean_cosine=sum(scan.cosine_sum for scan in scans) / max(sum(scan.readable for scan in scans), 1),
        parts=[found for found in by_sentence if found],
    )
