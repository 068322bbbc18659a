"""Takes a memory apart into statements, and puts some of them together again."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from strategies.sentences import joined, reply_parts, sentences
from strategies.statements import chinese, english, wording
from strategies.statements.shapes import USER, Claim, Reading, Statement

# A longer text is a document, which is only ever compared as a whole.
_LONGEST = 4_000
_SHORT_ASIDE = 50

_LABEL = re.compile(r"([^\s:.!?,，。]{1,40}(?: [^\s:.!?,，。]{1,40}){0,2}): (?=\S)")
_NO_SPEAKER = re.compile(
    r"update|correction|note|fyi|btw|reminder|edit|ps|actually|\w+ news|by the way", re.I
)
# Keeping two sentences together loses nothing, so more counts as leaning here than in extraction.
_MAY_LEAN = re.compile(
    r"(?:(?:and|but|so) )?this\b|just kidding|(?:\S+ ){1,6}(?:it|them|t?here|him)\W*$|[这那]", re.I
)
_ANSWERED = [
    (re.compile(question, re.I), statement)
    for question, statement in {
        r"where (?:do you live|are you based)": "I live in {}",
        r"where do you work": "I work at {}",
        r"what(?: is|['’]s) your name": "My name is {}",
        r"[你您]住在?哪": "我住在{}",
        r"[你您]叫什么": "我叫{}",
    }.items()
]
_OF_ANOTHER = re.compile(r"\b(?:he|his|she|her|kidding|joke)\b|[他她]|玩笑", re.I)
_IN_JEST = re.compile("kidding|joke|玩笑", re.I)
_SUBJECT = re.compile(r"(?:(?:Hi|Hello|Hey|Actually|Also),? )?(I|We|(?:The u|U)ser|My|Our)\b", re.I)
_JOINT = re.compile(
    r"(?:,? (?:and|but) |[,;] )(?:(?=(?:I|my|we|our)\b)|(?P<shared>(?=(?:(?:now|also|currently|really) )?"
    r"(?:(?:live|work)s? (?:in|at|for|as)"
    r"|(?:love|hate|prefer|enjoy|dislike)s? (?!and|or)\w+|am|has|have an?) ?)))",
    re.I,
)
_GOVERNS = re.compile(
    r"\b(?:if|when|whenever|unless|that|said|says|told|think|thought|wish|hope|because|whether|would|dream\w*"
    r"|imagine|pretend|suppose)\b|[\"“?？]|如果|要是|假如|因为|虽然|说|觉得|希望",
    re.I,
)
_REACHES_ON = re.compile(r"\b(?:to [a-z]|not\b|never\b|can\b|will\b|who\b)|n['’]t")
_CHINESE_JOINT = re.compile(
    r"[，,；](?:(?=我)|(?P<shared>(?=(?:现在|目前)?(?:住在|在.{2,12}(?:工作|上班)|喜欢|不喜欢|讨厌))))"
)


def _leans(sentence: str) -> bool:
    return bool(_MAY_LEAN.match(sentence))


def _clauses(sentence: str) -> list[str]:
    """Only a plain list of things about the speaker is cut, so that each part means what it did."""
    is_chinese = sentence.startswith("我") and not sentence.startswith(("我的", "我妈", "我爸", "我们"))
    opening = _SUBJECT.match(sentence)
    if _GOVERNS.search(sentence) or not (is_chinese or opening):
        return [sentence]
    clauses, start, carried = [], 0, ""
    for joint in (_CHINESE_JOINT if is_chinese else _JOINT).finditer(sentence):
        clause = carried + sentence[start : joint.start()]
        subject = "我" if is_chinese else f"{found[1]} " if (found := _SUBJECT.match(clause)) else ""
        shares = joint["shared"] is not None
        if _leans(sentence[joint.end() :]) or len(wording.tokens(clause)) < 3:
            continue
        if shares and (subject.lower() in ("", "my ", "our ") or _REACHES_ON.search(clause)):
            continue
        clauses.append(clause + ("。" if is_chinese else "."))
        start, carried = joint.end(), subject if shares else ""
    parts = [*clauses, carried + sentence[start:]]
    return [part[0].upper() + part[1:] for part in parts] if clauses and not sentence.islower() else parts


def _read(text: str, speaker: str) -> Reading:
    return chinese.read(text, speaker) if wording.HAN.search(text) else english.read(text, speaker)


def _read_reply(answer: str, question: str, speaker: str) -> Reading:
    """Neither half means anything alone. Another answer to the same question raises a doubt."""
    for pattern, statement in _ANSWERED:
        if pattern.match(question) and (reading := _read(statement.format(answer), speaker)).implied:
            return reading
    asked, value = (" ".join(wording.tokens(text)) for text in (question, answer))
    claim = Claim(f"answer to {asked}", value, firm=False)
    return Reading(f"{speaker}|{asked}={value}{wording.codes(answer)}", speaker, (claim,))


def _with_aside(statement: Statement, aside: str) -> Statement:
    """A sentence that leans on the one before it stays or goes with that one."""
    head = statement.reading
    slight = len(aside.encode()) <= _SHORT_ASIDE and not _OF_ANOTHER.search(aside)
    retracted = bool(_IN_JEST.search(aside))
    claims = tuple(replace(c, plain=c.plain and slight, firm=c.firm and not retracted) for c in head.claims)
    implied = () if retracted else head.implied or (head.gist,)
    reading = replace(
        head, gist=f"{head.gist}+{' '.join(wording.tokens(aside))}", claims=claims, implied=implied
    )
    return Statement(joined([statement.text, aside]), statement.label, reading)


def _in_line(line: str) -> Iterator[Statement]:
    found = _LABEL.match(line)
    label = found[1] if found and not _NO_SPEAKER.fullmatch(found[1]) else ""
    speaker = USER if label.lower() == "user" else label.lower()
    said = line[len(label) + 2 :] if label else line
    if reply := reply_parts(said):
        yield Statement(said, label, _read_reply(*reply, speaker))
        return
    held: Statement | None = None
    for sentence in sentences(said):
        if held and _leans(sentence):
            held = _with_aside(held, sentence)
            continue
        for clause in _clauses(sentence):
            if held:
                yield held
            held = Statement(clause, label, _read(clause, speaker))
    if held:
        yield held


def statements(text: str) -> list[Statement]:
    """Never empty."""
    lines = text.splitlines() if len(text) <= _LONGEST else []
    found = [statement for line in lines for statement in _in_line(line.strip())]
    return found or [Statement(text, "", Reading(" ".join(text.split()), USER))]


def text_of(parts: Sequence[Statement]) -> str:
    return "\n".join(
        (f"{label}: " if label else "") + joined(part.text for part in run)
        for label, run in groupby(parts, lambda part: part.label)
    )
