"""Orders a search's candidates, and gives each its score.

A candidate's rank is the sum of its signals: vector, keyword, exact, neighbours, subject, date, and rerank if
that is asked for. The best candidate's score is the search's confidence (see `score`), and the other scores
fall from there with the sum.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from memorybase.search.candidates import Candidates, Probe
from memorybase.search.embeddings import profiles
from memorybase.search.embeddings.encoders import Floats
from memorybase.search.languages import is_english
from memorybase.search.score import (
    CODE_MATCH_SCORE,
    DOUBTFUL_SCORE,
    IN_PERIOD,
    SCORED_CANDIDATES,
    Calibration,
    Evidence,
    collect_evidence,
    confidence,
    confidence_features,
)
from memorybase.search.segment import NO_SLOT, Ints
from memorybase.search.text import LIGHT_WEIGHT
from memorybase.search.windows import is_question, window_texts

# Given rows, returns each one's text. A row that was deleted meanwhile is left out.
ReadTexts = Callable[[Sequence[int]], dict[int, str]]
_Scores = NDArray[np.float64]

# How many candidates are taken by vector, and again by keyword and by date.
CANDIDATE_DEPTH = 100

# The signals' weights are log odds, rounded from a softmax fit. A fact's vector gets the strong weight and
# its keywords the weak one. A turn is chatter around a few telling words, so it has them the other way round.
_STRONG_WEIGHT, _WEAK_WEIGHT = 5.5, 3.0
_NEARBY_WORDS_WEIGHT = 5.0
_ANSWER_WEIGHT = 2.2
_NEXT_TURN_WEIGHT = 0.7
_EPISODE_WEIGHT = 5.7
_SUBJECT_WEIGHT = 1.6
_DATE_WEIGHT = 5.0
_TIME_ASKED_WEIGHT, _TIME_TOLD_WEIGHT = 1.9, 0.8
_CODE_WEIGHT = 6.0
_ALL_WORDS_WEIGHT = 3.5
_RERANK_WEIGHT = 0.25

# The vector signal runs from the candidate at this place to the best one, or over this much similarity.
_BASELINE_PLACE, _MIN_SPAN = 100, 0.4
# The best keyword match gets full weight only if it covers this much of the query.
_FULL_MATCH = 0.5
# What a word counts for in the turn before, and in the other turns within two.
_JUST_BEFORE, _NEARBY = 0.7, 0.5
# A date counts in full for a memory whose similarity and cover add up to this.
_DATED_MATCH = 0.7
_EPISODE_SECONDS = 3600
# The cross-encoder reads this many of the best candidates, and this much of the query and of each.
_RERANK_COUNT = 20
_MAX_QUERY_TOKENS, _MAX_TEXT_TOKENS = 96, 256
# How steeply scores fall with rank: steeply enough that the default threshold drops what is unrelated.
_STEEPNESS = 1.5
# What a sentence of a long query counts for if it asks nothing: it may be small talk.
_STATEMENT_SHARE = 0.8


@dataclass(frozen=True)
class Ranking:
    """The candidates as parallel sequences, best first. `signals` has what each signal added to the rank."""

    rows: list[int] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    strategies: list[UUID | None] = field(default_factory=list)
    signals: dict[str, Floats] = field(default_factory=dict)

    def shares(self, position: int) -> dict[str, float]:
        """Returns each signal's part in one memory's rank. They add up to 1."""
        parts = {name: float(values[position]) for name, values in self.signals.items()}
        if total := sum(parts.values()):
            return {name: part / total for name, part in parts.items()}
        # Memories that nothing speaks for are in the order of their vectors.
        return {**parts, "vector": 1.0}


def rank_candidates(
    found: Candidates, probe: Probe, calibration: Calibration, *, rerank: ReadTexts | None = None
) -> Ranking:
    """Orders and scores the candidates. Given `rerank`, a cross-encoder also reads the best of them."""
    if found.parts:
        return _rank_long_query(found, probe, calibration, rerank)
    if not len(found.rows):
        return Ranking()
    return _rank_probe(found, probe.text, calibration, rerank)


def score_features(found: Candidates, calibration: Calibration) -> list[float]:
    """Returns one search's inputs to the score's model, to fit its weights. All text must be trusted."""
    evidence = collect_evidence(found, calibration)
    _, order = _order_by_signals(_compute_signals(found, evidence), evidence)
    return confidence_features(found, evidence, order[:SCORED_CANDIDATES], calibration)


def _rank_probe(found: Candidates, text: str, calibration: Calibration, rerank: ReadTexts | None) -> Ranking:
    """Ranks the candidates for one text: a short query, or a long one whole, or one of its sentences."""
    evidence = collect_evidence(found, calibration)
    signals = _compute_signals(found, evidence)
    total, base_order = _order_by_signals(signals, evidence)
    order = base_order
    if rerank:
        signals["rerank"] = _rerank_signal(found, base_order[:_RERANK_COUNT], text, rerank)
        total, order = _order_by_signals(signals, evidence)
    # From the order before reranking, so that asking for it does not change what counts as a success.
    scores = _scale_scores(confidence(found, evidence, base_order[:SCORED_CANDIDATES], calibration), total)
    if found.intent.asks_anything:
        # A query with no subject is answered by any memory, so none may fall under the usual threshold.
        scores = np.maximum(scores, (DOUBTFUL_SCORE + _scale_scores(DOUBTFUL_SCORE, total)) / 2)
    has_codes = bool(found.intent.code_kinds or evidence.codes.any())
    if has_codes:
        scores = _apply_codes(found, evidence, calibration, base_order, total, scores)
    if found.intent.periods:
        # An unreadable memory that shares no word matches by its date alone.
        np.minimum(scores, DOUBTFUL_SCORE, out=scores, where=~found.trusted & (evidence.cover == 0))
    if has_codes or found.intent.periods:
        order = order[np.argsort(-scores[order], kind="stable")]
    return Ranking(
        found.rows[order].tolist(),
        scores[order].tolist(),
        found.strategies[order].tolist(),
        {name: values[order] for name, values in signals.items()},
    )


def _rank_long_query(
    found: Candidates, probe: Probe, calibration: Calibration, rerank: ReadTexts | None
) -> Ranking:
    """Ranks a long query whole and by each of its parts, and gives each memory its best score."""
    views = [(found, probe.text), *((f, p.text) for f, p in zip(found.parts, probe.parts, strict=True))]
    views = [view for view in views if len(view[0].rows)]
    if not views:
        return Ranking()
    shares = [1 if part is found or is_question(text) else _STATEMENT_SHARE for part, text in views]
    rankings = [_rank_probe(*view, calibration, None) for view in views]
    if rerank:
        # The reranker is slow, so it reads only for the part that found the most.
        best = int(np.argmax([share * r.scores[0] for share, r in zip(shares, rankings, strict=True)]))
        rankings[best] = _rank_probe(*views[best], calibration, rerank)
    # "My order is A-1. Has it shipped?" does not ask about another order, though its question has no code.
    mistaken = np.concatenate([f.rows[collect_evidence(f, calibration).mistaken] for f in found.parts])
    weighted = []
    for (part, _), share, ranking in zip(views, shares, rankings, strict=True):
        is_mistaken = np.isin(ranking.rows, mistaken) & (part is not found)
        weighted.append(np.where(is_mistaken, DOUBTFUL_SCORE, share) * ranking.scores)

    # The rankings are laid end to end, and each memory is kept once, where it did best.
    scores = np.concatenate(weighted)
    rows = np.concatenate([ranking.rows for ranking in rankings])
    order = np.argsort(-scores, kind="stable")
    _, first_places = np.unique(rows[order], return_index=True)
    order = order[np.sort(first_places)]
    strategies = [strategy for ranking in rankings for strategy in ranking.strategies]
    signals = {}
    for name in dict.fromkeys(name for ranking in rankings for name in ranking.signals):
        values = [ranking.signals.get(name, np.zeros(len(ranking.rows), np.float32)) for ranking in rankings]
        signals[name] = np.concatenate(values)[order]
    return Ranking(rows[order].tolist(), scores[order].tolist(), [strategies[i] for i in order], signals)


def _order_by_signals(signals: dict[str, Floats], evidence: Evidence) -> tuple[Floats, Ints]:
    """Returns each candidate's total, and their order. Those with a code from the query always come first."""
    first, *others = signals.values()
    total = sum(others, first)
    return total, np.lexsort((-evidence.similarity, -total, evidence.codes == 0))


def _scale_scores(best: float, totals: Floats) -> _Scores:
    """Turns totals into scores, of which the highest is `best`."""
    return best * (totals.astype(np.float64) / (totals.max() or 1)) ** _STEEPNESS


def _apply_codes(
    found: Candidates,
    evidence: Evidence,
    calibration: Calibration,
    base_order: Ints,
    total: Floats,
    scores: _Scores,
) -> _Scores:
    """Lifts the memories with the query's code, and lowers the others. `base_order` is before reranking."""
    holders = evidence.codes > 0
    coded = holders | evidence.mistaken
    if not coded[base_order[0]]:
        return np.where(coded, DOUBTFUL_SCORE * scores, scores)
    # The others are not the thing that was named, however like it they look.
    scores = np.where(holders, CODE_MATCH_SCORE + (1 - CODE_MATCH_SCORE) * scores, DOUBTFUL_SCORE * scores)
    # But they may answer the rest of the query, if it has a word that matters and that the best memory lacks.
    # All codes look alike to an encoder, so a memory that has some code must also share a word.
    may_answer = ~coded & (~found.has_code | (evidence.cover > 0))
    rest = base_order[may_answer[base_order]]
    asks_more = any(
        keyword.weight > LIGHT_WEIGHT and keyword.term.isalpha() and not count
        for keyword, count in zip(found.keywords, found.matches[:, base_order[0]], strict=True)
    )
    if len(rest) and asks_more:
        best = confidence(found, evidence, rest[:SCORED_CANDIDATES], calibration)
        scores[rest] = _scale_scores(min(best, scores[holders].min(initial=1)), total[rest])
    return scores


def _compute_signals(found: Candidates, evidence: Evidence) -> dict[str, Floats]:
    """Returns what each signal adds to each candidate's rank, under the names that `explain` shows."""
    is_turn = found.is_turn
    has_turns = bool(is_turn.any())
    bm25 = found.weights @ found.matches
    nearby = _bm25_with_neighbours(found) if has_turns else bm25
    full = max(float(nearby.max()), _FULL_MATCH)
    closeness, words = _vector_signal(found, evidence), bm25 / full
    # Where the vector means nothing, the words speak for it.
    words_for_vector = evidence.cover * ~found.trusted
    match = (closeness + words_for_vector + words) / 2
    # Circumstances may lift a memory that matches a little, but not one that does not match at all.
    relevance = np.sqrt(match)
    vector_weight = np.where(is_turn, np.float32(_WEAK_WEIGHT), np.float32(_STRONG_WEIGHT))
    told = _TIME_ASKED_WEIGHT * found.intent.asks_when + np.float32(_TIME_TOLD_WEIGHT) * is_turn
    neighbours = np.zeros_like(match)
    if has_turns:
        # A turn gains if its neighbours match, since an answer often shares no word with its question.
        asked, own = np.zeros((2, len(match) + 1), np.float32)
        asked[:-1], own[:-1] = match * found.asks, match
        reply = _ANSWER_WEIGHT * asked[found.before] + _NEXT_TURN_WEIGHT * own[found.after]
        neighbours = _NEARBY_WORDS_WEIGHT / full * np.maximum(nearby - bm25, 0) + reply
    signals = {
        "vector": vector_weight * closeness,
        "keyword": (_STRONG_WEIGHT + _WEAK_WEIGHT - vector_weight) * words + vector_weight * words_for_vector,
        "exact": _CODE_WEIGHT * evidence.codes + np.float32(_ALL_WORDS_WEIGHT) * evidence.complete,
        "neighbours": neighbours + _EPISODE_WEIGHT * relevance * _episode_signal(found, match),
        # A subject that every candidate shares tells none of them apart.
        "subject": np.float32(_SUBJECT_WEIGHT) * (evidence.subject & ~evidence.subject.all()),
        "date": _date_signal(found, evidence) + told * relevance * found.tells_time,
    }
    if (found.weight == 1).all():
        return signals
    return {name: values * found.weight for name, values in signals.items()}


def _vector_signal(found: Candidates, evidence: Evidence) -> Floats:
    """Scales the similarities from 0 to 1, between the hundredth candidate and the best.

    A small scope has no hundredth memory, and is measured from an unrelated text instead.
    """
    similarity = evidence.distinct
    best = max(float(similarity.max()), _MIN_SPAN)
    baseline = 0.0
    if len(similarity) >= _BASELINE_PLACE:
        last = float(np.partition(similarity, -_BASELINE_PLACE)[-_BASELINE_PLACE])
        # Among near-duplicates the hundredth is as good a match as the first.
        baseline = min(last, best - _MIN_SPAN, best / 2)
    closeness: Floats = np.maximum(similarity - baseline, 0) / np.float32(best - baseline)
    return closeness


def _bm25_with_neighbours(found: Candidates) -> Floats:
    """BM25 as if each turn also held, more faintly, the words of the two turns on either side."""
    count = len(found.rows)
    matches = np.zeros((len(found.weights), count + 1), np.float32)
    matches[:, :count] = found.matches
    before, after = np.append(found.before, NO_SLOT), np.append(found.after, NO_SLOT)
    others = matches.take([found.after, before[found.before], after[found.after]], axis=1).max(axis=1)
    nearby = np.maximum(_JUST_BEFORE * matches.take(found.before, axis=1), _NEARBY * others)
    bm25: Floats = found.weights @ np.maximum(found.matches, nearby)
    return bm25


def _episode_signal(found: Candidates, match: Floats) -> Floats:
    """Returns how far each memory falls short of the best one made in the same hour, as on one occasion."""
    hours = (found.created_at / _EPISODE_SECONDS).astype(np.int64)
    episode = np.sort(hours).searchsorted(hours)
    best = np.zeros(len(match), np.float32)
    np.maximum.at(best, episode, match)
    # An hour that holds much of the scope is an import, and says nothing of any one memory.
    is_occasion = np.bincount(episode)[episode] <= len(match) / 3
    gap: Floats = (best[episode] - match) * is_occasion
    return gap


def _date_signal(found: Candidates, evidence: Evidence) -> Floats:
    """Lifts the memories that were made in a period that the query names."""
    if not found.intent.periods:
        return found.dated
    if found.intent.only_date:
        # The date is all that was asked, so the memories that fit it best lack nothing.
        fits_best = found.dated >= max(found.dated.max(), IN_PERIOD)
        return _DATE_WEIGHT * found.dated + np.float32(_ALL_WORDS_WEIGHT) * fits_best
    # It chooses among the memories that match, and one that every candidate shares tells none apart.
    match = np.minimum((np.maximum(evidence.similarity, 0) + evidence.cover) / _DATED_MATCH, 1)
    lift: Floats = _DATE_WEIGHT * (found.dated - found.dated.min()) * match**2
    return lift


def _rerank_logit(query: str, text: str) -> float:
    """Returns the cross-encoder's verdict on a query and a text, which it reads together."""
    model = profiles.load_model(profiles.CROSS_ENCODER)
    asked = model.tokenize_start(query, _MAX_QUERY_TOKENS, special=False)
    told = model.tokenize_start(text, _MAX_TEXT_TOKENS, special=False)
    asked.truncate(_MAX_QUERY_TOKENS)
    told.truncate(_MAX_TEXT_TOKENS)
    encoded = model.tokenizer.post_process(asked, told)
    return float(model.run(encoded.ids, encoded.type_ids).item())


def _rerank_signal(found: Candidates, top: Ints, query: str, read: ReadTexts) -> Floats:
    """Returns what the cross-encoder adds to each candidate's rank. `top` are those to judge, best first."""
    added = np.zeros(len(found.rows), np.float32)
    if not is_english(query):
        return added
    rows = found.rows[top].tolist()
    texts = read(rows)
    logits = np.empty(len(rows))
    for place, (position, row) in enumerate(zip(top, rows, strict=True)):
        # A long memory is judged by the windows that matched.
        windows = window_texts(texts.get(row, ""), int(found.window_counts[position]))
        matched = [windows[number] for number in set(found.best_windows[:, position].tolist())]
        readable = [window for window in matched if window and is_english(window)]
        logits[place] = max((_rerank_logit(query, window) for window in readable), default=np.nan)
    unread = np.isnan(logits)
    if not unread.all():
        # What the model cannot read gets the logit that goes with its place, and so keeps that place.
        known = np.sort(logits[~unread])[::-1]
        logits[unread] = known[np.minimum(np.cumsum(~unread)[unread], len(known) - 1)]
        added[top] = _RERANK_WEIGHT * (logits - known[-1])
    return added
