"""The claims in an English clause, once it is in the first person and has lost its articles."""

import re
from dataclasses import dataclass, replace
from itertools import takewhile

from strategies.statements import places
from strategies.statements.shapes import HOME, Claim
from strategies.statements.wording import is_negation, is_number

WHEN = r"(?:last|this) (?:week|weekend|month|year|spring|summer|autumn|fall|winter)|yesterday|today|recently"
_SINCE = re.compile(
    rf"\b(?:{WHEN}|(?:\d+ |few |a few |couple of )?(?:days?|weeks?|months?) ago|since \w+|for \w+ years|again)\b"
)
_HEDGE = re.compile(
    r"\b(?:too|also|as well|part|half|during|weekends?|weekdays|\w+days|in (?:summer|winter)s?|temporar\w+|or|if"
    r"|when|while|until|unless|next|tomorrow|soon|maybe|might|perhaps|probably|sometimes|years? ago|as child"
    r"|(?<!since )(?:19|20)\d\d|for (?:\w+ )?(?:days?|weeks?|months?|summer|winter|semester|conference|holiday)"
    r"|but|then|before|kidding|joking|dreams?|game|novel|story|on side|volunteer\w*|freelanc\w+|not)\b|^and\b|^'s|\?"
)
_FLEETING = re.compile(
    r"\b(?:today|tonight|yesterday|tomorrow|yet|this|that|it|them|him|her|here|there|you)\b|\?"
)
_JUST = r"(?:have )?(?:(?:just|recently|finally) )?"
_MOVES = {
    HOME: rf"(?:i|we) {_JUST}(?:moved|relocated)(?: back| house)?(?: from (?:\S+ ){{1,3}}?)? ?to ",
    "employer": rf"i {_JUST}(?:(?:started|began|got|took|accepted|switched to) (?:working|work|(?:my )?(?:new )?job)"
    r"|changed jobs? and work) (?:at|for|with) |my new (?:job is at|employer is) ",
    "name": rf"i {_JUST}changed my name to ",
}
_HOLDS = {
    HOME: r"(?:i|we) (?:live|reside|(?:am|are) (?:living|based)|have (?:lived|been living)) in "
    r"|my home is (?:in )?",
    "employer": r"i (?:work|am working|am employed|have been working|am(?: \w+){0,2} \w+(?:er|or|ist|ant|yst|ian"
    r"|nurse)) (?:at|for|by) |my employer is |my job is at ",
    "name": r"my name is |i am called ",
    "nickname": r"call me ",
}
_ENDS = {
    HOME: rf"(?:i|we) (?:do not live in|{_JUST}moved (?:away from|out of)) ",
    "employer": rf"i (?:do not work (?:at|for)|{_JUST}(?:left|quit|resigned from)(?: my job at)?) ",
}
_MAYBE = {
    HOME: r"(?:i|we) (?:(?:am|are) (?:moving|relocating) to|will (?:move|be moving) to|also live in) ",
    "employer": rf"i (?:{_JUST}(?:joined|started at)|am (?:joining|starting at)|also work (?:at|for)) ",
}
_USED_TO = {HOME: r"(?:i|we) used to live in ", "employer": r"i used to work (?:at|for) "}
_MENTIONS = {
    HOME: re.compile(r"\b(?:i|you|user(?: who)?) (?:lives?|(?:am|are|is) (?:based|living)) in (?:the )?"),
    "employer": re.compile(r"\b(?:i|you|user(?: who)?) works? (?:at|for) (?:the )?"),
}
_NAMED = [
    (re.compile(pattern), replace(claim, topic=topic))
    for patterns, claim in (
        (_MOVES, Claim("", moved=True)),
        (_HOLDS, Claim("")),
        (_ENDS, Claim("", affirmed=False)),
        (_MAYBE, Claim("", firm=False, moved=True)),
        (_USED_TO, Claim("", affirmed=False, firm=False)),
    )
    for topic, pattern in patterns.items()
]
_SAYS_MORE = re.compile(r" from |^we |^i am (?!working|employed|living|based|called)")
_NO_NAME = re.compile(
    r"\w+day|january|february|december|tomorrow|tonight|later|back|asap|home|night|noon|my|me|myself|his|her|their|our"
    r"|it|this|that|not|in|at|on|as|for|with|and|but|from|since|last|to|too|when|if|fear|pain|peace|town|free|fun"
)
_SINGLE = "email|phone number|mobile number|home address|address|time zone|timezone|birthday|job title|surname|last name"
_OWN = re.compile(
    rf"my (?:new |current )?(favourite \w+(?: \w+){{0,2}}?|preferred \w+(?: \w+)?|{_SINGLE})(?: address)? "
    r"(is|are|has changed to|changed to) (not |no longer )?(.+)"
)
_TASTE = re.compile(r"i (like|hate|do not like|do not love|used to (?:like|love)|have stopped liking) (.+)")
_RANKING = re.compile(r"i prefer (?!to )(.{1,60}) to (.+)")
_GIVEN_UP = re.compile(rf"i {_JUST}(?:stopped|quit|gave up|given up) (\w+?)(?:ing)\b(.*)")
_SWITCH = re.compile(rf"(i|we) {_JUST}(?:switched|moved|migrated) from (.{{1,40}}?) to ")
_DOUBTFUL = re.compile(
    r"(?P<topic>i drive|i prefer(?= \w+ (?P<noun>\w+)$)|i report to|i study at) (?P<value>.+)"
    r"|(?P<diet>i am) (?P<kind>vegan|vegetarian|pescatarian)$|i am (?P<status>single|married|divorced|engaged)$"
)
_RELATIVE = re.compile(r"(my \w+) (?:lives in|(?:has )?(?:just )?moved to) (.+)")
_STATES = re.compile(r"is|are|am|have|has|costs?|weighs?|earns?|starts?|wakes?|takes?|runs?|needs?|meets?")
_PAST = re.compile(r"\b(?:did|was|were|had|will|would|could|might)\b")
_MOST_ASIDES = 3
_LONGEST_VALUE = 6


@dataclass(frozen=True)
class Said:
    """`casual` text has no capitals to tell names by. `changed` is set by words such as "now"."""

    line: str
    names: set[str]
    casual: bool = False
    changed: bool = False


@dataclass(frozen=True)
class Short:
    """The one way that we word a claim. It is `whole` if the clause says nothing more."""

    gist: str
    whole: bool


def _name_in(rest: str, said: Said) -> tuple[str, str]:
    """The name that `rest` starts with, and the words after it."""
    words = rest.split()
    if said.casual or (words and words[0] not in said.names and places.size_of(rest)):
        name = list(takewhile(lambda word: not _NO_NAME.fullmatch(word), words[:2]))
    else:
        name = list(takewhile(lambda word: word in said.names or word in ("of", "de"), words))
    if not name or _NO_NAME.fullmatch(name[0]):
        return "", rest
    return " ".join(name), " ".join(words[len(name) :])


def _named(said: Said) -> tuple[Claim, Short | None] | None:
    for pattern, claim in _NAMED:
        if not (found := pattern.match(said.line)):
            continue
        name, tail = _name_in(said.line[found.end() :], said)
        if not name:
            continue
        unsure = said.casual and claim.topic == HOME and not places.size_of(name)
        firm = claim.firm and not unsure and not _HEDGE.search(tail)
        asides = _SINCE.sub("", tail).split()
        plain = len(asides) <= _MOST_ASIDES and not any(w in said.names or is_number(w) for w in asides)
        value = places.usual_name(name) if claim.topic == HOME else name
        claim = replace(claim, value=value, firm=firm, plain=plain)
        whole = not tail and not _SAYS_MORE.search(found[0])
        return claim, Short(f"{claim.topic}={value}", whole) if firm and claim.affirmed else None
    return None


def _own(said: Said) -> list[Claim]:
    if not (found := _OWN.fullmatch(said.line)):
        return []
    topic, verb, denied, value = found.groups()
    words = value.split()
    # "My email is down" and "my favourite cafe is closed" say how a thing is, not which it is.
    names_one = (
        any(is_number(word) or "@" in word or word in said.names for word in words)
        if re.fullmatch(_SINGLE, topic)
        else bool(said.names & set(words))
        or not re.search(r"(?:\w\w\wed|\w\wing)\b|^(?:in|on|at|out|too) ", value)
    )
    if not names_one:
        return []
    short = len(words) <= _LONGEST_VALUE
    firm = verb != "are" and not _HEDGE.search(value.replace(" 20", "").replace(" 19", ""))
    return [Claim(topic.replace("timezone", "time zone"), value, affirmed=not denied, firm=firm, plain=short)]


def _tastes(said: Said) -> list[Claim]:
    if found := _RANKING.fullmatch(said.line):
        return [Claim(f"ranks {sorted(found.groups())}", found[1])]
    if (found := _TASTE.fullmatch(said.line)) and not _FLEETING.search(found[2]):
        firm = "love" not in found[1] and "used" not in found[1]
        return [Claim(f"likes {_singular(found[2])}", affirmed=found[1] == "like", firm=firm)]
    return []


def _singular(words: str) -> str:
    return " ".join(word.removesuffix("s") for word in words.split())


def _stem(line: str) -> str:
    """Loose enough for "smoking" to meet "smoke", which is safe for a topic and would not be for a gist."""
    return " ".join(re.sub(r"(.)\1$", r"\1", word.rstrip("es")) for word in line.split())


def _yes_or_no(said: Said) -> list[Claim]:
    """Any statement is at odds with its own denial."""
    if found := _GIVEN_UP.fullmatch(said.line):
        return [Claim(_stem(f"i {found[1]}{_SINCE.sub('', found[2])}"), affirmed=False)]
    if found := _SWITCH.match(said.line):
        return [Claim(_stem(f"{found[1]} use {found[2]}"), affirmed=False, firm=False)]
    words = said.line.replace("cannot", "can not").replace("no longer", "not").split()
    denials = sum(map(is_negation, words))
    rest = " ".join(word for word in words if not is_negation(word) and word not in ("do", "does", "always"))
    if denials > 1 or _FLEETING.search(rest):
        return []
    return [Claim(_stem(rest), affirmed=not denials, firm=words[0] == "i" and not _PAST.search(rest))]


def _doubts(said: Said) -> list[Claim]:
    """What usually has one value, though not surely."""
    if found := _RELATIVE.fullmatch(said.line):
        return [Claim(f"{found[1]} lives", found[2], firm=False)]
    if found := _DOUBTFUL.match(said.line):
        topic = (
            f"{found['topic']} {found['noun']}" if found["topic"] else "diet" if found["diet"] else "status"
        )
        value = found["value"] or found["kind"] or found["status"]
        return [Claim(topic, value, firm=bool(found["noun"]) and said.changed)]
    words = said.line.split()
    verb = next((at for at, word in enumerate(words) if _STATES.fullmatch(word)), len(words))
    by_name = words[verb : verb + 1] in (["is"], ["are"])
    values = [word for word in words[verb:] if is_number(word) or (by_name and word in said.names)]
    if not values or any(map(is_negation, words)):
        return []
    frame = [*words[:verb], *(word.removesuffix("s") for word in words[verb:] if word not in values)]
    return [Claim(f"frame {' '.join(frame)}", " ".join(values), firm=False)]


def claims_of(said: Said) -> tuple[list[Claim], Short | None]:
    if named := _named(said):
        return [named[0]], named[1]
    if claims := _own(said) or _tastes(said):
        return claims, None
    return [*_yes_or_no(said), *_doubts(said)], None


def mentioned(said: Said, *, by_assistant: bool) -> list[Claim]:
    """A home or an employer that is named on the way to saying something else, as summaries do."""
    claims = []
    for topic, pattern in _MENTIONS.items():
        found = pattern.search(said.line)
        if not found or by_assistant != found[0].startswith("you "):
            continue
        if name := _name_in(said.line[found.end() :], said)[0]:
            claims.append(Claim(topic, places.usual_name(name) if topic == HOME else name, firm=False))
    return claims
