"""Phone numbers, by a form that little else has or by the words around them."""

import re
from collections.abc import Iterator
from functools import cache

from memorybase.privacy.detect.findings import Finding
from memorybase.privacy.detect.numbers import END, LINK, START, digits_of, is_something_else
from memorybase.privacy.detect.patterns import lead_in, pattern
from memorybase.privacy.detect.text import Text
from memorybase.privacy.kinds import Kind

_EXTENSION = r"(?:,? ?(?:x|ext\.?|extension|转|分机)[ :]{0,2}\d{1,6}+)?"
_BEGIN = r"(?=[\d(+])(?:(?<![\w$€£¥￥+])|(?<=tel)|(?<=phone))(?<!\d[.,-])"
_RUN = pattern(
    rf"{_BEGIN}((?:\+ ?)?(?:\(\+?\d{{1,5}}\)[ .-]?)?\d++"
    r"(?>[ .-]?\(\d{1,5}\)[ .-]?\d++|(?:[ .-]|(?<=\b0\d\d)/|(?<=\b0\d{3})/)\d++(?![a-wyz]))*+)"
    rf"{_EXTENSION}"
)
_AMERICAN = pattern(
    rf"{_BEGIN}(?:(?:\+|00)?1[ .-]?)?(?!\d00.\d00.\d000)"
    r"(?:\(\d{3}\)[ .-]?\d{3}[ .-]?|\d{3}[ -]\d{3}-|\d{3}\.\d{3}\.|(?<!\d )[2-9]\d\d \d{3} (?!\d{4} \d))"
    rf"\d{{4}}{_EXTENSION}{END}(?![.-]\d)"
)
_CHINESE_MOBILE = pattern(rf"{START}(?<!\d[.-])(?:86[ -]?)?1[3-9]\d([ -]?)\d{{4}}\1\d{{4}}{END}(?![.-]\d)")
_WITH_AREA_CODE = pattern(
    r"0[1-9]\d{0,3}(?:[ ./-]\d{2,8}){1,4}|\(\d{2,5}\) ?\d{3,5}[ -]\d{3,4}|\(0\d+\) ?\d{6,8}"
)
_INTERNATIONAL = pattern(r"\(?\+|00[1-9]\d{0,2}[ -]")
_GROUP = pattern(r"\d+")
_ENDS = pattern(rf"{END}(?!,\d{{3}}\b)")
_OTHER_FORM = pattern(
    r"[+-]?\d+\.\d{1,2}|\+?\d{1,3}\.\d{1,9}|(?:19|20)\d\d[ -](?:19|20)\d\d|\d{1,3}(?:\.\d{1,3}){3}"
    r"|\+?[1-9]\d{0,2}(?:[ .]?\d{3}){0,3}[ .]?000[ .]?000"
)
_TIME_OR_AMOUNT = pattern(r"1\d{9}(?:\d{3})?|20\d\d[01]\d[0-3]\d+|\d+0000|\d{1,3}(?:[ .]\d{3})*[ .]000")

_DEVICE = r"(?:tele|cell|mobile|home|work)?phones?|tel|mobile|mob|cell|fax|landline|hotline|whatsapp|msisdn"
_LABEL = lead_in(
    rf"(?:(?<![a-z])(?:{_DEVICE}|telefon[eo]?|ph(?=[:.])|(?:contact|callback)(?=[ _]?(?:n|:)))\d?"
    r"(?:'s| \([a-z]{1,8}\))?"
    rf"(?: (?:for|of|at) [a-z' ]{{1,20}}?(?= is|:))?|电话|手机|座机|传真|热线|联系方式|電話|手機){LINK}"
)
_HINT = lead_in(
    r"(?<![a-z])(?:(?:call|dial|text|ring|rang|phon|fax|sms|whatsapp)(?:s|e?d|ing)?"
    r"(?: (?:me|us|him|her|them))?"
    r"|(?:call|dial|text|ring|rang|phon|reach|contact|answer(?=ing|s? (?:at|on))|messag|sms|voicemail)"
    r"[a-z]{0,5}(?: [a-z']{1,12}){0,3} (?:at|on|to|from|via)"
    r"(?: (?:my|his|her|this|the)(?: [a-z]{1,12}){1,2})?"
    r"|(?:my|his|her|their|our|your|[a-z]{1,20}'s|new|home|work|office|direct) (?:number|line)"
    rf"|(?:desk|office|home|work)(?=\"?:)){LINK}|(?:拨打|致电|打给?|联系|回电|我的号码)[我他她]?{LINK}"
)
_LABEL_AFTER = pattern(
    rf"[ (-]{{1,3}}(?:{_DEVICE}|office|home|work)(?! ?[a-z:])| is (?:my|his|her) (?:{_DEVICE}|number)\b"
)
_LIST_JOINT = pattern(r"[\s\"',;/，、]{0,4}(?:or|and|或者?|和)?[ \"']{0,2}")


def find(text: Text) -> Iterator[Finding]:
    last_end = 0
    for run in _RUN.finditer(text.numbers):
        if len(run[1]) < 7:
            continue
        in_list = last_end > 0 and _LIST_JOINT.fullmatch(text.lower, last_end, run.start()) is not None
        for start, last_end in _in_run(text, run, in_list=in_list):
            yield Finding(start, last_end, Kind.PHONE)


def _in_run(text: Text, run: re.Match[str], *, in_list: bool) -> list[tuple[int, int]]:
    if end := _end_of_international(text, run):
        return [(run.start(), end)]
    if spans := list(_known_forms(text, run)):
        return spans
    return [run.span()] if _is_phone(text, run, in_list=in_list) else []


def _known_forms(text: Text, run: re.Match[str]) -> Iterator[tuple[int, int]]:
    """These have a fixed length, so they can be told from a number that stands next to them."""
    window = run.start(), run.end() + 1
    for match in _AMERICAN.finditer(text.numbers, *window):
        if match.end() <= run.end() and not is_something_else(text, *match.span()):
            yield match.span()
    for match in _CHINESE_MOBILE.finditer(text.numbers, *window):
        if (text.chinese or match[1] or len(match[0]) == len(text.lower)) and not is_something_else(
            text, *match.span()
        ):
            yield match.span()


def _is_phone(text: Text, run: re.Match[str], *, in_list: bool) -> bool:
    number, count = run[1], len(digits_of(run[1]))
    if not 7 <= count <= 15 or not text.after(run.end(), _ENDS):
        return False
    if text.before(run.start(), _LABEL):
        return not _OTHER_FORM.fullmatch(number) or count > 9
    if _OTHER_FORM.fullmatch(number) or _TIME_OR_AMOUNT.fullmatch(number):
        return False
    return bool(
        in_list
        or (9 + number.startswith("0") <= count <= 12 and _WITH_AREA_CODE.fullmatch(number))
        or text.after(run.end(), _LABEL_AFTER)
        or text.before(run.start(), _HINT)
    ) and not is_something_else(text, *run.span())


def _end_of_international(text: Text, run: re.Match[str]) -> int | None:
    number = run[1][:32]
    if not _INTERNATIONAL.match(number) or _OTHER_FORM.fullmatch(number):
        return None
    for group in reversed(list(_GROUP.finditer(number))):
        end = run.end() if group.end() == len(run[1]) else run.start() + group.end()
        digits = digits_of(number[: group.end()].replace("(0)", "")).removeprefix("00")
        if 8 <= len(digits) <= 15 and _fits_a_country(digits) and text.after(end, _ENDS):
            return None if is_something_else(text, run.start(), end) else end
    return None


def _fits_a_country(digits: str) -> bool:
    lengths = _national_lengths()
    return any(len(digits) - size in lengths.get(digits[:size], ()) for size in (1, 2, 3))


@cache
def _national_lengths() -> dict[str, frozenset[int]]:
    # Only the library's table is used: its parser is slower, and refuses numbers that are merely unassigned.
    from phonenumbers import COUNTRY_CODE_TO_REGION_CODE, PhoneMetadata

    return {
        str(code): frozenset(metadata.general_desc.possible_length) - ({7} if code == 1 else set())
        for code, regions in COUNTRY_CODE_TO_REGION_CODE.items()
        if (metadata := PhoneMetadata.metadata_for_region_or_calling_code(code, regions[0]))
        and metadata.general_desc
    }
