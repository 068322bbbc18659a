"""Reads an English clause: whom it is about, and its words in the first person."""

import re
from dataclasses import replace

from strategies.statements import wording
from strategies.statements.english_claims import claims_of
from strategies.statements.english_names import WHEN, Said, mentioned
from strategies.statements.shapes import ASSISTANT, USER, Reading

VERBS = (
    "live|work|like|love|hate|prefer|enjoy|dislike|drive|own|use|eat|drink|speak|play|study|want|need|reside"
    "|adore|avoid|take|run|wake|go|smoke|teach|report"
)
_THIRD_PERSON = {"is": "am", "are": "am", "has": "have", "does": "do", "goes": "go", "studies": "study"}
_THIRD_PERSON |= {"teaches": "teach"} | {f"{verb}s": verb for verb in VERBS.split("|")}
_AFTER_NAME = {*_THIRD_PERSON, "moved", "relocated", "joined", "left", "quit", "started", "cannot", "'s"} - {
    "are"
}
_ADVERBS = {
    "now",
    "still",
    "currently",
    "really",
    "recently",
    "just",
    "also",
    "no",
    "never",
    "always",
    "usually",
}
_NO_NAMES = re.compile(
    r"we|you|my|our|he|she|it|they|this|that|there|here|who|what|which|\w+(?:one|body|thing)"
)
_NO_SUBJECT = re.compile(r"(?:(?:just|recently|finally) )?(?:moved|relocated) (?:to|back|from)\b")
_LEAD_IN = re.compile(
    r"(?:(?:by the way|btw|fyi|actually|anyway|honestly|guess what|just so you know|for the record"
    r"|as you know|as a reminder|to be honest|(?:as|like) i (?:said|mentioned)(?: before| earlier)?"
    r"|i changed my mind|i meant?(?= (?:i|my|we) )"
    r"|(?:well|oh|so|and|but|also|yes|yeah|ok|okay|hi|hello|hey|again|update|correction"
    r"|sorry|(?:big|good) news|(?:please )?(?:remember|note|keep in mind)(?: that)?|no)"
    r"(?= (?:i|my|we|our|you|your|call|please|now|last|these|actually|and|by) )) )+"
)
_AFTERTHOUGHT = re.compile(r" (?:by the way|btw|fyi)$")
_OPENING_TIME = re.compile(rf"({WHEN}|now|nowadays|these days|currently|from now on|every \w+) (.+)")
_OF_THE_PRESENT = re.compile(
    r" (?:right now|now|nowadays|these days|currently|at the moment|anymore|any more|from now on)\b"
)
_STRESS = re.compile(
    r" (?:really|absolutely|truly|definitely|totally|actually|honestly|very much|so much|a lot$|very|still)\b"
)
_HOW_IT_IS = re.compile(r" (?:is|are) (?:very|really) ")
_ARTICLE = re.compile(r"(?<!\S)(?:the|an|a(?! few| little| lot)) (?=\S)")
_REWORDINGS = [
    (re.compile(pattern), instead)
    for pattern, instead in {
        r"^i no longer ": "i do not ",
        r"^i am no longer ": "i am not ",
        r"^i have got ": "i have ",
        r"^i do (?=like|love|enjoy)": "i ",
        r"^i (?:love|enjoy|adore|am (?:big |huge )?fan of|am fond of|am into) ": "i like ",
        r"^i (?:do not enjoy|am not (?:big |huge )?fan of|am not fond of) ": "i do not like ",
        r"^i (?:dislike|detest|loathe|cannot stand) ": "i hate ",
        r"^i have allergy to ": "i am allergic to ",
        r"^i have (\w+) allergy$": r"i am allergic to \1",
        r"^(i am (?:not )?allergic to \w+)s$": r"\1",
        r"^my \w+ and i (?=(?:have |just )?(?:moved|relocated|live) )": "we ",
        r"^i have come to (?:like|love|enjoy) ": "i like ",
        r"^i own ": "i have ",
        r"^(i have \w+) called ": r"\1 named ",
        r"^my (\w+) (?:'s name is|is called) ": r"my \1 is named ",
        r"^i work as ": "i am ",
        r"^i am (\d+) years old$": r"i am \1",
        r"^(.{1,60}) is my favourite (\w+(?: \w+)?)$": r"my favourite \2 is \1",
        r"^(i prefer .{1,60}) (?:over|rather than) ": r"\1 to ",
        r"^(?:please|you can|just) call me |^i go by |^i prefer to be called ": "call me ",
    }.items()
]


def _about(words: list[str], text: str, speaker: str) -> tuple[str, list[str]]:
    """Whom the clause is about, and its words as that person would say them."""
    words = words[1:] if words[:2] == ["the", "user"] else words
    first, rest = words[0], words[1:]
    verb = next((word for word in rest if word not in _ADVERBS), "")
    if first == "user" and rest:
        return USER, _first_person(["my" if word == "their" else word for word in rest])
    if speaker == ASSISTANT and first in ("you", "your"):
        return USER, _first_person(rest) if first == "you" else ["my", *rest]
    if _NO_SUBJECT.match(" ".join(words[:3])):
        return speaker, ["i", *words]
    if first in _THIRD_PERSON and first[:-1] in VERBS.split("|") and verb not in ("is", "are") and rest:
        return speaker, _first_person(words)
    named = first in wording.capitalised(text) and not _NO_NAMES.fullmatch(first)
    if named and verb in _AFTER_NAME and "my" not in rest:
        return first, _first_person(rest)
    return speaker, words


def _first_person(rest: list[str]) -> list[str]:
    if rest[:1] == ["'s"]:
        return ["my", *rest[1:]]
    verb = next((at for at, word in enumerate(rest) if word not in _ADVERBS and word != "longer"), None)
    return ["i", *(_THIRD_PERSON.get(word, word) if at == verb else word for at, word in enumerate(rest))]


def _reworded(line: str) -> str:
    line = _OF_THE_PRESENT.sub("", line)
    # "Not really" and "not very" say less than "not".
    if not any(map(wording.is_negation, line.split())):
        line = _STRESS.sub("", line)
    line = _ARTICLE.sub("", line)
    for pattern, instead in _REWORDINGS:
        line = pattern.sub(instead, line, count=1)
    return line


def read(text: str, speaker: str) -> Reading:
    line = _AFTERTHOUGHT.sub("", " ".join(wording.tokens(text)))
    line = line[found.end() :] if (found := _LEAD_IN.match(line)) else line
    line = f"{found[2]} {found[1]}" if (found := _OPENING_TIME.fullmatch(line)) else line
    if not line:
        return Reading(f"{speaker}|{text}", speaker)
    who, words = _about(line.split(), text, speaker)
    line = " ".join(words)
    said = Said(
        _reworded(line),
        wording.names(text),
        casual=text.islower(),
        changed=bool(_OF_THE_PRESENT.search(line)) or " no longer " in line,
    )
    claims, short = claims_of(said)
    if _HOW_IT_IS.search(line):
        claims = [claim for claim in claims if not claim.topic.startswith(("favourite", "preferred"))]
    # What one speaker says of another is no proof.
    hearsay = speaker not in (who, USER) or (who != speaker and said.line.startswith("i am "))
    source = f"{speaker}>{who}" if speaker not in (who, USER) else who
    passing = mentioned(Said(" ".join(wording.tokens(text)), said.names), by_assistant=speaker == ASSISTANT)
    if passing := [claim for claim in passing if all(claim.topic != other.topic for other in claims)]:
        who, claims = USER if speaker == ASSISTANT else who, claims + passing
    claims = [replace(claim, firm=False) for claim in claims] if hearsay else claims
    gist = f"{source}|{short.gist if short and short.whole else said.line}{wording.codes(text)}"
    return Reading(
        gist,
        who,
        tuple(claims),
        (f"{source}|{short.gist}",) if short else (),
        words[0] in ("i", "my", "we", "our"),
    )
