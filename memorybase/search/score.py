"""The chance that a search found a match, on one scale for every query and model."""

import math
from dataclasses import dataclass

import numpy as np

from memorybase.search.candidates import Candidates
from memorybase.search.embeddings.encoders import Floats
from memorybase.search.segment import Ints, Mask
from memorybase.search.text import LIGHT_WEIGHT

_MOST_DISCOUNT = 0.2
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


def collect_evidence(found: Candidates, similarity: Floats, centrality: Floats) -> Evidence:
    held = found.matches > 0
    keywords, intent = found.keywords, found.intent
    codes = [i for i, k in enumerate(keywords) if k.is_code and 0 < found.holders[i] <= _MOST_CODE_HOLDERS]
    share = held[codes].mean(axis=0, dtype=np.float32) if codes else np.zeros(len(similarity), np.float32)
    mistaken = found.like_code
    if intent.code_kinds:
        mistaken = mistaken & ~held[[k.is_code for k in keywords]].any(axis=0)
    needed = [k.weight > LIGHT_WEIGHT for k in keywords]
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


# The least score of a memory with the query's code, and the least confidence once one has all its words.
CERTAIN, LIKELY = 0.75, 0.6
# The most for a memory that has the wrong code, or that nothing but its date speaks for.
DOUBTFUL = 0.4
SCORED_CANDIDATES = 5

# The best of many windows is close to any query by chance.
_PER_LOG_WINDOW = 0.05
# Any two texts of a word or so are close, for their brevity alone.
_BOTH_BRIEF = 0.5
# A scope of near-duplicates resembles the query throughout, and that must not count against it for ever.
_MOST_BACKGROUND = 0.4
_UNSEEN_MEMORIES = 4
# A speaker's label lifts the cosine less than a name inside a fact does.
_SPEAKER = 0.8
# The closest stranger comes ever more slowly nearer as a scope grows.
_LARGE_SCOPE, _LARGE_SLOPE = 300, 0.25
# Scores below a half fall more slowly than the fit has them: an indirect answer dropped by the default
# threshold costs more than a stranger returned with a low score.
_DOUBT = 0.7
# With no vector to go by, half of the query's words make an even chance.
_WORDS_ALONE, _HALF = 5.0, 0.5


@dataclass(frozen=True)
class Calibration:
    """`floor` is the cosine of an unrelated text, and `typical` that of a paraphrase.

    The rest are the weights of a logistic model, in the order of `features`. They differ little between
    models once cosines are put on that scale, so the defaults serve a model that has not been fitted.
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

    @property
    def weights(self) -> list[float]:
        return [
            self.similarity,
            self.cover,
            self.background,
            self.subject,
            self.cjk,
            self.log_size,
            self.bias,
        ]

    @property
    def span(self) -> float:
        return self.typical - self.floor

    def scaled(self, cosine: float) -> float:
        return (cosine - self.floor) / self.span


def similarities(found: Candidates, calibration: Calibration) -> Floats:
    """0 for an unrelated or unreadable text, and 1 for a typical paraphrase."""
    scaled = (found.cosine - calibration.floor) / calibration.span
    scaled -= _PER_LOG_WINDOW * np.log(found.window_counts, dtype=np.float32)
    if (asked := len(found.keywords)) <= 2:
        scaled -= _BOTH_BRIEF / np.maximum(max(asked, 1) * found.lengths, 1) ** 2
    return np.where(found.trusted, scaled, np.float32(0))


def confidence_features(
    found: Candidates, evidence: Evidence, top: Ints, calibration: Calibration
) -> list[float]:
    """`top` are the positions of the best candidates, and must all be trusted."""
    similarity, count = float(evidence.similarity[top].max()), found.searched
    background = (calibration.scaled(found.mean_cosine) * count - similarity) / (count + _UNSEEN_MEMORIES)
    # Memories that all say the same are one chance of a false match, and not many.
    alike = min(max(background / max(similarity, 1) - 0.5, 0) * 2.5, 1)
    log_size = math.log(count) - (1 - _LARGE_SLOPE) * max(math.log(count / _LARGE_SCOPE), 0)
    return [
        similarity,
        # Squared, since one shared word is often an accident and most of them seldom are.
        float(evidence.cover[top].max()) ** 2,
        min(max(background, -_MOST_BACKGROUND), _MOST_BACKGROUND),
        # A shared name lifts the cosine of every memory about that person.
        (_SPEAKER if found.is_turn[top[0]] else 1) * float(evidence.subject[top].any()),
        # Multilingual models put unrelated Chinese sentences closer together than English ones.
        float(found.intent.is_cjk),
        log_size * (1 - alike),
        1,
    ]


def _sigmoid(logit: float) -> float:
    return 0.5 + 0.5 * math.tanh(logit / 2)


def confidence(found: Candidates, evidence: Evidence, top: Ints, calibration: Calibration) -> float:
    chances = [LIKELY if evidence.complete[top].any() else 0]
    trusted = found.trusted[top]
    if found.intent.only_date and found.dated[top].max() > IN_PERIOD:
        chances.append(LIKELY)
    if trusted.any():
        values = confidence_features(found, evidence, top[trusted], calibration)
        logit = sum(weight * value for weight, value in zip(calibration.weights, values, strict=True))
        chances.append(_sigmoid(max(logit, _DOUBT * logit)))
    if cover := float(evidence.cover[top[~trusted]].max(initial=0)):
        chances.append(_sigmoid(_WORDS_ALONE * (cover - _HALF)))
    return max(chances)
