"""What changed between two versions of a memory."""

import re
from difflib import SequenceMatcher
from itertools import takewhile
from typing import Annotated, Any, Literal

from django.db.models import Q
from pydantic import Field
from typing_extensions import TypedDict

from memorybase.core.errors import Invalid
from memorybase.core.inputs import Input
from memorybase.core.messages import Message
from memorybase.memories.models import Memory, MemoryVersion
from memorybase.memories.schemas import EditableFields, serialize_version

Version = Memory | MemoryVersion

# Chinese and Japanese have no spaces, so each of their characters is a word.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+|\s+|.", re.DOTALL)
_SENTENCE = re.compile(r".+?(?:[.!?。！？\n]\s*|\Z)", re.DOTALL)
# Matching takes more than linear time, so longer stretches are matched by sentence, or not at all.
_MOST_PIECES = 600


class VersionQuery(Input):
    old: Annotated[int, Field(ge=1, lt=2**31)] | None = Field(None, description="By default the one before.")
    new: Annotated[int, Field(ge=1, lt=2**31)] | None = Field(None, description="By default the current one.")


class Stretch(TypedDict):
    change: Literal["kept", "removed", "added"]
    text: str


class Changed(TypedDict):
    old: Any
    new: Any


class Difference(TypedDict):
    old: int
    new: int
    content: list[Stretch]
    fields: dict[str, Changed]


def get_version_pair(memory: Memory, wanted: VersionQuery, among: Q | None = None) -> tuple[Version, Version]:
    """By default the current version, and the one before it. A first version is paired with itself."""
    earlier = memory.versions.filter(among or Q())

    def numbered(name: str, number: int) -> Version:
        if found := memory if number == memory.version else earlier.filter(version=number).first():
            return found
        raise Invalid.field(
            name,
            Message("This memory has no version {number}. Its history lists those it has.", number=number),
        )

    later = numbered("new", wanted.new or memory.version)
    if wanted.old:
        return numbered("old", wanted.old), later
    return earlier.filter(version__lt=later.version).order_by("version").last() or later, later


def _replaced(old: str, new: str) -> list[Stretch]:
    return [{"change": "removed", "text": old}, {"change": "added", "text": new}]


def _matched(old: list[str], new: list[str], *, refine: bool) -> list[Stretch]:
    found: list[Stretch] = []
    for kind, a, b, c, d in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        before, after = "".join(old[a:b]), "".join(new[c:d])
        if kind == "equal":
            found.append({"change": "kept", "text": before})
        else:
            found += _by_word(before, after, or_by_sentence=False) if refine else _replaced(before, after)
    return found


def _words(text: str) -> list[str]:
    """Each with the space after it, or every space would match every other."""
    words: list[str] = []
    for word in _WORD.findall(text):
        if word.isspace() and words:
            words[-1] += word
        else:
            words.append(word)
    return words


def _shared(one: list[str], other: list[str]) -> int:
    return sum(1 for _ in takewhile(lambda words: words[0] == words[1], zip(one, other, strict=False)))


def _by_word(old: str, new: str, *, or_by_sentence: bool) -> list[Stretch]:
    before, after = _words(old), _words(new)
    head = _shared(before, after)
    tail = _shared(before[head:][::-1], after[head:][::-1])
    start, end = "".join(before[:head]), "".join(before[len(before) - tail :])
    before, after = before[head : len(before) - tail], after[head : len(after) - tail]
    old, new = "".join(before), "".join(after)
    sentences = [_SENTENCE.findall(text) for text in (old, new)]
    if max(len(before), len(after)) <= _MOST_PIECES:
        middle = _matched(before, after, refine=False)
    elif or_by_sentence and max(map(len, sentences)) <= _MOST_PIECES:
        middle = _matched(sentences[0], sentences[1], refine=True)
    else:
        middle = _replaced(old, new)
    return [{"change": "kept", "text": start}, *middle, {"change": "kept", "text": end}]


def diff_text(old: str, new: str) -> list[Stretch]:
    """The kept and removed ones spell `old`, and the kept and added ones `new`."""
    joined: list[Stretch] = []
    for stretch in _by_word(old, new, or_by_sentence=True):
        if joined and joined[-1]["change"] == stretch["change"]:
            joined[-1]["text"] += stretch["text"]
        elif stretch["text"]:
            joined.append(stretch)
    return joined


def changed_fields(old: Version, new: Version) -> dict[str, Changed]:
    names = [name for name in EditableFields.model_fields if name != "content"]
    values = {name: Changed(old=getattr(old, name), new=getattr(new, name)) for name in names}
    return {name: change for name, change in values.items() if change["old"] != change["new"]}


def serialize_difference(old: Version, new: Version) -> Difference:
    before: dict[str, Any] = {**serialize_version(old)}
    after: dict[str, Any] = {**serialize_version(new)}
    return {
        "old": old.version,
        "new": new.version,
        "content": diff_text(old.content, new.content),
        "fields": {name: {"old": before[name], "new": after[name]} for name in changed_fields(old, new)},
    }


def list_versions(memory: Memory, among: Q | None = None) -> list[Memory | MemoryVersion]:
    """Every version, oldest first. The last is the memory as it is."""
    return [*memory.versions.filter(among or Q(), version__lt=memory.version).order_by("version"), memory]
