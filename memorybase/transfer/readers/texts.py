"""Files of plain text or Markdown: which of their lines hold memories."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from memorybase.transfer.readers.fields import memory_row
from memorybase.transfer.readers.not_prose import require_no_program, require_prose
from memorybase.transfer.readers.passes import Pass, Rows
from memorybase.transfer.readers.prose import BULLET, FENCE, HEADING, Lines, notes_in, split_date
from memorybase.transfer.readers.reading import Row, cut_off
from memorybase.transfer.readers.source import Source

_GEMINI = re.compile(r"#{1,6}\s+Gemini\s+Added\s+Memories\s*$", re.IGNORECASE)
_TOP_HEADING = re.compile(r"##?[^\S\r\n]")
_PROSE_FENCES = ("", "text", "txt", "plaintext", "plain", "markdown", "md")
_CHATTER_LINES = 8


def fenced_data(source: Source) -> Source | None:
    """What is inside a short file's only code block, if there is little around it."""
    lines = source.head.split("\n")
    fences = [index for index, line in enumerate(lines) if FENCE.match(line)]
    if len(fences) != 2 or sum(1 for _ in zip(source.chunks(), "..", strict=False)) > 1:
        return None
    outside = [line for line in lines[: fences[0]] + lines[fences[1] + 1 :] if line.strip()]
    if len(outside) > _CHATTER_LINES or any(BULLET.match(line) or line[0] == "#" for line in outside):
        return None
    # Empty lines keep the positions right.
    return Source.of_text("\n" * (fences[0] + 1) + "\n".join(lines[fences[0] + 1 : fences[1]]) + "\n")


def _numbered(source: Source) -> Lines:
    return enumerate(source.short_lines(), start=1)


def _with_fences(lines: Lines) -> Iterator[tuple[int, str, str | None]]:
    """Each line that is no fence, with the language of the code block that it is in."""
    language: str | None = None
    for number, line in lines:
        if ("```" in line or "~~~" in line) and (fence := FENCE.match(line.rstrip())):
            language = fence[1].lower() if language is None else None
            yield number, "", language
        else:
            yield number, line, language


@dataclass
class _Survey:
    has_gemini_section: bool = False
    is_markdown: bool = False
    outside: int = 0
    bullets_outside: int = 0
    inside: int = 0
    dated_inside: int = 0
    is_open: bool = False

    @property
    def is_an_answer(self) -> bool:
        """An assistant's list in a code block, with a few words around it."""
        is_alone = self.outside <= _CHATTER_LINES and not self.bullets_outside and not self.is_markdown
        return bool(self.inside) and (is_alone or self.dated_inside > self.bullets_outside)


def _survey(source: Source) -> _Survey:
    survey = _Survey()
    for _, line, language in _with_fences(_numbered(source)):
        survey.is_open = language is not None
        if not line or line.isspace():
            continue
        if language is None:
            survey.outside += 1
            survey.bullets_outside += bool(BULLET.match(line))
            survey.is_markdown |= line[0] == "#" and bool(HEADING.match(line))
            survey.has_gemini_section |= bool(_GEMINI.match(line))
        elif language in _PROSE_FENCES:
            survey.inside += 1
            survey.dated_inside += "date" in split_date(line.lstrip("-* "))
    return survey


def _answer(source: Source) -> Lines:
    return ((n, line if kind in _PROSE_FENCES else "") for n, line, kind in _with_fences(_numbered(source)))


def _gemini_section(source: Source) -> Lines:
    is_inside = False
    for number, line in _numbered(source):
        if _TOP_HEADING.match(line) or _GEMINI.match(line):
            is_inside = bool(_GEMINI.match(line))
            yield number, ""
        elif is_inside:
            yield number, line


def _rows(source: Source, name: str, this: Pass) -> Iterator[Row]:
    for number, item in notes_in(_LINES[name](source), this.warn):
        yield memory_row(item, f"line {number}", this)


_LINES = {"gemini": _gemini_section, "saved-memories": _answer, "markdown": _numbered, "text": _numbered}
_TITLES = {"gemini": "Gemini's added memories", "saved-memories": "An assistant's list of memories"}
_TITLES |= {"markdown": "Markdown", "text": "Plain text"}


def reader_for(source: Source) -> tuple[str, str, Rows]:
    require_no_program(source.head)
    survey = _survey(source)
    if survey.has_gemini_section:
        name = "gemini"
    elif survey.is_an_answer:
        name = "saved-memories"
        if survey.is_open:
            raise cut_off("its code block is never closed. If nothing is missing, add a last line of ```")
    else:
        name = "markdown" if survey.is_markdown else "text"
    require_prose(_LINES[name](source))
    return name, _TITLES[name], partial(_rows, source, name)
