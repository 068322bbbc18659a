"""Payment card numbers, by Luhn's checksum and either an issuer's prefix or a word such as "card"."""

import re
from collections.abc import Iterator

from memorybase.privacy.detect.findings import Finding
from memorybase.privacy.detect.numbers import (
    END,
    LINK,
    START,
    digits_of,
    is_part_of_decimal,
    is_something_else,
)
from memorybase.privacy.detect.patterns import lead_in, pattern
from memorybase.privacy.detect.text import Text
from memorybase.privacy.kinds import Kind

_GAP = r"(?: - |  |[ .\n-])"
_NAME = (
    r"(?:(?<![a-z])(?:(?:credit|debit|bank)?cards?|ccn?|pan|visa|mastercard|amex|maestro|unionpay|jcb|diners)"
    r"(?:number|num|no)?(?![a-z])|卡)"
)
_NEAR_NAME = pattern(_NAME)
_AFTER_NAME = lead_in(_NAME + LINK)
_UNBROKEN = pattern(rf"(?=\d)(?:{START}|(?<=card)|(?<=visa)|(?<=\bcc))\d{{12,19}}+{END}")
_GROUPED = pattern(rf"{START}\d{{4}}(?>{_GAP}\d{{4,6}}+{END}){{2,}}+(?:{_GAP}\d{{1,3}}+{END})?")
_ANY_GROUPS = pattern(rf"{_NAME}{LINK}(\d(?>{_GAP}?\d){{11,18}}+){END}")
_GROUP = pattern(r"\d+")
_LAYOUTS = frozenset(
    {(4, 6, 4), (4, 6, 5), (4, 4, 4), (4, 4, 5), (4, 4, 4, 5), (4, 4, 4, 6)}
    | {(4, 4, 4, last) for last in (1, 2, 3, 4)}
    | {(4, 4, 4, 4, last) for last in (1, 2, 3)}
)
_ISSUED = pattern(
    r"4\d{12}(?:\d{3}){0,2}"  # Visa
    r"|(?:5[0-8]|2[2-7])\d{14}"  # Mastercard and Mir
    r"|3[47]\d{13}"  # American Express
    r"|3(?:0[0-59]|[689]\d)\d{11}(?:\d\d)?"  # Diners Club
    r"|35\d{14,17}|(?:1800|2131)\d{11}"  # JCB
    r"|6\d{15}|(?:6[025]|81)\d{14,17}"  # Discover, UnionPay and RuPay
    r"|(?:5018|5020|5038|5893|6304|6390|6759|676[1-3])\d{8,15}"  # Maestro
)
_MILLISECONDS = pattern(r"1\d{12}")
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")
# One window in ten passes the checksum, so a long row of numbers is not searched to its end.
_MOST_SKIPPED_GROUPS = 2


def find(text: Text) -> Iterator[Finding]:
    if text.digits < 12:
        return
    for match in _UNBROKEN.finditer(text.numbers):
        if _is_card(text, *match.span()) and not is_part_of_decimal(text, *match.span()):
            yield Finding(*match.span(), Kind.CARD)
    grouped = [card for match in _GROUPED.finditer(text.numbers) for card in _in_groups(text, match)]
    yield from grouped
    starts = {card.start for card in grouped}
    for match in _ANY_GROUPS.finditer(text.numbers):
        if match.start(1) not in starts and not match[1].isdigit() and _is_card(text, *match.span(1)):
            yield Finding(*match.span(1), Kind.CARD)


def _in_groups(text: Text, run: re.Match[str]) -> Iterator[Finding]:
    groups = [group.span() for group in _GROUP.finditer(text.numbers, *run.span())]
    index = skipped = 0
    while index + 3 <= len(groups) and skipped <= _MOST_SKIPPED_GROUPS:
        if count := _groups_of_card(text, groups[index : index + 5]):
            yield Finding(groups[index][0], groups[index + count - 1][1], Kind.CARD)
            index, skipped = index + count, 0
        elif is_something_else(text, *run.span()):
            return
        else:
            index, skipped = index + 1, skipped + 1


def _groups_of_card(text: Text, groups: list[tuple[int, int]]) -> int:
    layout = tuple(end - start for start, end in groups)
    for count in (5, 4, 3):
        if count > len(groups) or layout[:count] not in _LAYOUTS:
            continue
        end = groups[count - 1][1]
        is_expiry = layout[count - 1] <= 2 and text.numbers.startswith("/", end)
        is_cut_short = layout[:4] == (4, 4, 4, 4) and count == 3
        if not is_expiry and not is_cut_short and _is_card(text, groups[0][0], end):
            return count
    return 0


def _is_card(text: Text, start: int, end: int) -> bool:
    digits = digits_of(text.numbers[start:end])
    if not _passes_luhn(digits) or not digits.strip("0") or _MILLISECONDS.fullmatch(digits):
        return False
    if text.before(start, _AFTER_NAME, 32):
        return True
    if is_something_else(text, start, end):
        # People write cards in groups, as in "the card for this order: 4111 1111 …", and order numbers whole.
        return len(digits) < end - start and bool(
            _ISSUED.fullmatch(digits) and text.before(start, _NEAR_NAME)
        )
    return bool(_ISSUED.fullmatch(digits) or text.before(start, _NEAR_NAME))


def _passes_luhn(digits: str) -> bool:
    codes = digits.encode()
    return (sum(codes[::-2]) + sum(codes[-2::-2].translate(_DOUBLED)) - ord("0") * len(codes)) % 10 == 0
