"""Street addresses that are said to be where someone lives or gets their post."""

import re
from collections.abc import Iterator

from memorybase.privacy.detect.findings import Finding
from memorybase.privacy.detect.patterns import HAN, any_of, lead_in, pattern, word_set
from memorybase.privacy.detect.text import Text
from memorybase.privacy.kinds import Kind

_CUE_WORDS = word_set("""
    live lives lived living reside resides residing residence moved moving move address addresses homeaddress
    streetaddress addr street home house apartment flat place ship shipped deliver delivered send mail staying
""")
_CUE = pattern(
    r"(?<![a-z])(?:(?:liv(?:es?|ed|ing)|resid(?:es?|ing)|staying)(?: [a-z]{1,12}){0,3}? (?:at|on|in)"
    r"|mov(?:ed?|ing)(?: [a-z]{1,12})? (?:in)?to"
    r"|(?:ship|deliver|send|mail)[a-z]{0,3}(?: [a-z]{1,12}){0,4}? to"
    r"|(?:home|house|apartment|flat|place|residence)(?:'s| is)?(?: (?:at|on)|\"?:)|(?:home|residence) is"
    r"|(?P<label>(?:home|street)?addr(?:ess(?:es)?)?(?:[ _]?(?:line)?[ _]?\d)?|street(?=\"?:)))"
    r"(?>[\s\"':=,*\\-]|is|was|are|now|to|with|changed){1,12}+"
)
_NOT_A_HOME = lead_in(
    r"(?:office|company|business|work|shop|store|restaurant|hotel|venue|ip|mac|e-?mail|web|memory|wallet|server"
    r"|headquarters)(?:'s)?(?: has| is)?[ _-]?|(?:公司|餐厅|酒店|办公室?|店|会议|邮箱|ip)的?"
)

_ROADS = word_set("""
    street st road rd avenue ave lane ln drive dr boulevard blvd court ct place pl square sq terrace way close
    crescent circle cir highway hwy parkway pkwy row gardens grove hill mews walk trail alley loop plaza quay
    broadway park
""")
_LETTER = "A-Za-zÀ-ɏ"
_NAME = rf"[A-ZÀ-ÞĀ-ɏ][{_LETTER}'-]{{0,24}}+"
_NUMBER = r"\d{1,6}+[A-Za-z]?(?:[/-]\d{1,5}+)?\b"
_UNIT = r"(?i:(?:apt|apartment|flat|suite|ste|unit|floor|room)\.? #?|#)(?:\d{1,5}[A-Za-z]?|[A-Z]\d{0,4})\b"
_WORD = (
    rf"(?!(?i:and|or|of|in|on|at|to|for|from|with|by|a|the|minutes?|hours?|miles?) )[{_LETTER}\d'.-]{{1,24}}+"
)
_STREET = "|".join(
    (
        rf"(?:{_NUMBER},? ){{1,2}}(?:{_WORD} ){{0,4}}(?i:{any_of(_ROADS)})\b(?: [NS]?[EW]\b| [NS]\b)?",
        rf"(?:{_NUMBER},? )?(?i:rue|avenue|boulevard|via|viale|calle|carrer|avenida|rua|piazza|chemin|ul\.)"
        rf"(?: (?:de|du|des|la|le|del|da|di)){{0,2}}(?: (?:[dl]')?{_NAME}){{1,3}}(?:,? {_NUMBER})?",
        rf"(?:{_NUMBER} )?(?:{_NAME} )?[{_LETTER}-]{{0,30}}"
        r"(?i:stra(?:ss|ß)e|str\.|weg|gasse|platz|allee|straat|laan|gracht|gatan?|vägen|vej|veien|katu)"
        rf" {_NUMBER}",
        rf"(?:{_NUMBER} )?(?i:p\.? ?o\.? box) \d{{1,6}}",
    )
)
_POSTCODE = r"(?:\d{4,6}(?:-\d{4})?|[A-Z]{1,2}\d[A-Z\d]? ?\d[A-Z]{2}|[A-Z]\d[A-Z] ?\d[A-Z]\d)\b"
_TOWN = rf"(?!I\b){_NAME}(?: (?!I\b){_NAME}){{0,2}}"
_REST = (
    rf"(?:\.?,?\s{{1,2}}{_UNIT}){{0,2}}"
    rf"(?:(?:(?<=\b[A-Z][a-z])\.|(?<=Ave)\.)?,\s{{1,2}}(?:{_POSTCODE} )?{_TOWN}(?![:@\w])){{0,3}}"
    rf"(?:,? {_POSTCODE}(?![ -]?\d))?"
)
_ADDRESS = pattern(rf"(?:{_UNIT},? )?(?:{_STREET}){_REST}")
# After the word "address", a number and a name are enough.
_LABELLED = pattern(
    rf"(?:{_NUMBER}(?: {_NUMBER})?(?: {_NAME}){{1,4}}|{_NAME}(?: {_NAME}){{0,2}} {_NUMBER}(?=,)){_REST}"
)

_CHINESE_CUE = pattern(
    r"(?:住在|家住|家在|住址|地址|居住于|现住|[我他她]住|搬到了?|搬去|寄到|送到|寄往)"
    r"(?>[是为在\"': ]|改[成为]){0,6}+"
)
_COUNT = r" ?[a-z\d一二三四五六七八九十-]{1,6} ?"
_CHINESE_ADDRESS = pattern(
    rf"(?:(?![的了是])[{HAN}]){{1,30}}?(?:[路街道巷弄村里苑园]|胡同|小区|公寓|大厦)[东西南北甲乙]?"
    rf"{_COUNT}[号弄栋幢座楼室]"
    rf"(?:[{HAN}]{{0,8}}?{_COUNT}(?:号楼|号院|单元|[号弄栋幢座楼层室])|[院楼]){{0,5}}(?:\d{{3,4}}\b)?"
)


def find(text: Text) -> Iterator[Finding]:
    if text.digits and text.has_word(_CUE_WORDS):
        for cue in _CUE.finditer(text.lower):
            if (address := _address_after(text, cue)) and not text.before(cue.start(), _NOT_A_HOME, 20):
                yield Finding(*address.span(), Kind.ADDRESS)
    if text.chinese:
        for cue in _CHINESE_CUE.finditer(text.lower):
            address = text.after(cue.end(), _CHINESE_ADDRESS)
            if address and not text.before(cue.start(), _NOT_A_HOME, 6):
                yield Finding(*address.span(), Kind.ADDRESS)


def _address_after(text: Text, cue: re.Match[str]) -> re.Match[str] | None:
    address = _ADDRESS.match(text.plain, cue.end())
    if not address and cue["label"]:
        address = _LABELLED.match(text.plain, cue.end())
    return address if address and any(map(str.isdigit, address[0])) else None
