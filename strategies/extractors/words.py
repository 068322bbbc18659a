"""The words of a text that carry its meaning, in any language."""

import re
from functools import cache, lru_cache
from itertools import pairwise

import Stemmer

from strategies.extractors import data
from strategies.extractors.chinese import simplified
from strategies.extractors.cues import spelled_out

_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(rf"([{_UNSPACED}]+)|[^\W_{_UNSPACED}]+")
_FUNCTION_CHARACTERS = re.compile("[的了是我你您他她它们在和与也都就很吗呢吧啊这那个有把被]")
# A sign or a separator can be all that tells two numbers or names apart: -5, 1.5, C++.
_ESSENCE = re.compile(r"-?\d+(?:[.,:/-]\d+)*|[^\W\d]+|[+#$€£¥%]")


def content(text: str) -> frozenset[str]:
    """Stems, and pairs of characters where words are not spaced."""
    found: set[str] = set()
    for token in _TOKEN.finditer(simplified(text.lower())):
        if token[1]:
            for run in _FUNCTION_CHARACTERS.split(token[1]):
                found.update(map("".join, pairwise(run)) if len(run) > 1 else run)
        elif len(token[0]) > 1 or token[0].isdigit():
            found.add(_stem(token[0]))
    return frozenset(found - _common())


def essence(text: str) -> str:
    """The same for two texts that differ only in case, punctuation or contractions."""
    return " ".join(_ESSENCE.findall(spelled_out(text)))


@lru_cache(maxsize=20_000)
def _stem(word: str) -> str:
    # A stemmer must not be shared between threads, and costs little to make.
    stem: str = Stemmer.Stemmer("english", 0).stemWord(word)
    return stem


@cache
def _common() -> frozenset[str]:
    return frozenset(map(_stem, data.text("common").split()))
