"""The profile that opens each of a user's prompts."""

import re

import pytest

from memorybase.accounts.models import AuditEntry
from memorybase.capture import readers
from memorybase.jobs import queue
from memorybase.sessions import tasks, topics
from memorybase.sessions.user_profile import PROFILE_ROOM
from strategies.reader import Reader
from tests.support.agent import ok
from tests.support.chat import assistant
from tests.support.traces import finish
from tests.support.visitor import words

ALLERGY, HOME, NAME = "I'm allergic to peanuts.", "I live in Oslo.", "My name is Ada."


def profile_of(api, base, query="user_id=ada"):
    return ok(api.get(f"bases/{base.id}/user-profile/?{query}"))


def contents(api, base, query="user_id=ada"):
    return [memory["content"] for memory in profile_of(api, base, query)["memories"]]


@pytest.fixture
def read(monkeypatch):
    """The sentences that reach the real reader."""
    texts, original = [], Reader.read
    monkeypatch.setattr(Reader, "read", lambda self, text: texts.append(text) or original(self, text))
    return texts


def test_it_holds_captured_written_imported_and_pinned_memories_and_opens_the_prompt(api, base, chat):
    chat("first").say(HOME).end()
    api.remember_all(base, [NAME, "My cat is called Miso."], user_id="ada")
    finish(api, api.upload(f"bases/{base.id}/import/", [{"content": ALLERGY, "user_id": "ada"}]))
    api.remember(base, "The spare key is under the blue pot.", user_id="ada", pinned=True)
    api.remember(base, "I'm allergic to eggs.", user_id="bob")

    profile = profile_of(api, base)
    made = chat().say("Tell me a joke").post("context")

    assert [(memory["topic"], memory["content"]) for memory in profile["memories"]] == [
        ("allergy", ALLERGY),
        (None, "The spare key is under the blue pot."),
        ("name", NAME),
        ("home", HOME),
    ]
    prompt = made["messages"][0]["content"]
    assert prompt[prompt.index("<") :].startswith(profile["text"]) and prompt.count("peanuts") == 1
    assert [memory["id"] for memory in made["profile"]] == [memory["id"] for memory in profile["memories"]]


def test_only_the_users_own_statements_count_in_whatever_form(api, base, read):
    reply = "peanuts (In reply to: Do you have any allergies?)"
    long = "My cat is called Miso and sleeps all day on the warm shelf in the hall. " * 6 + HOME
    api.remember_all(base, [reply, long, f"Ada: {NAME}", "Assistant: I live in Paris."], user_id="ada")
    api.remember_all(
        base, [{"content": ALLERGY, "type": "summary"}, {"content": NAME, "type": "turn"}], user_id="ada"
    )
    api.remember(base, "I work as a nurse.", shared=True)

    profile = profile_of(api, base)

    assert re.findall(r"- \(\S+\) (.*)", profile["text"])[-2:] == [f"Ada: {NAME}", HOME]
    assert reply in read and not any(word in profile["text"] for word in ("Paris", "allergic", "nurse"))


def test_no_number_of_instructions_or_pins_pushes_out_an_allergy(api, base, chat):
    allergies = [ALLERGY, *(f"I have a severe {food} allergy." for food in ("nut", "egg", "sesame", "milk"))]
    api.remember_all(base, [*allergies, NAME], user_id="ada")
    orders = [f"Always keep your answers under {number} words." for number in range(100, 130)]
    api.remember_all(base, orders, user_id="ada", type="user-preference")
    api.remember_all(base, [f"Shelf {n} holds the red boxes." for n in range(30)], user_id="ada", pinned=True)

    profile, shown = profile_of(api, base), contents(api, base)

    assert {*allergies, NAME, orders[-1], "Shelf 29 holds the red boxes."} <= {*shown}
    assert orders[0] not in shown and profile["dropped"] == 66 - len(shown)
    assert len(profile["text"]) <= PROFILE_ROOM + len("<user_profile>\n</user_profile>")
    assert "peanuts" in chat().say("book me dinner for friday").prompt()


def test_it_is_the_last_thing_that_a_budget_drops(api, base, chat):
    api.remember_all(base, [ALLERGY, NAME, "My cat is called Miso."], user_id="ada")
    session = chat().say(assistant("Hi"), "What is my cat called?")

    seen = set()
    for budget in range(30, 200, 4):
        text = str(session.post("context", max_tokens=budget)["messages"])
        seen.add(("peanuts" in text, "Ada" in text, "Miso" in text or "'Hi'" in text))

    assert {(True, False, False), (True, True, True)} <= seen
    assert all(has_allergy and has_name for has_allergy, has_name, has_more in seen if has_more)


def test_a_memory_is_read_once_and_again_when_its_text_or_the_weights_change(api, base, read, monkeypatch):
    memory, _ = api.remember_all(base, [HOME, "My cat is called Miso."], user_id="ada")
    assert contents(api, base) == [HOME]
    ok(api.patch(f"bases/{base.id}/memories/{memory['id']}/", {"importance": 1}))
    read.clear()
    assert (contents(api, base), read) == ([HOME], [])

    ok(api.patch(f"bases/{base.id}/memories/{memory['id']}/", {"content": "My dog is called Rex."}))
    read.clear()
    assert (contents(api, base), read) == ([], ["My dog is called Rex."])

    monkeypatch.setattr(topics, "weights_digest", lambda: "other weights")
    read.clear()
    assert (contents(api, base), len(read)) == ([], 2)


def test_the_stored_topic_says_nothing_and_differs_between_users(api, base):
    for user in ("ada", "bob"):
        api.remember(base, ALLERGY, user_id=user)
        assert contents(api, base, f"user_id={user}") == [ALLERGY]

    stored = set(base.memories.values_list("topic", flat=True))

    assert len(stored) == 2 and all(re.fullmatch("[0-9a-f]{16}", topic) for topic in stored)


def test_a_request_reads_the_newest_and_health_data_and_a_worker_the_rest(api, base, monkeypatch):
    sent = []
    monkeypatch.setattr(topics, "MAX_READS", 4)
    monkeypatch.setattr(topics, "NEWEST", 2)
    trivia = [f"Shelf {number} holds the red boxes." for number in range(12)]
    api.remember_all(base, [NAME, ALLERGY, *trivia], user_id="ada")
    monkeypatch.setattr(queue, "try_send_task", lambda task, row, **_: sent.append((task, row)))

    assert (profile_of(api, base)["unread"], contents(api, base)) == (10, [ALLERGY])
    [(_, row)] = sent
    api.remember(base, HOME, user_id="ada")
    assert contents(api, base) == [ALLERGY, HOME]

    while (tasks.read_topics.name, row) in sent:
        sent.clear()
        tasks.read_topics(row)
    assert not base.memories.filter(topic=None).exists()
    assert (profile_of(api, base)["unread"], contents(api, base)) == (0, [ALLERGY, NAME, HOME])


def test_a_memory_is_not_taken_for_read_while_the_model_is_missing(api, base, chat, monkeypatch):
    api.remember(base, ALLERGY, user_id="ada")
    with monkeypatch.context() as patch:
        patch.setattr(type(readers.ENGLISH_READER), "is_ready", lambda self: not self.tuning)
        patch.setattr(readers, "_obtain", lambda *_: False)

        assert (profile_of(api, base)["unread"], contents(api, base)) == (1, [])

    assert contents(api, base) == [ALLERGY]


def test_it_keeps_to_a_keys_scope_layers_and_sensitivity_and_is_audited(api, base, make_agent):
    allergy = api.remember(base, ALLERGY, user_id="ada")
    api.remember(base, HOME, user_id="ada", agent_id="travel")
    api.remember(base, NAME, user_id="ada")
    route = f"bases/{base.id}/user-profile/"

    assert contents(make_agent("read", user_id="ada"), base, "") == [ALLERGY, NAME, HOME]
    assert str(allergy["id"]) in str(AuditEntry.objects.filter(action="sealed.read").values())
    assert contents(api, base, "user_id=ada&agent_id=chef") == [ALLERGY, NAME]
    assert contents(make_agent(agent_id="chef"), base) == [ALLERGY, NAME]
    barred = profile_of(make_agent("read", max_sensitivity="internal"), base)
    assert "peanuts" not in str(barred) and (len(barred["memories"]), barred["dropped"]) == (2, 0)
    for key in (make_agent(user_id="bob"), make_agent(layers=["contextual"])):
        assert key.get(f"{route}?user_id=ada").status_code == 403
    assert "user_id" in api.get(route).json()["fields"]


def test_the_dashboard_shows_it_with_health_data_masked(api, base, visitor):
    api.remember_all(base, [ALLERGY, HOME], user_id="ada")

    assert "users/profile/?user_id=ada" in visitor.read("scopes", base.id)
    page = words(visitor.read("user-profile", base.id, user_id="ada"))

    assert f"{HOME} Home" in page and "Restricted" in page and "peanuts" not in page
    assert "Allergy" not in page
    assert "The profile is empty" in visitor.read("user-profile", base.id, user_id="bob")
