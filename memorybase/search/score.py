"""Computes a search's confidence: the chance that it found a match, on one scale for every query and model.

The confidence becomes the score of the best result, and `ranking` derives the other scores from it. It is a
logistic model over the `Evidence` of the best few candidates, with the weights of a `Calibration`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from memorybase.search.candidates import Candidates
from memorybase.search.embeddings.encoders import Floats
from memorybase.search.segment import Ints, Mask
from memorybase.search.text import LIGHT_WEIGHT

# The lowest score of a memory that has the query's code.
CODE_MATCH_SCORE = 0.75
# The lowest confidence once a memory has all the query's words.
_LIKELY_SCORE = 0.6
# The highest score of a memory that has the wrong code, or that matches by its date alone.
DOUBTFUL_SCORE = 0.4
# The confidence is judged from this many of the best candidates.
SCORED_CANDIDATES = 5
# A memory whose date fits better than this is in the period that the query names.
IN_PERIOD = 0.5

# A word counts as someone's name once it opens this many candidates.
_MIN_LEADS = 3
# A code that more memories have than this identifies none of them.
_MAX_CODE_HOLDERS = 20
# The best of many windows is close to any query by chance.
_WINDOW_PENALTY = 0.05
# Any two texts of a word or so are close, for their brevity alone.
_BREVITY_PENALTY = 0.5
# A scope of near-duplicates resembles the query throughout, which may count against it only this far.
_MAX_BACKGROUND = 0.4
# The background is averaged as if the scope had this many more memories, all of them unrelated.
_UNSEEN_MEMORIES = 4
# A speaker's label lifts the cosine less than a name inside a fact does.
_SPEAKER_SHARE = 0.8
# As a scope grows, its closest unrelated memory comes nearer. Past this size it does so more slowly.
_LARGE_SCOPE, _LARGE_SLOPE = 300, 0.25
# Scores below a half fall more slowly than the fit has them: an indirect answer dropped by the default
# threshold costs more than an unrelated memory returned with a low score.
_LOW_SCORE_SLOPE = 0.7
# With no vector to go by, half of the query's words make an even chance.
_COVER_SLOPE, _EVEN_COVER = 5.0, 0.5


@dataclass(frozen=True)
class Calibration:
    """What one embedding model's cosines mean, and the weights of its score.

    `floor` is the cosine of an unrelated text, and `typical` that of a paraphrase. The rest are the weights
    of the logistic model, in the order of `confidence_features`. They differ little between models once
    cosines are put on that scale, so the defaults serve a model that has not been fitted. `strict` are the
    weights of a second such model, fitted with near misses for a profile that is not judged. The lower of the
    two chances holds: alone, the second would let unrelated memories pass the default threshold.
    """

    floor: float
    typical: float
    similarity: float = 7.4
    cover: float = 4.7
    background: float = -1.3
    subject: float = -3.9
    cjk: float = -1.0
    log_size: float = -0.8
    bias: float = -2.9
    strict: Sequence[float] = field(default=(), kw_only=True)

    @property
    def weights(self) -> tuple[float, ...]:
        return self.similarity, self.cover, self.background, self.subject, self.cjk, self.log_size, self.bias

    @property
    def span(self) -> float:
        return self.typical - self.floor

    def scaled(self, cosine: float) -> float:
        return (cosine - self.floor) / self.span


@dataclass(frozen=True)
class Evidence:
    """How each candidate matches the query, taken alone. Each array runs over the candidates.

    - `similarity` is 0 for an unrelated text and 1 for a typical answer, whatever the model.
    - `cover` is the weighted share of the query's words that it has.
    - `codes` is its share of the query's rare codes.
    - `complete` says that it lacks no word that matters.
    - `subject` says that it is about someone whom the query names.
    - `mistaken` says that it has none of the query's codes, but another of their kind.
    """

    similarity: Floats
    cover: Floats
    codes: Floats
    complete: Mask
    subject: Mask
    mistaken: Mask


def collect_evidence(found: Candidates, calibration: Calibration) -> Evidence:
    """Works out how each candidate matches, by vector, by words and by codes."""
    keywords, intent = found.keywords, found.intent
    scaled = (found.cosine - calibration.floor) / calibration.span
    scaled -= _WINDOW_PENALTY * np.log(found.window_counts, dtype=np.float32)
    if len(keywords) <= 2:
        scaled -= _BREVITY_PENALTY / np.maximum(max(len(keywords), 1) * found.lengths, 1) ** 2
    similarity = np.where(found.trusted, scaled, np.float32(0))

    has_keyword = found.matches > 0
    codes = [i for i, k in enumerate(keywords) if k.is_code and 0 < found.holders[i] <= _MAX_CODE_HOLDERS]
    code_share = np.zeros(len(similarity), np.float32)
    if codes:
        code_share = has_keyword[codes].mean(axis=0, dtype=np.float32)
    mistaken = found.like_code
    if intent.code_kinds:
        mistaken = mistaken & ~has_keyword[[k.is_code for k in keywords]].any(axis=0)

    needed = [k.weight > LIGHT_WEIGHT for k in keywords]
    if intent.date_terms and not intent.only_date:
        # A memory from May that has some other word of the query answers to "May" without holding it.
        of_date = np.array([k.term in intent.date_terms for k in keywords], np.bool_)
        has_keyword[of_date] |= (found.dated > IN_PERIOD) & has_keyword[~of_date].any(axis=0)
    if not any(needed):
        needed = [not intent.date_terms] * len(keywords)
    complete = np.logical_and.reduce(has_keyword[needed], initial=any(needed))
    cover = found.weights @ has_keyword
    return Evidence(similarity, cover, code_share, complete, _is_subject(found), mistaken)


def _is_subject(found: Candidates) -> Mask:
    """Whether the query names the word that opens this memory and many others: a speaker, or a person."""
    bins = len(found.keywords) + 1
    leads = np.bincount(found.leader + 1, minlength=bins).tolist()[1:]
    as_subject = np.bincount(found.leader + 1, found.has_subject, bins).tolist()[1:]
    named = [
        keyword.weight == 1 and count >= _MIN_LEADS and sure > 0
        for keyword, count, sure in zip(found.keywords, leads, as_subject, strict=True)
    ]
    return np.array([*named, False])[found.leader]


def confidence_features(
    found: Candidates, evidence: Evidence, top: Ints, calibration: Calibration
) -> list[float]:
    """Returns the inputs of the logistic model, in the order of `Calibration.weights`.

    `top` are the positions of the best candidates, which must all be trusted.
    """
    similarity = float(evidence.similarity[top].max())
    count = found.searched
    # How like the query the rest of the scope is.
    background = (calibration.scaled(found.mean_cosine) * count - similarity) / (count + _UNSEEN_MEMORIES)
    # Memories that all say the same are one chance of a false match, and not many.
    alike = min(max(background / max(similarity, 1) - 0.5, 0) * 2.5, 1)
    log_size = math.log(count) - (1 - _LARGE_SLOPE) * max(math.log(count / _LARGE_SCOPE), 0)
    return [
        similarity,
        # Squared, since one shared word is often an accident and most of them seldom are.
        float(evidence.cover[top].max()) ** 2,
        min(max(background, -_MAX_BACKGROUND), _MAX_BACKGROUND),
        # A shared name lifts the cosine of every memory about that person.
        (_SPEAKER_SHARE if found.is_turn[top[0]] else 1) * float(evidence.subject[top].any()),
        # Multilingual models put unrelated Chinese sentences closer together than English ones.
        float(found.intent.is_cjk),
        log_size * (1 - alike),
        1,
    ]


def _sigmoid(logit: float) -> float:
    return 0.5 + 0.5 * math.tanh(logit / 2)


def confidence(found: Candidates, evidence: Evidence, top: Ints, calibration: Calibration) -> float:
    """Returns the chance that one of the candidates at `top` answers the query.

    It is the highest of the chances that are given by a complete match of words, by the date if that is all
    that was asked, by the logistic model, and by words alone for text that the profile cannot read.
    """
    chances = [_LIKELY_SCORE if evidence.complete[top].any() else 0]
    trusted = found.trusted[top]
    if found.intent.only_date and found.dated[top].max() > IN_PERIOD:
        chances.append(_LIKELY_SCORE)
    if trusted.any():
        values = confidence_features(found, evidence, top[trusted], calibration)
        logit = min(float(np.dot(each, values)) for each in (calibration.weights, calibration.strict) if each)
        chances.append(_sigmoid(max(logit, _LOW_SCORE_SLOPE * logit)))
    if cover := float(evidence.cover[top[~trusted]].max(initial=0)):
        chances.append(_sigmoid(_COVER_SLOPE * (cover - _EVEN_COVER)))
    return max(chances)
