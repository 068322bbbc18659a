"""The words of a text that carry its meaning, in any language."""

import re
from functools import cache
from itertools import pairwise

import Stemmer

from strategies.extractors import data
from strategies.extractors.chinese import simplified
from strategies.extractors.cues import spelled_out

_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(rf"([{_UNSPACED}]+)|[^\W_{_UNSPACED}]+")
_FUNCTION_CHARACTERS = re.compile("[的了是我你您他她它们在和与也都就很吗呢吧啊这那个有把被]")
_SPECIFIC = re.compile(r"\d+|(?<=[a-z] )[A-Z]\w+")
_NEGATION = re.compile(r"\b(?:not|never|cannot|no)\b|[不没]")
# A sign or a separator can be all that tells two numbers or names apart: -5, 1.5, C++.
_ESSENCE = re.compile(r"-?\d+(?:[.,:/-]\d+)*|[^\W\d]+|[+#$€£¥%]")


def content(text: str) -> frozenset[str]:
    """Stems, and pairs of characters where words are not spaced."""
    return frozenset(_terms(text) - _common())


def specifics(text: str) -> frozenset[str]:
    """Its names and numbers."""
    return content(" ".join(_SPECIFIC.findall(text)))


def is_negated(text: str) -> bool:
    return bool(_NEGATION.search(spelled_out(text)))


def essence(text: str) -> str:
    """The same for two texts that differ only in case, punctuation or contractions. Codes keep their case."""
    codes = [word for word in re.findall(r"[A-Za-z\d]+", text) if not word.isalpha()]
    return " ".join([*_ESSENCE.findall(spelled_out(text)), *codes])


def _terms(text: str) -> set[str]:
    spaced: list[str] = []
    found: set[str] = set()
    for token in _TOKEN.finditer(simplified(text.lower())):
        if token[1]:
            for run in _FUNCTION_CHARACTERS.split(token[1]):
                found.update(map("".join, pairwise(run)) if len(run) > 1 else run)
        elif len(token[0]) > 1 or token[0].isdigit():
            spaced.append(token[0])
    # A stemmer must not be shared between threads, and costs little to make.
    return found.union(Stemmer.Stemmer("english", 0).stemWords(spaced))


@cache
def _common() -> set[str]:
    return _terms(data.text("common"))
