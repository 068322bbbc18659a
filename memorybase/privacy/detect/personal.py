"""Finds personal details: email addresses, IP addresses, home addresses and birth dates."""

import re
from collections.abc import Iterator
from ipaddress import IPv6Address

from memorybase.privacy.detect.text import HAN, UNSPACED, Finding, Text, any_of, lead_in, pattern, word_set
from memorybase.privacy.sensitivity import SensitiveKind

# Email addresses

# `\w` leaves out combining accents and the vowel signs of Indian scripts.
_COMBINING_MARKS = "\u0300-\u036f\u0900-\u0963\u0970-\u0dff"
_EMAIL_LETTER = rf"(?:[^\W{UNSPACED}]|[{_COMBINING_MARKS}])"
_DOMAIN = re.compile(
    rf"(?:@|%40|\[at\] ?|\(at\) ?)(?:(?>{_EMAIL_LETTER}|-){{1,63}}+(?:\.| ?[\[(]dot[\])] ?)){{1,8}}"
    rf"(?P<top>xn--[a-z0-9-]{{1,59}}|(?>[^\W\d_{UNSPACED}]|[{_COMBINING_MARKS}]){{2,24}}+)"
    r"|@(?:[\w-]{1,63}+\.){1,4}(?:中国|中國|公司|网络|广告|香港|台灣|한국|みんな|ไทย|(?:com|net|org|cn|jp|kr)(?![a-z]))"
)
# Read backwards from the @, so that a long word is not tried from each of its letters.
_NAME_BACKWARDS = re.compile(
    rf"(?>{_EMAIL_LETTER}|[%+-]|[.'](?={_EMAIL_LETTER})|\.(?=\.{_EMAIL_LETTER})){{1,128}}+"
    rf"|(?P<unspaced>(?>(?![是为给到至箱件址系])[{UNSPACED}]){{1,16}}+)|\"[^\"\n\0]{{1,64}}\"(?![:,])"
)
_FILE_TYPES = word_set("png jpg jpeg gif svg webp js ts css json txt pdf html yaml yml tgz service dot")
_COMMON_TLDS = word_set("com net org edu gov cn hk tw jp kr")
_URL_USER = lead_in(r"://[^\s/:@]{0,64}:[^\s/]{0,128}")


def find_emails(text: Text) -> Iterator[Finding]:
    """Finds email addresses, in any script."""
    lower = text.lower
    if not ("@" in lower or "%40" in lower or "[at]" in lower or "(at)" in lower):
        return
    for domain in _DOMAIN.finditer(lower):
        if (start := _start_of_name(text, domain)) is not None:
            yield Finding(start, domain.end(), SensitiveKind.EMAIL)


def _start_of_name(text: Text, domain: re.Match[str]) -> int | None:
    """Returns where the address with this domain starts, or None if it is no address."""
    end = domain.start()
    if domain[0][0] in "[(" and text.lower.endswith(" ", 0, end):
        end -= 1
    name = _NAME_BACKWARDS.match(text.lower[max(end - 128, 0) : end][::-1])
    if not name or domain["top"] in _FILE_TYPES or name[0][::-1] == "git":
        return None
    # In 谢谢@ada.lee the @ mentions someone.
    if name["unspaced"] and domain["top"] and domain["top"] not in _COMMON_TLDS:
        return None
    start = end - name.end()
    # In https://ada:secret@example.org, the @ parts a password from a host.
    follows_scheme = text.lower.find("://", max(end - 196, 0), end) >= 0
    if follows_scheme and text.before(end, _URL_USER, 196):
        return None
    return start


# IP addresses

_OCTET = r"(?:25[0-5]|2[0-4]\d|[01]?\d?\d)"
_V4 = pattern(rf"(?=\d)(?:\b|(?<=ip))(?<!\d\.)(?:{_OCTET}\.){{3}}{_OCTET}(?!\w|\.\d)")
_V6 = pattern(
    r"(?<!\w)(?<!\b[\da-f]{2}:)(?:[\da-f]{1,4}+(?=:)|(?=::))"
    r"(?>::?[\da-f]{1,4}+(?![g-z_])|::){1,7}+(?:\.\d{1,3}){0,3}(?!\w)"
)
_NOT_PERSONAL_PREFIXES = ("0.", "127.", "255.")
_VERSION = lead_in(
    r"(?:(?<![a-z])(?:versions?|ver|v|release|build|firmware|patch|section|clause|chapter|oid|sdk|driver)"
    r"|assemblyversion|版本号?)(?:[ \"':=.(]|is|number|是|为){0,6}"
    r"|(?:up|down)grad[a-z]{1,3}(?: [a-z]{1,16})? (?:to|from) |[a-z][=~<>]="
    r"|(?:chrome|firefox|safari|edge?|opr)[/ ]"
)
_NETWORK = pattern(
    r"(?<![a-z])(?:ip|ipv4|addr|host|server|dns|ping|gateway|ssh|connect|proxy|block)|://|@|地址"
)
_VERSION_FORM = pattern(
    r"(?!(\d)(?:\.\1){3})\d\.[12]?\d\.\d\d?\.\d\d?|\d+\.000\.000\.000|\d{1,3}\.\d{3}\.\d{3}\.000"
)
_SLICE = lead_in(r"[\w\])]\[")


def find_ip_addresses(text: Text) -> Iterator[Finding]:
    """Finds IPv4 and IPv6 addresses, except those that are the same on every machine."""
    if text.digits >= 4 and text.lower.count(".") >= 3:
        for match in _V4.finditer(text.lower):
            if match[0].startswith(_NOT_PERSONAL_PREFIXES) or text.before(match.start(), _VERSION, 36):
                continue
            if not _VERSION_FORM.fullmatch(match[0]) or text.before(match.start(), _NETWORK):
                yield Finding(*match.span(), SensitiveKind.IP_ADDRESS)
    if text.digits and ("::" in text.lower or text.lower.count(":") >= 7):
        for match in _V6.finditer(text.lower):
            if _is_v6(text, match):
                yield Finding(*match.span(), SensitiveKind.IP_ADDRESS)


def _is_v6(text: Text, match: re.Match[str]) -> bool:
    address = match[0]
    if "::" not in address and address.count(":") < 6:
        return False
    # Slices, scoped names and key fingerprints are also valid addresses.
    if len(address.lstrip(":").partition(":")[0]) < 3 and max(map(len, address.split(":"))) < 4:
        return False
    if address.replace(":", "").isalpha() or text.before(match.start(), _SLICE, 2):
        return False
    try:
        IPv6Address(address)
    except ValueError:
        return False
    return True


# Home addresses

_HOME_WORDS = word_set("""
    live lives lived living reside resides residing residence moved moving move address addresses homeaddress
    streetaddress addr street home house apartment flat place ship shipped deliver delivered send mail staying
""")
_HOME_CUE = pattern(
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


def find_home_addresses(text: Text) -> Iterator[Finding]:
    """Finds street addresses that are said to be where someone lives or gets their post."""
    if text.digits and text.has_word(_HOME_WORDS):
        for cue in _HOME_CUE.finditer(text.lower):
            address = _ADDRESS.match(text.plain, cue.end())
            if not address and cue["label"]:
                address = _LABELLED.match(text.plain, cue.end())
            if not (address and any(map(str.isdigit, address[0]))):
                continue
            if not text.before(cue.start(), _NOT_A_HOME, 20):
                yield Finding(*address.span(), SensitiveKind.ADDRESS)
    if text.chinese:
        for cue in _CHINESE_CUE.finditer(text.lower):
            address = text.after(cue.end(), _CHINESE_ADDRESS)
            if address and not text.before(cue.start(), _NOT_A_HOME, 6):
                yield Finding(*address.span(), SensitiveKind.ADDRESS)


# Birth dates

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
_BIRTH_WORDS = word_set("born birth birthday birthdate bday dob dateofbirth")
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


def find_birth_dates(text: Text) -> Iterator[Finding]:
    """Finds dates that are said to be someone's birth date."""
    if text.has_word(_BIRTH_WORDS) or "d.o.b" in text.lower or (text.chinese and "生" in text.lower):
        for form in (_LABEL_FIRST, _DATE_FIRST):
            for match in form.finditer(text.lower):
                if not text.before(match.start(), _NOT_A_PERSON, 16):
                    yield Finding(*match.span("date"), SensitiveKind.BIRTH_DATE)
