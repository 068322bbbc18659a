"""Reads plain text and Markdown, in which each bullet, line or paragraph is a memory.

Any text could be split into lines, so code, settings and data are recognised and refused.
"""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import islice, pairwise

from memorybase.core import limits
from memorybase.core.messages import Message
from memorybase.portability.readers.base import (
    FileReader,
    ReadContext,
    Row,
    cut_off_error,
    line_position,
    too_large_error,
    unrecognised_error,
)
from memorybase.portability.readers.dates import is_date
from memorybase.portability.readers.fields import NO_DATE, Item, as_pairs, has_text, memory_row
from memorybase.portability.readers.source import MAX_ROW, TextSource

_Lines = Iterable[tuple[int, str]]
_Note = tuple[int, Item]

FENCE = re.compile(r" {0,8}(?:```|~~~)[`~]*+ *+([\w+#-]*+)[^`]*$")
BULLET = re.compile(r"\s*+(?:[-*+–•◦▪·](?:\s++|$)|[•◦▪]|\d{1,4}[.)]\s++|\d{1,4}、)")
HEADING = re.compile(r" {0,3}#{1,6}(?:\s++(.*)|$)| ?(?:\*\*?|__?)([^*_]{1,80})(?:\*\*?|__?):?$")
_RULE = re.compile(r"\s*+(?:([-=*_]) ?(?>\1 ?){2,}+|==)$")
_TABLE_RULE = re.compile(r"\|?[ :]*+-[-| :]++$")
_DATED = re.compile(
    r"\[([^\[\]]{1,40})\](?!\()\s*+(?:[-–—.:：](?:\s++|$))?|(\d[\d./-]{7,9})(?:\s++[-–—]|:)\s++"
)
_ENDS_A_SENTENCE = re.compile(r"""[.!?。！？]["'”’)*]*$""")
_FRONT_MATTER = re.compile(r"[\w-]+:")
_TITLE = re.compile(r"((my|saved|user)\s)*(memories|memory|notes|facts|content)", re.IGNORECASE)
_NUMBERED = re.compile(r"\s*+(\d+)")
_LEFT_HANGING = re.compile(
    r"(?:[,;，、(–—-]|。.+|\b(?:a|an|the|and|or|but|of|to|in|on|at|by|for|from|with|as|that|is|are|was|his|their))$"
)
# A list may skip a few numbers, or start past its first. No list starts at 1984.
_HIGHEST_START, _WIDEST_GAP = 99, 10
_WRAPPED_AT = range(50, 131)
_MAX_BLOCK_LINES = 200


# Splitting text into notes


def split_date(text: str) -> Item:
    """Splits a leading date off a note. "[2026-03-01] - Likes tea" has one, and "[urgent] Call" none."""
    if found := _DATED.match(text):
        date = (found[1] or found[2]).strip()
        if date.lower() in NO_DATE or is_date(date):
            return {"text": text[found.end() :], "date": date}
    return {"text": text}


def _is_wrapped(lines: list[str]) -> bool:
    """Whether the lines are one paragraph that an editor broke, rather than one note each."""
    if not all(len(line) in _WRAPPED_AT for line in lines[:-1]):
        return False
    goes_on = [
        (lines[0][0].isupper() and following[0].islower()) or bool(_LEFT_HANGING.search(line))
        for line, following in pairwise(lines)
        if not _ENDS_A_SENTENCE.search(line)
    ]
    return any(goes_on) and 2 * sum(goes_on) >= len(goes_on)


def _table_cells(line: str) -> list[str]:
    return [cell.strip().replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", line.strip("|"))]


@dataclass
class _NoteSplitter:
    """Takes a text line by line, and yields its notes, each with the heading that it is under.

    `block` is the bullet or the run of lines that may still go on. `emphasized` is a line in bold or italics,
    which is a heading only if something comes under it. `columns` are those of the Markdown table that is
    being read.
    """

    paragraphs: bool
    context: ReadContext
    emphasized: _Note | None = None
    item_number: int = 0
    section: str = ""
    block: list[tuple[int, str]] = field(default_factory=list)
    is_bullet: bool = False
    size: int = 0
    columns: list[str] = field(default_factory=list)

    def flush(self) -> Iterator[_Note]:
        """Ends the block, and yields it as one note or as one for each line."""
        block, self.block, self.size = self.block, [], 0
        lines = [line for _, line in block]
        if len(block) > 1 and (self.is_bullet or self.paragraphs or _is_wrapped(lines)):
            block = [(block[0][0], " ".join(lines))]
        for number, text in block:
            if text and (item := split_date(text))["text"]:
                yield number, item | {"section": self.section} if self.section else item

    def finish(self) -> Iterator[_Note]:
        yield from self.flush()
        if self.emphasized:
            yield self.emphasized
        self.emphasized = None

    def _confirm_heading(self) -> None:
        if self.emphasized:
            self.section, self.emphasized = self.emphasized[1]["text"].strip("*_ "), None
            self.context.warn_with_count(
                Message(
                    "Lines in bold or italics that were taken for headings: {count:,}. "
                    "Put a dash before one that is a memory.",
                    count=1,
                )
            )

    def _match_bullet(self, line: str) -> re.Match[str] | None:
        """Matches a line's bullet. A number far beyond the list's last is part of the text."""
        bullet = BULLET.match(line)
        if bullet and (numbered := _NUMBERED.match(line)):
            number = int(numbered[1])
            is_next = number <= max(_HIGHEST_START, self.item_number + _WIDEST_GAP)
            if not is_next and "date" not in split_date(line[bullet.end() :]):
                return None
            self.item_number = max(number, self.item_number)
        return bullet

    def _heading(self, title: str) -> Iterator[_Note]:
        yield from self.finish()
        self.section = title.strip("#*_:： ")[: limits.LABEL]

    def add_line(self, number: int, line: str) -> Iterator[_Note]:
        text = line.strip()
        last = self.block[-1][1] if self.block else ""
        if "|" not in text:
            self.columns = []
        if self.columns:
            row = dict(zip(self.columns, _table_cells(text), strict=False))
            whole = len(row) == len(_table_cells(text))
            yield number, row if whole and has_text(row) else {"text": as_pairs(row) if whole else text}
        elif "|" in last and "|" in text and _TABLE_RULE.match(text):
            self.columns = _table_cells(self.block.pop()[1])
            yield from self.flush()
        elif not text or _RULE.match(text):
            underlines = text[:1] in ("=", "-") and len(self.block) == 1 and not self.is_bullet
            if underlines and (text[0] == "=" or abs(len(text) - len(last)) <= 2):
                yield from self._heading(self.block.pop()[1])
            elif text or not last.endswith((":", "：")):
                yield from self.flush()
        elif heading := HEADING.match(line):
            if heading[2] and not self.paragraphs and not text.rstrip("*_").endswith((":", "：")):
                yield from self.finish()
                self.emphasized = number, {"text": text, "section": self.section}
                if _ENDS_A_SENTENCE.search(text.rstrip("_")):
                    yield from self.finish()
            else:
                yield from self._heading(heading[1] or heading[2] or "")
        elif not self.block and _TITLE.fullmatch(text):
            yield from self._heading(text)
        else:
            yield from self._add_text(number, line, last)

    def _add_text(self, number: int, line: str, last: str) -> Iterator[_Note]:
        self._confirm_heading()
        bullet = self._match_bullet(line)
        text = line[bullet.end() if bullet else 0 :].strip()
        is_dated = "date" in split_date(text)
        if (bullet or is_dated) and last.endswith((":", "：")) and len(last) <= limits.LABEL:
            yield from self._heading(self.block.pop()[1])
        continues = not self.is_bullet or line[0].isspace() or text[:1].islower()
        is_full = len(self.block) >= _MAX_BLOCK_LINES or self.size > limits.CONTENT
        if bullet or is_dated or not continues or is_full or not self.block:
            yield from self.flush()
            self.is_bullet = bool(bullet) or is_dated
        if text:
            self.block.append((number, text))
            self.size += len(text)


def _visible_lines(lines: _Lines, context: ReadContext) -> Iterator[tuple[int, str]]:
    """Yields the lines, with code blocks, comments and front matter blanked out."""
    closer, previous = "", ""
    for index, (number, line) in enumerate(lines):
        line = line.rstrip()
        start = line.lstrip()
        if closer:
            is_closed = line.endswith(closer) if closer == "-->" else start.startswith(closer)
            if is_closed:
                closer = ""
            line = ""
        elif FENCE.match(line):
            context.warn_with_count(Message("Code blocks that were left out: {count:,}.", count=1))
            closer, line = start[:3], ""
        elif start.startswith("<!--") and (line.endswith("-->") or "-->" not in line):
            closer, line = "" if line.endswith("-->") else "-->", ""
        elif index == 1 and previous == "---" and _FRONT_MATTER.match(line):
            closer, line = "---", ""
        previous = line
        yield number, line[2:] if line[:2] in (">", "> ") else line
    if closer:
        context.warn(
            Message(
                "A code block, comment or front matter is never closed, "
                "so the text after its start was left out."
            )
        )


def split_notes(lines: _Lines, context: ReadContext, *, paragraphs: bool = False) -> Iterator[_Note]:
    """Yields each note with its line number. With `paragraphs`, only an empty line or a bullet ends one."""
    splitter = _NoteSplitter(paragraphs, context)
    for number, line in _visible_lines(lines, context):
        yield from splitter.add_line(number, line)
    yield from splitter.finish()


# Refusing what is not prose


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
      | "[^"]*+",$ | msg(?:id|str)\ " | (?:.*\W)?0x[0-9a-fA-F]{4} | \S*\{[\w-]++:\S
    )""",
    re.VERBOSE,
)
_PROGRAM = re.compile(r"#!|\s*(/\*|#(include|ifndef|pragma)\b)")
_QUOTED_CODE = re.compile(r"`[^`]*`|\]\([^)]*\)|https?://\S+")
_SYMBOL = re.compile(r"[{}=;_<>\\\t]|\w\(")
_SEARCHED_LINES, _SAMPLE_LINES, _SAMPLE_WIDTH = 5000, 200, 400
_SHARE_OF_CODE = 0.3


def _is_code(line: str) -> bool:
    if BULLET.match(line) or "date" in split_date(line):
        return False
    words = _QUOTED_CODE.sub("", line.strip())
    return bool(_CODE.match(line)) or len(_SYMBOL.findall(words)) > max(2, len(words) / 15)


def _require_prose(lines: _Lines) -> None:
    """Refuses a text in which too many of the first lines look like code or data."""
    shown = _visible_lines(islice(lines, _SEARCHED_LINES), ReadContext())
    prose = ((number, line) for number, line in shown if line.strip(" -=*_") and not HEADING.match(line))
    sample = [(number, line[:_SAMPLE_WIDTH]) for number, line in islice(prose, _SAMPLE_LINES)]
    code = [(number, line) for number, line in sample if _is_code(line)]
    if len(code) > _SHARE_OF_CODE * len(sample):
        number, line = code[0]
        raise unrecognised_error(
            Message(
                "The file looks like source code, settings or data, not memories: line {number} is "
                "{text}. If it is notes, start each with '- '.",
                number=number,
                text=repr(line.strip()[:60]),
            )
        )


# Choosing the lines of a file that hold memories


_GEMINI = re.compile(r"#{1,6}\s+Gemini\s+Added\s+Memories\s*$", re.IGNORECASE)
_TOP_HEADING = re.compile(r"##?[^\S\r\n]")
_PROSE_FENCES = ("", "text", "txt", "plaintext", "plain", "markdown", "md")
_MAX_LINES_AROUND_BLOCK = 8


def only_code_block(source: TextSource) -> TextSource | None:
    """Returns the inside of a short file's only code block, if there is little around it."""
    lines = source.head.split("\n")
    fences = [index for index, line in enumerate(lines) if FENCE.match(line)]
    if len(fences) != 2 or len(list(islice(source.chunks(), 2))) > 1:
        return None
    outside = [line for line in lines[: fences[0]] + lines[fences[1] + 1 :] if line.strip()]
    has_notes = any(BULLET.match(line) or line[0] == "#" for line in outside)
    if has_notes or len(outside) > _MAX_LINES_AROUND_BLOCK:
        return None
    # Empty lines keep the positions right.
    text = "\n" * (fences[0] + 1) + "\n".join(lines[fences[0] + 1 : fences[1]]) + "\n"
    return TextSource(lambda: nullcontext(io.BytesIO(text.encode())), "utf-8")


def _numbered_lines(source: TextSource) -> _Lines:
    for number, line in enumerate(source.lines(), start=1):
        if len(line) > MAX_ROW:
            detail = Message(
                "Line {number} is longer than the limit of {limit:,} characters.",
                number=number,
                limit=MAX_ROW,
            )
            raise too_large_error(detail)
        yield number, line


def _with_fences(source: TextSource) -> Iterator[tuple[int, str, str | None]]:
    """Yields each line with the language of the code block that it is in. Fences come as empty lines."""
    language: str | None = None
    for number, line in _numbered_lines(source):
        if ("```" in line or "~~~" in line) and (fence := FENCE.match(line.rstrip())):
            language = fence[1].lower() if language is None else None
            yield number, "", language
        else:
            yield number, line, language


def _code_block_lines(source: TextSource) -> _Lines:
    for number, line, language in _with_fences(source):
        yield number, line if language in _PROSE_FENCES else ""


def _gemini_section(source: TextSource) -> _Lines:
    is_inside = False
    for number, line in _numbered_lines(source):
        if _TOP_HEADING.match(line) or _GEMINI.match(line):
            is_inside = bool(_GEMINI.match(line))
            yield number, ""
        elif is_inside:
            yield number, line


def _choose_lines(source: TextSource) -> tuple[str, str, Callable[[TextSource], _Lines]]:
    """Returns the text's format, its title, and the function that gives the lines with its memories."""
    has_gemini_section = is_markdown = is_open = False
    # These count the lines outside code blocks, and inside those that hold prose.
    outside = bullets_outside = inside = dated_inside = 0
    for _, line, language in _with_fences(source):
        is_open = language is not None
        if not line or line.isspace():
            continue
        if language is None:
            outside += 1
            bullets_outside += bool(BULLET.match(line))
            is_markdown |= line[0] == "#" and bool(HEADING.match(line))
            has_gemini_section |= bool(_GEMINI.match(line))
        elif language in _PROSE_FENCES:
            inside += 1
            dated_inside += "date" in split_date(line.lstrip("-* "))

    if has_gemini_section:
        return "gemini", Message("Gemini's added memories"), _gemini_section
    # An assistant answers with its list in a code block, and a few words around it.
    is_alone = outside <= _MAX_LINES_AROUND_BLOCK and not bullets_outside and not is_markdown
    if inside and (is_alone or dated_inside > bullets_outside):
        if is_open:
            cause = Message("its code block is never closed. If nothing is missing, add a last line of ```")
            raise cut_off_error(cause)
        return "saved-memories", Message("An assistant's list of memories"), _code_block_lines
    if is_markdown:
        return "markdown", "Markdown", _numbered_lines
    return "text", Message("Plain text"), _numbered_lines


def text_reader(source: TextSource) -> FileReader:
    """Returns the reader for a text, or raises `UnreadableFile` if it is not prose."""
    if _MARKUP.match(source.head):
        detail = Message(
            "The file is HTML or XML. Copy its text and paste it, or import a JSON or CSV export."
        )
        raise unrecognised_error(detail)
    if _PROGRAM.match(source.head):
        raise unrecognised_error(Message("The file is a script or source code, not memories."))
    format, title, lines_of = _choose_lines(source)
    _require_prose(lines_of(source))

    def read(context: ReadContext) -> Iterator[Row]:
        for number, item in split_notes(lines_of(source), context):
            yield memory_row(item, line_position(number), context)

    return FileReader(format, title, read)
