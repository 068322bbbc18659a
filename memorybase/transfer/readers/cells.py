"""Keeps text from running as a formula in a spreadsheet, in a way that can be undone exactly."""

import re

_SIGN = "[=+\\-@＝＋－＠]"
_AT_START = (r"\A", rf"""(?=['\t\r\n]|[\s']*+{_SIGN})""")
# A spreadsheet that expects semicolons or tabs starts new cells inside every column but the first.
_INSIDE = (r"(?<=[;\t\r\n])", rf"""(?=[ '"]*+{_SIGN})""")
_PLACES = {True: [_AT_START], False: [_AT_START, _INSIDE]}
_RISK = {first: re.compile("|".join(map("".join, places))) for first, places in _PLACES.items()}
_GUARD = {first: re.compile("|".join(map("'".join, places))) for first, places in _PLACES.items()}
_ANY_RISK = re.compile(f"{_SIGN}|['\t\r\n]")
_ANY_BREAK = re.compile("[;\t\r\n]")


def guard(text: str, *, first: bool) -> str:
    """`first` is for the cell that opens its row."""
    if _ANY_RISK.match(text) or text[:1].isspace() or (not first and _ANY_BREAK.search(text)):
        return _RISK[first].sub("'", text)
    return text


def unguard(cell: str, *, first: bool) -> str:
    return _GUARD[first].sub("", cell) if "'" in cell else cell
