"""Any text could be split into lines. This keeps code, settings and data from being imported as memories."""

import re
from itertools import islice

from memorybase.transfer.readers.prose import BULLET, HEADING, Lines, split_date, visible
from memorybase.transfer.readers.reading import unrecognised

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


def require_no_program(head: str) -> None:
    if _MARKUP.match(head):
        raise unrecognised(
            "The file is HTML or XML. Copy its text and paste it, or import a JSON or CSV export."
        )
    if _PROGRAM.match(head):
        raise unrecognised("The file is a script or source code, not memories.")


def _is_code(line: str) -> bool:
    if BULLET.match(line) or "date" in split_date(line):
        return False
    words = _QUOTED_CODE.sub("", line.strip())
    return bool(_CODE.match(line)) or len(_SYMBOL.findall(words)) > max(2, len(words) / 15)


def require_prose(lines: Lines) -> None:
    shown = visible(islice(lines, _SEARCHED_LINES), warn=lambda _: None)
    said = ((n, line[:_SAMPLE_WIDTH]) for n, line in shown if line.strip(" -=*_") and not HEADING.match(line))
    sample = list(islice(said, _SAMPLE_LINES))
    code = [(number, line) for number, line in sample if _is_code(line)]
    if len(code) > _SHARE_OF_CODE * len(sample):
        number, line = code[0]
        raise unrecognised(
            f"The file looks like source code, settings or data, not memories: line {number} is "
            f"{line.strip()[:60]!r}. If it is notes, start each with '- '."
        )
