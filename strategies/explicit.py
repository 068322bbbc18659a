"""Finds what a user explicitly asked to have remembered, as in "Remember that I live in Oslo"."""

import re
from collections.abc import Sequence

from strategies.conversation import Extraction, Kept, Skipped, Utterance, gettext_noop
from strategies.sentences import is_question, pieces

NOT_ASKED = gettext_noop("The user did not ask to have this remembered.")

_ENGLISH = re.compile(
    # A request opens its clause. "I remember that…" and "do you remember…" are no requests.
    r"(?:^|[,;:—–] ?|\b(?=please))"
    r"(?:(?:and|but|oh|ok|okay|also|just|please|pls|always|hey|hi|hello|yes|now|thanks|so|btw),? ){0,4}"
    r"(?P<polite>(?:can|could|would|will) you (?:please |also ){0,2})?"
    r"(?:(?:i (?:want|need|would like)|i['’]d like) you to |you (?:should|must|need to) )?"
    r"(?:remember|memori[sz]e|(?:don['’]?t|do not|never) (?:ever )?forget"
    r"|(?:keep|bear) (?:this |that )?in mind|(?:make a|take) note(?: of)?|note (?:this )?down"
    r"|(?:write|jot) (?:this )?down(?= that|:)|note(?= that|:)"
    r"|save (?:this|that)(?= ?:| to memory| for later)"
    r"|for future reference)\b(?: this(?=\W*$| ?[:,]| for| to)| that\b)?"
    r"(?: to memory| for (?:later|next time|the future))?"
    r"(?:,? please)?[ ,:]*",
    re.IGNORECASE,
)
_CHINESE = re.compile(
    r"(?:^|[，,；： ]|(?=[请請]))(?P<polite>你?(?:能不能|可不可以|能否|可以|能)(?=[帮幫]我))?"
    r"(?:[请請]你?|麻[烦煩]你?|你要|你得|你可|一定要|千[万萬]|[务務]必|[帮幫给給]我|我希望你|另外|[还還]有|也){0,3}"
    r"(?:[记記](?:住(?![了啦])|[录錄]?一下|下(?!了)[来來]?|得(?![吗么嗎麼]))|牢[记記]|(?:[别別]|不要)忘[记記]?了?)"
    r"(?:[这這](?:一[点點]|[个個]|件事)(?=\W|$))?(?:[哦啊呀哈](?=\W|$))?[ ，,：:]*"
)
_REMINISCING = re.compile(r"(?:when|how|what|where|who|why|if|whether|me)\b|it\W*$", re.IGNORECASE)
# People leave the question mark off these.
_LOOKING_BACK = re.compile(r"(?:when we|th(?:e|at) time (?:when|we|I|you))\b", re.IGNORECASE)
_ENDING = " .!?。！？,，;；"


def split_request(sentence: str) -> tuple[str, str] | None:
    """Returns what stands before and after the request to remember, if the sentence holds one."""
    found = _ENGLISH.search(sentence) or _CHINESE.search(sentence)
    if found is None:
        return None
    before, after = sentence[: found.start()], sentence[found.end() :]
    if _LOOKING_BACK.match(after):
        return None
    if is_question(sentence):
        if not found["polite"] or _REMINISCING.match(after):
            return None
        after = after.rstrip("?？吗嗎 ")
    after = "" if after.strip(_ENDING).lower() == "it" else after
    return before.strip(_ENDING), after if after.strip(_ENDING) else ""


def _tidy(text: str) -> str:
    if text.lower().startswith("to "):
        text = text[3:]
    first, space, rest = text.partition(" ")
    return (first.capitalize() if first.isalpha() and first.islower() else first) + space + rest


def _requested_texts(sentences: list[str]) -> dict[int, str]:
    """Returns the texts to remember, by the position of their sentence.

    A bare "remember that" points to the sentence beside it.
    """
    kept: dict[int, str] = {}
    for position, sentence in enumerate(sentences):
        if not (asked := split_request(sentence)):
            continue
        kept[position] = asked[1] or asked[0]
        forward = sentence.rstrip().endswith((":", "：")) or position == 0
        beside = position + 1 if forward else position - 1
        if not kept[position] and beside < len(sentences) and beside not in kept:
            kept[beside] = sentences[beside]
    return kept


def asked_to_remember(utterances: Sequence[Utterance]) -> Extraction:
    """Keeps what the user asked to have remembered, and skips the rest of what they said."""
    found = Extraction()
    previous: Kept | None = None
    for position, utterance in enumerate(utterances):
        if utterance.role != "user":
            # After a question and its answer, "Remember that." means the answer.
            if previous and is_question(previous.text) and utterance.role == "assistant":
                previous = Kept(utterance.text, (position,))
            continue
        sentences = [piece.text for piece in pieces(utterance.text) if piece.text.strip()]
        requests = _requested_texts(sentences)
        kept = [Kept(_tidy(text), (position,)) for _, text in sorted(requests.items()) if text]
        # A message that is only "Remember that." means what the user said last.
        found.kept.extend(kept or ([previous] if requests and previous else []))
        found.skipped.extend(
            Skipped(text, NOT_ASKED) for at, text in enumerate(sentences) if at not in requests
        )
        previous = Kept(sentences[-1], (position,)) if sentences and not requests else None
    return found
