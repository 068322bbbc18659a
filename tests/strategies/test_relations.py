"""The rules that cut a text into statements, and that say how two statements relate."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from strategies.statements.parting import statements, text_of
from strategies.statements.relations import may_merge

WORDS = "I my User Ada: live moved to in not and but now, like the a 5 Berlin. 's ? \n "
WORDS += "我 住在 北京 不 了 ， 。 it very"


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("I live in Berlin and work at Acme.", ["I live in Berlin.", "I work at Acme."]),
        ("我住在北京，在腾讯工作。", ["我住在北京。", "我在腾讯工作。"]),
        ("I like to eat and work at home.", None),
        ("I don't smoke and work at night.", None),
        ("I said I was ill and I live in Paris.", None),
        ("I love hiking. It calms me.", None),
    ],
)
def test_a_text_is_cut_only_where_each_part_keeps_its_meaning(text, parts):
    assert [part.text for part in statements(text)] == (parts or [text])


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(WORDS.split(" ")) | st.text(max_size=3), min_size=1)
    .map(" ".join)
    .filter(str.strip)
)
def test_any_text_can_be_taken_apart_and_is_its_own_repeat(text):
    parts = statements(text)

    assert text_of(parts).strip()
    assert may_merge(text, text)


@pytest.mark.parametrize("aside", ["Just kidding!", "JUST KIDDING!"])
def test_what_was_taken_back_is_no_firm_claim(aside):
    [statement] = statements(f"I moved to Denver. {aside}")

    assert [claim.firm for claim in statement.reading.claims] == [False]
