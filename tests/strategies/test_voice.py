"""How a message is laid out for the tagger, and how its scores become spans."""

import re

import numpy as np
import pytest

from strategies.voice import Voice, in_windows, spans_of
from tests.strategies.helpers import READER


def cut(text, others):
    """Scores each word 3 for the other's voice if it is among `others`, and else 3 for the user's."""
    words = list(re.finditer(r"\w+|\S", text))
    scores = np.zeros((len(words) + 2, len(Voice)), np.float32)
    for row, word in zip(scores[1:], words, strict=False):
        row[[*Voice].index(Voice.OTHER if word[0] in others else Voice.OWN)] = 3
    starts = [0, *(word.start() for word in words), len(text)]
    return [(span.voice, text[span.start : span.end]) for span in spans_of(text, starts, scores)]


def test_one_doubtful_word_does_not_cut_a_sentence():
    assert cut("I keep bees in Hull.", {"bees"}) == [(Voice.OWN, "I keep bees in Hull.")]


def test_a_span_ends_with_its_line_though_a_word_before_that_is_in_doubt():
    assert cut("He sails a yawl\nI keep bees", {"He", "sails", "a"}) == [
        (Voice.OTHER, "He sails a yawl"),
        (Voice.OWN, "I keep bees"),
    ]


@pytest.mark.parametrize("count", [2, 224, 225, 5_000])
def test_a_long_message_is_read_in_windows_that_score_each_token_once(count):
    lengths = []

    def run(ids):
        lengths.append(len(ids))
        return np.array(ids, np.float32)[:, None]

    assert in_windows(range(count), run)[:, 0].tolist() == list(range(count))
    assert max(lengths) <= 224
    assert sum(lengths) < 1.5 * count


@pytest.mark.parametrize("text", ["", " \n\n ", "🙂", "ok\r\n\r\nI keep bees. é̃ 我养蜜蜂。\n"])
def test_the_spans_of_any_text_hold_all_its_letters_in_order(text):
    covered = "".join(text[span.start : span.end] for span in READER.voices(text))

    assert list(filter(str.isalpha, covered)) == list(filter(str.isalpha, text))
