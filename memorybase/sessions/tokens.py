"""Estimates how many tokens OpenAI's cl100k tokenizer makes of a text or a prompt, and errs high.

The text is cut into words, numbers, punctuation and other characters, much as that tokenizer cuts it, and
each piece has a price. An English word is usually one token, and a word of another language several, so a
line's words are priced by how much of it is English. Prices are in hundredths of a token.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from memorybase.core.messages import Message
from memorybase.sessions.providers import PromptMessage

TOKEN_COUNT_DESCRIPTION = Message(
    "An estimate of OpenAI's cl100k tokens that errs high, plus 4 for each message, 3 "
    "for the reply, and 1,000 for each image, sound or file."
)
_PER_MESSAGE = 4
_PER_REPLY = 3
_PER_MEDIA = 1000
_MEDIA = ("image", "audio", "video", "file", "document")

_PIECE = re.compile(
    r" ?[A-Za-z0-9]{1,32}|'(?:s|t|m|d|re|ve|ll)\b| ?[!-/:-@\[-`{-~]{1,16}| {1,16}| ?[^\0-\x7f]{1,4}|[\s\S]"
)
_PART_OF_A_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]{1,3}")
_UNPRONOUNCEABLE = re.compile(r"[^aeiouy]{5}|^[^aeiouy]{3,}$|q[^u]", re.IGNORECASE)
# Frequent in English, and rare in other languages.
_ENGLISH = frozenset(
    """the and of that this with you your it are has had not but from they their them what which when
    where who how why would could should can will been were about there my she his our into than then some
    more very just like if or its these those such any each other only really user 's 't 'm 're
    've 'll""".split()  # noqa: SIM905
)
# A line counts as all English when at least this share of its words are among those.
_ALL_ENGLISH = 0.125
_MARGIN = 1.04
# The first and last character of a range, and the price of each. Any other costs a token for each byte.
_SCRIPTS = [
    ("\u00a0", "\u00ff", 130),  # Latin letters with accents
    ("\u0100", "\u017f", 170),
    ("\u03ac", "\u03ce", 120),  # Greek
    ("\u0410", "\u042f", 130),  # Russian
    ("\u0430", "\u044f", 72),
    ("\u05d0", "\u05ea", 140),  # Hebrew
    ("\u0621", "\u064a", 100),  # Arabic
    ("\u0900", "\u097f", 140),  # Devanagari
    ("\u0980", "\u0dff", 215),  # The other scripts of India
    ("\u0e00", "\u0e7f", 120),  # Thai
    ("\u1ea0", "\u1eff", 150),  # Vietnamese
    ("\u2010", "\u2026", 110),  # Dashes and quotation marks
    ("\u3000", "\u30ff", 115),  # Japanese kana, and punctuation
    ("\uac00", "\ud7a3", 160),  # Korean
    ("\uff01", "\uff1f", 110),  # Wide punctuation
    ("\U0001f300", "\U0001faff", 310),  # Emoji
]


def count_prompt_tokens(messages: Iterable[PromptMessage]) -> int:
    """Estimates the tokens of a whole prompt, as `TOKEN_COUNT_DESCRIPTION` tells the user."""
    return _PER_REPLY + sum(map(count_message_tokens, messages))


def count_message_tokens(message: PromptMessage) -> int:
    others = {name: value for name, value in message.items() if name not in ("role", "content")}
    return _PER_MESSAGE + _count_content(message["content"]) + (_count_json(others) if others else 0)


def _count_content(content: Any) -> int:
    """Counts a string, one part or a list of parts. A tool's result and a document may hold parts too."""
    if isinstance(content, list):
        return sum(map(_count_content, content))
    if not isinstance(content, dict):
        return estimate_tokens(str(content or ""))
    kind, source = str(content.get("type")), content.get("source")
    if kind == "tool_result":
        return _count_json({**content, "content": ""}) + _count_content(content.get("content"))
    is_text = isinstance(source, dict) and source.get("type") in ("text", "content")
    if not is_text and any(word in kind.split("_") for word in _MEDIA):
        return _PER_MEDIA
    return _count_json(content)


def _count_json(value: object) -> int:
    return estimate_tokens(json.dumps(value, ensure_ascii=False))


def estimate_tokens(text: str) -> int:
    """Estimates the tokens of a text.

    Each line is priced by itself, so texts that are joined at line ends never cost more than they do apart.
    """
    lines = Counter(text.split("\n"))
    price = 100 * text.count("\n") + sum(times * _price_of_line(line) for line, times in lines.items())
    return math.ceil(price * _MARGIN / 100)


def _price_of_line(line: str) -> int:
    english = other = words = english_words = 0
    for piece, times in Counter(_PIECE.findall(line)).items():
        english_price, other_price = _prices(piece)
        english += times * english_price
        other += times * other_price
        if piece[-1].isalpha():
            words += times
        if piece.lstrip().lower() in _ENGLISH:
            english_words += times
    share = min(english_words / max(words, 1) / _ALL_ENGLISH, 1)
    return round(share * english + (1 - share) * other)


@lru_cache(20_000)
def _prices(piece: str) -> tuple[int, int]:
    """Returns two prices of a piece of text: in an English line, and in a line of any other language."""
    text = piece.lstrip(" ")
    follows_space = text != piece
    if not text or text.lower() in _ENGLISH:
        return 100, 100
    if not text.isascii():
        price = sum(map(_price_of_character, text)) + (40 if follows_space else 0)
        return price, price
    if not text.isalnum():
        # A run of one mark, as in Markdown, is cheaper than a mix.
        price = 75 + 25 * len(text) if len(set(text)) == 1 else 20 + 65 * len(text)
        return price, price
    parts = _PART_OF_A_WORD.findall(text)
    # An id, a hash or base64 falls into many short parts.
    is_random = len(parts) > 2 and len(text) < 3.5 * len(parts)
    english = other = 100 if follows_space and text[0].isdigit() else 0
    for part in parts:
        if part.isdigit() or len(part) == 1:
            english_price = other_price = 100
        elif is_random or len(part) > 20 or _UNPRONOUNCEABLE.search(part):
            english_price = other_price = 30 + 62 * len(part)
        else:
            other_price = max(110, 25 + (55 if part.isupper() else 42) * len(part))
            # A long word, a name and a word with no space before it are more often split.
            extra = 12 * max(len(part) - 6, 0) + 30 * max(len(part) - 10, 0)
            if not (part.islower() and follows_space):
                extra += 16 * max(len(part) - 3, 0)
            english_price = other_price if part.isupper() else 100 + extra
        english += english_price
        other += other_price
    return english, other


def _price_of_character(character: str) -> int:
    if "\u4e00" <= character <= "\u9fff":
        # The first level of China's older character set holds the 3,755 in everyday use.
        return 180 if b"\xb0" <= character.encode("gb2312", "replace") < b"\xd8" else 270
    prices = (price for first, last, price in _SCRIPTS if first <= character <= last)
    return next(prices, 100 * len(character.encode(errors="replace")))
