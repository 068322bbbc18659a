"""Cuts a message into sentences, in one pass."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

# Every later rule sees at most this many characters at once, which is what keeps the whole linear.
LONGEST = 1_000
_SHORT_ITEM = 60
_WRAPPED = 55
_RAMBLING = 120

_FENCE = re.compile(r"(```|~~~)")
_ITEM = re.compile(r"(?:[-*+•·–]\s+|\d{1,3}[.)]\s+|\d{1,3}[、）]\s*)(?:\[[ xX]\]\s+)?")
_BOLD = re.compile(r"(?<!\w)\*\*([^*]{1,200}+)\*\*")
_HEADING = re.compile(r"#{1,6}\s+")
_CODE_LINE = re.compile(
    r"(?:def|class) \w+[(:]|import [\w.]+(?: as \w+)?;?$|from [\w.]+ import |(?:const|let|var) \w+ ?="
    r"|function \w*\(|#include|\$ \w|>>> |[\w.]+ [+:]?= \S|Traceback \(|File \"|at [\w.$<>]+ ?\(|[{}]|\[[{\"]"
    r"|\"\w+\":|</?[a-z]+[ >]|SELECT |INSERT INTO |CREATE TABLE |return [\w.]+(?:[(\[;]|$)"
)
_STOP = re.compile(r"[。！？]++[”’」』）)]*+|[.!?…؟।]++[\"'”’)\]*]*+")
_HAN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]")
_RUN_ON = re.compile(r"(?<=[a-z]{2}[.!?])I[ '’]")
_WORD_BEFORE = re.compile(r"[A-Za-z.]+$")
_TITLE = re.compile(r"mrs?|ms|dr|prof|st|mt|ft|vs|e\.g|i\.e|cf|approx|sgt|capt|rev|sra|z\.b", re.I)
_ABBREVIATION = re.compile(
    r"etc|al|pp|inc|ltd|co|corp|jr|sr|dept|apt|ave|rd|blvd|no|nr|fig|vol|ext|tel|est|min|max|hrs?|oz|lbs?"
    r"|ph\.d|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec|mon|tues?|wed|thu|thurs|fri|(?:[a-z]\.)+[a-z]",
    re.I,
)
_OPENS_SENTENCE = re.compile(
    r"(?:I|We|My|Our|It|The|They|He|She|You|This|That|Please|Can|Could|What|How|Do|Is|But|So|Any)\b"
)
_PUNCTUATION = re.compile(r"[,;.!?] ")
_NEW_THOUGHT = re.compile(r" (?:(?:oh )?and (?:also |then )?|but |also |anyway |btw )(?=(?:i|im|my)\b)", re.I)
_QUOTATION = re.compile(r'(?<![A-Za-z\d])"(?=\S)[^"]{1,500}+"|“[^“”]{1,500}+”')
_IN_REPLY = re.compile(r"(.{1,300}?) \((?:In reply to: |回应：)(.+)\)")
_BREAKS = ("; ", "；", "，", ", ", " and ", " but ", " ")


@dataclass(frozen=True)
class Piece:
    text: str
    code: bool = False


def pieces(text: str) -> Iterator[Piece]:
    for block in _blocks(text):
        if block.code:
            yield block
            continue
        for paragraph in _paragraphs(block.text.splitlines()):
            yield from [paragraph] if paragraph.code else map(Piece, sentences(paragraph.text))


def sentences(line: str) -> Iterator[str]:
    # Cut from its quotation marks, another person's "I" would be taken for the speaker's.
    quoted = {at for found in _QUOTATION.finditer(line) for at in range(*found.span())}
    start = 0
    for stop in _STOP.finditer(line):
        if stop.end() not in quoted and _ends_sentence(line, stop):
            yield from _bounded(line[start : stop.end()].strip())
            start = stop.end()
    rest = line[start:].strip()
    unpunctuated = len(rest) > _RAMBLING and not _PUNCTUATION.search(rest)
    for part in _NEW_THOUGHT.split(rest) if unpunctuated else [rest]:
        yield from _bounded(part)


def joined(texts: Iterable[str]) -> str:
    """Sentences side by side, so that they can be told apart again."""
    *first, last = texts
    return "".join(map(_closed, first)) + last


def is_question(sentence: str) -> bool:
    """Whether it is written as one. People leave the mark off, so the opposite says little."""
    return sentence.rstrip('*_"”) ').endswith(("?", "？", "؟", "吗", "嗎"))


def in_reply(answer: str, question: str) -> str:
    return f"{answer} ({'回应：' if _HAN.search(question) else 'In reply to: '}{question})"


def reply_parts(text: str) -> tuple[str, str] | None:
    """The answer and the question, if `in_reply` wrote the text."""
    found = _IN_REPLY.fullmatch(text) if text.endswith(")") else None
    return (found[1], found[2]) if found else None


def size(text: str) -> int:
    """A length that compares across languages: a Chinese character says as much as three letters."""
    return len(text) if text.isascii() else len(text) + 2 * len(_HAN.findall(text))


def _closed(sentence: str) -> str:
    if sentence.endswith(("。", "！", "？")):
        return sentence
    if _HAN.match(sentence[-1]):
        return sentence + "。"
    return sentence + (" " if sentence.rstrip("\"'”’)").endswith((".", "!", "?", "…")) else ". ")


def _blocks(text: str) -> Iterator[Piece]:
    fence = ""
    for part in _FENCE.split(text):
        if part == fence or (not fence and part in ("```", "~~~")):
            fence = "" if fence else part
        elif part.strip():
            yield Piece(part.strip(), code=bool(fence))


def _paragraphs(lines: list[str]) -> Iterator[Piece]:
    """Lines, with wrapped prose rejoined and a list's short items put after the line that leads into them."""
    parts: list[str] = []
    listing = False
    for line in (" ".join(_BOLD.sub(r"\1", raw).split()) for raw in lines):
        marker = _ITEM.match(line) or _HEADING.match(line)
        body = line[marker.end() :] if marker else line
        leads_in = bool(parts) and parts[-1].endswith((":", "："))
        if leads_in and not body:
            continue
        if is_code(line):
            yield from (Piece("".join(parts)), Piece(line, code=True))
            parts, listing = [], False
        elif (leads_in or (listing and marker)) and _is_item(body):
            parts += [" " if leads_in else ", ", body.rstrip(",;，；.。")]
            listing = True
        elif parts and not marker and len(parts[-1]) >= _WRAPPED and _runs_into(parts[-1], body):
            parts += [" ", body]
        else:
            yield Piece("".join(parts))
            parts, listing = [body], False
    yield Piece("".join(parts))


def is_code(line: str) -> bool:
    return bool(_CODE_LINE.match(line[:200])) or line.endswith((");", "{", "};"))


def _is_item(text: str) -> bool:
    stands_alone = (
        _OPENS_SENTENCE.match(text) or text.startswith("我") or text.endswith((":", "：", "?", "？"))
    )
    return 0 < len(text) <= _SHORT_ITEM and not stands_alone


def _runs_into(line: str, following: str) -> bool:
    return line[-1] not in ".!?" and following[:1].islower() and not following.startswith(("i ", "i'", "my "))


def _ends_sentence(line: str, stop: re.Match[str]) -> bool:
    mark, after = stop[0], line[stop.end() : stop.end() + 12]
    if mark[0] in "。！？" or _HAN.match(after) or _RUN_ON.match(line, stop.end()):
        return True
    if not after.startswith(" "):
        return False
    if mark[-1] in "\"'”’)]" or mark.startswith(("..", "…")):
        return not after[1:2].islower()
    word = _WORD_BEFORE.search(line[max(0, stop.start() - 12) : stop.start()])
    if mark != "." or not word:
        return True
    if _TITLE.fullmatch(word[0]):
        return word[0].lower() in ("st", "ms", "ft") and bool(_OPENS_SENTENCE.match(after, 1))
    if _ABBREVIATION.fullmatch(word[0]) or (len(word[0]) == 1 and word[0].isupper()):
        return bool(_OPENS_SENTENCE.match(after, 1))
    return True


def _bounded(text: str) -> Iterator[str]:
    start = 0
    while len(text) - start > LONGEST:
        limit = start + LONGEST
        found = (text.rfind(mark, start + LONGEST // 2, limit) for mark in _BREAKS)
        end = next((at + 1 for at in found if at >= 0), limit)
        yield text[start:end].strip()
        start = end
    if rest := text[start:].strip():
        yield rest
