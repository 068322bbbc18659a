"""A scope with no database behind it: the real encoders, index and ranking."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from itertools import product

import numpy as np

from memorybase.search.candidates import gather_candidates
from memorybase.search.embeddings import profiles
from memorybase.search.ranking import CANDIDATE_DEPTH, rank_candidates
from memorybase.search.relevance import judge_ranking, reading_depth
from memorybase.search.segment import IndexEntry, Segment

NOW = datetime(2025, 6, 18, 15, tzinfo=UTC)
LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)
THRESHOLD = 0.1

CHORES = [
    f"{who} {did} {what}"
    for who, did, what in product(
        ("The janitor", "A neighbour", "Our intern", "The landlord", "A courier", "The foreman"),
        ("repainted", "inspected", "measured", "photographed", "locked"),
        ("the garden shed", "a steel gate", "the loading dock", "an old boiler", "the stairwell", "a van"),
    )
]


@cache
def _vectors(profile, text):
    return profiles.BUILT_IN_PROFILES[profile].embed(text)


class Store:
    def __init__(self, texts=(), *, profile="fast"):
        self.profile = profiles.BUILT_IN_PROFILES[profile]
        self.segments = [Segment()]
        self.texts = {}
        for text in texts:
            self.add(text)

    def entry(self, text, *, at=LONG_AGO, like=None, **fields):
        """`like` is another text, whose vector the memory takes."""
        row = len(self.texts) + 1
        self.texts[row] = text
        vectors = _vectors(self.profile.name, like or text)
        return IndexEntry(row, text, vectors, self.profile.can_read(text), at.timestamp(), **fields)

    def add(self, text, **fields):
        entry = self.entry(text, **fields)
        self.segments[-1].add([entry])
        return entry.row

    def gather(self, query, *, rows=None, agent_id=None, depth=CANDIDATE_DEPTH):
        probe = self.profile.build_probe(query, self.profile.encoder.query(query), NOW)
        probe = replace(probe, agent_id=agent_id, rows=None if rows is None else np.array(rows, np.int64))
        return gather_candidates(self.segments, probe, depth), probe

    def rank(self, query, *, judge=False, rerank=False, **options):
        ranking = rank_candidates(self.gather(query, **options)[0], self.profile.calibration)
        if judge or rerank:
            return judge_ranking(
                ranking, query, lambda rows: self.texts, reading_depth(rerank=rerank, threshold=0, limit=10)
            )
        return ranking

    def search(self, query, **options):
        """Each text with its score, best first."""
        ranking = self.rank(query, **options)
        return [(self.texts[row], score) for row, score in zip(ranking.rows, ranking.scores, strict=True)]

    def first(self, query, **options):
        return self.search(query, **options)[0][0]

    def returned(self, query, **options):
        return [text for text, score in self.search(query, **options) if score >= THRESHOLD]
