"""The chance that a memory answers the query, on one scale for every query and model."""

import math
from dataclasses import dataclass

import numpy as np

from memorybase.retrieval.candidates import Candidates
from memorybase.retrieval.segment import Ints


@dataclass(frozen=True)
class Calibration:
    """`floor` is the cosine of an unrelated text. The rest are the weights of a logistic model."""

    floor: float
    cosine: float
    cover: float
    margin: float
    log_size: float
    bias: float


def confidence(found: Candidates, top: Ints, weights: Calibration) -> float:
    cosine = np.where(found.trusted[top], found.cosine[top], weights.floor)
    logits = (
        weights.cosine * cosine
        + weights.cover * found.cover[top]
        + weights.margin * np.where(found.trusted[top], cosine - found.mean_cosine, 0)
        + weights.log_size * math.log(found.searched)
        + weights.bias
    )
    return 1 / (1 + math.exp(-float(logits.max())))
