"""Reads the value that follows a word such as "password", and tells a secret from talk about one."""

from typing import NamedTuple

from memorybase.privacy.detect.patterns import UNSPACED, pattern, word_set
from memorybase.privacy.detect.text import Text

# An assignment (`"key": `, `KEY=`), or a statement (`key for the shop is`, `密钥是`).
_VERB = (
    r"(?:'s| (?:is|was|will be|would be|should be|remains))(?: (?:now|still|just|actually|currently))?"
    r"(?: (?:set|changed|reset) to)?(?: ?[:,-](?=\s)|:|(?=\s))"
    r"| (?:(?:has been |changed |set |reset )?to|as)(?=\s)"
    r"| ?:| -(?= )| ?(?:就?是|(?:设置?|修?改|重置|换)?[为成]了?) ?:?"
)
LINK = (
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
_STAND_IN = pattern(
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
ORDINARY_WORDS = FUNCTION_WORDS | word_set("""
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


class Value(NamedTuple):
    start: int
    end: int
    content: str
    quoted: bool


def read_value(text: Text, position: int) -> Value | None:
    """None where there is only a stand-in, such as `${KEY}`, `***` or `os.environ["KEY"]`."""
    if match := _QUOTED.match(text.plain, position):
        start, end = match.span(match.lastindex or 0)
        content = text.plain[start:end]
        return Value(start, end, content, True) if content and not is_stand_in(content) else None
    if not (match := _BARE.match(text.plain, position, position + _LONGEST)) or is_stand_in(match[1]):
        return None
    content = match[1].rstrip(".,;:?)}\"'`")
    if not content or is_stand_in(content) or _CODE.fullmatch(content):
        return None
    return Value(match.start(1), match.start(1) + len(content), content, False)


def end_of(text: Text, value: Value) -> int:
    """Reads to the end of a long value. The caller must go on from there."""
    if value.quoted or len(value.content) < _LONGEST - 8:
        return value.end
    rest = _REST.match(text.plain, value.end)
    return rest.end() if rest else value.end


def is_ordinary(word: str) -> bool:
    word = word.rstrip("!")
    return word.lower() in ORDINARY_WORDS or _DESCRIPTION.fullmatch(word) is not None


def is_stand_in(content: str) -> bool:
    return content.endswith(("***", "xxxx")) or _STAND_IN.fullmatch(content) is not None
