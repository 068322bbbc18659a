"""The English claims whose value is a name: a home, an employer, and what someone is called."""

import re
from dataclasses import dataclass, replace
from itertools import takewhile

from strategies.statements import places
from strategies.statements.shapes import EMPLOYER, HOME, Claim
from strategies.statements.wording import is_number

WHEN = r"(?:last|this) (?:week|weekend|month|year|spring|summer|autumn|fall|winter)|yesterday|today|recently"
JUST = r"(?:have )?(?:(?:just|recently|finally) )?"
SINCE = re.compile(
    rf"\b(?:{WHEN}|(?:\d+ |few |a few |couple of )?(?:days?|weeks?|months?) ago|since \w+"
    r"|for \w+ years|again)\b"
)
_FOR_A_WHILE = re.compile(rf"(?<!since )(?<!as of )\b(?:{WHEN})\b")
_HEDGE = re.compile(
    r"\b(?:too|also|as well|part|half|during|weekends?|weekdays|\w+days|in (?:summer|winter)s?|temporar\w+"
    r"|or|if|when|while|until|unless|next|tomorrow|soon|maybe|might|perhaps|probably|sometimes|years? ago"
    r"|as (?:child|teenager|student)|(?<!since )(?:19|20)\d\d|but|then|before|kidding|joking|dreams?|game"
    r"|for (?:\w+ )?(?:days?|weeks?|months?|summer|winter|semester|conference|holiday)|novel|story|on side"
    r"|evenings|nights|second job|volunteer\w*|freelanc\w+|not)\b|^and\b|^'s|\?"
)
# What may follow a name and leave the claim as it is. Any other words may narrow it.
_HARMLESS = re.compile(
    r"$|(?:with|as|near|since|after|to be|to start|for (?:my |our )?(?:new )?(?:work|job|good|love))\b"
    r"|in (?:january|february|march|april|may|june|july|august|september|october|november|december)$"
)
JOBS = (
    "engineer|developer|programmer|designer|manager|director|analyst|scientist|researcher|consultant"
    "|accountant|lawyer|nurse|doctor|teacher|professor|architect|editor|chef|cashier|technician|employee"
)
_MOVES = {
    HOME: rf"(?:i|we) {JUST}(?:moved|relocated)(?: back| house)?(?: from (?:\S+ ){{1,3}}?)? ?to ",
    EMPLOYER: rf"i {JUST}(?:(?:started|began|got|took|accepted) (?:working|work|(?:my )?(?:new )?job)"
    rf"|(?:changed|switched) jobs? and work) (?:at|for|with) |my new (?:job is at|employer is) "
    rf"|i {JUST}joined (?=(?:\S+ ){{1,3}}as (?:\w+ ){{0,2}}(?:{JOBS}))",
    "name": rf"i {JUST}changed my name to ",
}
_HOLDS = {
    HOME: r"(?:i|we) (?:live|reside|(?:am|are) (?:living|based)|have (?:lived|been living)) in "
    r"|my home is (?:in )?",
    EMPLOYER: rf"i (?:work|am working|am employed|have been working|am(?: \w+){{0,2}} (?:{JOBS})) "
    r"(?:at|for|by) |my employer is |my job is at ",
    "name": r"my name is |i am called ",
    "nickname": r"call me ",
}
_ENDS = {
    HOME: rf"(?:i|we) (?:do not live in|{JUST}moved (?:away from|out of)) ",
    EMPLOYER: rf"i (?:do not work (?:at|for)|{JUST}(?:left|quit|resigned from)(?: my job at)?) ",
}
_MAYBE = {
    HOME: r"(?:i|we) (?:(?:am|are) (?:moving|relocating) to|will (?:move|be moving) to|also live in) ",
    EMPLOYER: rf"i (?:{JUST}(?:joined|started at)|am (?:joining|starting at)|also work (?:at|for)) ",
}
_USED_TO = {HOME: r"(?:i|we) used to live in ", EMPLOYER: r"i used to work (?:at|for) "}
_MENTIONS = {
    HOME: re.compile(r"\b(?:i|you|user(?: who)?) (?:lives?|(?:am|are|is) (?:based|living)) in (?:the )?"),
    EMPLOYER: re.compile(r"\b(?:i|you|user(?: who)?) works? (?:at|for) (?:the )?"),
}
_FORMS = [
    (re.compile(pattern), replace(claim, topic=topic))
    for patterns, claim in (
        (_MOVES, Claim("", moved=True)),
        (_HOLDS, Claim("")),
        (_ENDS, Claim("", affirmed=False, moved=True)),
        (_MAYBE, Claim("", firm=False)),
        (_USED_TO, Claim("", affirmed=False, firm=False)),
    )
    for topic, pattern in patterns.items()
]
_SAYS_MORE = re.compile(r" from |^we |^i am (?!working|employed|living|based|called)")
_NO_NAME = re.compile(
    r"\w+day|january|february|december|tomorrow|tonight|later|back|asap|home|night|noon|my|me|myself|his|her"
    r"|their|our|it|this|that|not|in|at|on|as|for|with|and|but|from|since|last|to|too|when|if|fear|pain|peace"
    r"|town|free|fun|christmas|easter|(?:swed|dan|finn|ir|pol|span|turk|engl|brit|scott|jew)ish|\w{3,}nese"
    r"|french|german|dutch|greek|italian|russian|indian|korean|arabic|hebrew"
)
_MOST_ASIDES = 3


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


def is_hedged(words: str) -> bool:
    return bool(_HEDGE.search(words))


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


def _value(topic: str, name: str) -> str:
    return places.usual_name(name) if topic == HOME else name


def named(said: Said) -> tuple[Claim, Short | None] | None:
    for pattern, form in _FORMS:
        if not (found := pattern.match(said.line)):
            continue
        name, tail = _name_in(said.line[found.end() :], said)
        if not name:
            continue
        asides = SINCE.sub("", tail).split()
        # The town of an office goes with the job.
        asides = [] if asides[:1] == ["in"] and said.names.issuperset(asides[1:]) else asides
        guessed = said.casual and not places.size_of(name)
        # A move made "this week" lasts. Being somewhere "this week" does not.
        passing = not form.moved and bool(_FOR_A_WHILE.search(tail))
        settled = not (passing or is_hedged(tail)) and bool(_HARMLESS.match(" ".join(asides)))
        claim = replace(
            form,
            value=_value(form.topic, name),
            firm=form.firm and settled,
            plain=len(asides) <= _MOST_ASIDES and not any(w in said.names or is_number(w) for w in asides),
            moved=form.moved or said.changed,
            vague=guessed and (form.topic == HOME or not (form.moved or said.changed)),
            may_be_person=form.topic == EMPLOYER and found[0].endswith((" for ", " with ")),
        )
        short = Short(f"{claim.topic}={claim.value}", whole=not tail and not _SAYS_MORE.search(found[0]))
        return claim, short if claim.firm and claim.affirmed else None
    return None


def mentioned(said: Said, *, by_assistant: bool) -> list[Claim]:
    """A home or an employer that is named on the way to saying something else, as summaries do."""
    claims = []
    for topic, pattern in _MENTIONS.items():
        found = pattern.search(said.line)
        if not found or by_assistant != found[0].startswith("you "):
            continue
        if name := _name_in(said.line[found.end() :], said)[0]:
            claims.append(Claim(topic, _value(topic, name), firm=False))
    return claims
