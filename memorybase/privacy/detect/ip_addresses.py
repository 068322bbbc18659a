"""IPv4 and IPv6 addresses, except those that are the same on every machine."""

import re
from collections.abc import Iterator
from ipaddress import IPv6Address

from memorybase.privacy.detect.findings import Finding
from memorybase.privacy.detect.patterns import lead_in, pattern
from memorybase.privacy.detect.text import Text
from memorybase.privacy.kinds import Kind

_OCTET = r"(?:25[0-5]|2[0-4]\d|[01]?\d?\d)"
_V4 = pattern(rf"(?=\d)(?:\b|(?<=ip))(?<!\d\.)(?:{_OCTET}\.){{3}}{_OCTET}(?!\w|\.\d)")
_V6 = pattern(
    r"(?<!\w)(?<!\b[\da-f]{2}:)(?:[\da-f]{1,4}+(?=:)|(?=::))"
    r"(?>::?[\da-f]{1,4}+(?![g-z_])|::){1,7}+(?:\.\d{1,3}){0,3}(?!\w)"
)
_NOBODYS = ("0.", "127.", "255.")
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


def find(text: Text) -> Iterator[Finding]:
    if text.digits >= 4 and text.lower.count(".") >= 3:
        for match in _V4.finditer(text.lower):
            if _is_v4(text, match):
                yield Finding(*match.span(), Kind.IP_ADDRESS)
    if text.digits and ("::" in text.lower or text.lower.count(":") >= 7):
        for match in _V6.finditer(text.lower):
            if _is_v6(text, match):
                yield Finding(*match.span(), Kind.IP_ADDRESS)


def _is_v4(text: Text, match: re.Match[str]) -> bool:
    if match[0].startswith(_NOBODYS) or text.before(match.start(), _VERSION, 36):
        return False
    return not _VERSION_FORM.fullmatch(match[0]) or bool(text.before(match.start(), _NETWORK))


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
