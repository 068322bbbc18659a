"""Takes a memory apart into statements, and tells from their words alone when two must not be merged.

This is structure only. Whether one statement replaces another is for the `Reader` to say.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from strategies.dates import added_dates, without_dates
from strategies.extractors.words import content, simplified, spelled_out
from strategies.sentences import joined, reply_parts, sentences

# The speaker of words that have no name in front.
USER = ""
ASSISTANT = "assistant"
# A longer text is a document, which is only ever a repeat of the same document.
LONGEST = 4_000

_LABEL = re.compile(r"([^\s:.!?,，。]{1,40}(?: [^\s:.!?,，。]{1,40}){0,2}): (?=\S)")
_NO_SPEAKER = re.compile(
    r"update|correction|note|fyi|btw|reminder|edit|ps|actually|\w+ news|by the way", re.I
)
_OWN_OPENING = re.compile(r"(?:(?:Hi|Hello|Hey|Actually|Also),? )?(?:I|We|My|Our)\b|我", re.I)
_JOINT = re.compile(r"(?:,? and |; )(?=(?:I|my|we|our)\b)|[，；](?=我)", re.I)
# These may govern every clause that follows them, so a sentence with one is left whole.
_GOVERNS = re.compile(
    r"\b(?:if|when|whenever|unless|that|said|says|told|think|thought|wish|hope|because|whether|would|dream\w*"
    r"|imagine|pretend|suppose)\b|[\"“?？]|如果|要是|假如|因为|虽然|说|觉得|希望",
    re.I,
)
_SHORTEST_CLAUSE = 3
_CONJUNCTION = re.compile(
    r",? (?:and|but|because|&|plus|y|und|et) |; | (?=with (?:my|our|his|her|their) )|还有|以及", re.I
)
COMMA = re.compile(r", |，")
_DETERMINER = re.compile(r"(?:the|my|our|his|her|their) ", re.I)
_VERB = re.compile(r"(?:am|is|are|was|were|has|have|had|(?:live|work|like|love|hate|prefer|need|take)s?) ")

_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"
_HAN = re.compile(r"[\u30a0-\u30ff\u3400-\u9fff]")
# A sign, a separator or a symbol can be all that tells two values apart: -5, 1.5, C++, a@b.c.
_TOKEN = re.compile(
    rf"[{_UNSPACED}]|'s\b|(?<=\w)-(?!\w)|(?:(?<!\w)[-.](?=\d))?[^\W{_UNSPACED}]++"
    rf"(?>(?:[.@/:]|(?<=\d)[,-](?=\d))[^\W{_UNSPACED}]++)*+|[^\w\s.,;:!¡'\"“”‘’()\-–—…。、「」]"
)
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve"
_DIGITS = {word: str(number) for number, word in enumerate(_NUMBER_WORDS.split())}
_NUMERAL = re.compile(
    r"\d|[零一二两三四五六七八九十百千万亿]|^(?:(?:thir|four|fif|six|seven|eigh|nine)teen|(?:twen|thir|for|fif|six|seven"
    r"|eigh|nine)ty|hundred|thousand|million|billion|dozen|half|once|twice|first|second|third)$"
)
_NEGATION = re.compile(
    r"not|no|never|cannot|none|nothing|nobody|neither|nor|without|nunca|sin|nicht|nie|kein\w*|ohne|pas|jamais"
    r"|sans|[不没别无未非]"
)
_WORD = re.compile(r"[^\W\d_]+")
_OPENERS = {"i", "my", "we", "our", "user", "the", "a", "an"}
_EMPTY_CHARACTERS = set("我用户的了是在很非常都也喜欢爱好吃喝居住于有着")

# An echo has this share of a memory's words, and may add this share of its own, or a word or two.
_ECHO_HELD, _ECHO_NEW, _ECHO_WRAPPING = 0.66, 0.25, 2


@dataclass(frozen=True)
class Statement:
    """A sentence or a clause, with any sentences that lean on it. `label` names its speaker as written."""

    text: str
    label: str = ""

    @property
    def speaker(self) -> str:
        return USER if self.label.lower() == "user" else self.label.lower()

    @cached_property
    def keys(self) -> frozenset[str]:
        """A key for each clause, which ignores case and punctuation. A text with all of them repeats it."""
        if len(self.text) > LONGEST:
            return frozenset([" ".join(self.text.split())])
        clauses = [clause for sentence in sentences_of(self.text) for clause in _clauses(sentence)]
        return frozenset(f"{self.speaker}|{_wording(clause)}" for clause in clauses or [self.text])


def statements(text: str, leans: Callable[[str], bool] = lambda sentence: False) -> list[Statement]:
    """Returns at least one statement. `leans` says whether a sentence needs the one before it.

    It is not asked about the assistant's sentences.
    """
    lines = text.splitlines() if len(text) <= LONGEST else []
    return [part for line in lines for part in _in_line(line.strip(), leans)] or [Statement(text)]


def repeat_keys(text: str) -> set[str]:
    """Returns the keys of all of a text's statements. They do not depend on what leans on what."""
    return {key for part in statements(text) for key in part.keys}


def text_of(parts: Sequence[Statement]) -> str:
    return "\n".join(
        (f"{label}: " if label else "") + joined(part.text for part in run)
        for label, run in groupby(parts, lambda part: part.label)
    )


def _in_line(line: str, leans: Callable[[str], bool]) -> Iterator[Statement]:
    found = _LABEL.match(line)
    label = found[1] if found and not _NO_SPEAKER.fullmatch(found[1]) else ""
    if label[:1].isupper() and label.rpartition(" ")[2].islower():
        # "Delivery address: …" is part of what is said.
        label = ""
    may_lean = label.lower() != ASSISTANT
    groups: list[list[str]] = []
    for sentence in sentences_of(line[len(label) + 2 :] if label else line):
        if groups and may_lean and leans(sentence):
            groups[-1].append(sentence)
            continue
        clauses = _clauses(sentence)
        is_one = may_lean and any(map(leans, clauses[1:]))
        groups += [[sentence]] if is_one else [[clause] for clause in clauses]
    return (Statement(joined(group), label) for group in groups)


def sentences_of(text: str) -> list[str]:
    """An answer and its question count as one, since neither means anything alone."""
    return [text] if reply_parts(text) else list(sentences(text))


def _clauses(sentence: str) -> list[str]:
    """Cuts a plain list of things about the speaker, such as "I live in Boston and I work at Acme"."""
    clauses = _JOINT.split(sentence)
    if len(clauses) == 1 or not _OWN_OPENING.match(sentence) or _GOVERNS.search(sentence):
        return [sentence]
    if reply_parts(sentence) or any(len(tokens(clause)) < _SHORTEST_CLAUSE for clause in clauses):
        return [sentence]
    closed = [clause + ("。" if sentence.startswith("我") else ".") for clause in clauses[:-1]] + clauses[-1:]
    return closed if sentence.islower() else [clause[0].upper() + clause[1:] for clause in closed]


def conjuncts(text: str, joint: re.Pattern[str] = _CONJUNCTION) -> list[str]:
    """Cuts a statement at each "and" or the like, and lends each part the opening words that it lacks.

    So "I take A and B" gives "I take B", and "I live in Rome and have a dog" gives "I have a dog".
    """
    first, *others = (part.strip(" ,，.。") for part in joint.split(text))
    if reply_parts(text) or not all([first, *others]):
        return [text]
    parts, words = [first], first.split()
    subject = 2 if _DETERMINER.match(first) else 1
    for part in others:
        own = part.split()
        is_item = (
            sum(word.isalpha() and word not in ("a", "an") for word in own) <= 1 and len(words) > len(own) + 1
        )
        if own[0] == "who":
            lent, part = words, part.removeprefix("who ")
        elif _VERB.match(part):
            lent = words[:subject]
        elif own[0] == "with":
            lent = words[: subject + 1]
        else:
            lent = words[: -len(own)] if is_item and joint is not COMMA else []
        parts.append(" ".join([*lent, part]))
    return parts


def _wording(text: str) -> str:
    """Returns a text's tokens, and then the words in which case may matter, such as aB3x."""
    mixed = (word for word in re.findall(r"\w+", text) if word[1:] != word[1:].lower() and not word.isupper())
    return " ".join([*tokens(text), *(word for word in mixed if not word.isalpha())])


def _folded(text: str) -> str:
    return simplified(unicodedata.normalize("NFKC", text)).replace("’", "'")


def tokens(text: str) -> list[str]:
    """Returns the words, numbers and symbols of a text, in lower case and with no contractions."""
    plain = spelled_out(_folded(text)).replace("n't", " not")
    return [_DIGITS.get(token, token) for token in _TOKEN.findall(plain)]


def _capitalised(text: str) -> set[str]:
    return {word.lower() for word in _WORD.findall(_folded(text)) if word != word.lower() and word != "I"}


def names(text: str) -> set[str]:
    """The first word is left out, since it has a capital whatever it is."""
    return _capitalised(text.partition(" ")[2])


def is_negation(token: str) -> bool:
    return bool(_NEGATION.fullmatch(token))


def may_merge(one: str, other: str) -> bool:
    """False if they differ in a negation, a number or a name, whatever a model makes of them."""
    first, second = _wording(one).split(), _wording(other).split()
    if sum(map(is_negation, first)) != sum(map(is_negation, second)):
        return False
    if list(filter(_NUMERAL.search, first)) != list(filter(_NUMERAL.search, second)):
        return False
    differing = set(first) ^ set(second)
    if differing & (_capitalised(f"{one} {other}") - _OPENERS):
        return False
    # Chinese and Japanese have no capitals, so any character that carries meaning may be part of a name.
    return not any(_HAN.match(word) for word in differing - _EMPTY_CHARACTERS)


def echo_words(text: str) -> list[frozenset[str]]:
    """Returns the words of each statement of a memory, as `is_echo` takes them."""
    return [content(without_dates(part.text)) | added_dates(part.text) for part in statements(text)]


def is_echo(said: str, remembered: Iterable[frozenset[str]]) -> bool:
    """Says whether a text has the words of some remembered statements, and no name or number beside them."""
    words, dates = content(without_dates(said)), added_dates(said)
    known: set[str] = set()
    for dated in remembered:
        # Sharing a date makes no echo, but another date means another event.
        own = {word for word in dated if not word.startswith(" (")}
        if dates and own != dated and dates.isdisjoint(dated):
            continue
        # The assistant may repeat all of a short memory, or a part of a long one.
        if own and (len(own & words) >= _ECHO_HELD * len(own) or (len(words) > 1 and words <= own)):
            known |= own
    new = words - known
    particular = content(" ".join(names(said))) | set(filter(_NUMERAL.search, words))
    wrapping = min(_ECHO_WRAPPING, len(words & known))
    return bool(known) and not new & particular and len(new) <= max(wrapping, _ECHO_NEW * len(words))
