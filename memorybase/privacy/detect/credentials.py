"""Finds credentials and passwords.

Most are known by a label such as "password" and the value after it. So this starts with how to read such a
value, and how to tell a secret from talk about one.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from memorybase.privacy.detect.text import HAN, UNSPACED, Finding, Text, lead_in, pattern, word_set
from memorybase.privacy.sensitivity import SensitiveKind

# An assignment (`"key": `, `KEY=`), or a statement (`key for the shop is`, `密钥是`).
_VERB = (
    r"(?:'s| (?:is|was|will be|would be|should be|remains))(?: (?:now|still|just|actually|currently))?"
    r"(?: (?:set|changed|reset) to)?(?: ?[:,-](?=\s)|:|(?=\s))"
    r"| (?:(?:has been |changed |set |reset )?to|as)(?=\s)"
    r"| ?:| -(?= )| ?(?:就?是|(?:设置?|修?改|重置|换)?[为成]了?) ?:?"
)
_LINK = (
    r"(?:(?:\\?[\"'`]|\*\*)?\]?[ \t]{0,16}+(?:: ?str ?)?(?P<sign>:=|=>|=(?!=)|:(?!:))(?:\*\*(?= ))?"
    rf"|(?: (?:for|to|of|on|at)(?: [\w.'@/-]{{1,40}}+){{1,4}}?)?(?P<verb>{_VERB}))"
    r"(?:[ \t]{1,16}+|(?<=:)\r?\n[ \t]{0,16}+(?=[^\s:]{1,128}+(?:\n|\Z)))?"
)

# Every cue reads its value, so with no bound a text made of cues would take quadratic time.
_LONGEST = 128
_QUOTED = pattern(
    r"\\\"([^\"\\\n\0]{0,512}+)\\\"|\"((?>[^\"\\\n\0]|\\[^\0]){0,512}+)\""
    r"|'([^'\n\0]{0,512}+)'|`([^`\n\0]{0,512}+)`"
)
_BARE = pattern(
    rf"[\"'`]?((?>[^\s\0\\&;\"'<，；。、—…{UNSPACED}]++"
    r"|(?!\\n|&\w{1,32}=|;\w[\w ]{0,31}=|[\"'][,}\]]|</)[\\&;\"'<])++)"
)
_REST = pattern(r"[!#-&(-~]++")
_PLACEHOLDER = pattern(
    r"\$[{(].*|\$[A-Z_]+|\$[a-z_]*(?:pass|pw|key|token|secret)[a-z]*|\{.*\}|\{\{.*|<.*>|<[a-z_-]+"
    r"|%(?:\(\w+\))?s|%\w+%|\[[A-Za-z_]*\]?|[ -/:-@\[-`{-~•●…]+|[xX*.•_-]+"
    r"|(?i:(?:sk-)?(?:your|insert|enter)[_ -][a-z_ -]*(?:key|token|secret|password|here))"
)
_CODE = pattern(
    r"[A-Za-z_][A-Za-z_.]*+[(\[](?:[\"'()\]]|[a-z_]+(?:[),.\]]|$)|$).*"
    r"|(?:self|this|os|process|env|settings|config|args|req|request|user|form|data|secrets|var)\.[\w.]+"
    r"|[A-Za-z_.]*_(?i:password|key|token|secret|pass)|[a-z]+(?:Password|Key|Token|Secret)"
    r"|https?://.*|[~.]?/[a-z.]+/.*"
)

FUNCTION_WORDS = word_set("""
    a an the and or but so if as at by for from in into of off on onto to with without about after before over
    under up down out than then that this these those it its it's is are was were be been being has have had
    do does did not no never always still also too very just only now here there again already yet what which
    who why how when where because since until while i i'm me my mine you your yours he him his she her hers
    we us our they them their can can't cannot could will won't would shall should must may might don't isn't
    please thanks ok okay btw some any all each every both either neither more most less much quite rather
    pretty way somewhere something nothing anything everything like likely
""")
_ORDINARY_WORDS = FUNCTION_WORDS | word_set("""
    wrong right correct incorrect invalid valid weak strong secure insecure safe unsafe short long simple easy
    hard difficult complex good bad fine great poor terrible awful same different new old empty blank null nil
    none true false yes undefined unknown unset set reset sent kept lost gone stolen forgotten hidden written
    given taken known shown broken held built found left made put optional mandatory necessary important
    private public secret sensitive unique random temporary permanent default ready due current case plain
    plaintext str string int bool text bytes varchar type one two three four five six seven eight ten twelve
    twenty enough common similar identical active inactive stale dead part inside behind below above elsewhere
    click enter use see ask check try contact choose change minimum maximum min max n/a tbd todo hash bcrypt
    argon2 argon2id sha256 sha-256 md5 base64 2fa utf-8 key everywhere obvious useless next today tomorrow
    login access log sign get open unlock work protect keep make secretstr await lambda function best better
    worse weaker stronger longer shorter critical essential crucial vital fresh overdue absent present
    garbage trash rubbish lame silly stupid dumb useful handy tricky fake real visible
""")
_DESCRIPTION = pattern(
    r"[A-Za-z][a-z]*(?:[a-z]{2}ed|[a-z]{3}ing|[a-z]{3}ly|[ai]ble)"
    r"|(?:[a-z\d]+-)+(?:[a-z]+ed|sensitive|insensitive|only|free|time|digits?|char[a-z]*|use)"
)


class _Value(NamedTuple):
    """What follows a label, and its span without any quotes."""

    start: int
    end: int
    content: str
    quoted: bool


def _read_value(text: Text, position: int) -> _Value | None:
    """Reads the value at a position. It is None for a placeholder or code: `${KEY}`, `os.environ["KEY"]`."""
    if match := _QUOTED.match(text.plain, position):
        start, end = match.span(match.lastindex or 0)
        content = text.plain[start:end]
        return _Value(start, end, content, True) if content and not _is_placeholder(content) else None
    if not (match := _BARE.match(text.plain, position, position + _LONGEST)) or _is_placeholder(match[1]):
        return None
    content = match[1].rstrip(".,;:?)}\"'`")
    if not content or _is_placeholder(content) or _CODE.fullmatch(content):
        return None
    return _Value(match.start(1), match.start(1) + len(content), content, False)


def _end_of_value(text: Text, value: _Value) -> int:
    """Returns the end of a value, even if it was too long to read whole. The caller must go on from there."""
    if value.quoted or len(value.content) < _LONGEST - 8:
        return value.end
    rest = _REST.match(text.plain, value.end)
    return rest.end() if rest else value.end


def is_ordinary(word: str) -> bool:
    """Tells whether a word is an everyday one, as in "the password is wrong"."""
    word = word.rstrip("!")
    return word.lower() in _ORDINARY_WORDS or _DESCRIPTION.fullmatch(word) is not None


def _is_placeholder(content: str) -> bool:
    return content.endswith(("***", "xxxx")) or _PLACEHOLDER.fullmatch(content) is not None


# API keys, tokens and private keys

_FORMATS = (
    r"sk-(?:(?:ant|proj|svcacct|admin|or)-[\w-]{16,}+|(?=[\w.-]{0,40}[A-Za-z\d]{16})(?=[\w.-]{20})[\w-]++)",
    r"(?:AKIA|ASIA)[A-Z\d]{16}(?![A-Za-z\d])",
    r"gh[pousr]_[A-Za-z\d]{20,}+|github_pat_\w{22,}+|glpat-[\w-]{20,}+",
    r"x(?:ox[abeprs]|app)-[A-Za-z\d-]{10,}+|hooks\.slack\.com/services/[\w/]{20,}+",
    r"AIza[\w-]{30,}+|ya29\.[\w.-]{20,}+|GOCSPX-[\w-]{20,}+",
    r"[sr]k_(?:live|test)_[A-Za-z\d]{10,}+|whsec_[A-Za-z\d]{20,}+",
    r"(?:hf|gsk|npm|r8)_[A-Za-z\d]{30,}+|(?:xai|pplx)-[A-Za-z\d]{32,}+|pypi-AgE[\w-]{30,}+",
    r"SG\.[\w-]{16,64}+\.[\w-]{16,}+|(?:shpat|dop_v1)_[a-f\d]{32,}+|AGE-SECRET-KEY-1[A-Z\d]{40,}+",
    r"m0-[A-Za-z\d]{20}[\w-]*+|mb_[a-fA-F\d]{64}\w*+",
    r"(?<!-)eyJ[\w-]{8,}+(?>\.[\w-]{2,}+){1,4}+",
)
_TOKEN = pattern(rf"(?=[sAgxhyGrwnpSdme])(?:\b|(?<=\\[nrt]))(?:{'|'.join(_FORMATS)})")
# Many tokens go on after their known format ends, in parts that a sign joins.
_NEXT_PART = pattern(r"[-_.:|/+~=]{0,2}+([A-Za-z\d]++)(?:={1,2}+(?![\w\"']))?")
_WORD = pattern(r"[A-Z]?[a-z]+|[A-Z]+")
_LONGEST_WORD = 16
_MAX_WORDS = 4
_TOKEN_WORDS = word_set("""
    sk rk ghp gho ghu ghs ghr pat glpat xoxa xoxb xoxe xoxp xoxr xoxs xapp hooks ya gocspx whsec hf gsk npm r
    xai pplx pypi sg shpat dop secret mb
""")
_TOKEN_MARKS = ("akia", "asia", "aiza", "m0-", "eyj")

_KEY_LABEL = r"[A-Z\d ]{0,24}PRIVATE KEY(?: BLOCK)? ?-{4,5}"
_KEY_BEGIN = pattern(rf"-{{4,5}} ?BEGIN {_KEY_LABEL}")
_KEY_END = pattern(rf"(?>[^-]++|-(?!-{{3,4}} ?(?:BEGIN|END) ))*+-{{4,5}} ?END {_KEY_LABEL}")
_KEY_BODY = pattern(
    r"(?>(?>\s|\\[nr]){0,16}+(?:[A-Za-z\d+/=]{16,}+|(?:Proc-Type|DEK-Info|Version): [\w,.-]{1,80}+))*+"
    r"(?:(?:\r?\n|\\n)[A-Za-z\d+/=]++(?! ))?"
)

_SCHEME = pattern(
    r"(?:bearer|authorization[\"']? ?[:=] ?[\"']?(?:basic|token|apikey))[ :]{1,4}"
    r"((?=[\w.~+/=|:-]{6})[\w.~+/=-]++(?>[|:][\w.~+/=-]++)*+)"
)
_HEADER = lead_in(r"authorization[\"']? ?[:=] ?[\"']?")
_COOKIE = pattern(r"cookie[\"']?: ?[\"']?([\w.-]{1,64}=[\w%.+/=:-]{8,}+(?>; ?[\w.-]{1,64}=[\w%.+/=:-]*+)*+)")
_NAMES = ("key", "token", "secret", "credential", "authorization", "sig=", "signature=")
_PROSE_WORDS = word_set("key token secret bearer")
_NAMED = pattern(
    r"(?P<name>key|token|secret|credentials?|authorization|(?<=[?&])sig(?:nature)?|密钥|秘钥|私钥|令牌)"
    rf"(?:[_-](?:id|base|value))?(?:{_LINK}| (?=[\w\"'`-]{{12}}))"
)
_SECRET_KEY = lead_in(
    r"(?:api|access|secret|private|auth|app|client|master|signing|encryption|account|subscription|licen[cs]e"
    r"|service|admin|session)[ _-]?"
)
_OTHER_KEY = lead_in(
    r"(?:page|next|continuation|cursor|sync|pagination|cache|primary|foreign|partition|sort|idempotency|public"
    r"|publishable|object|s3|row|dedupe?|eos|bos|pad|stop)[ _-]?"
)
_KEY_CHARACTERS = pattern(r"[!-~]+")
_MIXED = pattern(
    r"[A-Za-z]\d+[A-Za-z]|\d[A-Za-z]+\d|[A-Za-z]\d{3}|\d{3}[A-Za-z]|[a-z][A-Z]{2}|(?:[A-Z][a-z]){3}"
)
_RANDOM = pattern(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[\w+=-]{20,}")
_SETTING = pattern(r"[A-Z\d]_KEY")


def find_credentials(text: Text) -> Iterator[Finding]:
    """Finds API keys, tokens and private keys, by their format or by their label."""
    # This rules out plain prose, which is most of what is written.
    if not (text.digits or text.contains(("-", "_", ":", "=", "akia")) or text.has_word(_PROSE_WORDS)):
        return
    plain, lower = text.plain, text.lower
    if text.has_word(_TOKEN_WORDS) or text.contains(_TOKEN_MARKS):
        position = 0
        while token := _TOKEN.search(plain, position):
            position = _end_of_parts(plain, token.end())
            yield Finding(token.start(), position, SensitiveKind.CREDENTIAL)
    if "private key" in lower:
        for begin in _KEY_BEGIN.finditer(plain):
            rest = _KEY_END.match(plain, begin.end()) or _KEY_BODY.match(plain, begin.end())
            if rest and rest[0]:
                yield Finding(begin.start(), rest.end(), SensitiveKind.CREDENTIAL)
    if "bearer" in lower or "authorization" in lower or "cookie" in lower:
        yield from _find_in_headers(text)
    if text.chinese or text.contains(_NAMES):
        position = 0
        while label := _NAMED.search(lower, position):
            position = label.end()
            value = _read_value(text, position)
            if value and _is_secret(text, label, value):
                position = _end_of_value(text, value)
                yield Finding(value.start, position, SensitiveKind.CREDENTIAL)


def _end_of_parts(plain: str, end: int) -> int:
    """Returns the end of a token that has further parts. Words are none: "sk-….Then" only lacks a space."""
    position, words = end, 0
    while words < _MAX_WORDS and (part := _NEXT_PART.match(plain, position)):
        position = part.end()
        if len(part[1]) < _LONGEST_WORD and _WORD.fullmatch(part[1]):
            words += 1
        else:
            end, words = position, 0
    return end


def _find_in_headers(text: Text) -> Iterator[Finding]:
    for match in _SCHEME.finditer(text.lower):
        start = match.start(1)
        token = text.plain[start : match.end()].rstrip(".")
        in_header = text.before(match.start(), _HEADER, 20) or match[0].startswith("a")
        if _read_value(text, start) and (_MIXED.search(token) or (in_header and not is_ordinary(token))):
            yield Finding(start, start + len(token), SensitiveKind.CREDENTIAL)
    for match in _COOKIE.finditer(text.lower):
        yield Finding(*match.span(1), SensitiveKind.CREDENTIAL)


def _is_secret(text: Text, label: re.Match[str], value: _Value) -> bool:
    """Tells whether the value after a label such as "key" looks like a credential."""
    content, name, start = value.content[:48], label["name"], label.start()
    if len(content) < 6 or not _KEY_CHARACTERS.fullmatch(value.content) or text.before(start, _OTHER_KEY, 14):
        return False
    is_named_secret = text.before(start, _SECRET_KEY, 14) is not None
    if name == "key" and not is_named_secret:
        is_setting = start > 1 and _SETTING.match(text.plain, start - 2) and len(content) >= 16
        return bool(_MIXED.search(content) if is_setting else _RANDOM.fullmatch(content))
    if label["sign"] and is_named_secret:
        return not is_ordinary(content)
    if not (label["sign"] or label["verb"]):
        return len(content) >= 12 and _MIXED.search(content) is not None
    if len(content) >= 16 and content.isalnum() and not is_ordinary(content):
        return True
    return _MIXED.search(content) is not None or (name == "secret" and content[-1].isdigit())


# Passwords and PINs

_PASSWORD = pattern(
    r"(?=[p密口])(?:pass(?:word|wd|wort|phrase|code)(?:\d|s(?=\"?:))?|pwd|(?<![a-z])pw|(?<![a-z])(?P<short>pass)|密[码碼]|口令)"
    rf"(?:[_-]?confirm(?:ation)?)?(?:{_LINK}|>| |(?<=[码碼令]))"
)
_NO_VALUE = word_set("required optional string null none hidden redacted")
_PIN_WORDS = word_set("pin pincode cvv cvc otp code")
_PIN = pattern(
    r"(?:(?<![a-z])(?:pin(?:[ _]?(?:code|number)|码)?|cv[vc]2?|otp"
    r"|(?:security|verification|door|gate|alarm|access|unlock|2fa|one-time) code)|验证码|安全码)"
    rf"(?:{_LINK}|[ #]{{0,2}})[\"']?(?P<pin>\d{{3}}[ -]\d{{3}}|\d{{3,8}}|\d(?:[ -]\d){{3,7}})(?!\w|[.,-]\d)"
)
_IN_URL = pattern(r"://[^\s/:@\0]{0,128}+:([^\s/\0\"]{1,256})@(?=[\w\[])")
_IN_CURL = pattern(r" (?:-u|--user) [\"']?[\w.@-]{1,64}+:([^\s\"'\0]{1,256}+)")
_IN_MYSQL = pattern(r" -p[\"']?([^\s\"'\0]{3,256}+)")
_VALUE_FIRST = pattern(
    r"(?<![!-~])([!-~]{6,64}+) (?:is|as) (?:my|the|his|her|our)(?: [a-z]{1,12})? password\b"
)
_IN_CHINESE = pattern(rf"(?:密码|口令|password)(?:是|为|:) ?([{HAN}]{{2,12}}+\d{{0,16}}+)(?![{HAN}])")
_CHINESE_TALK = pattern(
    "[什多啥哪谁吗呢的了不没必错对在空我你他她这那个很太否位]|正确|安全|默认|生日|随机|加密|过期|重要"
)

_PLAIN_WORD = pattern(r"[A-Za-z][a-z']*!?")
_MORE_WORDS = pattern(r"(?> [a-z]{1,20}+){1,11}+(?=[.,;!\"]|\s{0,4}(?:\n|\Z))")
_CLAUSE_END = pattern(
    r"[.,;!)\"'，。]| {0,4}(?:[\r\n\0]|\Z)| (?:and|but|so|if|please|btw|for|now|-)(?![a-z])"
)
_MEASURE = pattern(r"\+?[ -]?(?:char|digit|letter|word|day|week|month|year|bit|byte|time|位|个|天|次)")
_DATE = pattern(r"\d{4}-\d\d-\d\d.*")
_CHANGE = pattern(r"\b(?:chang|set|reset|updat)|--\Z")
_PREFIX = lead_in(r"[a-z]_|(?:user|login)[\w :=/,.@-]{1,40}")


def find_passwords(text: Text) -> Iterator[Finding]:
    """Finds stated passwords and PINs, and those in URLs and command lines."""
    lower = text.lower
    if text.chinese or "pass" in lower or "pwd" in lower or "pw" in text.words:
        position = 0
        while label := _PASSWORD.search(lower, position):
            position = label.end()
            value = _read_value(text, position)
            if value and (end := _end_of_password(text, label, value)):
                position = end
                yield Finding(value.start, end, SensitiveKind.PASSWORD)
        for match in _VALUE_FIRST.finditer(lower):
            if _has_letters_and_digits(match[1]) and not is_ordinary(match[1]):
                yield Finding(*match.span(1), SensitiveKind.PASSWORD)
    if text.digits >= 3 and (text.chinese or text.has_word(_PIN_WORDS)):
        yield from (Finding(*match.span("pin"), SensitiveKind.PASSWORD) for match in _PIN.finditer(lower))
    if "://" in lower:
        yield from _passwords_after_user(text, _IN_URL)
    if "curl" in text.words:
        yield from _passwords_after_user(text, _IN_CURL)
    if "mysql" in text.words:
        yield from _passwords_after_user(text, _IN_MYSQL)
    if text.chinese:
        for match in _IN_CHINESE.finditer(lower):
            if not _CHINESE_TALK.search(match[1]):
                yield Finding(*match.span(1), SensitiveKind.PASSWORD)


def _passwords_after_user(text: Text, form: re.Pattern[str]) -> Iterator[Finding]:
    for match in form.finditer(text.plain):
        if not _is_placeholder(match[1]):
            yield Finding(*match.span(1), SensitiveKind.PASSWORD)


def _end_of_password(text: Text, label: re.Match[str], value: _Value) -> int | None:
    """Returns where the password after this label ends, or None if the value is no password."""
    states_a_value = bool(label["sign"] or label["verb"])
    if label["verb"] in (" to", " as"):
        states_a_value = text.before(label.start(), _CHANGE, 32) is not None
    if label["short"] and not (label["sign"] and text.before(label.start(), _PREFIX)):
        is_password = bool(label["sign"]) and _has_letters_and_digits(value.content)
    elif not states_a_value:
        is_password = _looks_like_password(text, label, value)
    elif value.quoted:
        is_password = value.content.lower() not in _NO_VALUE
    elif _PLAIN_WORD.fullmatch(value.content):
        return _end_of_words(text, label, value)
    else:
        is_password = not _is_description(text, value)
    return _end_of_value(text, value) if is_password else None


def _looks_like_password(text: Text, label: re.Match[str], value: _Value) -> bool:
    """Tells by its look alone whether a value is a password, as in "log in with password hunter2"."""
    content = value.content
    if label["verb"] or len(content) < 4 or _is_description(text, value):
        return False
    if content.isdigit():
        return len(content) >= 6 or text.chinese
    return _has_letters_and_digits(content) or text.lower.endswith("--", 0, label.start())


def _end_of_words(text: Text, label: re.Match[str], value: _Value) -> int | None:
    """Returns the end of a password that is made of plain words, or None if they are only prose."""
    word = value.content
    if more := text.after(value.end, _MORE_WORDS):
        words = [word.lower(), *more[0].split()]
        ordinary = sum(map(is_ordinary, words))
        max_ordinary = 1 if len(words) > 3 else 0
        if FUNCTION_WORDS.isdisjoint(words) and ordinary <= max_ordinary:
            return more.end()
    if (is_ordinary(word) and not (label["sign"] and word == "secret")) or len(word) < 3:
        return None
    if label["sign"]:
        # `connect(password=password)` passes a variable.
        return None if word == "password" and text.plain.startswith((",", ")"), value.end) else value.end
    return value.end if text.after(value.end, _CLAUSE_END) else None


def _is_description(text: Text, value: _Value) -> bool:
    """Tells whether the value only describes a password, as in "the password is 12 characters"."""
    content = value.content
    is_measure = content.rstrip("+").replace("-", "").isdigit() and text.after(value.end, _MEASURE)
    return len(content) < 3 or is_ordinary(content) or bool(is_measure or _DATE.fullmatch(content))


def _has_letters_and_digits(content: str) -> bool:
    return len(content) >= 6 and any(map(str.isdigit, content)) and any(map(str.isalpha, content))
