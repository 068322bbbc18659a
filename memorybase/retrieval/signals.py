"""What speaks for each candidate, signal by signal. A candidate's rank is their sum."""

from dataclasses import dataclass

import numpy as np

from memorybase.retrieval.candidates import Candidates
from memorybase.retrieval.segment import NO_SLOT, Mask
from memorybase.retrieval.terms import LIGHT
from memorybase.retrieval.transformer import Floats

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
_MOST_DISCOUNT = 0.2
_EPISODE_SECONDS = 3600
_LEAST_LEADS = 3
_MOST_CODE_HOLDERS = 20
IN_PERIOD = 0.5


@dataclass(frozen=True)
class Evidence:
    """How each candidate matches, taken alone.

    `similarity` is 0 for an unrelated text and 1 for a typical answer, whatever the model, and `distinct`
    is the same with a shared name's part taken out. `cover` is the weighted share of the query's words that
    it holds, `codes` its share of the query's rare codes, and `complete` says that it lacks no word that
    matters, and `subject` that it is about someone whom the query names. `mistaken` says that it holds none
    of the query's codes, but another of their kind.
    """

    similarity: Floats
    distinct: Floats
    cover: Floats
    codes: Floats
    complete: Mask
    subject: Mask
    mistaken: Mask


def weigh(found: Candidates, similarity: Floats, centrality: Floats) -> Evidence:
    held = found.matches > 0
    keywords, intent = found.keywords, found.intent
    codes = [i for i, k in enumerate(keywords) if k.is_code and 0 < found.holders[i] <= _MOST_CODE_HOLDERS]
    share = held[codes].mean(axis=0, dtype=np.float32) if codes else np.zeros(len(similarity), np.float32)
    mistaken = found.like_code
    if intent.code_kinds:
        mistaken = mistaken & ~held[[k.is_code for k in keywords]].any(axis=0)
    needed = [k.weight > LIGHT for k in keywords]
    if intent.date_terms and not intent.only_date:
        # A memory from May that has some other word of the query answers to "May" without holding it.
        of_date = np.array([k.term in intent.date_terms for k in keywords], np.bool_)
        held[of_date] |= (found.dated > IN_PERIOD) & held[~of_date].any(axis=0)
    if not any(needed):
        needed = [not intent.date_terms] * len(keywords)
    complete = np.logical_and.reduce(held[needed], initial=any(needed))
    # A memory that says little beyond a name is close to every query with that name.
    distinct = similarity - np.minimum(centrality, _MOST_DISCOUNT * np.maximum(similarity, 0))
    return Evidence(similarity, distinct, found.weights @ held, share, complete, _is_subject(found), mistaken)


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


def _is_subject(found: Candidates) -> Mask:
    """Whether the query names the word that opens this memory and many others: a speaker, or a person."""
    bins = len(found.keywords) + 1
    leads = np.bincount(found.leader + 1, minlength=bins).tolist()[1:]
    as_subject = np.bincount(found.leader + 1, found.has_subject, bins).tolist()[1:]
    named = [
        keyword.weight == 1 and count >= _LEAST_LEADS and sure > 0
        for keyword, count, sure in zip(found.keywords, leads, as_subject, strict=True)
    ]
    return np.array([*named, False])[found.leader]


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


def signals(found: Candidates, evidence: Evidence) -> dict[str, Floats]:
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
