"""Measures each candidate by a number of named signals. Its rank is their weighted sum (see `ranking`).

A signal runs from 0 to about 1. `weights.RANKING` has the fitted weights, and `SET_WEIGHTS` the others.
"""

import numpy as np

from memorybase.search.candidates import Candidates
from memorybase.search.embeddings.encoders import Floats
from memorybase.search.score import IN_PERIOD, Calibration, Evidence
from memorybase.search.segment import NO_SLOT, Mask
from memorybase.search.text import term_digest

# The name under which `explain` shows each signal. A turn is chatter around a few telling words, so its
# vector and its keywords have weights of their own.
GROUPS = {
    "vector": ("vector", "turn_vector", "distinct"),
    "keyword": ("keyword", "turn_keyword", "cover", "unread"),
    "exact": ("code", "complete"),
    "neighbours": ("nearby_words", "answer", "next_turn", "episode", "shared_names"),
    "subject": ("subject", "turn_subject"),
    "date": ("period", "time_asked", "time_told", "recent"),
    "importance": ("importance", "preference"),
}
# The conversations that the weights are fitted on have too few cases of these.
SET_WEIGHTS = {
    "unread": 4.5,
    "code": 6.0,
    "complete": 2.5,
    "recent": 0.15,
    "importance": 0.8,
    "preference": 3.0,
}

# The vector signal runs from the candidate at this place to the best one, or over this much similarity.
_BASELINE_PLACE, _MIN_SPAN = 100, 0.4
# What this many of the nearest memories have in common counts for less. The higher the ridge, the less so.
_NEAREST, _RIDGE = 64, 10
# The best keyword match gets full weight only if it covers this much of the query.
_FULL_MATCH = 0.5
# What a word counts for in the turn before, and in the other turns within two.
_JUST_BEFORE, _NEARBY = 0.7, 0.5
# A date counts in full for a memory whose similarity and cover add up to this.
_DATED_MATCH = 0.7
_EPISODE_SECONDS = 3600
# Names are followed from this many of the best matches, unless more than this share of candidates has them.
_FOLLOWED, _COMMON_NAME = 5, 0.1
# A memory that is this much older than the newest candidate is half as recent.
_HALF_RECENT_SECONDS = 90 * 86_400
# How quickly a preference's lift fades as it falls behind the nearest preference.
_PREFERENCE_FADE = 5


def compute_signals(found: Candidates, evidence: Evidence, calibration: Calibration) -> dict[str, Floats]:
    """Returns each signal's value for each candidate."""
    is_turn = found.is_turn
    bm25 = found.weights @ found.matches
    nearby = _bm25_with_neighbours(found) if is_turn.any() else bm25
    full = max(float(nearby.max()), _FULL_MATCH)
    words = bm25 / full
    similarity = _adapted_similarity(found, evidence, calibration)
    closeness = _closeness(similarity)
    # Where the vector means nothing, the words speak for it.
    unread = evidence.cover * ~found.trusted
    match = (closeness + unread + words) / 2
    # Circumstances may lift a memory that matches a little, but not one that does not match at all.
    relevance = np.sqrt(match)
    # A subject that every candidate shares tells none of them apart.
    subject = evidence.subject & ~evidence.subject.all()
    age = (found.created_at.max() - found.created_at) / _HALF_RECENT_SECONDS
    signals = {
        "vector": closeness * ~is_turn,
        "turn_vector": closeness * is_turn,
        "distinct": _distinct_closeness(found, similarity),
        "keyword": words * ~is_turn,
        "turn_keyword": words * is_turn,
        "cover": evidence.cover**2,
        "unread": unread,
        "code": evidence.codes,
        "complete": evidence.complete,
        # A turn gains if its neighbours match, since an answer often shares no word with its question.
        "nearby_words": np.maximum(nearby - bm25, 0) / full,
        "answer": np.append(match * found.asks, 0)[found.before],
        "next_turn": np.append(match, 0)[found.after],
        "episode": relevance * _gap_in_episode(found, match),
        "shared_names": _shared_names(found, match),
        "subject": subject,
        "turn_subject": subject & is_turn,
        "period": _period_signal(found, evidence),
        "time_asked": found.intent.asks_when * relevance * found.tells_time,
        "time_told": is_turn * relevance * found.tells_time,
        "recent": relevance * (1 / (1 + age) - 1 / (1 + age.max())),
        "importance": relevance * (found.importance - found.importance.min()),
        "preference": (1 - match).clip(0) * _nearest_preference(found.weight > 1, similarity),
    }
    return {name: values.astype(np.float32, copy=False) for name, values in signals.items()}


def _adapted_similarity(found: Candidates, evidence: Evidence, calibration: Calibration) -> Floats:
    """Returns the similarities as the profile's adapter changes them. Their mean stays the same."""
    if found.probe.adapted is None or not found.trusted.any():
        return evidence.similarity
    change = (found.probe.adapted - found.probe.vector) @ found.vectors / np.float32(calibration.span)
    adapted: Floats = evidence.similarity + (change - change[found.trusted].mean()) * found.trusted
    return adapted


def _closeness(similarity: Floats) -> Floats:
    """Scales the similarities from 0 to 1, between the hundredth candidate and the best.

    A small scope has no hundredth memory, and is measured from an unrelated text instead.
    """
    best = max(float(similarity.max()), _MIN_SPAN)
    baseline = 0.0
    if len(similarity) >= _BASELINE_PLACE:
        last = float(np.partition(similarity, -_BASELINE_PLACE)[-_BASELINE_PLACE])
        # Among near-duplicates the hundredth is as good a match as the first.
        baseline = min(last, best - _MIN_SPAN, best / 2)
    closeness: Floats = np.maximum(similarity - baseline, 0) / np.float32(best - baseline)
    return closeness


def _distinct_closeness(found: Candidates, similarity: Floats) -> Floats:
    """Returns the closeness that is left when what the nearest memories have in common is played down.

    A memory that says little beyond a name or a topic is close to every query with that name or topic. A
    ridge regression on the nearest memories finds the part of the query that they explain, and takes it out.
    """
    readable = found.trusted.nonzero()[0]
    if len(readable) < 2:
        return _closeness(similarity)
    vectors = found.vectors.T
    mean = vectors.sum(axis=0) / np.float32(len(readable))
    nearest = vectors[readable[np.argsort(-similarity[readable])[:_NEAREST]]] - mean
    products = nearest @ nearest.T
    products += np.eye(len(products), dtype=np.float32) * (_RIDGE * products.diagonal().mean() + 1e-6)
    query = found.probe.vector if found.probe.adapted is None else found.probe.adapted
    query = query - mean * (query @ mean / (mean @ mean + 1e-6))
    left = vectors @ (query - np.linalg.solve(products, nearest @ query) @ nearest)
    # It is put on the scale of the similarities. Where most memories answer, it disagrees with them, and
    # would favour the odd one out, so it counts only as far as it agrees.
    given, own = similarity[readable], left[readable] - left[readable].mean()
    distinct = np.zeros_like(similarity)
    distinct[readable] = given.mean() + own * max(own @ given / (own @ own + 1e-9), 0)
    return _closeness(distinct)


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


def _gap_in_episode(found: Candidates, match: Floats) -> Floats:
    """Returns how far each memory falls short of the best one made in the same hour, as on one occasion."""
    hours = (found.created_at / _EPISODE_SECONDS).astype(np.int64)
    episode = np.sort(hours).searchsorted(hours)
    best = np.zeros(len(match), np.float32)
    np.maximum.at(best, episode, match)
    # The more an hour holds, the less it says of any one memory. One with a third of them all is an import.
    share = np.bincount(episode)[episode] / len(match)
    gap: Floats = (best[episode] - match) * np.maximum(1 - 3 * share, 0)
    return gap


def _shared_names(found: Candidates, match: Floats) -> Floats:
    """Lifts the memories that name a person or thing which a better match names, and the query does not.

    "Where does my sister work?" finds "My sister is Ingrid", and through her name "Ingrid joined Equinor".
    """
    lift = np.zeros(len(match), np.float32)
    asked = {0, *(term_digest(keyword.term) for keyword in found.keywords)}
    for best in np.argsort(-match)[:_FOLLOWED]:
        for name in set(found.names[:, best].tolist()) - asked:
            holders = (found.names == name).any(axis=0)
            if holders.sum() <= max(_COMMON_NAME * len(match), _FOLLOWED):
                np.maximum(lift, holders * match[best] * (match[best] - match), out=lift)
    return lift


def _period_signal(found: Candidates, evidence: Evidence) -> Floats:
    """Lifts the memories that were made in a period that the query names."""
    if found.intent.only_date:
        # The date is all that was asked, so the memories that fit it best lack nothing.
        return found.dated + (found.dated >= max(found.dated.max(), IN_PERIOD))
    # It chooses among the memories that match, and one that every candidate shares tells none apart.
    match = np.minimum((np.maximum(evidence.similarity, 0) + evidence.cover) / _DATED_MATCH, 1)
    lift: Floats = (found.dated - found.dated.min()) * match**2
    return lift


def _nearest_preference(is_preference: Mask, similarity: Floats) -> Floats:
    """Lifts the preference that is nearest to the query, where many other memories would crowd it out."""
    if not is_preference.any():
        return np.zeros_like(similarity)
    behind = np.minimum(similarity - similarity[is_preference].max(), 0)
    crowding = (1 - is_preference.mean()) ** 8
    lift: Floats = (
        is_preference * np.exp(_PREFERENCE_FADE * behind) * crowding * np.sqrt(similarity.clip(0, 1))
    )
    return lift
