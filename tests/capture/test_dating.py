"""Relative dates in captured memories."""

import pytest

from memorybase.privacy.redaction import kinds_in
from strategies.dates import add_dates, without_dates
from tests.support.chat import calling, user
from tests.support.conversations import said, texts
from tests.support.dated import DATED, MONDAY

MOVED = "I moved to Leeds yesterday."


def test_a_memory_is_dated_in_the_speakers_zone_and_quotes_their_words(api, facts_base, capture):
    message = said(f"{'Hello there! ' * 100}{MOVED} What time is it?", created_at="2024-03-05T22:00:00-08:00")

    result = capture(facts_base, message)

    (memory,) = result["memories"]
    assert memory["content"] == "I moved to Leeds yesterday (2024-03-04)."
    assert MOVED in memory["source"]["messages"][0]["content"]
    assert MOVED not in texts(result["skipped"])


def test_a_conversation_that_is_sent_again_adds_nothing(api, base, capture):
    for _ in range(2):
        capture(base, said(MOVED, 5), said("I start a new job at the harbour next Monday.", 7))

    assert sorted(api.listed(base)) == [
        "I moved to Leeds yesterday (2024-03-04).",
        "I start a new job at the harbour next Monday (2024-03-11).",
    ]


def test_a_search_finds_a_memory_by_the_date_that_it_was_given(api, facts_base, capture):
    capture(facts_base, said("I have a dentist appointment next Friday.", 4))
    capture(facts_base, said("My son has a school appointment next Thursday.", 11))

    assert "dentist" in api.found(facts_base, "Which appointment is on 8 March 2024?")[0]
    assert "school" in api.found(facts_base, "Which appointment is on 14 March 2024?")[0]


def test_what_a_user_asks_to_have_remembered_is_dated_but_not_what_a_session_saved(chat):
    session = chat(start={"transfer_policy": "explicit_only"})
    session.say(user(f"Remember that {MOVED}", created_at="2024-03-05T12:00:00Z"))
    session.say(calling("c1", name="save_memory", arguments='{"content": "The parcel comes tomorrow"}'))

    kept = sorted(texts(session.end()["memories"]))

    assert kept == ["I moved to Leeds yesterday (2024-03-04).", "The parcel comes tomorrow"]


@pytest.mark.parametrize(
    "text",
    [
        *DATED,
        "My daughter was born yesterday.",
        "My birthday is tomorrow.",
        "我女儿去年出生。",
        "Call me tomorrow, my phone number changed last month",
        "I changed my PIN last year",
        "My password expires next week",
    ],
)
def test_a_date_is_no_sensitive_data(text):
    assert kinds_in(add_dates(text, MONDAY)) == kinds_in(without_dates(text))


def test_a_date_is_left_out_where_it_would_hide_a_secret(api, facts_base, capture):
    text = "My password for today is Zq1pass77x."
    (memory,) = capture(facts_base, said(text, 5))["memories"]
    assert (memory["content"], memory["sensitivity"]) == (text, "confidential")
