"""The keywords of a text: folded, stemmed, and without stop words."""

import re
import threading
import unicodedata
from functools import lru_cache

import Stemmer

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
_TOKEN = re.compile(f"([{_CJK}]+)|([^\\W_{_CJK}]+)")
_ACCENTS = re.compile("[\u0300-\u036f]")
_STOP_WORDS = frozenset(
    """a about after all also am an and any are as at be been before being but by can could d did do does
    for from had has have he her hers him his how i if in into is it its ll m me my of on or our re s she
    should so some t than that the their them then there these they this those to us ve was we were what
    when where which who whom why will with would you your""".split()  # noqa: SIM905
)
_stemmer = Stemmer.Stemmer("english", 0)
_stemming = threading.Lock()


def fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text))).casefold()


@lru_cache(maxsize=50_000)
def _stem(word: str) -> str:
    with _stemming:
        return str(_stemmer.stemWord(word))


def terms(text: str) -> list[str]:
    found: list[str] = []
    for run, word in _TOKEN.findall(fold(text)):
        if run:
            found += [run[i : i + 2] for i in range(max(1, len(run) - 1))]
        elif word not in _STOP_WORDS:
            found.append(_stem(word))
    return found
