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
    r"(?:like|love|prefer|enjoy|adore|hate|dislike|detest|despise|loathe|abhor|avoid|favou?r|value|prioriti[sz]e"
    r"|refuse|insist|crave|dread|swear|gravitate|lean|tend|stick|steer|opt|thrive|object|oppose|boycott|shun)"
)
_NOT = r"(?:do not|cannot|will not|never|no longer|rarely|seldom|hardly ever)"
_LEANING = (
    r"(?:allergic|intolerant|averse|opposed|against|partial|fond|keen|sensitive|afraid of|scared of|terrified"
    r"|uninterested|obsessed|fascinated|passionate|addicted|hooked|picky|into|big on|a (?:\w+ )?(?:fan|sucker"
    r"|lover|stickler|believer|advocate)|not (?:\w+ )?(?:interested|comfortable|into|keen|fond|big|one for)"
    r"|uncomfortable|not (?:much of )?a (?:\w+ )?(?:fan|person))"
)
_KIN = (
    r"(?:wife|husband|partner|mom|mum|mother|dad|father|parents?|sister|brother|son|daughter|kids?|children|boss"
    r"|friends?|colleagues?|co-?workers?|manager|roommate|flatmate|neighbou?rs?|girlfriend|boyfriend|cousin|aunt"
    r"|uncle|grand\w+|niece|nephew|in-laws?|dog|cat|client|customers?|teacher|doctor|fianc\w+|toddler|family)"
)
_DAY = r"(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day|weekend|weekday|morning|evening|night)"
_PATTERNS = {
    "likes": rf"{_I}{_LIKE}\b",
    "does not": rf"{_I}{_NOT} (?!know|think|understand|remember|wait|believe|see|get|mind|have|find|seem|thank)",
    "does not like": rf"{_I}{_NOT} {_ADVERBS}(?:{_LIKE}|stand|bear|abide|tolerate|handle|stomach|care for|eat"
    r"|drink|wear|consume|touch|watch|use|buy)\b",
    "leans": rf"\b(?:i am|i get|we are|i have been|i have always been) {_ADVERBS}{_LEANING}\b",
    "has a taste": r"\b(?:i have|my|due to) (?:\S+ ){0,7}(?:aversion|preference|allerg\w+|phobia|fear|intolerance"
    r"|dislike|objection|weakness|soft spot|passion|bias|distaste|no interest|sensitivity)\b",
    "restricts": r"\b(?:i|we)(?: can| will| am)? (?:only|exclusively|strictly|always|usually|never|normally"
    r"|typically|generally|mostly|often|rarely|regularly)\b",
    "diet": r"\b(?:i am|i follow|i keep|i eat|as an?|i adhere|i stick) (?:\S+ ){0,4}"
    r"(?:vegan|vegetarian|pescatarian|kosher|halal|keto|diet|\w+-free|teetotal\w*|c[o]?eliac)\b",
    "favourite": r"\bmy (?:\S+ ){0,2}(?:fav\w*|go-to|preferred|thing|cup of tea|jam|ideal|pet peeve)\b",
    "compares": r"\b(?:would rather|rather than|instead of|best (?:when|with|in|through|by)|any day|no-go|dealbreaker)\b",
    "affects me": r"\b(?:makes?|gives?|drives?|puts?|bores?|annoys?|bothers?|stress(?:es)?|freaks?|interests?) me\b"
    r"|\bi find \w+",
    "habit": rf"\b(?:every|each|most) (?:\w+ )?(?:day|week|month|year|time|{_DAY})|\b{_DAY}s\b|\b(?:daily|twice a)\b",
    "standing": r"^(?:please )?(?:always|never|stop|avoid|only|do not ever|call me|address me|refer to me)\b"
    r"|\b(?:from now on|going forward|in (?:the )?future|by default|whenever|when(?:ever)? (?:you|i ask))\b",
    "replies": r"\b(?:answers|replies|responses|explanations|examples|summaries|messages|emails)\b",
    "reacts": rf"\b(?:{_LIKE}|appreciate) (?:it|that|this|you|your|how you|the (?:idea|sound|way you)|these|those)\b",
    "wants": r"\b(?:i|we) (?:would (?:like|love)|want|need|am (?:looking|hoping|trying|searching|in the))\b",
    "needs": r"\b(?:i|and) (?:just )?need (?:an?|some|to (?:buy|find|get|pick))\b|\bin need of\b|\blooking (?:to|for)\b",
    "for now": r"\b(?:today|tonight|right now|now|this (?:time|once|one|morning|evening)|at the moment)\b",
    "supposes": r"^(?:if|suppose|supposing|imagine|pretend|assum\w+|let us say|say|hypothetically|in theory)\b"
    r"|\bif i (?:were|was|had|ever|could|lived|won)\b|\bi wish\b",
    "would": r"\b(?:would(?! (?:rather|like|love|prefer))|might|maybe|perhaps|probably)\b",
    "kin": rf"^(?:my|our|his|her|the) (?:\S+ ){{0,2}}{_KIN}\b|^(?:he|she|they|people|everyone|some|most|many)\b",
    "they like": r"\b(?:likes|loves|prefers|enjoys|hates|dislikes|adores|avoids|swears|refuses|despises)\b",
    "reported": r"\b(?:says|said|thinks|told me|claims|according to|wrote)\b",
    "past": rf"{_I}(?:\w{{2,}}ed|went|got|had|was|were|took|made|saw|met|bought|won|lost|ran|found|left|began|been)\b",
    "dated": r"\b(?:yesterday|ago|recently|lately|tomorrow|(?:last|next) \w+|since|january|february|march|april"
    r"|june|july|august|september|october|november|december|(?:on|by) \w+day)\b",
    "is": rf"{_I}(?:live|work|own|study|teach|manage|run|speak|moved?|an?|from|based|married)\b|\bmy (?:\S+ ){{1,3}}is\b",
    "decides": r"\b(?:decided|agreed|decision|settled on|go(?:ing)? with|chose|let us (?:use|go|switch|stick))\b",
    "me": r"\b(?:i|me|my|mine)\b",
    "my": r"\b(?:my|our)\b",
    "you": r"\b(?:you|your|yours|yourself)\b",
    "number": r"\d",
    "thanks": r"\b(?:thanks?|sorry|congrat\w+|glad|hope|wow|awesome|amazing|great|cool|nice|good luck|cheers)\b",
}
_CUES = {name: re.compile(pattern) for name, pattern in _PATTERNS.items()}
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
_PROPER = re.compile(r"[a-z] (?!I\b)[A-Z]\w")


def spelled_out(text: str) -> str:
    """Lower case, with no contractions."""
    text = text.lower().replace("’", "'")
    for pattern, full in _CONTRACTIONS.items():
        text = pattern.sub(full, text)
    return text


def names_something(text: str) -> bool:
    return bool(_PROPER.search(text))


def cues(text: str) -> list[str]:
    plain = spelled_out(text)
    found = [name for name, pattern in _CUES.items() if pattern.search(plain)]
    size = f"size {len(plain.split()).bit_length()}"
    return [f"<{name}>" for name in (*found, size, *(["proper"] if names_something(text) else []))]


def grams(text: str) -> list[str]:
    tokens = ["0" if token.isdigit() else token for token in _TOKEN.findall(spelled_out(text))]
    pairs = map(" ".join, pairwise(["^", *tokens, "$"]))
    return sorted({*tokens, *pairs})
