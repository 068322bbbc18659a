"""Numbers that a state gives to a person: social security, Chinese ID, passport and driving licence."""

from collections.abc import Iterator
from datetime import date

from memorybase.privacy.detect.findings import Finding
from memorybase.privacy.detect.numbers import END, LINK, START, digits_of, is_something_else
from memorybase.privacy.detect.patterns import lead_in, pattern, word_set
from memorybase.privacy.detect.text import Text
from memorybase.privacy.kinds import Kind

_NINE_DIGITS = pattern(rf"(?=\d)(?:{START}|(?<=ssn))(?<!\d[.-])\d{{3}}[ .-]?\d\d[ .-]?\d{{4}}{END}(?![.-]\d)")
_ISSUED_SSN = pattern(
    r"(?<!\d )(?!000|666|9)\d{3} (?!00)\d\d (?!0000)\d{4}(?! \d)"
    r"|(?!000|666|9)\d{3}-(?!00)\d\d-(?!0000)\d{4}"
)
_SSN_NAME = lead_in(
    r"(?:(?<![a-z])(?:ssn|ss ?#|itin|social[ _-]?security|(?:my|his|her) social)|社会?安全?号|社保号)"
    rf"(?: (?:for|of|on) [a-z' ]{{1,20}})?{LINK}"
)

_CHINESE_ID = pattern(rf"{START}[1-8]\d\d ?\d{{3}}[ -]?(?:19|20)\d\d(?:[ -]?\d\d){{2}}[ -]?\d{{3}}[\dx]{END}")
_OLD_CHINESE_ID = pattern(rf"身份证{LINK}([1-8]\d{{7}}[01]\d[0-3]\d{{4}}){END}")

_DOCUMENT_WORDS = word_set("""
    passport passportnumber passportno license licence licensenumber driverslicense driverlicense dl
""")
_DOCUMENT = pattern(
    r"(?:(?<![a-z])(?:passport|driv(?:er'?s?'?|ing)[ _-]?licen[cs]e|licen[cs]e(?=[ _]?(?:number|no\b|#))"
    rf"|dl(?= ?(?:number|no\b|#)))|护照|驾照|驾驶证|通行证)(?:[ _]id)?{LINK}"
    r"(?<![a-z])((?:[a-z]{1,5}-?|(?!is|no|in|on|to|of|by|at|as)[a-z]{1,2} )?"
    r"\d[a-z\d]{0,19}+(?>-[a-z\d]{1,8}+|\ \d{2,7}+\b){0,4}+)"
)
_YEARS = pattern(r"(?:19|20)\d\d-\d\d(?:-?\d\d)?")


def find(text: Text) -> Iterator[Finding]:
    if text.digits >= 9:
        yield from _social_security_numbers(text)
    if text.digits >= 15:
        yield from _chinese_ids(text)
    if text.digits >= 4 and (text.chinese or text.has_word(_DOCUMENT_WORDS)):
        yield from _documents(text)


def _social_security_numbers(text: Text) -> Iterator[Finding]:
    for match in _NINE_DIGITS.finditer(text.numbers):
        start, end = match.span()
        if text.before(start, _SSN_NAME, 64) or (
            text.after(start, _ISSUED_SSN) and not is_something_else(text, start, end)
        ):
            yield Finding(start, end, Kind.SSN)


def _chinese_ids(text: Text) -> Iterator[Finding]:
    for match in _CHINESE_ID.finditer(text.lower):
        if _is_chinese_id(match[0].replace(" ", "").replace("-", "")):
            yield Finding(*match.span(), Kind.CHINESE_ID)
    for match in _OLD_CHINESE_ID.finditer(text.lower):
        yield Finding(*match.span(1), Kind.CHINESE_ID)


def _is_chinese_id(number: str) -> bool:
    try:
        date.fromisoformat(number[6:14])
    except ValueError:
        return False
    # ISO 7064's weights are powers of two modulo 11, and so are the places of base 13.
    return int(number.replace("x", "a"), 13) % 11 == 1


def _documents(text: Text) -> Iterator[Finding]:
    for match in _DOCUMENT.finditer(text.lower):
        if len(match[1]) >= 6 and len(digits_of(match[1])) >= 4 and not _YEARS.fullmatch(match[1]):
            yield Finding(*match.span(1), Kind.DOCUMENT)
