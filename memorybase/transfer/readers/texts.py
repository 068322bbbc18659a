"""Files of plain text or Markdown: which of their lines hold memories, and whether they are prose at all."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from memorybase.transfer.readers.fields import memory_row
from memorybase.transfer.readers.passes import Pass, Rows
from memorybase.transfer.readers.prose import BULLET, FENCE, HEADING, Lines, notes_in, split_date
from memorybase.transfer.readers.reading import Row, cut_off, unrecognised
from memorybase.transfer.readers.source import CHUNK, Source

_GEMINI = re.compile(r"#{1,6} +Gemini Added Memories\s*$", re.IGNORECASE)
_TOP_HEADING = re.compile(r"##? ")
_MARKUP = re.compile(r"\s*<(!doctype|\?xml|\?php|html|head|body|svg|script|meta|table)\b", re.IGNORECASE)
_CODE = re.compile(
    r"""\s*+(?:
        (?:async\ )?(?:def|class|function|func|fn|if|for|while)\b.*[:{]$
      | (?:import|package|using|use)\ [\w.:{}*,"'@/-]+(?:\ (?:as|from)\ \S+)?;?$ | from\ [\w.]+\ import\b
      | (?:const|let|var|export|local)\ [\w{\[].*= | return\b | \#(?:include|define)\b
      | //|/\* | @\w+\( | \"{3} | [\w.]++\(.*[(),;]$
      | (?:SELECT|INSERT|CREATE|UPDATE|DROP|FROM|RUN|COPY|WHERE)\ | [\w.$\[\]"'-]++\ ?[-+:]?=[^=]
      | .*[{}(\[]$ | .*[=():].*;$ | [\])}]++[,;:]?$ | \[[\w. "-]++\]$ | </?[\w:-]++[^>]*+>(?:.*>)?$
      | "[^"]*+":\  | (?<=\s)[a-z_][\w.-]*+:(?:\ |$) | \S{60,}+$(?<=[\w=+/])(?<![^\0-\x7f]) | [\d\s.,;:+-]++$
      | .{0,40}\d\d:\d\d:\d\d.{0,40}\b(?:INFO|DEBUG|WARN|WARNING|ERROR)\b | [\w.-]++[=>~]=\d
    )""",
    re.VERBOSE,
)
_PROSE_FENCES = ("", "text", "txt", "plaintext", "plain", "markdown", "md")
_SAMPLE_LINES, _SAMPLE_WIDTH = 200, 400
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


def _require_prose(lines: Lines) -> None:
    sample: list[tuple[int, str]] = []
    for number, line, language in _with_fences(lines):
        if language is None and line.strip() and not HEADING.match(line):
            sample.append((number, line.rstrip()[:_SAMPLE_WIDTH]))
        if len(sample) == _SAMPLE_LINES or number > CHUNK:
            break
    code = [(n, line) for n, line in sample if _CODE.match(line) and not BULLET.match(line)]
    if len(code) > 0.3 * len(sample):
        number, line = code[0]
        raise unrecognised(
            f"The file looks like source code, settings or data, not memories: line {number} is "
            f"{line.strip()[:60]!r}. If it is notes, start each with '- '."
        )


def _rows(source: Source, name: str, this: Pass) -> Iterator[Row]:
    for number, item in notes_in(_LINES[name](source), this.warn):
        yield memory_row(item, f"line {number}", this)


_LINES = {"gemini": _gemini_section, "saved-memories": _answer, "markdown": _numbered, "text": _numbered}
_TITLES = {"gemini": "Gemini's added memories", "saved-memories": "An assistant's list of memories"}
_TITLES |= {"markdown": "Markdown", "text": "Plain text"}


def reader_for(source: Source) -> tuple[str, str, Rows]:
    if _MARKUP.match(source.head):
        raise unrecognised(
            "The file is HTML or XML. Copy its text and paste it, or import a JSON or CSV export."
        )
    if source.head.startswith("#!"):
        raise unrecognised("The file is a script, not memories.")
    survey = _survey(source)
    if survey.has_gemini_section:
        name = "gemini"
    elif survey.is_an_answer:
        name = "saved-memories"
        if survey.is_open:
            raise cut_off("its code block is never closed. If nothing is missing, add a last line of ```")
    else:
        name = "markdown" if survey.is_markdown else "text"
    _require_prose(_LINES[name](source))
    return name, _TITLES[name], partial(_rows, source, name)
