"""Finds the parts of a message whose layout shows that they are not its speaker's own words.

Each step blanks what it found, so that later steps do not look inside it, and positions stay the same.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from strategies.conversation import gettext_noop

TAGGED = gettext_noop("It is a marked block, not the speaker's own words.")
RECALLED = gettext_noop("It is recalled memory, not something that the user said.")
QUOTED = gettext_noop("It is a quotation.")
PASTED = gettext_noop("It is pasted text, not the speaker's own words.")
LOG = gettext_noop("It is a log or an error message.")
HARNESS = gettext_noop("A program wrote it, not the user.")
PRIVATE = gettext_noop("The user asked that it not be remembered.")
_CODE = gettext_noop("It is code.")

FIRST_PERSON = re.compile(
    r"\b(?:i|im|ive|my|me|we|our|ich|meine?[mnrs]?|wir|yo|mis?|soy|je|j(?=['’])|mon|ma|mes|nous)\b|[我私僕俺]",
    re.I,
)

# A line is recognised by its start, which keeps every pattern's work bounded.
_LINE_START = 400
_LINE = re.compile(r"^[^\S\n]*+(\S.*)", re.M)

_TAG = re.compile(
    r"<(/?)([^\W\d_][\w:.-]{0,60}+)(\s[^<>]{0,1000}+)?>"
    r"|\[(/?)([^\W\d_][\w-]{0,60}+)( [^\[\]\n]{0,200}+)?\](?!\()"
)
# What a client puts round the user's own message, and formatting. Only these tags themselves are left out.
_WRAPPER = re.compile(
    r"(?:(?:current|latest|new|original)[_-]?)?(?:(?:user|human|customer)s?[_-]?)?"
    r"(?:message|msg|query|question|input|prompt|request|turn|utterance)"
    r"|(?:user|human)(?:[_-]?(?:text|content|reply|says))?|task|inst|answer|response|reply|final|feedback"
    r"|about[_-]?me|speak|[biupa]|em|strong|span|div|[uo]l|li|h[1-6]|mark|small|font|url"
)
_OTHERS_ROLE = re.compile(r"role=[\"']?(?!user|human)\w")
_MEMORY_TAG = re.compile(r"memor|recall|remember|mem0|profile|preferences|past_interactions|earlier_in")
_BLOCK_TAG = re.compile(
    r".*[_-].*|system|context|files?|documents?|doc|attachment|e?mail|tool|output|result|log|quote|blockquote"
    r"|memory|memories|instructions|reminder|transcript|history|article|think|thinking|observation"
)
_DELIMITED = (
    (re.compile(r"(```|~~~).*?(?:\1|\Z)", re.S), _CODE),
    (re.compile(r"(\"\"\"|''').*?(?:\1|\Z)", re.S), QUOTED),
    (re.compile(r"<!--.*?(?:-->|\Z)", re.S), TAGGED),
    (
        re.compile(
            r"^[-=<\[*#]{1,20}+ ?(?:begin|start)[ _](?!forwarded).*?"
            r"(?:^[-=<\[*#]{1,20}+ ?end(?![a-z])[^\n]*|\Z)",
            re.S | re.M | re.I,
        ),
        TAGGED,
    ),
    (re.compile(r"^<<<.*?(?:>>>|\Z)", re.S | re.M), TAGGED),
    # The preamble of our own context, in `sessions/prompt.py`.
    (re.compile(r"The sections below are recalled from memory\.[^\n<\0]*"), RECALLED),
    (re.compile(r"(?:System Message: )?These are the memories I have stored\.[^\n]*"), RECALLED),
)

_TIME = r"\d{1,2}:\d\d|\d{4}-\d\d-\d\d"
_STAMP = re.compile(rf"\[(?=[^\[\]]{{0,120}}?(?:{_TIME}))[^\[\]]{{1,160}}+\]:? *")
_ENVELOPE = re.compile(
    r"\[(?:message[_ ]?id|id|from|sender|channel|user)[:=][^\[\]]*\]:? *"
    r"|[#*\[ ]*(?:(?:current|latest|new) (?:user )?|user(?:'s)? )(?:message|query|question|input|request)"
    r"(?: - [^\]]*)?(?:[*\]]*[:：][* ]*|[*\] ]*$)",
    re.I,
)
_SCHEDULED = re.compile(
    r"\[(?:cron|heartbeat|scheduled?|scheduler|automated|automation|webhook|subagent)\b[^\]]*\]"
    r"|Read HEARTBEAT\.md|This session is being continued from a previous conversation",
    re.I,
)
_HARNESS = re.compile(
    r"\[(?:system|tool|function|hook|event|auto|internal|runtime|notification|reminder|request interrupted"
    r"|media attached|image|attachment|assistant|developer|bot)(?![a-z])[^\]]*\]"
    r"|\[[a-z_-]+:[^\s\]][^\]]*\]"
    r"|\(?(?:system|developer|tool|function|observation|系统)"
    r"(?:[ _](?:message|note|notice|prompt|reminder|event|result|output|call|response))? ?[:：]"
    r"(?= ?\[|(?: \S+){4}| ?[^\x00-\x7f]{6}|$)"
    r"|[\w ]{1,40}\(untrusted[^)]*\):|Caveat: The messages below",
    re.I,
)
_LEVEL = r"(?:TRACE|DEBUG|INFO|NOTICE|WARN(?:ING)?|ERROR|ERR|FATAL|CRITICAL|SEVERE|PANIC)\b"
_LOG = re.compile(
    rf"(?=.{{0,30}}?(?:{_TIME})).{{0,70}}?(?:\b{_LEVEL}|\[(?i:{_LEVEL})\]|level=\w|\w\[\d+\]:)"
    rf"|\[(?i:{_LEVEL})\]|{_LEVEL}(?:[:\[]| +[\[\d]| +[\w.]+[:.]\w*| {{2}}| - )"
    r"|(?:Uncaught |Caused by: |E +)?[\w.$]*(?:Error|Exception)(?: \[\w+\])?:|Exception in thread "
    r"|Traceback \(most recent|File \".*\", line \d|at [\w.$<>/]+ ?\(.*(?::\d+|Source|Method)\)"
    r"|at \S+:\d+:\d+"
    r"|npm (?:ERR!|WARN)|(?:error|fatal|panic)(?:\[\w+\])?: |\S+:\d+:\d+: |[\d.]{7,15} \S+ \S+ \["
)
_QUOTE = re.compile(r"[>＞](?![=.:_<(\d])")
_MAIL_OPENING = re.compile(
    r"[-_=* ]*(?:(?:begin )?forwarded (?:message|e?mail)|original (?:message|e?mail)|forwarded from .{1,60}"
    r"|weitergeleitete nachricht|ursprüngliche nachricht|mensaje (?:reenviado|original)"
    r"|message (?:transféré|d'origine)|转发的?邮件|原始邮件"
    r"|転送(?:された)?メッセージ|元のメッセージ)[-_=*:： ]*$"
    r"|(?:on|am|el|le|在|\d{4})(?=.*\d).{4,200}(?:wrote|schrieb.{0,80}|escribió|a écrit|写道) ?[:：]$"
    r"|fwd?: ",
    re.I,
)
_PARAGRAPH = re.compile(r"\s*+[^\n\0]++(?>\n[^\S\n]*+[^\s\0][^\n\0]*+)*+")
_SUBJECT = r"subject|betreff|asunto|objet|主题|件名"
_MAIL_HEADER = re.compile(
    rf"\**(?:({_SUBJECT})|from|to|b?cc|date|sent|reply-to|von|an|datum|gesendet|de|para|fecha|enviado"
    r"|à|envoyé|发件人|收件人|日期|发送时间"
    r"|差出人|宛先|日時) ?[:：]",
    re.I,
)
_MEMORY_HEADING = re.compile(
    r"(?!.*\b(?:my|our|favou?rite|childhood)\b)(?:"
    r".{0,60}\b(?:relevant|recalled|retrieved|stored|saved|related|known|injected|user(?:'s)?|long[- ]term)"
    r" (?:\w+ )?(?:memor(?:y|ies)|facts|context|profile|preferences)\b.{0,80}"
    r"|(?:(?:past|previous|existing|recent|agent|core) )?"
    r"memor(?:ies|y(?: context| recall| bank)?)(?: \(.*\))?"
    r"|.{0,40}\b(?:know|known|remember|facts|information|memories) about (?:the|this) user.{0,40}"
    r"|.{0,40}\byou (?:remember|recall) about me\b.{0,40}"
    r"|.{0,30}\b(?:memories|context|facts) from (?:memory|(?:past|previous|earlier|prior) \w+).{0,40}"
    r"|(?:chat|conversation) history|chat messages since .{0,60}"
    r"|.{0,12}(?:相关|用户|长期|历史)的?记忆.{0,20}|.{0,12}(?:関連する|ユーザーの)(?:記憶|メモリ).{0,20}"
    r"|relevante erinnerungen|(?:recuerdos|memorias) relevantes|souvenirs pertinents)",
    re.I,
)
_MEMORY_LINE = re.compile(
    r"(?:[-*] )?(?:\[(?:recalled |relevant )?memor(?:y|ies)\b[^\]]*\] *\S"
    r"|(?:(?:relevant|recalled|retrieved|user) memor(?:y|ies)|memory(?: \d+)?): (?!\d)\S)",
    re.I,
)
_ITEM = re.compile(r"[-*+•·]|\d{1,3}[.)、]|[\[(]\d")
_LABEL = re.compile(
    r"(?P<stamp>[\[(]?\d[\d/.:, -]{3,24}(?:[AaPp][Mm])?[\])]? ?(?:- )?)?"
    r"(?:\**(?P<name>[^\W\d_][\w.'-]{0,20}(?: [A-Z\d][\w.'-]{0,20}){0,2})\**(?: [\[(][^\])]{1,30}[\])])?"
    r"(?::\** +|：)|<(?P<nick>\w{1,20})> )(?=\S)"
)
_ROLE = re.compile(
    r"user|human|me|you|assistant|ai|bot|chatgpt|claude|agent|customer|caller|interviewer|speaker \w"
    r"|用户|助手|客服"
)
_USERS_ROLE = ("user", "human", "me", "用户")
# The labels of a form or a list, which name no speaker.
_FIELD = re.compile(
    r"(?:name|age|job|work|role|home|city|location|address|diet|food|health|allerg(?:y|ie)|medication"
    r"|hobb(?:y|ie)"
    r"|family|pet|language|goal|plan|note|update|edit|context|background|problem|issue|question|answer|task|todo"
    r"|pro|con|like|dislike|budget|status|summary|example|reason|result|expected|actual|also|btw|fyi|ps|q|a"
    r"|tip|idea|bio|style|tone|stack|(?:mon|tues|wednes|thurs|fri|satur|sun|to|yester)day|tomorrow|morning|evening"
    r"|breakfast|lunch|dinner|(?:step|day|week|option|rule|fact) ?\w*)s?"
    r"|姓名|名字|职业|工作|住址|爱好|备注|问题|名前|仕事|趣味|beruf|wohnort|nombre|trabajo|nom|travail"
)
_MOST_LINES_IN_TURN = 4


@dataclass(frozen=True)
class Block:
    """A part of a text. With no `reason` it is mere wrapping."""

    start: int
    end: int
    reason: str = ""


def blanked(text: str, blocks: Iterable[Block]) -> str:
    """Returns the text with a NUL for each character of the blocks, or a space if it is only wrapping."""
    parts, done = [], 0
    for block in outermost(blocks):
        parts += [text[done : block.start], ("\0" if block.reason else " ") * (block.end - block.start)]
        done = block.end
    return "".join([*parts, text[done:]])


def outermost(blocks: Iterable[Block]) -> list[Block]:
    """Returns the blocks in order. One that begins inside another becomes part of it."""
    found: list[Block] = []
    for block in sorted(blocks, key=lambda block: (block.start, -block.end)):
        if not found or block.start >= found[-1].end:
            found.append(block)
        elif block.end > found[-1].end:
            found[-1] = Block(found[-1].start, block.end, found[-1].reason or block.reason)
    return found


def private_blocks(text: str) -> list[Block]:
    """Finds the <private> blocks, wherever they stand. One that is not closed runs to the end."""
    found, depth, start = [], 0, 0
    for tag in re.finditer(r"<(/?)private\s*>", text, re.I):
        if not tag[1]:
            start, depth = start if depth else tag.start(), depth + 1
        elif depth:
            depth -= 1
            found += [] if depth else [Block(start, tag.end(), PRIVATE)]
    return [*found, Block(start, len(text), PRIVATE)] if depth else found


def find_blocks(text: str) -> list[Block]:
    found = private_blocks(text)
    for step in (_closed_tags, _delimited, _open_tags, _marked_lines, _mail, _transcripts):
        found += step(blanked(text, found))
    return outermost(found)


def _tag_parts(tag: re.Match[str]) -> tuple[bool, str, str]:
    """Returns whether it closes, its name and its attributes."""
    return bool(tag[1] or tag[4]), (tag[2] or tag[5]).lower(), tag[3] or tag[6] or ""


def _tag_reason(name: str) -> str:
    return RECALLED if _MEMORY_TAG.search(name) else TAGGED


def _closed_tags(text: str) -> Iterator[Block]:
    opened: defaultdict[str, list[re.Match[str]]] = defaultdict(list)
    last_block: dict[str, int] = {}
    for tag in _TAG.finditer(text):
        closes, name, _ = _tag_parts(tag)
        if not closes:
            opened[name].append(tag)
        elif opened[name]:
            opening = opened[name].pop()
            inside = text[opening.end() : min(tag.start(), opening.end() + _LINE_START)]
            if _WRAPPER.fullmatch(name) and not _OTHERS_ROLE.search(_tag_parts(opening)[2]):
                yield from (Block(*opening.span()), Block(*tag.span()))
            # A word or two in tags, within a sentence, is talk about markup.
            elif _stands_apart(text, opening) or _BLOCK_TAG.fullmatch(name) or len(inside.split()) > 2:
                last_block[name] = opening.start()
                yield Block(opening.start(), tag.end(), _tag_reason(name))
        elif name in last_block:
            # The block's own text held a closing tag, which must not let the rest of it out.
            yield Block(last_block[name], tag.end(), _tag_reason(name))


def _stands_apart(text: str, tag: re.Match[str]) -> bool:
    before = text[max(0, tag.start() - _LINE_START) : tag.start()].rstrip(" \t")
    return not before or before[-1] in "\n\0.!?:。！？："


def _delimited(text: str) -> Iterator[Block]:
    for pattern, reason in _DELIMITED:
        if found := [Block(*each.span(), reason) for each in pattern.finditer(text)]:
            text = blanked(text, found)
            yield from found


def _open_tags(text: str) -> Iterator[Block]:
    """Finds a tag that is never closed, as when a message was cut short. Its block runs to the end."""
    for tag in _TAG.finditer(text):
        closes, name, attributes = _tag_parts(tag)
        if closes or not tag[2] or not _stands_apart(text, tag):
            continue
        if _WRAPPER.fullmatch(name):
            yield Block(*tag.span())
        elif attributes.endswith("/"):
            yield Block(*tag.span(), TAGGED)
        elif _BLOCK_TAG.fullmatch(name) and "." not in name:
            yield Block(tag.start(), len(text), _tag_reason(name))
            return


@dataclass(frozen=True)
class _Line:
    """A line that is not blank. `text` is its start, without the indentation."""

    text: str
    start: int
    end: int
    is_indented: bool
    opens_paragraph: bool


def _lines(text: str) -> list[_Line]:
    lines: list[_Line] = []
    for line in _LINE.finditer(text.replace("\0", "\n")):
        is_apart = not lines or line.start() - lines[-1].end > 1
        lines.append(
            _Line(line[1][:_LINE_START].rstrip(), *line.span(1), line.start(1) > line.start(), is_apart)
        )
    return lines


def _marked_lines(text: str) -> Iterator[Block]:
    """Finds quotations, logs, a harness's lines, recalled memories under a heading, and envelopes."""
    lines, run = _lines(text), None
    before = None
    for line in lines:
        stamp = _STAMP.match(line.text)
        body = line.text[stamp.end() :] if stamp else line.text
        envelope = _ENVELOPE.match(body)
        if _SCHEDULED.match(line.text) or _SCHEDULED.match(body):
            yield from filter(None, [run, Block(line.start, len(text), HARNESS)])
            return
        if _is_memory_heading(body) or _MEMORY_LINE.match(body):
            reason = RECALLED
        elif run and before and not envelope and _continues(run, before, line):
            reason = run.reason
        elif _QUOTE.match(body):
            reason = QUOTED
        elif _LOG.match(line.text):
            reason = LOG
        else:
            reason = HARNESS if not envelope and _HARNESS.match(body) else ""
        if run and run.reason != reason:
            yield run
            run = None
        if reason:
            run = Block(run.start if run else line.start, line.end, reason)
        # A stamp before a speaker's name is left for `_transcripts` to see.
        elif envelope or (stamp and not (len(lines) > 1 and _LABEL.match(line.text))):
            yield Block(line.start, line.start + sum(each.end() for each in (stamp, envelope) if each))
        before = line
    if run:
        yield run


def _is_memory_heading(line: str) -> bool:
    title = line.strip("#*_=-[]【】:： ")
    is_heading = line.startswith(("#", "**", "[", "【", "==", "--")) or line.endswith((":", "："))
    return is_heading and bool(_MEMORY_HEADING.fullmatch(title))


def _continues(run: Block, before: _Line, line: _Line) -> bool:
    """Says whether a line belongs to the run of marked lines that ends with the one `before` it."""
    if run.reason == RECALLED:
        if _is_memory_heading(before.text) or _ITEM.match(line.text) or line.text.startswith("###"):
            return True
        is_prose = not _ITEM.match(before.text) and not _MEMORY_LINE.match(before.text)
        return not line.opens_paragraph and (line.is_indented or is_prose)
    follows_label = run.reason == HARNESS and before.text.endswith((":", "："))
    return not line.opens_paragraph and run.reason != QUOTED and (line.is_indented or follows_label)


def _mail(text: str) -> Iterator[Block]:
    """Finds the lines that open a forwarded or quoted mail, its headers and its first paragraph.

    The tagger finds where the rest of it ends.
    """
    done = 0

    def with_paragraph(start: int, end: int) -> Block:
        nonlocal done
        if end >= done and (paragraph := _PARAGRAPH.match(text, end)):
            done = paragraph.end()
        return Block(start, max(end, done), PASTED)

    headers: list[_Line] = []
    for line in [*_lines(text), None]:
        if line and _MAIL_HEADER.match(line.text):
            headers.append(line)
            continue
        # "From: Leeds" and "To: York" are a journey. A mail has an address or a subject.
        has_subject = any((found := _MAIL_HEADER.match(each.text)) and found[1] for each in headers)
        has_address = any("@" in each.text for each in headers)
        if headers and has_subject + has_address + (len(headers) > 1) + bool(line and has_address) > 1:
            yield with_paragraph(headers[0].start, headers[-1].end)
        headers = []
        if line and _MAIL_OPENING.match(line.text):
            yield with_paragraph(line.start, line.end)


def _transcripts(text: str) -> Iterator[Block]:
    """Finds runs of lines that start with speakers' names, and tells them from a form or a list."""
    groups: list[list[tuple[_Line, re.Match[str], str]]] = []
    last = -_MOST_LINES_IN_TURN - 1
    for number, line in enumerate(_lines(text)):
        if label := _LABEL.match(line.text):
            name = (label["name"] or label["nick"]).lower()
            if not _FIELD.fullmatch(name):
                groups += [[]] if number - last > _MOST_LINES_IN_TURN else []
                groups[-1].append((line, label, name))
                last = number
    for group in groups:
        lines = [line for line, _, _ in group]
        turns = Counter(name for _, _, name in group)
        said = [line.text[label.end() :] for line, label, _ in group]
        spoken = sum(bool(FIRST_PERSON.search(each)) or each.endswith(("?", "？", "!")) for each in said)
        roles = [name for name in turns if _ROLE.fullmatch(name)]
        is_timed = all(label["stamp"] for _, label, _ in group)
        is_marked = roles or is_timed or max(turns.values()) > 1
        is_talk = len(roles) > 1 or (spoken and (is_marked or 2 * spoken >= len(group)))
        if len(turns) > 1 and is_talk:
            yield Block(lines[0].start, lines[-1].end, PASTED)
        else:
            yield from (
                Block(line.start, line.start + label.end())
                for line, label, name in group
                if name in _USERS_ROLE and len(turns) == 1
            )
