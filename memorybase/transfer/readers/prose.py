"""Splits plain text or Markdown into notes: its bullets, and its lines or paragraphs."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from memorybase import limits
from memorybase.transfer.readers.dates import is_date
from memorybase.transfer.readers.fields import NO_DATE, Item, as_pairs, has_text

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


def _cells(line: str) -> list[str]:
    return [cell.strip().replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", line.strip("|"))]


@dataclass
class _Splitter:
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
                "Lines in bold or italics that were taken for headings: {count}. "
                "Put a dash before one that is a memory."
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
            row = dict(zip(self.columns, _cells(text), strict=False))
            whole = len(row) == len(_cells(text))
            yield number, row if whole and has_text(row) else {"text": as_pairs(row) if whole else text}
        elif "|" in last and "|" in text and _TABLE_RULE.match(text):
            self.columns = _cells(self.block.pop()[1])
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


def visible(lines: Lines, warn: Callable[[str], None]) -> Iterator[tuple[int, str]]:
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


def notes_in(lines: Lines, warn: Callable[[str], None], *, paragraphs: bool = False) -> Iterator[Note]:
    """Each with its line number. With `paragraphs`, only an empty line ends a note that is no bullet."""
    splitter = _Splitter(paragraphs, warn)
    for number, line in visible(lines, warn):
        yield from splitter.take(number, line)
    yield from splitter.finish()
