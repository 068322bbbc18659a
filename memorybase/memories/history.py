"""A memory's versions, and what changed between two of them.

Where a function takes `among`, that condition limits the earlier versions to those that the caller may read.
"""

import re
from difflib import SequenceMatcher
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
# Matching takes more than linear time, so a text with more words is matched by sentence, or not at all.
_MAX_PIECES = 600


class VersionQuery(Input):
    """The two versions to compare."""

    old: Annotated[int, Field(ge=1, lt=2**31)] | None = Field(None, description="By default the one before.")
    new: Annotated[int, Field(ge=1, lt=2**31)] | None = Field(None, description="By default the current one.")


# A run of text that a new version kept, removed or added.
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


def list_versions(memory: Memory, among: Q | None = None) -> list[Version]:
    """Returns every version, oldest first. The last is the memory as it is."""
    return [*memory.versions.filter(among or Q(), version__lt=memory.version).order_by("version"), memory]


def get_version(memory: Memory, number: int, among: Q | None, *, field: str) -> Version:
    """Returns the version with this number, or raises an error about the request's `field`."""
    if number == memory.version:
        return memory
    if version := memory.versions.filter(among or Q(), version=number).first():
        return version
    detail = Message("This memory has no version {number}. Its history lists those it has.", number=number)
    raise Invalid.field(field, detail)


def get_version_pair(memory: Memory, wanted: VersionQuery, among: Q | None = None) -> tuple[Version, Version]:
    """Returns the old and the new version that a query asks for. A first version is paired with itself."""
    new = get_version(memory, wanted.new or memory.version, among, field="new")
    if wanted.old:
        return get_version(memory, wanted.old, among, field="old"), new
    previous = memory.versions.filter(among or Q(), version__lt=new.version).order_by("version").last()
    return previous or new, new


def serialize_difference(old: Version, new: Version) -> Difference:
    before: dict[str, Any] = {**serialize_version(old)}
    after: dict[str, Any] = {**serialize_version(new)}
    return {
        "old": old.version,
        "new": new.version,
        "content": diff_text(old.content, new.content),
        "fields": {name: {"old": before[name], "new": after[name]} for name in changed_fields(old, new)},
    }


def changed_fields(old: Version, new: Version) -> dict[str, Changed]:
    """Returns both values of each editable field that differs, apart from the content."""
    names = [name for name in EditableFields.model_fields if name != "content"]
    values = {name: Changed(old=getattr(old, name), new=getattr(new, name)) for name in names}
    return {name: change for name, change in values.items() if change["old"] != change["new"]}


def diff_text(old: str, new: str) -> list[Stretch]:
    """Compares two texts by word. Kept and removed stretches spell `old`, and kept and added ones `new`."""
    joined: list[Stretch] = []
    for stretch in _diff_words(old, new, or_by_sentence=True):
        if joined and joined[-1]["change"] == stretch["change"]:
            joined[-1]["text"] += stretch["text"]
        elif stretch["text"]:
            joined.append(stretch)
    return joined


def _diff_words(old: str, new: str, *, or_by_sentence: bool) -> list[Stretch]:
    """Sets aside the words that both texts start and end with, and compares the rest as finely as it can."""
    before, after = _split_words(old), _split_words(new)
    head = _common_prefix_length(before, after)
    tail = _common_prefix_length(before[head:][::-1], after[head:][::-1])
    start, end = "".join(before[:head]), "".join(before[len(before) - tail :])
    before, after = before[head : len(before) - tail], after[head : len(after) - tail]
    old, new = "".join(before), "".join(after)
    sentences = [_SENTENCE.findall(text) for text in (old, new)]
    if max(len(before), len(after)) <= _MAX_PIECES:
        middle = _diff_pieces(before, after, then_by_word=False)
    elif or_by_sentence and max(map(len, sentences)) <= _MAX_PIECES:
        middle = _diff_pieces(sentences[0], sentences[1], then_by_word=True)
    else:
        middle = [{"change": "removed", "text": old}, {"change": "added", "text": new}]
    return [{"change": "kept", "text": start}, *middle, {"change": "kept", "text": end}]


def _diff_pieces(old: list[str], new: list[str], *, then_by_word: bool) -> list[Stretch]:
    stretches: list[Stretch] = []
    matcher = SequenceMatcher(None, old, new, autojunk=False)
    for kind, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        before, after = "".join(old[old_start:old_end]), "".join(new[new_start:new_end])
        if kind == "equal":
            stretches.append({"change": "kept", "text": before})
        elif then_by_word:
            stretches += _diff_words(before, after, or_by_sentence=False)
        else:
            stretches += [{"change": "removed", "text": before}, {"change": "added", "text": after}]
    return stretches


def _split_words(text: str) -> list[str]:
    """Returns each word with the space after it. On their own, every space would match every other."""
    words: list[str] = []
    for word in _WORD.findall(text):
        if word.isspace() and words:
            words[-1] += word
        else:
            words.append(word)
    return words


def _common_prefix_length(one: list[str], other: list[str]) -> int:
    for position, (word, other_word) in enumerate(zip(one, other, strict=False)):
        if word != other_word:
            return position
    return min(len(one), len(other))
