"""Finds numbers: payment cards, IBANs, the numbers that a state gives to a person, and phone numbers."""

import re
from collections.abc import Iterator
from datetime import date
from functools import cache
from string import ascii_lowercase

from memorybase.privacy.detect.text import Finding, Text, any_of, lead_in, pattern, word_set
from memorybase.privacy.sensitivity import SensitiveKind

# The look-ahead comes first because it fails soonest.
_START = r"(?=\d)(?<![\w$€£¥￥])"
_END = r"(?![\w%])"
# What stands between a label and its value: `card no. is`, `"phone_number": "`, `手机号码是`.
_LINK = (
    r"(?:[\s\"'`:=#.,()\[*>\\_-]|numbers?|num|nbr|no|nr|is|was|are|to|as|now|it's"
    r"|号码|号|是|为|改成|改为|换成|，){0,16}"
)

_OTHER_LABELS = word_set("""
    order orders ord invoice inv tracking track shipment parcel package waybill awb isbn issn ean upc gtin
    barcode sku serial imei iccid ticket case ref reference confirmation booking reservation receipt
    transaction txn po part model item product id ids version build timestamp ts epoch seed nonce hash
    checksum total amount balance price cost costs revenue budget population count size usd eur gbp cny rmb
    passport license licence policy patent doi zip fedex ups usps dhl
""")
_OTHER_LABEL = lead_in(
    rf"(?:(?<![a-z]){any_of(_OTHER_LABELS)}|(?:order|invoice|tracking|user|trace)id"
    r"|订单|单号|编号|流水|发票|快递|运单|序列|条码|金额|总额|价格|时间戳|版本|护照|驾照)"
    rf"(?:[ _-]?(?:code|id|of|1[03]))?{_LINK}(?:[a-z]{{1,3}}-)?"
)
_UNIT = pattern(
    r" ?(?:(?:usd|eur|gbp|cny|rmb|dollars|euros|pounds|yen|yuan|bytes|[kmg]b|ms|ns|km|seconds|tokens|users"
    r"|people|points|rows|views|units|customers|subscribers)\b|[$€£](?!\d)|美?元|人民币|字节)"
)
_DECIMAL = pattern(r"\d\.\d(?!\d/)")
_DIGIT_GROUP = pattern(r"\d+")
_NOT_DIGITS = pattern(r"\D")


def _digits_of(value: str) -> str:
    return value if value.isdigit() else _NOT_DIGITS.sub("", value)


def _is_other_number(text: Text, start: int, end: int) -> bool:
    """Tells whether a number is an amount, or is labelled as an order, an invoice or the like."""
    return bool(text.after(end, _UNIT) or text.before(start, _OTHER_LABEL, 32))


# Payment cards

_CARD_GAP = r"(?: - |  |[ .\n-])"
_CARD_NAME = (
    r"(?:(?<![a-z])(?:(?:credit|debit|bank)?cards?|ccn?|pan|visa|mastercard|amex|maestro|unionpay|jcb|diners)"
    r"(?:number|num|no)?(?![a-z])|卡)"
)
_NEAR_CARD_NAME = pattern(_CARD_NAME)
_AFTER_CARD_NAME = lead_in(_CARD_NAME + _LINK)
_UNBROKEN = pattern(rf"(?=\d)(?:{_START}|(?<=card)|(?<=visa)|(?<=\bcc))\d{{12,19}}+{_END}")
_GROUPED = pattern(rf"{_START}\d{{4}}(?>{_CARD_GAP}\d{{4,6}}+{_END}){{2,}}+(?:{_CARD_GAP}\d{{1,3}}+{_END})?")
_ANY_GROUPS = pattern(rf"{_CARD_NAME}{_LINK}(\d(?>{_CARD_GAP}?\d){{11,18}}+){_END}")
_LAYOUTS = frozenset(
    {(4, 6, 4), (4, 6, 5), (4, 4, 4), (4, 4, 5), (4, 4, 4, 5), (4, 4, 4, 6)}
    | {(4, 4, 4, last) for last in (1, 2, 3, 4)}
    | {(4, 4, 4, 4, last) for last in (1, 2, 3)}
)
_ISSUED_CARD = pattern(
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


def find_cards(text: Text) -> Iterator[Finding]:
    """Finds payment cards, by Luhn's checksum and either an issuer's prefix or a word such as "card"."""
    if text.digits < 12:
        return
    for match in _UNBROKEN.finditer(text.numbers):
        start, end = match.span()
        is_decimal = (start > 1 and text.after(start - 2, _DECIMAL)) or text.after(end - 1, _DECIMAL)
        if _is_card(text, start, end) and not is_decimal:
            yield Finding(start, end, SensitiveKind.CARD)
    grouped = [card for match in _GROUPED.finditer(text.numbers) for card in _cards_in_groups(text, match)]
    yield from grouped
    starts = {card.start for card in grouped}
    for match in _ANY_GROUPS.finditer(text.numbers):
        if match.start(1) not in starts and not match[1].isdigit() and _is_card(text, *match.span(1)):
            yield Finding(*match.span(1), SensitiveKind.CARD)


def _cards_in_groups(text: Text, run: re.Match[str]) -> Iterator[Finding]:
    """Finds the cards in a run of groups of digits, which may hold other numbers too."""
    groups = [group.span() for group in _DIGIT_GROUP.finditer(text.numbers, *run.span())]
    index = skipped = 0
    while index + 3 <= len(groups) and skipped <= _MOST_SKIPPED_GROUPS:
        if count := _groups_of_card(text, groups[index : index + 5]):
            yield Finding(groups[index][0], groups[index + count - 1][1], SensitiveKind.CARD)
            index, skipped = index + count, 0
        elif _is_other_number(text, *run.span()):
            return
        else:
            index, skipped = index + 1, skipped + 1


def _groups_of_card(text: Text, groups: list[tuple[int, int]]) -> int:
    """Returns how many of the groups, from the first, make a card number. 0 if they make none."""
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
    digits = _digits_of(text.numbers[start:end])
    if not _passes_luhn(digits) or not digits.strip("0") or _MILLISECONDS.fullmatch(digits):
        return False
    if text.before(start, _AFTER_CARD_NAME, 32):
        return True
    if _is_other_number(text, start, end):
        # People write cards in groups, as in "the card for this order: 4111 1111 …", and order numbers whole.
        is_grouped = len(digits) < end - start
        return is_grouped and bool(_ISSUED_CARD.fullmatch(digits) and text.before(start, _NEAR_CARD_NAME))
    return bool(_ISSUED_CARD.fullmatch(digits) or text.before(start, _NEAR_CARD_NAME))


def _passes_luhn(digits: str) -> bool:
    codes = digits.encode()
    return (sum(codes[::-2]) + sum(codes[-2::-2].translate(_DOUBLED)) - ord("0") * len(codes)) % 10 == 0


# IBANs

# The countries, by the length of their IBANs.
_IBAN_COUNTRIES = {
    15: "no",
    16: "be",
    18: "dk fi fk fo gl nl sd",
    19: "mk si",
    20: "at ba ee kz lt lu mn xk",
    21: "ch hr li lv",
    22: "bg bh cr de gb ge ie me rs va",
    23: "ae gi il iq om so tl",
    24: "ad cz es md pk ro sa se sk tn vg",
    25: "ly pt st",
    26: "ir is tr",
    27: "bi dj fr gr it mc mr sm",
    28: "al az by cy do gt hn hu lb ma ni pl sv",
    29: "br eg ps qa ua",
    30: "jo kw mu ye",
    31: "mt sc",
    32: "lc",
    33: "ru",
}
_BY_LENGTH = "|".join(
    rf"{any_of(countries.split())} ?\d\d(?:[ .\n-]{{0,2}}+[a-z\d]){{{length - 4}}}"
    for length, countries in _IBAN_COUNTRIES.items()
)
# A look-ahead, so that a failed candidate does not swallow the start of a real one.
_IBAN = pattern(rf"(?:\b|(?<=iban)|(?<=_))(?=[a-z]{{2}} ?\d\d)(?=({_BY_LENGTH})(?![a-z\d]))")
_SEPARATORS = str.maketrans("", "", " .\n-")
_AS_DIGITS = str.maketrans({letter: str(value) for value, letter in enumerate(ascii_lowercase, 10)})


def find_ibans(text: Text) -> Iterator[Finding]:
    """Finds IBANs, by their country's length and their checksum."""
    if text.digits < 8:
        return
    for match in _IBAN.finditer(text.numbers):
        iban = match[1].translate(_SEPARATORS)
        if int((iban[4:] + iban[:4]).translate(_AS_DIGITS)) % 97 == 1:
            yield Finding(*match.span(1), SensitiveKind.IBAN)


# Identity numbers

_NINE_DIGITS = pattern(
    rf"(?=\d)(?:{_START}|(?<=ssn))(?<!\d[.-])\d{{3}}[ .-]?\d\d[ .-]?\d{{4}}{_END}(?![.-]\d)"
)
_ISSUED_SSN = pattern(
    r"(?<!\d )(?!000|666|9)\d{3} (?!00)\d\d (?!0000)\d{4}(?! \d)"
    r"|(?!000|666|9)\d{3}-(?!00)\d\d-(?!0000)\d{4}"
)
_SSN_NAME = lead_in(
    r"(?:(?<![a-z])(?:ssn|ss ?#|itin|social[ _-]?security|(?:my|his|her) social)|社会?安全?号|社保号)"
    rf"(?: (?:for|of|on) [a-z' ]{{1,20}})?{_LINK}"
)

_CHINESE_ID = pattern(
    rf"{_START}[1-8]\d\d ?\d{{3}}[ -]?(?:19|20)\d\d(?:[ -]?\d\d){{2}}[ -]?\d{{3}}[\dx]{_END}"
)
_OLD_CHINESE_ID = pattern(rf"身份证{_LINK}([1-8]\d{{7}}[01]\d[0-3]\d{{4}}){_END}")

_DOCUMENT_WORDS = word_set("""
    passport passportnumber passportno license licence licensenumber driverslicense driverlicense dl
""")
_DOCUMENT = pattern(
    r"(?:(?<![a-z])(?:passport|driv(?:er'?s?'?|ing)[ _-]?licen[cs]e|licen[cs]e(?=[ _]?(?:number|no\b|#))"
    rf"|dl(?= ?(?:number|no\b|#)))|护照|驾照|驾驶证|通行证)(?:[ _]id)?{_LINK}"
    r"(?<![a-z])((?:[a-z]{1,5}-?|(?!is|no|in|on|to|of|by|at|as)[a-z]{1,2} )?"
    r"\d[a-z\d]{0,19}+(?>-[a-z\d]{1,8}+|\ \d{2,7}+\b){0,4}+)"
)
_YEARS = pattern(r"(?:19|20)\d\d-\d\d(?:-?\d\d)?")


def find_identity_numbers(text: Text) -> Iterator[Finding]:
    """Finds US social security numbers, Chinese ID numbers, and those of passports and driving licences."""
    if text.digits >= 9:
        for match in _NINE_DIGITS.finditer(text.numbers):
            start, end = match.span()
            is_named = text.before(start, _SSN_NAME, 64)
            if is_named or (text.after(start, _ISSUED_SSN) and not _is_other_number(text, start, end)):
                yield Finding(start, end, SensitiveKind.SSN)
    if text.digits >= 15:
        for match in _CHINESE_ID.finditer(text.lower):
            if _is_chinese_id(match[0].replace(" ", "").replace("-", "")):
                yield Finding(*match.span(), SensitiveKind.CHINESE_ID)
        for match in _OLD_CHINESE_ID.finditer(text.lower):
            yield Finding(*match.span(1), SensitiveKind.CHINESE_ID)
    if text.digits >= 4 and (text.chinese or text.has_word(_DOCUMENT_WORDS)):
        for match in _DOCUMENT.finditer(text.lower):
            if len(match[1]) >= 6 and len(_digits_of(match[1])) >= 4 and not _YEARS.fullmatch(match[1]):
                yield Finding(*match.span(1), SensitiveKind.DOCUMENT)


def _is_chinese_id(number: str) -> bool:
    try:
        date.fromisoformat(number[6:14])
    except ValueError:
        return False
    # ISO 7064's weights are powers of two modulo 11, and so are the places of base 13.
    return int(number.replace("x", "a"), 13) % 11 == 1


# Phone numbers

_EXTENSION = r"(?:,? ?(?:x|ext\.?|extension|转|分机)[ :]{0,2}\d{1,6}+)?"
_BEGIN = r"(?=[\d(+])(?:(?<![\w$€£¥￥+])|(?<=tel)|(?<=phone))(?<!\d[.,-])"
_PHONE_RUN = pattern(
    rf"{_BEGIN}((?:\+ ?)?(?:\(\+?\d{{1,5}}\)[ .-]?)?\d++"
    r"(?>[ .-]?\(\d{1,5}\)[ .-]?\d++|(?:[ .-]|(?<=\b0\d\d)/|(?<=\b0\d{3})/)\d++(?![a-wyz]))*+)"
    rf"{_EXTENSION}"
)
_AMERICAN = pattern(
    rf"{_BEGIN}(?:(?:\+|00)?1[ .-]?)?(?!\d00.\d00.\d000)"
    r"(?:\(\d{3}\)[ .-]?\d{3}[ .-]?|\d{3}[ -]\d{3}-|\d{3}\.\d{3}\.|(?<!\d )[2-9]\d\d \d{3} (?!\d{4} \d))"
    rf"\d{{4}}{_EXTENSION}{_END}(?![.-]\d)"
)
_CHINESE_MOBILE = pattern(rf"{_START}(?<!\d[.-])(?:86[ -]?)?1[3-9]\d([ -]?)\d{{4}}\1\d{{4}}{_END}(?![.-]\d)")
_WITH_AREA_CODE = pattern(
    r"0[1-9]\d{0,3}(?:[ ./-]\d{2,8}){1,4}|\(\d{2,5}\) ?\d{3,5}[ -]\d{3,4}|\(0\d+\) ?\d{6,8}"
)
_INTERNATIONAL = pattern(r"\(?\+|00[1-9]\d{0,2}[ -]")
_ENDS = pattern(rf"{_END}(?!,\d{{3}}\b)")
_OTHER_FORM = pattern(
    r"[+-]?\d+\.\d{1,2}|\+?\d{1,3}\.\d{1,9}|(?:19|20)\d\d[ -](?:19|20)\d\d|\d{1,3}(?:\.\d{1,3}){3}"
    r"|\+?[1-9]\d{0,2}(?:[ .]?\d{3}){0,3}[ .]?000[ .]?000"
)
_TIME_OR_AMOUNT = pattern(r"1\d{9}(?:\d{3})?|20\d\d[01]\d[0-3]\d+|\d+0000|\d{1,3}(?:[ .]\d{3})*[ .]000")

_DEVICE = r"(?:tele|cell|mobile|home|work)?phones?|tel|mobile|mob|cell|fax|landline|hotline|whatsapp|msisdn"
_PHONE_LABEL = lead_in(
    rf"(?:(?<![a-z])(?:{_DEVICE}|telefon[eo]?|ph(?=[:.])|(?:contact|callback)(?=[ _]?(?:n|:)))\d?"
    r"(?:'s| \([a-z]{1,8}\))?"
    rf"(?: (?:for|of|at) [a-z' ]{{1,20}}?(?= is|:))?|电话|手机|座机|传真|热线|联系方式|電話|手機){_LINK}"
)
_PHONE_HINT = lead_in(
    r"(?<![a-z])(?:(?:call|dial|text|ring|rang|phon|fax|sms|whatsapp)(?:s|e?d|ing)?"
    r"(?: (?:me|us|him|her|them))?"
    r"|(?:call|dial|text|ring|rang|phon|reach|contact|answer(?=ing|s? (?:at|on))|messag|sms|voicemail)"
    r"[a-z]{0,5}(?: [a-z']{1,12}){0,3} (?:at|on|to|from|via)"
    r"(?: (?:my|his|her|this|the)(?: [a-z]{1,12}){1,2})?"
    r"|(?:my|his|her|their|our|your|[a-z]{1,20}'s|new|home|work|office|direct) (?:number|line)"
    rf"|(?:desk|office|home|work)(?=\"?:)){_LINK}|(?:拨打|致电|打给?|联系|回电|我的号码)[我他她]?{_LINK}"
)
_LABEL_AFTER = pattern(
    rf"[ (-]{{1,3}}(?:{_DEVICE}|office|home|work)(?! ?[a-z:])| is (?:my|his|her) (?:{_DEVICE}|number)\b"
)
_LIST_JOINT = pattern(r"[\s\"',;/，、]{0,4}(?:or|and|或者?|和)?[ \"']{0,2}")


def find_phones(text: Text) -> Iterator[Finding]:
    """Finds phone numbers, by a form that little else has or by the words around them."""
    last_end = 0
    for run in _PHONE_RUN.finditer(text.numbers):
        if len(run[1]) < 7:
            continue
        in_list = last_end > 0 and _LIST_JOINT.fullmatch(text.lower, last_end, run.start()) is not None
        if end := _end_of_international(text, run):
            spans = [(run.start(), end)]
        else:
            spans = list(_fixed_length_phones(text, run))
        if not spans and _is_phone(text, run, in_list=in_list):
            spans = [run.span()]
        for start, last_end in spans:
            yield Finding(start, last_end, SensitiveKind.PHONE)


def _fixed_length_phones(text: Text, run: re.Match[str]) -> Iterator[tuple[int, int]]:
    """Finds American and Chinese mobile numbers, whose fixed length tells them from a number beside them."""
    window = run.start(), run.end() + 1
    for match in _AMERICAN.finditer(text.numbers, *window):
        if match.end() <= run.end() and not _is_other_number(text, *match.span()):
            yield match.span()
    for match in _CHINESE_MOBILE.finditer(text.numbers, *window):
        is_likely = text.chinese or match[1] or len(match[0]) == len(text.lower)
        if is_likely and not _is_other_number(text, *match.span()):
            yield match.span()


def _is_phone(text: Text, run: re.Match[str], *, in_list: bool) -> bool:
    number, count = run[1], len(_digits_of(run[1]))
    if not 7 <= count <= 15 or not text.after(run.end(), _ENDS):
        return False
    if text.before(run.start(), _PHONE_LABEL):
        return not _OTHER_FORM.fullmatch(number) or count > 9
    if _OTHER_FORM.fullmatch(number) or _TIME_OR_AMOUNT.fullmatch(number):
        return False
    fewest_digits = 10 if number.startswith("0") else 9
    is_likely = (
        in_list
        or (fewest_digits <= count <= 12 and _WITH_AREA_CODE.fullmatch(number))
        or text.after(run.end(), _LABEL_AFTER)
        or text.before(run.start(), _PHONE_HINT)
    )
    return bool(is_likely) and not _is_other_number(text, *run.span())


def _end_of_international(text: Text, run: re.Match[str]) -> int | None:
    """Returns where the number ends, if it starts with a country's code and has one of its lengths."""
    number = run[1][:32]
    if not _INTERNATIONAL.match(number) or _OTHER_FORM.fullmatch(number):
        return None
    for group in reversed(list(_DIGIT_GROUP.finditer(number))):
        end = run.end() if group.end() == len(run[1]) else run.start() + group.end()
        digits = _digits_of(number[: group.end()].replace("(0)", "")).removeprefix("00")
        if not 8 <= len(digits) <= 15:
            continue
        lengths = _national_lengths()
        fits_a_country = any(len(digits) - size in lengths.get(digits[:size], ()) for size in (1, 2, 3))
        if fits_a_country and text.after(end, _ENDS):
            return None if _is_other_number(text, run.start(), end) else end
    return None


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
