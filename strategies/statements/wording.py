"""The words of a statement, with what does not change its meaning taken out."""

import re
import unicodedata

from strategies.extractors.words import simplified, spelled_out

HAN = re.compile(r"[\u3400-\u9fff]")
# A sign, a separator or a symbol can be all that tells two values apart: -5, 1.5, C++, a@b.c.
_TOKEN = re.compile(
    r"[\u3400-\u9fff]|'s\b|(?<=\w)-(?!\w)|"
    r"(?:(?<!\w)[-.](?=\d))?[^\W\u3400-\u9fff]++"
    r"(?>(?:[.@/:]|(?<=\d)[,-](?=\d))[^\W\u3400-\u9fff]++)*+|[^\w\s.,;:!'\"“”‘’()\-–—…。、「」]"
)
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve"
_SPELLINGS = {word: str(number) for number, word in enumerate(_NUMBER_WORDS.split())} | {
    "favorite": "favourite",
    "fave": "favourite",
    "color": "colour",
    "flavor": "flavour",
    "film": "movie",
    "films": "movies",
    "kids": "children",
    "kid": "child",
    "mum": "mother",
    "mom": "mother",
    "dad": "father",
    "&": "and",
}
_NUMERAL = re.compile(
    r"\d|[零一二两三四五六七八九十百千万亿]|^(?:(?:thir|four|fif|six|seven|eigh|nine)teen|(?:twen|thir|for|fif|six|seven"
    r"|eigh|nine)ty|hundred|thousand|million|billion|dozen|half|once|twice|first|second|third)$"
)
_NEGATION = re.compile(r"not|no|never|cannot|none|nothing|nobody|neither|nor|without|[不没别无未非]")
_FEWEST_DIGITS = 5
_WORD = re.compile(r"[^\W\d_]+")


def folded(text: str) -> str:
    return simplified(unicodedata.normalize("NFKC", text)).replace("’", "'")


def tokens(text: str) -> list[str]:
    plain = spelled_out(folded(text)).replace("n't", " not")
    return [_SPELLINGS.get(token, token) for token in _TOKEN.findall(plain)]


def capitalised(text: str) -> set[str]:
    return {word.lower() for word in _WORD.findall(folded(text)) if word != word.lower() and word != "I"}


def names(text: str) -> set[str]:
    """The first word is left out, since it has a capital whatever it is."""
    return capitalised(text.partition(" ")[2])


def codes(text: str) -> str:
    """The words in which case may matter, such as aB3x."""
    mixed = (word for word in re.findall(r"\w+", text) if word[1:] != word[1:].lower() and not word.isupper())
    return "".join(f" {word}" for word in mixed if not word.isalpha())


def is_number(token: str) -> bool:
    return bool(_NUMERAL.search(token))


def can_be(topic: str, value: str) -> bool:
    """A phone number that is "10 digits long" has been described, not replaced."""
    if topic in ("email", "邮箱"):
        return "@" in value
    if topic in ("phone number", "mobile number", "手机号", "电话"):
        return sum(map(str.isdigit, value)) >= _FEWEST_DIGITS
    return True


def is_negation(token: str) -> bool:
    return bool(_NEGATION.fullmatch(token))
