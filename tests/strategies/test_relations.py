"""How a text is cut into statements, and what their words alone say of two of them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from strategies.statements import echo_words, is_echo, may_merge, repeat_keys, statements, text_of

WORDS = "I my User Ada: live moved to in not and but now, like the a 5 Berlin. 's ? \n "
WORDS += "我 住在 北京 不 了 ， 。 it very"


def leans(sentence):
    return "it" in sentence.lower().rstrip(".").split()


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("I live in Berlin and I work at Acme.", ["I live in Berlin.", "I work at Acme."]),
        ("我住在北京，我在腾讯工作。", ["我住在北京。", "我在腾讯工作。"]),
        ("I like tea. I own a bike.", ["I like tea.", "I own a bike."]),
        ("I like to eat and work at home.", None),
        ("My wife and I live in Paris.", None),
        ("I said I was ill and I live in Paris.", None),
        ("I own a bike and I love it.", None),
        ("I love hiking. It calms me.", None),
        ("Oslo. Mostly. (In reply to: Where do you live?)", None),
    ],
)
def test_a_text_is_cut_only_where_each_part_keeps_its_meaning(text, parts):
    assert [part.text for part in statements(text, leans)] == (parts or [text])


def test_each_line_has_its_speaker_and_nothing_is_asked_about_the_assistants():
    text = "User: I like tea.\nAssistant: Try sencha. It is mild.\nAda: I like jam.\nUpdate: I moved."

    parts = statements(text, lambda sentence: pytest.fail(sentence))

    assert [part.speaker for part in parts] == ["", "assistant", "assistant", "ada", ""]
    assert text_of(parts) == text


@pytest.mark.parametrize(
    ("one", "other", "is_repeat"),
    [
        ("I'm in Berlin.", "User: i am in berlin!", True),
        ("I have two cats.", "I have 2 cats", True),
        ("Ada: I like tea.", "Bob: I like tea.", False),
        ("I write C++.", "I write C.", False),
        ("It is -5 degrees.", "It is 5 degrees.", False),
        ("My code is aB3x.", "My code is Ab3X.", False),
    ],
)
def test_a_repeat_ignores_case_and_punctuation_unless_they_carry_meaning(one, other, is_repeat):
    assert (repeat_keys(one) == repeat_keys(other)) is is_repeat


@pytest.mark.parametrize(
    ("one", "other", "allowed"),
    [
        ("I love green tea.", "I really like green tea!", True),
        ("I eat fish.", "I don't eat fish.", False),
        ("Ich esse Fisch.", "Ich esse keinen Fisch.", False),
        ("I ran today (2026-03-01).", "I ran today (2026-03-02).", False),
        ("Anna is coming.", "Anne is coming.", False),
        ("我的朋友是李明", "我的朋友是李亮", False),
    ],
)
def test_texts_that_differ_in_a_number_name_or_negation_may_not_merge(one, other, allowed):
    assert may_merge(one, other) is allowed


def test_an_echo_adds_no_name_or_number_to_a_memory():
    remembered = echo_words("I keep bees in Leeds.")

    assert is_echo("You mentioned that you keep bees in Leeds.", remembered)
    assert not is_echo("You keep 40 bees in Leeds.", remembered)

    dated = echo_words("I saw the dentist yesterday (2026-03-01).")
    assert is_echo("You saw the dentist yesterday (2026-03-01).", dated)
    assert not is_echo("You saw the dentist yesterday (2026-03-08).", dated)
    assert not is_echo("I refunded it yesterday (2026-03-01).", dated)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(WORDS.split(" ")) | st.text(max_size=3), min_size=1)
    .map(" ".join)
    .filter(str.strip)
)
def test_any_text_can_be_taken_apart_and_is_its_own_repeat(text):
    parts = statements(text, leans)

    assert text_of(parts).strip() and all(part.keys for part in parts)
    assert may_merge(text, text)
