"""Email addresses, in any script."""

import re
from collections.abc import Iterator

from memorybase.privacy.detect.findings import Finding
from memorybase.privacy.detect.patterns import UNSPACED, lead_in, word_set
from memorybase.privacy.detect.text import Text
from memorybase.privacy.kinds import Kind

# `\w` leaves out combining accents and the vowel signs of Indian scripts.
_MARK = "\u0300-\u036f\u0900-\u0963\u0970-\u0dff"
_LETTER = rf"(?:[^\W{UNSPACED}]|[{_MARK}])"
_DOMAIN = re.compile(
    rf"(?:@|%40|\[at\] ?|\(at\) ?)(?:(?>{_LETTER}|-){{1,63}}+(?:\.| ?[\[(]dot[\])] ?)){{1,8}}"
    rf"(?P<top>xn--[a-z0-9-]{{1,59}}|(?>[^\W\d_{UNSPACED}]|[{_MARK}]){{2,24}}+)"
    r"|@(?:[\w-]{1,63}+\.){1,4}(?:中国|中國|公司|网络|广告|香港|台灣|한국|みんな|ไทย|(?:com|net|org|cn|jp|kr)(?![a-z]))"
)
# Read backwards from the @, so that a long word is not tried from each of its letters.
_NAME_BACKWARDS = re.compile(
    rf"(?>{_LETTER}|[%+-]|[.'](?={_LETTER})|\.(?=\.{_LETTER})){{1,128}}+"
    rf"|(?P<unspaced>(?>(?![是为给到至箱件址系])[{UNSPACED}]){{1,16}}+)|\"[^\"\n\0]{{1,64}}\"(?![:,])"
)
_FILE_TYPES = word_set("png jpg jpeg gif svg webp js ts css json txt pdf html yaml yml tgz service dot")
_COMMON_TOPS = word_set("com net org edu gov cn hk tw jp kr")
_URL_USER = lead_in(r"://[^\s/:@]{0,64}:[^\s/]{0,128}")


def find(text: Text) -> Iterator[Finding]:
    lower = text.lower
    if not ("@" in lower or "%40" in lower or "[at]" in lower or "(at)" in lower):
        return
    for domain in _DOMAIN.finditer(lower):
        if (start := _start_of_name(text, domain)) is not None:
            yield Finding(start, domain.end(), Kind.EMAIL)


def _start_of_name(text: Text, domain: re.Match[str]) -> int | None:
    end = domain.start()
    if domain[0][0] in "[(" and text.lower.endswith(" ", 0, end):
        end -= 1
    name = _NAME_BACKWARDS.match(text.lower[max(end - 128, 0) : end][::-1])
    if not name or domain["top"] in _FILE_TYPES or name[0][::-1] == "git":
        return None
    # In 谢谢@ada.lee the @ mentions someone.
    if name["unspaced"] and domain["top"] and domain["top"] not in _COMMON_TOPS:
        return None
    start = end - name.end()
    is_password_and_host = text.lower.find("://", max(end - 196, 0), end) >= 0 and text.before(
        end, _URL_USER, 196
    )
    return None if is_password_and_host else start
