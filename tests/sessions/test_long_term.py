"""The long-term sections of a prompt: dates, outdated memories, confidential values and the room."""

import re

import pytest

from memorybase.memories.writer import writing
from tests.support.agent import ok
from tests.support.chat import assistant

CARD = "4111 1111 1111 1111"


def lines(prompt):
    return re.findall(r"^- (.*)", prompt, re.MULTILINE)


def outdate(base, old, new):
    base.memories.filter(id=old["id"]).update(outdated_by=new["id"])


@pytest.fixture
def write(api, base):
    """Stores a memory of Ada's, as stated on a day of 2025."""

    def write(content, day="01-01", **fields):
        return api.remember(base, content, created_at=f"2025-{day}T12:00:00Z", **{"user_id": "ada", **fields})

    return write


def test_every_line_has_the_date_on_which_it_was_last_stated(base, chat, write):
    write("I live in Oslo.", "01-05")
    write("I like jazz.", "02-06", type="user-preference")
    cat = write("My cat is called Miso.", "03-07")
    base.memories.filter(id=cat["id"]).update(confirmed_at="2025-08-09T12:00:00Z")

    assert lines(chat().say("What is my cat called?").prompt()) == [
        "(2025-01-05) I live in Oslo.",
        "(2025-02-06) I like jazz.",
        "(2025-08-09) My cat is called Miso.",
    ]


@pytest.mark.parametrize("fields", [{}, {"type": "user-preference"}, {"pinned": True}])
def test_an_outdated_memory_says_so_and_follows_the_later_one_under_any_budget(base, chat, write, fields):
    old = write("My bicycle is a green Brompton.", "01-05", **fields)
    outdate(base, old, write("The garage is empty since the sale.", "06-07"))
    session = chat().say("Which bicycle do I have?")
    both = [
        "(2025-06-07) The garage is empty since the sale.",
        "(2025-01-05, may be outdated by the line of 2025-06-07 above) My bicycle is a green Brompton.",
    ]

    assert lines(session.prompt()) == both
    cut = {tuple(lines(session.prompt(max_tokens=budget))) for budget in range(40, 200, 10)}
    assert cut == {(), tuple(both[:1]), tuple(both)}


def test_the_later_memory_is_followed_to_what_replaced_it_and_never_past_the_callers_sight(base, chat, write):
    old, middle = write("My bicycle is a Brompton.", pinned=True), write("The shed is full.", "02-01")
    last = write("The garage is empty.", "03-01")
    outdate(base, old, middle)
    base.memories.filter(id=middle["id"]).update(state="superseded", superseded_by=last["id"])
    session = chat().say("Hello")
    assert [line.split(") ")[1] for line in lines(session.prompt())] == [last["content"], old["content"]]

    outdate(base, last, old)
    assert len(lines(session.prompt())) == 2

    outdate(base, old, write("The lock's code is on the saddle.", agent_id="another"))
    assert lines(session.prompt())[0] == "(2025-01-01, may be outdated) My bicycle is a Brompton."
    assert "saddle" not in session.prompt()


def test_a_superseded_memory_comes_only_for_the_past_and_says_that_it_is_no_longer_true(base, chat, write):
    old, new = write("I live in Leeds."), write("I moved to York.", "06-07")
    with writing(base) as writer:
        writer.update(base.memories.get(id=old["id"]), {"state": "superseded", "superseded_by": new["id"]})

    assert "Leeds" not in chat("third").say("Where do I live?").prompt()
    assert ", no longer true) I live in Leeds." in chat().say("Where did I live before?").prompt()


@pytest.mark.parametrize(
    ("asked", "shown"),
    [
        ("whats my ticket number", []),
        ("what's my loyalty number?", []),
        ("write a birthday card for my sister", []),
        ("thanks", []),
        ("which card do you have on file", [CARD]),
        ("what is the wifi password?", ["Tr0ub4dor77"]),
        ("what's my phone number?", ["7946 0958"]),
        ("where is staging hosted?", ["10.20.30.40"]),
    ],
)
def test_a_confidential_value_enters_only_when_it_is_asked_for(chat, write, asked, shown):
    write(f"My ticket number is TK-5521 and my card number is {CARD}.")
    write("The wifi password is Tr0ub4dor77.")
    write("My bank's password is Zq1pass88x.")
    write("Staging is hosted at 10.20.30.40.")
    write("I'm allergic to nuts, so call me on +44 20 7946 0958 if in doubt.", pinned=True)

    made = chat().say(asked).post("context")

    values = [CARD, "Tr0ub4dor77", "Zq1pass88x", "7946 0958", "10.20.30.40"]
    prompt = made["messages"][0]["content"]
    assert [value for value in values if value in prompt] == shown
    assert [value for value in values if value in str(made)] == shown
    assert "allergic to nuts" in prompt and ("ticket" not in asked or "TK-5521" in prompt)


def test_a_value_is_not_recalled_from_before_the_window_unasked(chat, profile):
    profile(stm_window=1)
    session = chat().say(f"My ticket number is TK-5521 and my card number is {CARD}.", assistant("Noted"))

    assert "TK-5521 and my card number is [CARD]" in session.say("whats my ticket number").prompt()
    assert CARD in session.say("what's my card number?").prompt()


def test_preferences_are_chosen_by_the_request_and_those_left_out_are_counted(api, base, chat, write):
    write("I prefer quiet restaurants with a terrace.", type="user-preference", importance=0.1)
    likes = [f"I like chess opening number {number}." for number in range(30)]
    api.remember_all(base, likes, user_id="ada", type="user-preference")

    made = chat().say("book me a restaurant for dinner").post("context")

    assert "terrace" in made["preferences"][0]["content"]
    assert (len(made["preferences"]), made["dropped"]) == (20, 11)


def test_dropped_counts_what_each_limit_cut(api, base, chat, profile):
    profile(ltm_max_results=2, stm_window=2)
    api.remember_all(base, [f"My dog saw the vet in {year}." for year in range(2019, 2024)], user_id="ada")
    session = chat().say("When did my dog see the vet?")
    assert session.post("context")["dropped"] == 3

    ok(api.patch(f"{session.path}working/", {"reasoning": [f"Step {number}." for number in range(24)]}))
    assert session.post("context")["dropped"] == 3 + 4

    other = chat("other", user_id="bob").say(*[assistant("Hm")] * 6, "Which train goes to Bergen?")
    assert other.post("context")["dropped"] == 5


def test_a_default_context_fills_its_room_and_puts_facts_before_turns(api, base, chat, profile):
    facts = [
        f"My sister was given present number {number} for her birthday, and liked it." for number in range(25)
    ]
    talk = "We talked about my sister and her birthday presents for a long while. " * 10
    api.remember_all(base, facts, user_id="ada")
    api.remember_all(base, [f"{talk}Part {number}." for number in range(8)], user_id="ada", type="turn")
    session = chat().say("what should I get my sister for her birthday")

    made = session.post("context")

    prompt = made["messages"][0]["content"]
    assert 3_000 < len(prompt) < 4_000 and all(fact in prompt for fact in facts)
    assert made["dropped"] == 33 - len(lines(prompt))
    assert len(lines(session.prompt(max_tokens=8_000))) == 30
    profile(ltm_max_results=100)
    assert session.post("context")["dropped"] == 0


def test_the_best_match_comes_whole_however_long(chat, write):
    long = "I live in Oslo. " + "The boiler is serviced each spring by a man from the next town. " * 90
    write(long.strip())

    prompt = chat().say("When is the boiler serviced?").prompt()

    assert [line.split(") ")[1] for line in lines(prompt)] == ["I live in Oslo.", long.strip()]


def test_spare_room_goes_to_the_users_weak_matches_unless_the_threshold_was_raised(api, base, chat, write):
    fact, request = "My partner loves Thai restaurants.", "book me dinner for friday"
    trivia = [f"Shelf {number} holds the red boxes." for number in range(20)]
    api.remember_all(base, [fact, "I booked a table for dinner on Friday.", *trivia], user_id="ada")
    api.remember(base, "The canteen is loud.", shared=True)
    session = chat().say(request)
    assert fact not in api.found(base, request, user_id="ada")

    assert fact in session.prompt() and "canteen" not in session.prompt()

    ok(api.patch(f"bases/{base.id}/", {"config": {"similarity_threshold": 0.5}}))
    assert fact not in session.prompt()
