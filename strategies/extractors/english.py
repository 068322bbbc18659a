"""Parts what an English sentence states from what it asks."""

import re

from strategies.extractors.kinds import Clause, Kind

_AUXILIARY = r"(?:can|could|would|will|should|shall|do|does|did|is|are|was|were|have|has|am|may)(?:n'?t|'t)?"
_INVERTED = rf"{_AUXILIARY} (?:you|u|i|we|it|there|they|he|she|anyone|someone|people)\b"
_INVERTED_NOUN = r"(?:is|are|does|should|could|would|can) (?:the|a|an|this|that|these|my|your)\b"
_WH = r"(?:what|which|who|where|when|why|how)"
_ASKING = (
    rf"{_WH}(?:'s|'re|s)? (?:{_AUXILIARY}|about|to|much|many|long|often|come|else)\b|(?:what|how|where"
    rf"|who)'?s\b"
    r"|(?:can|could|would|will|do|did|are|have) (?:you|u)\b|(?:can|could|should|shall|may|do|am) i\b"
    r"|(?:is|are) there\b|any (?:\w+ )?(?:ideas?|tips|suggestions|recommendations|recs|advice|thoughts)\b"
)
_WONDERING = rf"(?:i wonder|i was wondering|tell me|explain) (?:{_WH}|if|whether)\b"
_COMMAND = (
    r"(?:please |pls )?(?:suggest|recommend|(?:tell|give|show|find|get|send|help|book|write|make) (?:me|us)"
    r"|(?:i )?(?:need|would love|would appreciate|could use) (?:some |your |a few )?"
    r"(?:advice|recommendations|suggestions|tips|ideas|help)"
    r"|let me know|explain|i(?: was|'m| am)? wonder(?:ing)?|i'd like to know)\b|please \w"
)
_QUESTION = re.compile(
    rf"(?:(?:so|and|but|also|then|hey|hi|ok|okay|oh|um|btw),? )?(?:{_ASKING}|{_INVERTED}|{_INVERTED_NOUN}"
    rf"|{_WONDERING})",
    re.I,
)
# "What I love is…" and "Which is why…" open like questions.
_CLEFT = re.compile(
    r"which (?:is|was) (?:why|what|how|where|a|the reason)\b|(?:\w+,? )?(?:do|have|did) it\b", re.I
)
_JOINT = r"(?:[,;:] | ?[–—] ?| -+ |\.{2,3} ?)(?:(?:so|and|but),? )?| (?:so|and|but) "
_THEN_ASKS = re.compile(
    rf"(?:{_JOINT})(?=(?!which (?:is|was|are|has|can)|who (?:is|was|has)|who's)(?:{_ASKING})|{_COMMAND})"
    r"| (?=(?:can|could) (?:you|u) |(?:what|where|how|which) (?:should|can|do|would) (?:i|you|we) "
    r"|any (?:ideas|tips|suggestions|recommendations)\W*$)",
    re.I,
)
_THEN_QUERIES = re.compile(
    rf"(?:{_JOINT})(?={_WH}\b|{_AUXILIARY} |any|got any|want to|wanna|(?:right|you know|remember|ok|okay"
    rf"|you)\?)",
    re.I,
)
_THEN_STATES = re.compile(
    r"(?:,? (?:because|since|'?cause|given(?: that)?|considering(?: that)?|(?:bear"
    r"|keep)(?:ing)? in mind(?: that)?) |, (?:as|but) |[,;:] | ?[–—] ?| -+ | \()(?=(?:i|i'm|im|i've|my|we're"
    r"|we have|our)\b)",
    re.I,
)
_OPENS_COMMAND = re.compile(_COMMAND, re.I)
_SUBJECT = re.compile(
    r"\b(?:i|im|ive|my|we|our|is|are|was|were|has|arrived)\b|[a-z]{3}ed\b|^as an? |\d", re.I
)
_SUPPOSES = re.compile(r"(?:if|when|whenever|once|before|after|while|based on)\b", re.I)
_BECAUSE = re.compile(
    r"(?:since|because|given that|given|considering|seeing as|as) (?=(?:i|my|we|our)\b)", re.I
)
_INTERJECTION = (
    r"(?:hi|hey|hello|hiya|good (?:morning|afternoon|evening)|thanks|thank you|wow|oh|ah|yeah|yes|yep|yup"
    r"|well|ok|okay|sure|haha|lol|hmm|um|btw|by the way|anyway|anyways|also|so|plus|fyi|honestly|guess what"
    r"|cool|great|awesome|totally|definitely|absolutely|congrats|for sure|woah|whoa|sorry|oh and)"
)
_OPENER = re.compile(
    rf"(?>(?i:{_INTERJECTION})(?: there| again|,? (?!I\b)[A-Z][a-z]+(?=[,!]))?(?:[,:!] | [-–—] | (?=[Ii]\b"
    rf"|my )))++"
)
_STANDS = re.compile(r"(?:[A-Z]\S*|(?:i|im|my|we|our|remember|note)\b\S*) \S")
_REMINDER = re.compile(
    r"(?:(?:can|could|would|will) you )?(?:please )?(?:(?:remember|note|keep in mind|bear in mind"
    r"|don't forget|(?:did|have) i (?:mention|mentioned|tell you|told you)|(?:i )?(?:just )?wanted to"
    r" (?:let you know|tell you|say)|just so you know|for the record)(?: that |[:,] | (?=(?:i|my|we|our)\b))"
    r"|(?:(?:make a|take) note|(?:note|write|jot) (?:this )?down|(?:remember|note) this|memori[sz]e(?: this)?"
    r"|save this for later|for future reference)(?: that |[:,] ))",
    re.I,
)
_STANDING = re.compile(
    r"\b(?:from now on|from here on|going forward|in (?:the )?future|every time|whenever|by default"
    r"|you (?:please )?(?:always|never|stop))\b",
    re.I,
)
_MAKE_BELIEVE = re.compile(
    r"(?:let'?s |just |now )?(?:suppos(?:e|ing)|imagine(?-i:(?! [A-Z][a-z]))|pretend|assum(?:e|ing)"
    r"|hypothetically|picture (?:me|a|this)|(?:for|in) this (?:game|story|role-?play|scenario)"
    r"|say(?: that)? (?:i|we|my)|act as (?:if|though)|in (?:an?|another|some) (?:\w+ )?(?:universe|world"
    r"|life|dream)|if i (?:were|ever|won))\b",
    re.I,
)
_LABELLED = re.compile(r"(?:[A-Za-z-]+ ){0,2}[A-Za-z-]+: (?=\S*[\d@])[^\s?]++(?> \d[^\s?]*+)*+")
_COURTESY = re.compile(
    r"(?:if you (?:have|need|want|would like) [^,]{1,60}, )?(?:please |just )?(?:feel free to|don't hesitate"
    r"|let me know if|i(?:'m| am|'d be| would be) (?:always |more than )?(?:here|happy|glad) to (?:help"
    r"|assist)|(?:i )?hope (?:this|that) helps|i apologi[sz]e for|as an ai\b"
    r"|i(?: have|'ve got) (?:a|another|one more) (?:\w+ )?question\W*$)",
    re.I,
)
_BARE_LIKING = re.compile(
    r"(?:and |but )?i (?:\w+ly )?(?:love|like|hate|adore|prefer|(?:don't|do not) like|can't stand) (?:it"
    r"|them)\W*",
    re.I,
)
_TAG = re.compile(r", (?:\w+n'?t (?:i|it|we|they|he|she)|am i right)\?$", re.I)
_POLITE = re.compile(r"\b(?:can|could|would|will) you\b(?! (?:ever|think|say|believe|be|still))", re.I)


def clauses(sentence: str) -> list[Clause]:
    text = _trimmed(sentence)
    plain = _plain(text)
    if _STANDING.search(plain) and _POLITE.search(plain) and not re.match(_WH, plain, re.I):
        return [Clause(text, Kind.PREFERENCE)]
    if _MAKE_BELIEVE.match(plain) and not _STANDING.search(plain):
        return [Clause(text, Kind.HYPOTHETICAL)]
    if _COURTESY.match(plain):
        return [Clause(text, Kind.SMALL_TALK)]
    if _LABELLED.fullmatch(plain):
        return [Clause(text, Kind.FACT)]
    if _TAG.search(plain):
        return [Clause(text, Kind.QUESTION)]
    marked = "?" in plain[-4:]
    opens_asking = bool(_QUESTION.match(plain)) and not _CLEFT.match(plain)
    if not opens_asking and (parted := _statement_first(text, marked=marked)):
        return parted
    asks = marked or opens_asking
    if (asks or _OPENS_COMMAND.match(plain)) and (joint := _THEN_STATES.search(plain)):
        head = Clause(text[: joint.start()], Kind.QUESTION if asks else None)
        if len(head.text.split()) > 2 and not _STANDING.search(plain):
            return [head, Clause(text[joint.end() :].rstrip("?)"))]
    return [Clause(text, Kind.QUESTION if asks else None)]


def is_bare_liking(text: str) -> bool:
    """Whether it is the likes of "I hate it": a preference after a fact, and a reaction anywhere else."""
    return bool(_BARE_LIKING.fullmatch(_plain(text)))


def _plain(text: str) -> str:
    """Of the same length, so that a match's place in one holds in the other."""
    return text.replace("’", "'")


def _trimmed(sentence: str) -> str:
    """Without the greeting or the "remember that" in front, so that a restatement reads the same."""
    text = sentence
    if text[0] in '"“' and text[-1] in '"”' and not re.search('["“”]', text[1:-1]):
        text = text[1:-1].strip() or text
    if (opener := _OPENER.match(_plain(text))) and _STANDS.match(text, opener.end()):
        text = text[opener.end() :]
    if (reminder := _REMINDER.match(_plain(text))) and len(text[reminder.end() :].split()) > 1:
        text = text[reminder.end() :].rstrip("?")
    return text


def _statement_first(text: str, *, marked: bool) -> list[Clause]:
    plain = _plain(text)
    joints = [_THEN_ASKS.search(plain), _THEN_QUERIES.search(plain) if marked else None]
    joint = min(filter(None, joints), key=lambda found: found.start(), default=None)
    if not joint or _SUPPOSES.match(plain) or (marked and re.match(rf"{_WH}\b|{_AUXILIARY} ", plain, re.I)):
        return []
    head, tail = text[: joint.start()], text[joint.end() :]
    if " " not in head or not _SUBJECT.search(head):
        return []
    because = _BECAUSE.match(head)
    asks = marked or _QUESTION.match(_plain(tail))
    return [Clause(head[because.end() :] if because else head), Clause(tail, Kind.QUESTION if asks else None)]
