"""Tells which queries ask the same thing."""

from collections.abc import Sequence

import numpy as np

from memorybase.retrieval.profiles import Profile
from memorybase.retrieval.terms import LIGHT, has_words, keywords, terms
from strategies.statements.wording import names

# Of the way from the cosine of unrelated texts to that of equal ones: by itself, and with words in common.
_SURELY, _LIKELY = 0.85, 0.6
_STEM = 5


def _topic(text: str) -> set[str]:
    """A name lifts the cosine of any two questions about that person, so it is no word in common."""
    subjects = {"user", *terms(" ".join(names(text)))}
    return {each.term[:_STEM] for each in keywords(text) if each.weight > LIGHT and each.term not in subjects}


def heads(profile: Profile, texts: Sequence[str]) -> list[int]:
    """For each text, the position of the one that heads its group.

    Each joins the closest of the earlier heads, and never a follower, so that a group cannot drift.
    """
    found, floor = list(range(len(texts))), profile.calibration.floor
    read = [at for at, text in enumerate(texts) if has_words(text) and profile.reads(text)]
    if not read:
        return found
    vectors, topics = (
        np.stack([profile.encoder.query(texts[at]) for at in read]),
        [_topic(texts[at]) for at in read],
    )
    closeness, leading = (vectors @ vectors.T - floor) / (1 - floor), list[int]()

    def are_alike(one: int, other: int) -> bool:
        shares_most = 2 * len(topics[one] & topics[other]) > max(len(topics[one]), len(topics[other]))
        return bool(closeness[one, other] >= (_LIKELY if shares_most else _SURELY))

    for each, at in enumerate(read):
        if alike := [head for head in leading if are_alike(each, head)]:
            found[at] = read[max(alike, key=closeness[each].__getitem__)]
        else:
            leading.append(each)
    return found
