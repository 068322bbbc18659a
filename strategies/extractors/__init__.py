"""The built-in extractors, which need no LLM."""

import re

from strategies.conversation import Brief, Extraction, Kept, Skipped

_END = re.compile(r"(?<=[.!?])\s|(?<=[。！？\n])")
_LIKING = re.compile(r"\b(like|love|prefer|hate|dislike|avoid|always|never|favou?rite)\b|喜欢|讨厌", re.I)


def extract(strategy_type: str, brief: Brief) -> Extraction:
    found = Extraction()
    taken = {kept.text for kept in brief.taken}
    for position, utterance in enumerate(brief.utterances):
        for sentence in filter(None, map(str.strip, _END.split(utterance.text))):
            text = (f"{utterance.name}: {sentence}" if utterance.name else sentence)[:32_000]
            if text in taken:
                found.skipped.append(Skipped(sentence, "Another strategy kept it."))
            elif utterance.role == "user" and _wanted(strategy_type, sentence, brief):
                found.kept.append(Kept(text, (position,)))
            else:
                found.skipped.append(Skipped(sentence, "It states nothing to remember."))
    return found


def _wanted(strategy_type: str, sentence: str, brief: Brief) -> bool:
    if sentence.endswith(("?", "？")) or len(sentence.encode()) < 12:
        return False
    if strategy_type == "custom-prompt":
        return float(brief.embed(sentence) @ brief.embed(brief.prompt or "")) > 0.25
    return strategy_type != "user-preferences" or bool(_LIKING.search(sentence))
