"""Reads the subject out of a custom prompt, and measures how near a line is to it."""

import re
from dataclasses import dataclass
from functools import cache

from strategies.conversation import Embed
from strategies.extractors import data, words
from strategies.extractors.lines import Line
from strategies.extractors.words import simplified
from strategies.reader import Flag, Kind
from strategies.sentences import pieces

_MOST_FACETS = 40
_HAN = re.compile(r"[\u3400-\u9fff]")
_EXCLUDES = re.compile(
    r"\b(?:ignor(?:e|ing)|skip|exclud(?:e|ing)|omit|except|leave out|disregard|but not|other than"
    r"|nothing about|(?:do not|don['’]t|never) (?!forget|miss)\w+)\b|, (?:not|no|never) |忽略|不要|除了|排除"
    r"|不包括|跳过|不记|别记",
    re.I,
)
_RESUMES = re.compile(r"[;；]|[,，] ?(?=only|but|just|keep|只|仅)", re.I)
_LISTS = re.compile(
    r"[,;:()，、；：（）/]|\b(?:and|or|such as|including|like)\b|以及|或者|包括|例如|比如|[和与及或]", re.I
)
_CHINESE_INSTRUCTION = re.compile(
    "请|只|仅|提取|记录|记住|保存|保留|关注|用户|客户|关于|有关|相关|信息|内容|对话中?|提到|所有|任何"
    "|重要|方面|一切|事情"
)
# These qualify a subject: "food preferences" is about food, and "travel plans" about travel.
_QUALIFIES = re.compile(
    r"\b(?:preferences?|(?:dis)?likes|plans?|habits?|history|needs)\b|偏好|喜好|计划|习惯", re.I
)
_TASTES = re.compile(r"prefer|likes|偏好|喜好", re.I)
_WANTS_ASKING = re.compile(
    r"\b(?:questions?|requests?|asks?|asked|tasks?|to-?dos?|action items?)\b|提问|请求|任务|待办", re.I
)
_WANTS_ASSISTANT = re.compile(
    r"\b(?:the (?:assistant|agent)|solutions|resolutions|recommendations|advice)\b|助手|解决方案|建议", re.I
)

# A line is on the subject from 1. A cosine with the prompt's words counts in these units.
_COSINE = 0.28
_SHARED_WORDS = 0.8
_ONLY_WORDS = 3
_KNOWN_WORD = 0.6
_NEAR_FIELD = 0.55


@dataclass(frozen=True)
class Field:
    """A common subject's names and its typical words, which carry a prompt between English and Chinese."""

    title: str
    names: frozenset[str]
    chinese_names: tuple[str, ...]
    words: frozenset[str]
    chinese_words: tuple[str, ...]


@dataclass(frozen=True)
class Facet:
    """One of the things that a prompt names."""

    english: str
    words: frozenset[str]
    fields: tuple[Field, ...]
    # False when the fields are only the nearest ones: not all that is said of drinks is about wine.
    named: bool = True
    any_taste: bool = False

    def nearness(self, line: Line) -> float:
        if self.any_taste:
            return float(line.kind is Kind.PREFERENCE)
        shared = len(self.words & line.content) / len(self.words)
        known = any(field.words & line.content for field in self.fields)
        if Flag.FOREIGN in line.reading.flags:
            # One shared word says more here, since the encoder has nothing to add.
            text = simplified(line.text)
            known = known or any(word in text for field in self.fields for word in field.chinese_words)
            return _ONLY_WORDS * shared + known
        return self._cosine(line) / _COSINE + _SHARED_WORDS * shared + _KNOWN_WORD * (known and self.named)

    def _cosine(self, line: Line) -> float:
        if not self.english:
            return 0
        # A bare noun is a poor match for a sentence, so it is also put the way a speaker would.
        wordings = (self.english, f"I am talking about my {self.english}")
        return sum(float(line.embed(line.text) @ line.embed(text)) for text in wordings) / len(wordings)


@dataclass(frozen=True)
class Subject:
    wanted: list[Facet]
    unwanted: list[Facet]
    wants_asking: bool
    wants_assistant: bool

    def covers(self, line: Line) -> bool:
        """A prompt that names no subject ("Remember what matters") covers all that it does not rule out."""
        near = max((facet.nearness(line) for facet in self.wanted), default=1)
        return near >= 1 and all(facet.nearness(line) < near for facet in self.unwanted)


def subject_of(prompt: str, embed: Embed) -> Subject:
    wanted, unwanted = [], []
    for sentence in (part for piece in pieces(simplified(prompt)) for part in _RESUMES.split(piece.text)):
        first, *rest = _EXCLUDES.split(sentence)
        wanted.append(first)
        unwanted += rest
    asked = " ".join(wanted)
    return Subject(
        _facets(wanted, embed),
        _facets(unwanted, embed),
        wants_asking=bool(_WANTS_ASKING.search(asked)),
        wants_assistant=bool(_WANTS_ASSISTANT.search(asked)),
    )


def _facets(texts: list[str], embed: Embed) -> list[Facet]:
    phrases = dict.fromkeys(_bare(phrase) for text in texts for phrase in _LISTS.split(text))
    facets = [_facet(phrase, embed) for phrase in [*filter(words.content, phrases)][:_MOST_FACETS]]
    return [facet for facet in facets if not facet.any_taste] or facets


def _bare(phrase: str) -> str:
    """Without the words that any prompt might have."""
    tokens = re.findall(r"[\w+#-]+", _CHINESE_INSTRUCTION.sub(" ", phrase))
    return " ".join(token for token in tokens if words.content(token) - _instructions())


def _facet(phrase: str, embed: Embed) -> Facet:
    core = _QUALIFIES.sub(" ", phrase)
    if not words.content(core):
        if _TASTES.search(phrase):
            return Facet("", frozenset(), (), any_taste=True)
        core = phrase
    stems = words.content(core)
    fields = [f for f in _fields() if f.names & stems or any(name in core for name in f.chinese_names)]
    if _HAN.search(phrase):
        return Facet(" ".join(field.title for field in fields), stems, tuple(fields))
    if fields:
        return Facet(phrase, stems, tuple(fields))
    nearest = max(_fields(), key=lambda field: float(embed(field.title) @ embed(core)))
    near = embed(nearest.title) @ embed(core) >= _NEAR_FIELD
    return Facet(phrase, stems, (nearest,) if near else (), named=False)


@cache
def _instructions() -> frozenset[str]:
    return words.content(data.text("instructions"))


@cache
def _fields() -> list[Field]:
    fields = []
    for row in data.text("subjects").splitlines():
        names, typical, chinese = row.split(" | ")
        english = [name for name in names.split() if name.isascii()]
        chinese_names = tuple(name for name in names.split() if not name.isascii())
        stems = words.content(" ".join(english))
        title = " ".join(english[:2])
        fields.append(
            Field(title, stems, chinese_names, stems | words.content(typical), tuple(chinese.split()))
        )
    return fields
