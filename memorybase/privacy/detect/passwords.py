"""Stated passwords and PINs."""

import re
from collections.abc import Iterator

from memorybase.privacy.detect.findings import Finding
from memorybase.privacy.detect.patterns import HAN, lead_in, pattern, word_set
from memorybase.privacy.detect.text import Text
from memorybase.privacy.detect.values import (
    FUNCTION_WORDS,
    LINK,
    Value,
    end_of,
    is_ordinary,
    is_stand_in,
    read_value,
)
from memorybase.privacy.kinds import Kind

_PASSWORD = pattern(
    r"(?=[p密口])(?:pass(?:word|wd|wort|phrase|code)(?:\d|s(?=\"?:))?|pwd|(?<![a-z])pw|(?<![a-z])(?P<short>pass)|密[码碼]|口令)"
    rf"(?:[_-]?confirm(?:ation)?)?(?:{LINK}|>| |(?<=[码碼令]))"
)
_NO_VALUE = word_set("required optional string null none hidden redacted")
_PIN_WORDS = word_set("pin pincode cvv cvc otp code")
_PIN = pattern(
    r"(?:(?<![a-z])(?:pin(?:[ _]?(?:code|number)|码)?|cv[vc]2?|otp"
    r"|(?:security|verification|door|gate|alarm|access|unlock|2fa|one-time) code)|验证码|安全码)"
    rf"(?:{LINK}|[ #]{{0,2}})[\"']?(?P<pin>\d{{3}}[ -]\d{{3}}|\d{{3,8}}|\d(?:[ -]\d){{3,7}})(?!\w|[.,-]\d)"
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


def find(text: Text) -> Iterator[Finding]:
    lower = text.lower
    if text.chinese or "pass" in lower or "pwd" in lower or "pw" in text.words:
        yield from _stated(text)
        yield from _named_after(text)
    if text.digits >= 3 and (text.chinese or text.has_word(_PIN_WORDS)):
        yield from (Finding(*match.span("pin"), Kind.PASSWORD) for match in _PIN.finditer(lower))
    if "://" in lower:
        yield from _after_user(text, _IN_URL)
    if "curl" in text.words:
        yield from _after_user(text, _IN_CURL)
    if "mysql" in text.words:
        yield from _after_user(text, _IN_MYSQL)
    if text.chinese:
        matches = _IN_CHINESE.finditer(lower)
        yield from (Finding(*m.span(1), Kind.PASSWORD) for m in matches if not _CHINESE_TALK.search(m[1]))


def _after_user(text: Text, form: re.Pattern[str]) -> Iterator[Finding]:
    for match in form.finditer(text.plain):
        if not is_stand_in(match[1]):
            yield Finding(*match.span(1), Kind.PASSWORD)


def _stated(text: Text) -> Iterator[Finding]:
    position = 0
    while label := _PASSWORD.search(text.lower, position):
        position = label.end()
        value = read_value(text, position)
        if value and (end := _end_of_password(text, label, value)):
            position = end
            yield Finding(value.start, end, Kind.PASSWORD)


def _named_after(text: Text) -> Iterator[Finding]:
    for match in _VALUE_FIRST.finditer(text.lower):
        if _has_letters_and_digits(match[1]) and not is_ordinary(match[1]):
            yield Finding(*match.span(1), Kind.PASSWORD)


def _end_of_password(text: Text, label: re.Match[str], value: Value) -> int | None:
    if label["short"] and not (label["sign"] and text.before(label.start(), _PREFIX)):
        is_password = bool(label["sign"]) and _has_letters_and_digits(value.content)
    elif not _states_a_value(text, label):
        is_password = _stands_alone(text, label, value)
    elif value.quoted:
        is_password = value.content.lower() not in _NO_VALUE
    elif _PLAIN_WORD.fullmatch(value.content):
        return _end_of_words(text, label, value)
    else:
        is_password = not _is_talk(text, value)
    return end_of(text, value) if is_password else None


def _states_a_value(text: Text, label: re.Match[str]) -> bool:
    if label["verb"] in (" to", " as"):
        return text.before(label.start(), _CHANGE, 32) is not None
    return bool(label["sign"] or label["verb"])


def _stands_alone(text: Text, label: re.Match[str], value: Value) -> bool:
    """As in "log in with password hunter2", where only the value's look shows what it is."""
    content = value.content
    if label["verb"] or len(content) < 4 or _is_talk(text, value):
        return False
    if content.isdigit():
        return len(content) >= 6 or text.chinese
    return _has_letters_and_digits(content) or text.lower.endswith("--", 0, label.start())


def _end_of_words(text: Text, label: re.Match[str], value: Value) -> int | None:
    word = value.content
    if more := text.after(value.end, _MORE_WORDS):
        words = [word.lower(), *more[0].split()]
        ordinary = sum(map(is_ordinary, words))
        if FUNCTION_WORDS.isdisjoint(words) and ordinary <= (len(words) > 3):
            return more.end()
    if (is_ordinary(word) and not (label["sign"] and word == "secret")) or len(word) < 3:
        return None
    if label["sign"]:
        # `connect(password=password)` passes a variable.
        return None if word == "password" and text.plain.startswith((",", ")"), value.end) else value.end
    return value.end if text.after(value.end, _CLAUSE_END) else None


def _is_talk(text: Text, value: Value) -> bool:
    content = value.content
    is_measure = content.rstrip("+").replace("-", "").isdigit() and text.after(value.end, _MEASURE)
    return len(content) < 3 or is_ordinary(content) or bool(is_measure or _DATE.fullmatch(content))


def _has_letters_and_digits(content: str) -> bool:
    return len(content) >= 6 and any(map(str.isdigit, content)) and any(map(str.isalpha, content))
