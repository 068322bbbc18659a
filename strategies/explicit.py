"""Finds what a user asked to have remembered, in so many words."""

import re
from collections.abc import Sequence

from strategies.conversation import Extraction, Kept, Skipped, Utterance
from strategies.extractors.sentences import pieces

NOT_ASKED = "The user did not ask to have this remembered."

_ENGLISH = re.compile(
    # A request opens its clause. "I remember that…" and "do you remember…" are no requests.
    r"(?:^|[,;:—–] ?|\b(?=please))(?:(?:and|but|oh|ok|okay|also|just|please|pls|always|hey|so|btw),? ){0,4}"
    r"(?P<polite>(?:can|could|would|will) you (?:please |also ){0,2})?"
    r"(?:(?:i (?:want|need|would like)|i['’]d like) you to |you (?:should|must|need to) )?"
    r"(?:remember|memori[sz]e|(?:don['’]?t|do not|never) (?:ever )?forget"
    r"|(?:keep|bear) (?:this |that )?in mind|(?:make a|take) note(?: of)?|note (?:this )?down"
    r"|note(?= that|:)|save (?:this|that)(?= ?:| to memory| for later)"
    r"|for future reference)\b(?: this(?=\W*$| ?[:,]| for| to)| that\b)?"
    r"(?: to memory| for (?:later|next time|the future))?"
    r"(?:,? please)?[ ,:]*",
    re.IGNORECASE,
)
_CHINESE = re.compile(
    r"(?:^|[，,；：]|(?=请))(?:请你?|麻烦你?|你要|你得|一定要|千万|务必|帮我|另外|还有|也){0,3}"
    r"(?:记住(?![了啦])|记一下|记下(?!了)来?|记得(?![吗么])|牢记|别忘了?|不要忘[了记]了?)"
    r"(?:这一点|这个|这件事)?[ ，,：:]*"
)
_REMINISCING = re.compile(r"(?:when|how|what|where|who|why|if|whether|the time|me\b|it\W*$)", re.IGNORECASE)
_ENDING = " .!?。！？,，;；"


def _asked(sentence: str) -> tuple[str, str] | None:
    """What stands before and after the request, if the sentence holds one."""
    found = _ENGLISH.search(sentence) or _CHINESE.search(sentence)
    if found is None:
        return None
    before, after = sentence[: found.start()], sentence[found.end() :]
    is_question = sentence.rstrip().endswith(("?", "？", "吗"))
    if is_question and (not found.groupdict().get("polite") or _REMINISCING.match(after)):
        return None
    after = "" if after.strip(_ENDING).lower() == "it" else after
    return before.strip(_ENDING), after.rstrip("?") if after.strip(_ENDING) else ""


def _tidy(text: str) -> str:
    if text.lower().startswith("to "):
        text = text[3:]
    first, space, rest = text.partition(" ")
    return (first.capitalize() if first.isalpha() and first.islower() else first) + space + rest


def _requests(sentences: list[str]) -> dict[int, str]:
    """By the position of each sentence that is used. A bare "remember that" points to the one beside it."""
    kept: dict[int, str] = {}
    for position, sentence in enumerate(sentences):
        if not (asked := _asked(sentence)):
            continue
        kept[position] = asked[1] or asked[0]
        forward = sentence.rstrip().endswith((":", "：")) or position == 0
        beside = position + 1 if forward else position - 1
        if not kept[position] and beside < len(sentences) and beside not in kept:
            kept[beside] = sentences[beside]
    return kept


def asked_to_remember(utterances: Sequence[Utterance]) -> Extraction:
    found = Extraction()
    previous: Kept | None = None
    for position, utterance in enumerate(utterances):
        if utterance.role != "user":
            continue
        sentences = [piece.text for piece in pieces(utterance.text) if piece.text.strip()]
        requests = _requests(sentences)
        kept = [Kept(_tidy(text), (position,)) for _, text in sorted(requests.items()) if text]
        # A message that is only "Remember that." means what the user said last.
        found.kept.extend(kept or ([previous] if requests and previous else []))
        found.skipped.extend(
            Skipped(text, NOT_ASKED) for at, text in enumerate(sentences) if at not in requests
        )
        previous = Kept(sentences[-1], (position,)) if sentences and not requests else None
    return found
