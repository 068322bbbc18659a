"""Runs every detector over a text, and over the cells of any table in it."""

from collections.abc import Iterator

from memorybase.privacy.detect import credentials, health, numbers, personal
from memorybase.privacy.detect.credentials import is_ordinary
from memorybase.privacy.detect.repeats import Secrets, secret_values
from memorybase.privacy.detect.text import MASK, Finding, Text, merge_overlaps, pattern
from memorybase.privacy.sensitivity import SensitiveKind

# Where two detectors find the same span, the earlier one names its kind.
_DETECTORS = (
    credentials.find_credentials,
    credentials.find_passwords,
    personal.find_emails,
    numbers.find_ibans,
    numbers.find_identity_numbers,
    numbers.find_cards,
    personal.find_ip_addresses,
    numbers.find_phones,
    personal.find_birth_dates,
    personal.find_home_addresses,
    health.find_health_data,
)
_WITHOUT_DIGITS = (
    credentials.find_credentials,
    credentials.find_passwords,
    personal.find_emails,
    personal.find_birth_dates,
    personal.find_home_addresses,
    health.find_health_data,
)
# A bound keeps the time linear.
_MAX_PASSES = 4
_FEW_VALUES = 8


def find_sensitive(text: str) -> list[Finding]:
    """Returns a text's sensitive spans, in order and not overlapping. A secret is one wherever it recurs."""
    found: list[Finding] = []
    # Taking a value out can expose one that was joined to it, and redacting once must be enough.
    for _ in range(_MAX_PASSES):
        rest = Text(_masked(text, found) if found else text)
        more = _scan(rest)
        if "|" in text or "\n" in text or "\t" in text:
            more += _find_in_tables(rest)
        if not more:
            break
        found = merge_overlaps(found + more)
        values = secret_values(rest, more)
        # Most texts have a few values, each just once, and this is quicker than looking for them.
        if len(values) > _FEW_VALUES or any(rest.lower.count(value) > 1 for value in values):
            found = merge_overlaps(found + Secrets(values).find(_masked(text, found)))
    return found


def _scan(text: Text) -> list[Finding]:
    detectors = _DETECTORS if text.digits else _WITHOUT_DIGITS
    return [finding for detect in detectors for finding in detect(text)]


def _masked(text: str, found: list[Finding]) -> str:
    parts, position = [], 0
    for start, end, _ in found:
        parts += [text[position:start], MASK * (end - start)]
        position = end
    return "".join(parts) + text[position:]


# Tables, where the name of a value is in the cell before it or at the head of its column.

_Cell = tuple[int, int]

_LINE = pattern(r"[^\r\n]++")
# By what parts the cells: Markdown, text pasted from a spreadsheet, and the two forms of CSV.
_CELLS = {
    "|": pattern(r"((?>\\.|[^|])*+)(?:\||\Z)"),
    **{mark: pattern(rf'( ?"[^"]{{0,512}}+"|[^{mark}]*+)(?:{mark}|\Z)') for mark in "\t,;"},
}
_RULE = pattern(r"[-|:+= ]++")
_WRAPPING = " *`\"'"
_LONGEST_NAME = 40
_NAME = pattern(
    r"(?:[\w-]{1,16} ){0,2}[\w-]*?(?:pass(?:word|wd|phrase|code)?|pwd?|pin|cv[vc]|otp|key|token|secret"
    r"|ssn|phone|mobile|dob|birthday|birth|passport)(?:[ _](?:code|number|no\.?|value))?:?"
    r"|[^\x00-\x7f]{0,6}(?:密[码碼钥]|口令|令牌|电话|生日):?"
)
_CUES = ("pass", "pw", "pin", "cv", "otp", "key", "token", "secret", "ssn", "phone", "mobile", "dob", "birth")
_WORD = pattern(r"[A-Za-z][a-z]*")
_COLUMN_NAME = pattern(r"[A-Za-z][A-Za-z _./-]*|[^\x00-\x7f]+|#|")


def _find_in_tables(text: Text) -> Iterator[Finding]:
    """Finds the secrets in tables, by giving each named cell to the detectors as "name: value"."""
    # One line with commas in it is no table.
    marks = [mark for mark in (_CELLS if "\n" in text.plain else "|\t") if mark in text.plain]
    if not (marks and (text.chinese or text.contains(_CUES))):
        return
    for mark in marks:
        for name, (start, end) in _named_cells(text, mark):
            value = text.plain[start:end]
            if not value or MASK in value or is_ordinary(value):
                continue
            # Words with spaces between them are a description, as in a table of settings.
            is_prose = " " in value and all(map(_WORD.fullmatch, value.rstrip(".").replace(",", "").split()))
            quote = '"' if " " in value and not is_prose else ""
            label = f"{name}: {quote}"
            for first, last, kind in _scan(Text(label + value + quote)):
                if last > len(label) and kind != SensitiveKind.HEALTH:
                    # A cell has no closing punctuation, so all of a one-word value is the secret.
                    last = min(last - len(label), len(value)) if " " in value else len(value)
                    yield Finding(start + max(first - len(label), 0), start + last, kind)


def _named_cells(text: Text, mark: str) -> Iterator[tuple[str, _Cell]]:
    """Yields the cells that have a name such as "password", in a table whose cells `mark` separates."""
    lines = [line.span() for line in _LINE.finditer(text.lower if "\\n" in text.plain else text.plain)]
    columns: dict[int, str] = {}
    width = 0
    for number, (start, end) in enumerate(lines):
        if _RULE.fullmatch(text.plain, start, end):
            continue
        cells = _cells(text, mark, start, end) if text.plain.find(mark, start, end) >= 0 else []
        labels = [text.lower[first:last] for first, last in cells]
        names = {
            at: label.rstrip(":")
            for at, label in enumerate(labels)
            if len(label) <= _LONGEST_NAME and _NAME.fullmatch(label)
        }
        is_ruled = number + 1 < len(lines) and _RULE.fullmatch(text.plain, *lines[number + 1])
        if len(cells) != width or is_ruled:
            # The first row of a table. It is a header if it holds nothing but words.
            is_header = all(map(_COLUMN_NAME.fullmatch, labels)) and number + 1 < len(lines)
            columns, width = names if is_header else {}, len(cells)
            if is_header and is_ruled:
                continue
        else:
            yield from ((name, cells[at]) for at, name in columns.items() if at not in names)
        if mark in "|\t":
            yield from (
                (name, cells[at + 1])
                for at, name in names.items()
                if at + 1 < len(cells) and at + 1 not in names and (names is not columns or len(cells) == 2)
            )


def _cells(text: Text, mark: str, start: int, end: int) -> list[_Cell]:
    """Returns the spans of a row's cells, without the spaces, quotes and emphasis around each."""
    cells = []
    for match in _CELLS[mark].finditer(text.plain, start, end):
        first = match.start() + len(match[1]) - len(match[1].lstrip(_WRAPPING))
        cells.append((first, first + len(match[1].strip(_WRAPPING))))
        if match.end(1) == end:
            break
    if mark == "|":
        # A bar at either edge of the row leaves an empty cell outside it.
        line = text.plain[start:end].strip()
        cells = cells[line.startswith("|") : len(cells) - line.endswith("|")]
    return cells
