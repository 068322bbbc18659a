"""Gives "yesterday" its date in what a capture keeps of the speakers' own words."""

from collections.abc import Sequence
from dataclasses import replace

from memorybase.capture.extract import Extracted
from memorybase.core import limits
from memorybase.privacy.redaction import kinds_in
from strategies.conversation import Kept, Utterance
from strategies.dates import add_dates_from


def add_dates(extracted: Extracted, messages: Sequence[Utterance]) -> None:
    """Dates what the built-in extractors kept. The texts that a session saved come after `messages`."""

    def dated(kept: Kept) -> Kept:
        text = add_dates_from(kept.text, [messages[position] for position in kept.messages])
        if text == kept.text or len(text) > limits.CONTENT:
            return kept
        # A date must neither pass for a secret, nor part one from the label that it is found by.
        return replace(kept, text=text) if kinds_in(text) == kinds_in(kept.text) else kept

    for at, (strategy, kept) in enumerate(extracted.kept):
        if kept.lines or (strategy.verbatim and max(kept.messages) < len(messages)):
            extracted.kept[at] = strategy, dated(kept)
    extracted.unkept = [dated(kept) for kept in extracted.unkept]
