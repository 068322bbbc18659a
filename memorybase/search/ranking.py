"""What speaks for each candidate, signal by signal. A candidate's rank is their sum.

A second opinion on the best candidates, from a model that reads query and memory together.

Orders the candidates, and gives each its score.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from memorybase.search.candidates import Candidates, Probe
from memorybase.search.embeddings import profiles
from memorybase.search.embeddings.encoders import Floats
from memorybase.search.score import (
    CERTAIN,
    DOUBTFUL,
    IN_PERIOD,
    SCORED_CANDIDATES,
    Calibration,
    Evidence,
    collect_evidence,
    confidence,
    confidence_features,
    similarities,
)
from memorybase.search.segment import NO_SLOT, Ints
from memorybase.search.text import LIGHT_WEIGHT, is_english, is_question, window_texts

# The weights are log odds, rounded from a softmax fit. A turn is chatter around a few telling words, so its
# keywords count for more than a fact's, and its vector for less.
_STRONG, _WEAK = 5.5, 3.0
_NEARBY_WORDS, _ANSWER, _FOLLOWED = 5.0, 2.2, 0.7
_EPISODE, _SUBJECT = 5.7, 1.6
_DATE, _TIME_ASKED, _TIME_TOLD = 5.0, 1.9, 0.8
_CODE, _EVERY_WORD = 6.0, 3.5

# The vector signal runs from the candidate at this place to the best one, or over this much similarity.
_BASELINE_PLACE, _LEAST_SPAN = 100, 0.4
# The best keyword match gets full weight only if it covers this much of the query.
_FULL_MATCH = 0.5
# What a word counts for in the turn before, and in the other turns within two.
_JUST_BEFORE, _NEARBY = 0.7, 0.5
# A date counts in full for a memory whose similarity and cover add up to this.
_DATED_MATCH = 0.7
_EPISODE_SECONDS = 3600


def _closeness(found: Candidates, evidence: Evidence) -> Floats:
    """From 0 to 1. A small scope has no hundredth memory, and is measured from an unrelated text instead."""
    similarity = evidence.distinct
    best = max(float(similarity.max()), _LEAST_SPAN)
    baseline = 0.0
    if len(similarity) >= _BASELINE_PLACE:
        last = float(np.partition(similarity, -_BASELINE_PLACE)[-_BASELINE_PLACE])
        # Among near-duplicates the hundredth is as good a match as the first.
        baseline = min(last, best - _LEAST_SPAN, best / 2)
    closeness: Floats = np.maximum(similarity - baseline, 0) / np.float32(best - baseline)
    return closeness


def _words_nearby(found: Candidates) -> Floats:
    """BM25 as if each turn also held, more faintly, the words of the two turns on either side."""
    count = len(found.rows)
    matches = np.zeros((len(found.weights), count + 1), np.float32)
    matches[:, :count] = found.matches
    before, after = np.append(found.before, NO_SLOT), np.append(found.after, NO_SLOT)
    others = matches.take([found.after, before[found.before], after[found.after]], axis=1).max(axis=1)
    nearby = np.maximum(_JUST_BEFORE * matches.take(found.before, axis=1), _NEARBY * others)
    bm25: Floats = found.weights @ np.maximum(found.matches, nearby)
    return bm25


def _replies(found: Candidates, match: Floats) -> Floats:
    """The answer to a question that matches often shares no word with it."""
    asked, own = np.zeros((2, len(match) + 1), np.float32)
    asked[:-1], own[:-1] = match * found.asks, match
    return _ANSWER * asked[found.before] + _FOLLOWED * own[found.after]


def _episode(found: Candidates, match: Floats) -> Floats:
    """How far each memory falls short of the best one made in the same hour, and so on the same occasion."""
    hours = (found.created_at / _EPISODE_SECONDS).astype(np.int64)
    ordered = np.sort(hours)
    episode = ordered.searchsorted(hours)
    best = np.zeros(len(match), np.float32)
    np.maximum.at(best, episode, match)
    # An hour that holds much of the scope is an import, and says nothing of any one memory.
    is_occasion = np.bincount(episode)[episode] <= len(match) / 3
    gap: Floats = (best[episode] - match) * is_occasion
    return gap


def _date(found: Candidates, evidence: Evidence) -> Floats:
    if not found.intent.periods:
        return found.dated
    if found.intent.only_date:
        # The date is all that was asked, so the memories that fit it best lack nothing.
        return _DATE * found.dated + np.float32(_EVERY_WORD) * (
            found.dated >= max(found.dated.max(), IN_PERIOD)
        )
    # It chooses among the memories that match, and one that every candidate shares tells none apart.
    match = np.minimum((np.maximum(evidence.similarity, 0) + evidence.cover) / _DATED_MATCH, 1)
    lift: Floats = _DATE * (found.dated - found.dated.min()) * match**2
    return lift


def _compute_signals(found: Candidates, evidence: Evidence) -> dict[str, Floats]:
    is_turn = found.is_turn
    has_turns = bool(is_turn.any())
    bm25 = found.weights @ found.matches
    nearby = _words_nearby(found) if has_turns else bm25
    full = max(float(nearby.max()), _FULL_MATCH)
    closeness, words = _closeness(found, evidence), bm25 / full
    # Where the vector means nothing, the words speak for it.
    stand_in = evidence.cover * ~found.trusted
    match = (closeness + stand_in + words) / 2
    # Circumstances may lift a memory that matches a little, but not one that does not match at all.
    relevance = np.sqrt(match)
    vector_weight = np.where(is_turn, np.float32(_WEAK), np.float32(_STRONG))
    told = _TIME_ASKED * found.intent.asks_when + np.float32(_TIME_TOLD) * is_turn
    neighbours = np.zeros_like(match)
    if has_turns:
        neighbours = _NEARBY_WORDS / full * np.maximum(nearby - bm25, 0) + _replies(found, match)
    return {
        "vector": vector_weight * closeness,
        "keyword": (_STRONG + _WEAK - vector_weight) * words + vector_weight * stand_in,
        "exact": _CODE * evidence.codes + np.float32(_EVERY_WORD) * evidence.complete,
        "neighbours": neighbours + _EPISODE * relevance * _episode(found, match),
        # A subject that every candidate shares tells none of them apart.
        "subject": np.float32(_SUBJECT) * (evidence.subject & ~evidence.subject.all()),
        "date": _date(found, evidence) + told * relevance * found.tells_time,
    }


# Given rows, returns each one's text. A row that was deleted meanwhile is left out.
ReadTexts = Callable[[Sequence[int]], dict[int, str]]

_RERANK_COUNT = 20
_WEIGHT = 0.25
_MOST_QUERY_TOKENS, _MOST_TEXT_TOKENS = 96, 256


def _logit(query: str, text: str) -> float:
    model = profiles.load_model(profiles.CROSS_ENCODER)
    asked = model.tokenize_start(query, _MOST_QUERY_TOKENS, special=False)
    told = model.tokenize_start(text, _MOST_TEXT_TOKENS, special=False)
    asked.truncate(_MOST_QUERY_TOKENS)
    told.truncate(_MOST_TEXT_TOKENS)
    encoded = model.tokenizer.post_process(asked, told)
    return float(model.run(encoded.ids, encoded.type_ids).item())


def _judge(query: str, text: str, window_count: int, best_windows: Ints) -> float:
    """A long memory is judged by the windows that matched. NaN if the model cannot read it."""
    parts = window_texts(text, window_count)
    readable = [parts[i] for i in set(best_windows.tolist()) if parts[i] and is_english(parts[i])]
    return max((_logit(query, part) for part in readable), default=np.nan)


def _rerank_signal(found: Candidates, top: Ints, query: str, read: ReadTexts) -> Floats:
    """What to add to each candidate's rank. `top` are the positions to judge, best first."""
    added = np.zeros(len(found.rows), np.float32)
    if not is_english(query):
        return added
    rows = found.rows[top].tolist()
    texts = read(rows)
    logits = np.array(
        [
            _judge(query, texts.get(row, ""), int(found.window_counts[i]), found.best_windows[:, i])
            for i, row in zip(top, rows, strict=True)
        ]
    )
    unread = np.isnan(logits)
    if not unread.all():
        # What the model cannot read gets the mark that goes with its place, and so keeps that place.
        marks = np.sort(logits[~unread])[::-1]
        logits[unread] = marks[np.minimum(np.cumsum(~unread)[unread], len(marks) - 1)]
        added[top] = _WEIGHT * (logits - marks[-1])
    return added


Scores = NDArray[np.float64]

CANDIDATE_DEPTH = 100
# How steeply scores fall with rank: steeply enough that the default threshold drops what is unrelated.
_STEEPNESS = 1.5
# What a sentence of a long query counts for if it asks nothing: it may be small talk.
_ASIDE = 0.8


@dataclass(frozen=True)
class Ranking:
    """Parallel sequences, best first. `signals` holds what each signal added to the rank."""

    rows: list[int] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    strategies: list[UUID | None] = field(default_factory=list)
    signals: dict[str, Floats] = field(default_factory=dict)

    def shares(self, position: int) -> dict[str, float]:
        """Each signal's part in one memory's rank. They add up to 1."""
        parts = {name: float(values[position]) for name, values in self.signals.items()}
        if total := sum(parts.values()):
            return {name: part / total for name, part in parts.items()}
        # Memories that nothing speaks for are in the order of their vectors.
        return {**parts, "vector": 1.0}


def _evidence(found: Candidates, calibration: Calibration) -> Evidence:
    return collect_evidence(found, similarities(found, calibration), found.centrality / calibration.span)


def _ordered(parts: dict[str, Floats], evidence: Evidence) -> tuple[Floats, Ints]:
    """Memories that hold a code from the query come first, whatever speaks for the others."""
    first, *others = parts.values()
    total = sum(others, first)
    return total, np.lexsort((-evidence.similarity, -total, evidence.codes == 0))


def _falling(best: float, totals: Floats) -> Scores:
    return best * (totals.astype(np.float64) / (totals.max() or 1)) ** _STEEPNESS


def _asks_more(found: Candidates, position: int) -> bool:
    """Whether the query has a word that matters, beyond its codes and the words of this memory."""
    counts = zip(found.keywords, found.matches[:, position], strict=True)
    return any(
        keyword.weight > LIGHT_WEIGHT and keyword.term.isalpha() and not count for keyword, count in counts
    )


def _beside_codes(
    found: Candidates,
    evidence: Evidence,
    calibration: Calibration,
    plain: Ints,
    total: Floats,
    scores: Scores,
) -> Scores:
    """The scores once the query's codes are heeded. `plain` is the order before reranking."""
    holders = evidence.codes > 0
    coded = holders | evidence.mistaken
    if not coded[plain[0]]:
        return np.where(coded, DOUBTFUL * scores, scores)
    # The others are not the thing that was named, however like it they look.
    scores = np.where(holders, CERTAIN + (1 - CERTAIN) * scores, DOUBTFUL * scores)
    # But they may answer the rest of the query. All codes look alike, so one with a code must share a word.
    rest = plain[(~coded & (~found.has_code | (evidence.cover > 0)))[plain]]
    if len(rest) and _asks_more(found, plain[0]):
        best = confidence(found, evidence, rest[:SCORED_CANDIDATES], calibration)
        scores[rest] = _falling(min(best, scores[holders].min(initial=1)), total[rest])
    return scores


def _rank_one(found: Candidates, text: str, calibration: Calibration, rerank: ReadTexts | None) -> Ranking:
    evidence = _evidence(found, calibration)
    parts = _compute_signals(found, evidence)
    total, plain = _ordered(parts, evidence)
    order = plain
    if rerank:
        parts["rerank"] = _rerank_signal(found, plain[:_RERANK_COUNT], text, rerank)
        total, order = _ordered(parts, evidence)
    # From the order before reranking, so that asking for it does not change what counts as a success.
    scores = _falling(confidence(found, evidence, plain[:SCORED_CANDIDATES], calibration), total)
    if found.intent.asks_anything:
        scores = np.maximum(scores, (DOUBTFUL + _falling(DOUBTFUL, total)) / 2)
    if has_codes := bool(found.intent.code_kinds or evidence.codes.any()):
        scores = _beside_codes(found, evidence, calibration, plain, total, scores)
    if found.intent.periods:
        np.minimum(scores, DOUBTFUL, out=scores, where=~found.trusted & (evidence.cover == 0))
    if has_codes or found.intent.periods:
        order = order[np.argsort(-scores[order], kind="stable")]
    return Ranking(
        found.rows[order].tolist(),
        scores[order].tolist(),
        found.strategies[order].tolist(),
        {name: values[order] for name, values in parts.items()},
    )


def _merged(rankings: list[Ranking], scores: Scores) -> Ranking:
    """Each memory where it did best. `scores` replace those of the rankings, laid end to end."""
    rows = np.concatenate([ranking.rows for ranking in rankings])
    order = np.argsort(-scores, kind="stable")
    order = order[np.sort(np.unique(rows[order], return_index=True)[1])]
    strategies = [strategy for ranking in rankings for strategy in ranking.strategies]
    parts = {
        name: np.concatenate([r.signals.get(name, np.zeros(len(r.rows), np.float32)) for r in rankings])[
            order
        ]
        for name in dict.fromkeys(chain(*(ranking.signals for ranking in rankings)))
    }
    return Ranking(rows[order].tolist(), scores[order].tolist(), [strategies[i] for i in order], parts)


def _rank_parts(
    found: Candidates, probe: Probe, calibration: Calibration, rerank: ReadTexts | None
) -> Ranking:
    """A long query is ranked whole, and then by each of its parts."""
    views = [(found, probe.text), *((f, p.text) for f, p in zip(found.parts, probe.parts, strict=True))]
    views = [view for view in views if len(view[0].rows)]
    if not views:
        return Ranking()
    says = [1 if part is found or is_question(text) else _ASIDE for part, text in views]
    rankings = [_rank_one(*view, calibration, None) for view in views]
    if rerank:
        # The reranker is slow, so it reads only for the part that found the most.
        best = int(np.argmax([say * r.scores[0] for say, r in zip(says, rankings, strict=True)]))
        rankings[best] = _rank_one(*views[best], calibration, rerank)
    # "My order is A-1. Has it shipped?" does not ask about another order, though its question has no code.
    mistaken = np.concatenate([part.rows[_evidence(part, calibration).mistaken] for part in found.parts])
    scores = [
        np.where(np.isin(ranking.rows, mistaken) & (part is not found), DOUBTFUL, say) * ranking.scores
        for (part, _), say, ranking in zip(views, says, rankings, strict=True)
    ]
    return _merged(rankings, np.concatenate(scores))


def rank_candidates(
    found: Candidates, probe: Probe, calibration: Calibration, *, rerank: ReadTexts | None = None
) -> Ranking:
    if found.parts:
        return _rank_parts(found, probe, calibration, rerank)
    return _rank_one(found, probe.text, calibration, rerank) if len(found.rows) else Ranking()


def score_features(found: Candidates, calibration: Calibration) -> list[float]:
    """What the score's weights would be applied to, for fitting them. All text must be trusted."""
    evidence = _evidence(found, calibration)
    _, order = _ordered(_compute_signals(found, evidence), evidence)
    return confidence_features(found, evidence, order[:SCORED_CANDIDATES], calibration)
