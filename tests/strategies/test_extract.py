import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.strategies.helpers import TYPES, run

FRAGMENTS = [
    *(
        "I love tea",
        "I live in Oslo",
        "can you help",
        "It broke",
        "Hi",
        "remember that",
        "我喜欢猫",
        "你呢",
        "Привет",
    ),
    *(
        ". ",
        "? ",
        ", ",
        "，",
        "。",
        ":",
        "\n",
        "\n- ",
        "```",
        '"',
        "“",
        " ",
        "İ",
        "\x00",
        "**",
        "(",
        "42",
        "🙂",
    ),
]
texts = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=25).map("".join)
messages = st.tuples(st.sampled_from(["user", "user", "assistant", "tool"]), texts, st.none() | texts)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(messages, max_size=5), texts)
def test_any_conversation_gives_well_formed_memories_and_the_same_ones_again(said, prompt):
    taken = []
    for strategy in TYPES:
        found = run(strategy, *said, prompt=prompt, taken=tuple(taken))

        assert found == run(strategy, *said, prompt=prompt, taken=tuple(taken))
        assert all(item.text.strip() and item.reason for item in found.skipped)
        for memory in found.kept:
            assert memory.text.strip()
            assert memory.messages and set(memory.messages) <= set(range(len(said)))
        taken += found.kept


@pytest.mark.parametrize("strategy", TYPES)
def test_every_sentence_is_either_kept_or_skipped(strategy):
    sentences = [
        "Hello!",
        "I love tea.",
        "My train leaves Ghent at 9.",
        "Is that far?",
        "x = f(1);",
        "我住在北京。",
    ]
    found = run(strategy, *sentences * 4, prompt="tea")
    told = " ".join(item.text for item in (*found.kept, *found.skipped))

    assert [sentence for sentence in sentences if sentence not in told] == []


@pytest.mark.parametrize("strategy", TYPES)
def test_no_memory_passes_the_limit_whatever_the_message_or_name(strategy):
    found = run(strategy, ("user", "I love green tea and " * 12_000, "N" * 40_000), prompt="tea")

    assert found.kept
    assert max(len(memory.text) for memory in found.kept) <= 32_000


def test_an_unknown_type_is_refused_by_name():
    with pytest.raises(ValueError, match=r"no extractor for 'gist'.*summarization"):
        run("gist", "I love tea.")
