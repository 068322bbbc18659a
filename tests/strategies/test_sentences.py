import pytest

from strategies.sentences import LONGEST, Piece, pieces


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Smith moved it to 3 p.m. on Jan. 5.", "It costs $4.50."],
        ["I live in St. Louis.", "I work for the U.S. Army."],
        ["I moved to the U.S.", "My wife stayed."],
        ["Write to ada.l@example.com or see https://example.com/a.b?c=1.", "Thanks!"],
        ["I read J. K. Rowling, e.g. the first one.", "Really?!", "Yes."],
        ['She said "stop!" and left.', "I stayed... for a while."],
        ["Lee et al. (2020) found no effect.", "We agree."],
        ["we run v2.1.3 now.", "it works"],
    ],
)
def test_a_full_stop_ends_a_sentence_only_where_a_reader_would_stop(sentences):
    assert [piece.text for piece in pieces(" ".join(sentences))] == sentences


@pytest.mark.parametrize(
    ("text", "sentences"),
    [
        ("我住在杭州。他说：“好！”你呢？", ["我住在杭州。", "他说：“好！”", "你呢？"]),
        ("I'm allergic to:\n\n- nuts\n- shellfish\nThanks", ["I'm allergic to: nuts, shellfish", "Thanks"]),
        ("About me:\n1. I live in Oslo\n2. I teach", ["About me:", "I live in Oslo", "I teach"]),
        ("i live in oslo\ni teach", ["i live in oslo", "i teach"]),
        (
            "The parcel that you sent to my office in Leeds last week was\nleft in the rain.",
            ["The parcel that you sent to my office in Leeds last week was left in the rain."],
        ),
    ],
)
def test_lines_lists_and_chinese_are_cut_as_they_are_read(text, sentences):
    assert [piece.text for piece in pieces(text)] == sentences


def test_a_long_unpunctuated_message_is_cut_where_a_new_thought_begins():
    first = "we spent the weekend clearing out the garage and the loft before the builders come in June"
    second = "i hate dust more than anything"

    assert [piece.text for piece in pieces(f"{first} also {second}")] == [first, second]


def test_code_is_set_apart_from_prose():
    found = list(pieces("I use Go.\n```\nx. y. z\n```\nimport os\nIt works."))

    assert found == [Piece("I use Go."), Piece("x. y. z", True), Piece("import os", True), Piece("It works.")]


@pytest.mark.parametrize("unit", ["word ", "x", "字"])
def test_text_with_no_punctuation_is_cut_to_size_and_none_is_lost(unit):
    found = [piece.text for piece in pieces(unit * 40_000)]

    assert max(map(len, found)) <= LONGEST
    assert "".join(found).replace(" ", "") == unit.strip() * 40_000
