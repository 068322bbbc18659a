"""Tells how a file's text is encoded, or that it is no text."""

import codecs
import re
from collections.abc import Callable
from contextlib import suppress
from typing import IO

import charset_normalizer

from memorybase import limits
from memorybase.transfer.readers.reading import Unreadable, cut_off, unrecognised

_SAMPLE = 64 * limits.KIB
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    "\ufeff".encode("gb18030"): "gb18030",
}
_NOT_TEXT = {
    rb"%PDF-": "a PDF. Copy its text and paste it",
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Office file. Save it as CSV or plain text",
    rb"\{\\rtf": "rich text (RTF). Save it as plain text",
    rb"SQLite format 3\0": "a SQLite database. Export its memories as JSON or CSV",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP": "an image",
    rb"7z\xbc\xaf|Rar!\x1a|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|PK\x03\x04|\x1f\x8b|.{257}ustar[\0 ]": (
        "an archive of a kind that is not read. Unpack it, and import the file inside"
    ),
}
_CONTROL = re.compile("[\0-\x08\x0e-\x19\x1c-\x1f]")
_RUNS = re.compile(r"[^\0-\x7f]+")
_WESTERN = re.compile("[À-ÖØ-öø-ÿŒœŠšŽž]{1,3}|[À-ÿŒœ]{0,2}[‘’“”„«»–—…•€£¥°©®™§·×±½¼¾ºªµ¿¡´\xa0]{1,4}[À-ÿŒœ]?")
_IN_A_WORD = re.compile("[a-z][À-ÞŒŠŽ¾¼½±£¥°©®§×ºª•„«]+[a-z]")
# Chinese is often saved with a few Western letters, Japanese kana and emoji.
_CHINESE_COMPANY = re.compile("[À-ž\u2000-\u27bf\u3000-\u30ff\ufe0f\uff00-\uff5e\U0001f000-\U0001faff]")
_OTHERS = ["cp1251", "cp1250", "cp932", "cp949", "big5", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257"]
_LIKELY = 0.8
_FEW = 8


def _is_binary(text: str) -> bool:
    return len(_CONTROL.findall(text)) > 2 + len(text) // 50 or not text.strip("\0\1\2\3")


def _decode(sample: bytes, encoding: str) -> str | None:
    """The sample may end inside a character."""
    with suppress(UnicodeError):
        return codecs.getincrementaldecoder(encoding)().decode(sample, final=len(sample) < _SAMPLE)
    return None


def _western(text: str) -> float:
    runs = _RUNS.findall(text)
    usual = sum(len(run) for run in runs if _WESTERN.fullmatch(run) or run in "²³")
    return (usual - 2 * len(_IN_A_WORD.findall(text))) / max(1, sum(map(len, runs)))


def _chinese(text: str) -> float:
    """The share of characters in everyday use. Accented letters that are misread make rare ones."""
    characters = "".join(_RUNS.findall(text))
    leads = [character.encode("gb2312", "ignore")[:1] for character in characters]
    common = [lead for lead in leads if b"\xb0" <= lead <= b"\xd7"]
    # Korean fits into the first half of the table.
    if len(common) > 12 and max(common) <= b"\xc8":
        return 0
    rare = sum(
        lead > b"\xd7" or not lead for lead, c in zip(leads, characters, strict=True) if "一" <= c <= "鿿"
    )
    return (len(common) + len(_CHINESE_COMPANY.findall(characters)) + rare * 0.4) / max(1, len(characters))


def _wide(head: bytes) -> str | None:
    """UTF-16 or UTF-32 with no mark. Where there is ASCII, every other byte is zero."""
    for encoding in ("utf-32-le", "utf-32-be") if b"\0\0" in head else ():
        if (text := _decode(head, encoding)) and not _is_binary(text):
            return encoding
    even, odd = head[::2].count(0), head[1::2].count(0)
    encoding = "utf-16-be" if even > odd else "utf-16-le"
    text = _decode(head, encoding)
    if not text or _is_binary(text) or (even + odd <= 2 and head.isascii() and len(head) > 12):
        return None
    if max(even, odd) > len(head) / 8:
        return encoding
    narrow = _decode(head, "utf-8")
    # A few bytes of any encoding may happen to spell Chinese.
    if even + odd == 0 and len(text) < _FEW:
        return None
    return encoding if (not narrow or _is_binary(narrow)) and _chinese(text) >= _LIKELY else None


def _legacy(sample: bytes) -> tuple[str, bool]:
    """charset-normalizer misreads most short files, so it only gets what is none of the usual three."""
    judges: dict[str, Callable[[str], float]] = {
        "gb18030": _chinese,
        "cp1252": _western,
        "mac-roman": _western,
    }
    scores = {name: judge(text) for name, judge in judges.items() if (text := _decode(sample, name))}
    best = max(scores, key=scores.__getitem__)
    if scores[best] >= _LIKELY:
        return best, best != "mac-roman"
    whole_lines = sample if len(sample) < _SAMPLE else sample.rpartition(b"\n")[0] or sample
    if guess := charset_normalizer.from_bytes(whole_lines, cp_isolation=[*judges, *_OTHERS]).best():
        return guess.encoding, False
    raise unrecognised("The file is not text in an encoding that can be told. Save it as UTF-8.")


def _unless_utf8(file: IO[bytes], chunk: bytes) -> bytes | None:
    """Reads to the end, since the first accent may come late. Gives a sample from where UTF-8 fails."""
    decoder, lines, wide = codecs.getincrementaldecoder("utf-8")(), 1, 0
    while chunk:
        try:
            text = decoder.decode(chunk)
        except UnicodeDecodeError as error:
            data, start = error.object, error.start
            lines += data.count(b"\n", 0, start)
            data += file.read(_SAMPLE)
            near = data.decode(errors="replace")
            bad = near.count("\ufffd")
            if wide + sum(map(len, _RUNS.findall(near))) - bad > 2 * bad + 2:
                raise Unreadable(
                    f"The file is UTF-8, but line {lines} is not. Correct that line, and save it as UTF-8."
                ) from None
            return data[max(0, len(data) - len(data.lstrip(bytes(range(128)))) - 20) :][:_SAMPLE]
        lines, wide = lines + text.count("\n"), wide + (len(chunk) - len(text)) // 2
        chunk = file.read(4 * _SAMPLE)
    pending = decoder.getstate()[0]
    if pending and wide:
        raise cut_off("it ends in the middle of a character")
    return b" " + pending if pending else None


def detect(file: IO[bytes]) -> tuple[str, bool]:
    """The encoding, and whether it is beyond doubt."""
    head = file.read(_SAMPLE)
    for start, kind in _NOT_TEXT.items():
        if re.match(start, head, re.DOTALL):
            raise unrecognised(f"The file is {kind}.")
    marked = next((encoding for mark, encoding in _MARKS.items() if head.startswith(mark)), None)
    if encoding := marked or _wide(head):
        return encoding, True
    if head and _is_binary(head.decode("latin-1")):
        raise unrecognised("The file is binary, not text. Import JSON, JSON Lines, CSV, Markdown or text.")
    sample = _unless_utf8(file, head)
    return ("utf-8", True) if sample is None else _legacy(sample)
