"""Keeps text from running as a formula in a spreadsheet, in a way that can be undone exactly."""

import re

_SIGN = r"""[\s'"]*+[=+\-@＝＋－＠]"""
_AT_START = rf"\A(?=['\t\r\n]|{_SIGN})"
# A spreadsheet that expects semicolons or tabs starts new cells inside every column but the first.
_INSIDE = r"""(?<=[;\t\r\n])(?=[ '"]*+[=+\-@＝＋－＠])"""
_RISK = {True: re.compile(_AT_START), False: re.compile(f"{_AT_START}|{_INSIDE}")}
_GUARD_AT_START = rf"\A'(?=['\t\r\n]|{_SIGN})"
_GUARD = {
    True: re.compile(_GUARD_AT_START),
    False: re.compile(rf"""{_GUARD_AT_START}|(?<=[;\t\r\n])'(?=[ '"]*+[=+\-@＝＋－＠])"""),
}


def guard(text: str, *, first: bool) -> str:
    return _RISK[first].sub("'", text)


def unguard(cell: str, *, first: bool) -> str:
    return _GUARD[first].sub("", cell) if "'" in cell else cell
