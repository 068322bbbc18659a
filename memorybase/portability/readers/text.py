"""Splits plain text or Markdown into notes: its bullets, and its lines or paragraphs.

Any text could be split into lines. This keeps code, settings and data from being imported as memories.

Files of plain text or Markdown: which of their lines hold memories.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, pairwise

from memorybase.core import limits
from memorybase.core.messages import Message
from memorybase.portability.readers.base import ReadContext, Row, RowReader, cut_off_error, unrecognised_error
from memorybase.portability.readers.dates import is_date
from memorybase.portability.readers.fields import NO_DATE, Item, as_pairs, has_text, memory_row
from memorybase.portability.readers.source import TextSource

Lines = Iterable[tuple[int, str]]
Note = tuple[int, Item]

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
_LONGEST_BLOCK = 200


def split_date(text: str) -> Item:
    """ "[2026-03-01] - Likes tea" has a date. "[urgent] Call back" has none."""
    if found := _DATED.match(text):
        date = (found[1] or found[2]).strip()
        if date.lower() in NO_DATE or is_date(date):
            return {"text": text[found.end() :], "date": date}
    return {"text": text}


def _is_wrapped(lines: list[str]) -> bool:
    """Whether they are one paragraph that an editor broke, rather than one note each."""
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
    """`block` is the bullet or the run of lines that may still go on.

    `stressed` is a line in bold or italics, which is a heading only if something comes under it.
    """

    paragraphs: bool
    warn: Callable[[str], None]
    stressed: Note | None = None
    item_number: int = 0
    section: str = ""
    block: list[tuple[int, str]] = field(default_factory=list)
    is_bullet: bool = False
    size: int = 0
    columns: list[str] = field(default_factory=list)

    def flush(self) -> Iterator[Note]:
        block, self.block, self.size = self.block, [], 0
        lines = [line for _, line in block]
        if len(block) > 1 and (self.is_bullet or self.paragraphs or _is_wrapped(lines)):
            block = [(block[0][0], " ".join(lines))]
        for number, text in block:
            if text and (item := split_date(text))["text"]:
                yield number, item | {"section": self.section} if self.section else item

    def finish(self) -> Iterator[Note]:
        yield from self.flush()
        if self.stressed:
            yield self.stressed
        self.stressed = None

    def _stress(self, number: int, text: str) -> Iterator[Note]:
        yield from self.finish()
        self.stressed = number, {"text": text, "section": self.section}
        if _ENDS_A_SENTENCE.search(text.rstrip("_")):
            yield from self.finish()

    def _come_under(self) -> None:
        if self.stressed:
            self.section, self.stressed = self.stressed[1]["text"].strip("*_ "), None
            self.warn(
                Message(
                    "Lines in bold or italics that were taken for headings: {count}. Put a dash before "
                    "one that is a memory."
                )
            )

    def _bullet(self, line: str) -> re.Match[str] | None:
        bullet = BULLET.match(line)
        if bullet and (numbered := _NUMBERED.match(line)):
            number = int(numbered[1])
            is_next = number <= max(_HIGHEST_START, self.item_number + _WIDEST_GAP)
            if not is_next and "date" not in split_date(line[bullet.end() :]):
                return None
            self.item_number = max(number, self.item_number)
        return bullet

    def _heading(self, title: str) -> Iterator[Note]:
        yield from self.finish()
        self.section = title.strip("#*_:： ")[: limits.LABEL]

    def take(self, number: int, line: str) -> Iterator[Note]:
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
                yield from self._stress(number, text)
            else:
                yield from self._heading(heading[1] or heading[2] or "")
        elif not self.block and _TITLE.fullmatch(text):
            yield from self._heading(text)
        else:
            yield from self._text(number, line, last)

    def _text(self, number: int, line: str, last: str) -> Iterator[Note]:
        self._come_under()
        bullet = self._bullet(line)
        text = line[bullet.end() if bullet else 0 :].strip()
        is_dated = "date" in split_date(text)
        if (bullet or is_dated) and last.endswith((":", "：")) and len(last) <= limits.LABEL:
            yield from self._heading(self.block.pop()[1])
        continues = not self.is_bullet or line[0].isspace() or text[:1].islower()
        is_full = len(self.block) >= _LONGEST_BLOCK or self.size > limits.CONTENT
        if bullet or is_dated or not continues or is_full or not self.block:
            yield from self.flush()
            self.is_bullet = bool(bullet) or is_dated
        if text:
            self.block.append((number, text))
            self.size += len(text)


def _visible_lines(lines: Lines, warn: Callable[[str], None]) -> Iterator[tuple[int, str]]:
    """Blanks out code blocks, comments and front matter."""
    closer, previous = "", ""
    for index, (number, line) in enumerate(lines):
        line = line.rstrip()
        start = line.lstrip()
        if closer:
            closer = (
                "" if (line.endswith(closer) if closer == "-->" else start.startswith(closer)) else closer
            )
            line = ""
        elif FENCE.match(line):
            warn("Code blocks that were left out: {count}.")
            closer, line = start[:3], ""
        elif start.startswith("<!--") and (line.endswith("-->") or "-->" not in line):
            closer, line = "" if line.endswith("-->") else "-->", ""
        elif index == 1 and previous == "---" and _FRONT_MATTER.match(line):
            closer, line = "---", ""
        previous = line
        yield number, line[2:] if line[:2] in (">", "> ") else line
    if closer:
        warn(
            "A code block, comment or front matter is never closed, so the text after its start was left out."
        )


def split_notes(lines: Lines, warn: Callable[[str], None], *, paragraphs: bool = False) -> Iterator[Note]:
    """Each with its line number. With `paragraphs`, only an empty line ends a note that is no bullet."""
    splitter = _NoteSplitter(paragraphs, warn)
    for number, line in _visible_lines(lines, warn):
        yield from splitter.take(number, line)
    yield from splitter.finish()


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


def _require_no_program(head: str) -> None:
    if _MARKUP.match(head):
        raise unrecognised_error(
            Message("The file is HTML or XML. Copy its text and paste it, or import a JSON or CSV export.")
        )
    if _PROGRAM.match(head):
        raise unrecognised_error(Message("The file is a script or source code, not memories."))


def _is_code(line: str) -> bool:
    if BULLET.match(line) or "date" in split_date(line):
        return False
    words = _QUOTED_CODE.sub("", line.strip())
    return bool(_CODE.match(line)) or len(_SYMBOL.findall(words)) > max(2, len(words) / 15)


def _require_prose(lines: Lines) -> None:
    shown = _visible_lines(islice(lines, _SEARCHED_LINES), warn=lambda _: None)
    said = ((n, line[:_SAMPLE_WIDTH]) for n, line in shown if line.strip(" -=*_") and not HEADING.match(line))
    sample = list(islice(said, _SAMPLE_LINES))
    code = [(number, line) for number, line in sample if _is_code(line)]
    if len(code) > _SHARE_OF_CODE * len(sample):
        number, line = code[0]
        raise unrecognised_error(
            Message(
                "The file looks like source code, settings or data, not memories: line {number} is "
                "{line!r}. If it is notes, start each with '- '.",
                number=number,
                line=line.strip()[:60],
            )
        )


_GEMINI = re.compile(r"#{1,6}\s+Gemini\s+Added\s+Memories\s*$", re.IGNORECASE)
_TOP_HEADING = re.compile(r"##?[^\S\r\n]")
_PROSE_FENCES = ("", "text", "txt", "plaintext", "plain", "markdown", "md")
_CHATTER_LINES = 8


def only_code_block(source: TextSource) -> TextSource | None:
    """What is inside a short file's only code block, if there is little around it."""
    lines = source.head.split("\n")
    fences = [index for index, line in enumerate(lines) if FENCE.match(line)]
    if len(fences) != 2 or sum(1 for _ in zip(source.chunks(), "..", strict=False)) > 1:
        return None
    outside = [line for line in lines[: fences[0]] + lines[fences[1] + 1 :] if line.strip()]
    if len(outside) > _CHATTER_LINES or any(BULLET.match(line) or line[0] == "#" for line in outside):
        return None
    # Empty lines keep the positions right.
    return TextSource.of_text("\n" * (fences[0] + 1) + "\n".join(lines[fences[0] + 1 : fences[1]]) + "\n")


def _numbered_lines(source: TextSource) -> Lines:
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
class _Layout:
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


def _scan_layout(source: TextSource) -> _Layout:
    survey = _Layout()
    for _, line, language in _with_fences(_numbered_lines(source)):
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


def _code_block_lines(source: TextSource) -> Lines:
    return (
        (n, line if kind in _PROSE_FENCES else "") for n, line, kind in _with_fences(_numbered_lines(source))
    )


def _gemini_section(source: TextSource) -> Lines:
    is_inside = False
    for number, line in _numbered_lines(source):
        if _TOP_HEADING.match(line) or _GEMINI.match(line):
            is_inside = bool(_GEMINI.match(line))
            yield number, ""
        elif is_inside:
            yield number, line


def _note_rows(source: TextSource, name: str, this: ReadContext) -> Iterator[Row]:
    for number, item in split_notes(_LINES_BY_FORMAT[name](source), this.warn):
        yield memory_row(item, Message("line {number}", number=number), this)


_LINES_BY_FORMAT = {
    "gemini": _gemini_section,
    "saved-memories": _code_block_lines,
    "markdown": _numbered_lines,
    "text": _numbered_lines,
}
_TITLES = {
    "gemini": Message("Gemini's added memories"),
    "saved-memories": Message("An assistant's list of memories"),
}
_TITLES |= {"markdown": "Markdown", "text": Message("Plain text")}


def text_reader(source: TextSource) -> tuple[str, str, RowReader]:
    _require_no_program(source.head)
    survey = _scan_layout(source)
    if survey.has_gemini_section:
        name = "gemini"
    elif survey.is_an_answer:
        name = "saved-memories"
        if survey.is_open:
            raise cut_off_error(
                Message("its code block is never closed. If nothing is missing, add a last line of ```")
            )
    else:
        name = "markdown" if survey.is_markdown else "text"
    _require_prose(_LINES_BY_FORMAT[name](source))
    return name, _TITLES[name], partial(_note_rows, source, name)
