"""The wording of an English sentence, as features.

The encoder hears what a sentence is about far better than who says it, of whom, and in what mood.
"""

import re
from itertools import pairwise

_ADVERBS = (
    r"(?:(?:\w+ly|just|also|still|do|much|so|very|quite|rather|kinda|kind of|both|all|always|never) ){0,3}"
)
_I = rf"\b(?:i|we)(?: am| are| have)? {_ADVERBS}"
_LIKE = (
    r"(?:like|love|prefer|enjoy|adore|hate|dislike|detest|despise|loathe|abhor|avoid|favou?r|value"
    r"|prioriti[sz]e|refuse|insist|crave|dread|swear|gravitate|lean|tend|stick|steer|opt|thrive|object"
    r"|oppose|boycott|shun)"
)
_NOT = r"(?:do not|cannot|will not|never|no longer|rarely|seldom|hardly ever)"
_LEANING = (
    r"(?:allergic|intolerant|averse|opposed|against|partial|fond|keen|sensitive|afraid of|scared of|terrified"
    r"|uninterested|obsessed|fascinated|passionate|addicted|hooked|picky|into|big on|a (?:\w+ )?(?:fan|sucker"
    r"|lover|stickler|believer|advocate)|not (?:\w+ )?(?:interested|comfortable|into|keen|fond|big|one for)"
    r"|uncomfortable|not (?:much of )?a (?:\w+ )?(?:fan|person))"
)
_KIN = (
    r"(?:wife|husband|partner|mom|mum|mother|dad|father|parents?|sister|brother|son|daughter|kids?|children"
    r"|boss|friends?|colleagues?|co-?workers?|manager|roommate|flatmate|neighbou?rs?|girlfriend|boyfriend"
    r"|cousin|aunt|uncle|grand\w+|niece|nephew|in-laws?|dog|cat|client|customers?|teacher|doctor|fianc\w+"
    r"|toddler|family)"
)
_DAY = r"(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day|weekend|weekday|morning|evening|night)"
_PATTERNS = {
    "likes": rf"{_I}{_LIKE}\b",
    "does not": rf"{_I}{_NOT} (?!know|live|own|reach|open|log|access|think|understand|remember|wait|believe"
    rf"|see|get|mind|have|find|seem|thank)",
    "does not like": rf"{_I}{_NOT} {_ADVERBS}(?:{_LIKE}|stand|bear|abide|tolerate|handle|stomach|care for|eat"
    r"|drink|wear|consume|touch|watch|use|buy)\b",
    "leans": rf"\b(?:i am|i get|we are|i have been|i have always been) {_ADVERBS}{_LEANING}\b",
    "has a taste": r"\b(?:i have (?:\S+ ){0,7}|(?:my|due to) (?:\S+ ){0,2})(?:aversion|preference|allerg\w+"
    r"|phobia|fear|intolerance|dislike|objection|weakness|soft spot|passion|bias|distaste|no interest"
    r"|sensitivity)\b",
    "restricts": r"\b(?:i|we)(?: can| will| am)? (?:only|exclusively|strictly|always|usually|never|normally"
    r"|typically|generally|mostly|often|rarely|regularly)\b",
    "diet": r"\b(?:i am|i follow|i keep|i eat|as an?|i adhere|i stick) (?!\w+ing )(?:\S+ ){0,4}(?:vegan"
    r"|vegetarian|pescatarian|kosher|halal|keto|diet|(?:gluten|dairy|nut|sugar)-free|teetotal\w*|co?eliac)\b",
    "favourite": r"\bmy (?:[\w-]+ ){0,2}(?:fav\w*|go-to|preferred|thing|cup of tea|jam|ideal|pet peeve)\b",
    "compares": r"\b(?:would rather|rather than|instead of|best (?:when|with|in|through|by)|any day|no-go"
    r"|dealbreaker)\b",
    "affects me": r"\b(?:makes?|gives?|drives?|puts?|bores?|annoys?|bothers?|stress(?:es)?|freaks?"
    r"|interests?) me\b|\bi find \w+",
    "habit": rf"\b(?:every|each|most) (?:\w+ )?(?:day|week|month|year|time|{_DAY})|\b{_DAY}s\b|\b(?:daily"
    rf"|twice a)\b",
    "standing": r"^(?:please )?(?:always|never|stop|avoid|only|do not ever|call me|address me|refer to me)\b"
    r"|\b(?:from now on|going forward|in (?:the )?future|by default|whenever|when(?:ever)? (?:you|i ask))\b",
    "replies": r"\b(?:answers|replies|responses|explanations|examples|summaries|messages|emails)\b",
    "reacts": rf"\b(?:{_LIKE}|appreciate) (?:it|that|this|you|your|how you|the (?:idea|sound|way you)|these"
    rf"|those)\b(?! when)",
    "wants": r"\b(?:i|we) (?:would (?:like|love)|want|need|am (?:looking|hoping|trying|searching|in the))\b",
    "needs": r"\b(?:i|and) (?:just )?need (?:an?|some|to (?:buy|find|get|pick))\b|\bin need of\b"
    r"|\blooking (?:to|for)\b",
    "under way": r"\b(?:i am|we are|i will be) (?:\w+ly )?(?:\w{2,}ing|about to|interested in \w+ing)\b",
    "for now": r"\b(?:today|tonight|right now|for now|this (?:time|once|one|morning|evening)|at the moment)\b"
    # "I love running now" tells of a change that lasts.
    r"|^(?!.*\bi (?:now |do not )?(?:like|love|hate|prefer|enjoy)\b).*\bnow\b",
    "supposes": r"^(?:if|suppose|supposing|imagine|pretend|assum\w+|let us say|say|hypothetically"
    r"|in theory)\b|\bif i (?:were|was|had|ever|could|lived|won)\b|\bi wish\b",
    "would": r"\b(?:would(?! (?:much )?(?:rather|sooner|never|like|love|prefer))|might|maybe|perhaps"
    r"|probably)\b",
    "kin": rf"^(?:my|our|his|her|the) (?:\S+ ){{0,2}}{_KIN}\b|^(?:he|she|they|people|everyone|some|most"
    rf"|many)\b",
    "theirs": r"^(?!.*\b(?:i|me|we|us)\b)(?!please|just|always|never)(?:\S+ ){1,4}(?:cannot|will not"
    r"|does not|would rather|says|(?:always|never|only) \w+s|is (?:\w+ ){0,3}(?:fan|into|allergic|vegan"
    r"|vegetarian|obsessed))\b",
    "to you": r"^(?:you|your|congrat\w+|good luck|happy|hope|sorry|thanks?|let me)\b|\b(?:to|with) you$"
    r"|\b(?:hate|like|prefer not|rather not)(?: to)? (?:bother|ask|say|be a|interrupt|brag|admit|thank|break"
    r"|cut|rush|answer)\b",
    "this talk": r"\b(?:this|that|these|those|your|favou?rite|second|first|last) (?:\w+ )?(?:answer|reply"
    r"|response|idea|suggestion|explanation|joke|version|option|plan|chat|conversation|one)s?\b|\b(?:this"
    r"|that|yours)\W*$|, thanks? (?:you )?for\b",
    "embedded": r"\b(?:like|that|if|whether|what|saying|say|thinks?|her|him|them"
    r"|though) i (?:do not )?(?:like|love|hate|dislike|prefer|enjoy)\b",
    "for good": r"^(?!.*\bi will\b).*\b(?:from now on|going forward|from here on)\b|^(?:please )?(?:always"
    r"|never) (?!mind|a |been|better|good|nice|happy)",
    "would rather": r"\bi would (?:much )?(?:rather|sooner|never)\b",
    "command": r"^(?:please |just |now |kindly )?(?:write|give|find|tell|show|make|list|explain|describe"
    r"|suggest|recommend|help|book|send|create|draft|translate|summari[sz]e|compare|rank|check|fix|add|plan"
    r"|pick|name|put|get|generate)\b",
    "they like": r"\b(?:likes|loves|prefers|enjoys|hates|dislikes|adores|avoids|swears|refuses|despises)\b",
    "someone's": r"^(?:my |our |the )?[\w-]+'s (?:fav|go-to|prefer)",
    "reported": r"\b(?:says|said|thinks|told me|claims|according to|wrote)\b",
    "past": rf"\b(?:i|we) {_ADVERBS}(?:\w{{2,}}[^e\W]ed|went|got|had|was|were|took|made|saw|met|bought|won"
    rf"|lost|ran|found|left|began)\b",
    "dated": r"\b(?:yesterday|ago|recently|lately|tomorrow|(?:last|next) \w+|since|january|february|march"
    r"|april|june|july|august|september|october|november|december|(?:on|by) \w+day)\b",
    "is": rf"{_I}(?:live|work|own|study|teach|manage|run|speak|moved?|from|based|married)\b"
    rf"|\bmy (?:\w+ )?(?:name|address|email|birthday|number|job|age) is\b",
    "describes": rf"{_I}an?\b|\bmy (?:\S+ ){{1,3}}is\b",
    "decides": r"\b(?:decided|agreed|decision|settled on|go(?:ing)? with|chose|let us (?:use|go|switch"
    r"|stick))\b",
    "me": r"\b(?:i|me|my|mine)\b",
    "my": r"\b(?:my|our)\b",
    "you": r"\b(?:you|your|yours|yourself)\b",
    "number": r"\d",
    "thanks": r"\b(?:thanks?|sorry|congrat\w+|glad|hope|wow|awesome|amazing|great|cool|nice|good luck"
    r"|cheers)\b",
}
_CUES = {name: re.compile(pattern) for name, pattern in _PATTERNS.items()}
_OWN_TASTE = frozenset(
    {"likes", "does not like", "leans", "has a taste", "diet", "favourite", "would rather", "for good"}
)
_DOUBT = frozenset(
    {
        "reacts",
        "for now",
        "supposes",
        "would",
        "reported",
        "to you",
        "theirs",
        "past",
        "this talk",
        "embedded",
    }
)
_NOT_PLAIN = _OWN_TASTE | {"supposes", "would", "thanks", "you", "they like", "restricts", "habit", "for now"}
_INTRODUCES = re.compile(r"(?:I['’]m|I am|This is) (?:[A-Z][a-z]+|\d+)\b")
_CONTRACTIONS = {
    re.compile(pattern): full
    for pattern, full in {
        r"\bcan'?t\b|\bcan not\b": "cannot",
        r"\bwon'?t\b": "will not",
        r"\b(do|does|did|is|are|was|would|could|have)n'?t\b": r"\1 not",
        r"\bi'?m\b": "i am",
        r"\bive\b": "i have",
        r"'ve\b": " have",
        r"'re\b": " are",
        r"'ll\b": " will",
        r"'d\b": " would",
        r"\blet'?s\b": "let us",
        r"\b(it|that|he|she|there|here|name)'s\b": r"\1 is",
    }.items()
}
_TOKEN = re.compile(r"[a-z]+|\d+")
_QUOTED = re.compile(r'["“][^"“”]{1,200}["”]')
_PROPER = re.compile(r"[a-z] (?!I\b)[A-Z]\w")


def spelled_out(text: str) -> str:
    """Lower case, with no contractions."""
    text = text.lower().replace("’", "'")
    for pattern, full in _CONTRACTIONS.items():
        text = pattern.sub(full, text)
    return text


def _own_words(text: str) -> str:
    return spelled_out(_QUOTED.sub("quote", text))


def names_something(text: str) -> bool:
    return bool(_PROPER.search(text))


def cues(text: str) -> list[str]:
    plain = _own_words(text)
    found = [name for name, pattern in _CUES.items() if pattern.search(plain)]
    if _OWN_TASTE.intersection(found) and not _DOUBT.intersection(found):
        found.append("plain taste")
    elif _INTRODUCES.match(text) or ("is" in found and _NOT_PLAIN.isdisjoint(found)):
        found.append("plain fact")
    size = f"size {len(plain.split()).bit_length()}"
    return [f"<{name}>" for name in (*found, size, *(["proper"] if names_something(text) else []))]


def grams(text: str) -> list[str]:
    tokens = ["0" if token.isdigit() else token for token in _TOKEN.findall(_own_words(text))]
    pairs = map(" ".join, pairwise(["^", *tokens, "$"]))
    return sorted({*tokens, *pairs})
