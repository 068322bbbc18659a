"""Dates that are said to be someone's birth date."""

from collections.abc import Iterator

from memorybase.privacy.detect.findings import Finding
from memorybase.privacy.detect.patterns import lead_in, pattern, word_set
from memorybase.privacy.detect.text import Text
from memorybase.privacy.kinds import Kind

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)(?![a-z])"
)
_DAY = (
    r"(?:[0-3]?\d(?:st|nd|rd|th)?|(?:(?:twenty|thirty)[ -])?"
    r"(?:first|second|third|(?:four|fif|six|seven|eigh|nin)th)"
    r"|(?:ten|eleven|twelf|(?:thir|four|fif|six|seven|eigh|nine)teen|twentie|thirtie)th)"
)
_YEAR = r"(?:19|20)\d\d"
_CHINESE_NUMBER = "[一二三四五六七八九十廿初正腊]{1,3}"
_DATE = (
    rf"(?P<date>\d{{4}}[./-]\d\d?[./-]\d\d?(?:t[\d:.]{{5,15}}z?)?|\d\d?[./-]\d\d?[./-](?:\d{{4}}|\d\d)"
    rf"|{_DAY}(?: of |[ -])?{_MONTH}(?:\.?,?[ -]?{_YEAR}|-\d\d)?|{_MONTH}\.? (?:the )?{_DAY}(?:,? {_YEAR})?"
    rf"|{_MONTH}(?:,| of)? {_YEAR}|{_YEAR}[01]\d[0-3]\d|\d\d?/\d\d?|[01]\d-[0-3]\d"
    rf"|(?:(?:\d{{2,4}}|[〇零一二三四五六七八九]{{4}}) ?年 ?)?(?:\d\d?|{_CHINESE_NUMBER}) ?月"
    rf"(?: ?(?:\d\d?|{_CHINESE_NUMBER}) ?[日号]?)?|{_YEAR}年?)(?![a-z\d])"
)
_WORDS = word_set("born birth birthday birthdate bday dob dateofbirth")
_LABEL_FIRST = pattern(
    r"(?:(?<![a-z])(?:born(?: (?:in|at) [a-z ,.'-]{2,40}? on)?|birth[ _-]?(?:day|date|year)"
    r"|b-?day|dob|d\.o\.b|(?:date|year)[ _-]?of[ _-]?birth)(?: (?:of|for) [a-z' ]{1,24}?(?= is|:))?"
    r"|生日|出生(?:日期|年月日?|时间)?|生于)"
    r"(?:[\s\"':=,.(*\\-]|is|was|falls|on|in|the|(?:mon|tues|wednes|thurs|fri|satur|sun)day"
    r"|[是为在于]|[农阳公阴]历)"
    rf"{{0,12}}?{_DATE}"
)
_DATE_FIRST = pattern(
    rf"(?<![a-z\d]){_DATE}(?: is (?:my|his|her|[a-z]{{1,20}}'s) (?:birthday|birth date|date of birth)"
    rf"| ?出生|生的?(?![^\s，。,.])|是[我他她]的?生日)"
)
_NOT_A_PERSON = lead_in(r"\b(?:company|idea|project|brand|band|startup|business|product|it)(?: was |'s )")


def find(text: Text) -> Iterator[Finding]:
    if text.has_word(_WORDS) or "d.o.b" in text.lower or (text.chinese and "生" in text.lower):
        for form in (_LABEL_FIRST, _DATE_FIRST):
            for match in form.finditer(text.lower):
                if not text.before(match.start(), _NOT_A_PERSON, 16):
                    yield Finding(*match.span("date"), Kind.BIRTH_DATE)
