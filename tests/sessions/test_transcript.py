from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import time_machine
from django.db import connection
from django.utils import timezone

from memorybase.jobs.worker import run_job
from memorybase.sessions.models import MessageEmbedding, SessionMessage
from memorybase.sessions.tasks import drop_expired
from tests.support.agent import Agent, ok
from tests.support.chat import assistant, calling, result, user

PICTURE = [{"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": {"url": "data:,x"}}]


def test_a_session_is_the_whole_ordered_record(chat):
    sent = [
        user(PICTURE),
        {"role": "reasoning", "content": "Look it up"},
        calling("c1"),
        result("c1"),
        assistant("绿茶"),
    ]
    session = chat().say(*sent[:2]).say(*sent[2:])

    stored = session.get("messages/")["results"]

    assert [message["number"] for message in stored] == [1, 2, 3, 4, 5]
    for given, kept in zip(sent, stored, strict=True):
        assert {name: kept[name] or None for name in given} == given
    assert (session.get()["turn_count"], session.get()["message_count"]) == (1, 5)
    size = session.get()["size"]
    assert session.say("绿茶").get()["size"] == size + 6


def test_simultaneous_appends_keep_every_message_and_each_batch_together(api, chat):
    def append(number):
        try:
            return (
                chat(api=Agent(api.key))
                .append(f"Question {number}", assistant(f"Answer {number}"))
                .status_code
            )
        finally:
            connection.close()

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(append, range(16))) == {201}

    texts = chat().texts()
    assert sorted(texts[::2]) == sorted(f"Question {number}" for number in range(16))
    assert [text.replace("Question", "Answer") for text in texts[::2]] == texts[1::2]


@pytest.mark.parametrize(
    "query", ["topic=billing", "intent=refund", "sentiment=angry", "entity=Acme", "min_priority=0.9"]
)
def test_messages_are_filtered_by_context_and_priority(chat, query):
    context = {"topic": "billing", "intent": "refund", "sentiment": "angry", "entities": ["Acme", "4417"]}
    alike = {"topic": "refund", "intent": "billing", "entities": ["angry"]}
    session = chat().say(user("Wanted", context=context, priority=0.9), user("Unwanted", context=alike))
    name, value = query.split("=")

    assert session.texts(query) == ["Wanted"]
    found = session.post(
        "search", query="Unwanted", threshold=0, filters={name: 0.9 if "_" in name else value}
    )
    assert [message["content"] for message in found["results"]] == ["Wanted"]


def test_a_message_goes_when_its_time_to_live_is_over(api, base, chat):
    session = chat().say(user("My locker code is 7731", ttl=60), "Hello")
    assert session.post("search", query="locker code")["results"][0]["number"] == 1

    with time_machine.travel(timezone.now() + timedelta(seconds=61)):
        assert session.texts() == ["Hello"]
        assert "7731" not in str([session.post("search", query="locker code"), session.post("context")])
        assert session.end()["memories"] == []
        drop_expired()
    assert SessionMessage.objects.count() == 1


def test_old_messages_are_found_by_meaning_also_after_a_change_of_profile(api, base, chat):
    session = chat().say(
        "My greyhound is called Biscuit", *(f"Let us go over item {n} now" for n in range(70))
    )
    assert session.post("search", query="What is my dog's name?")["results"][0]["number"] == 1
    api.remember(base, "Something to re-embed")

    run_job(ok(api.patch(f"bases/{base.id}/", {"embedding": "fast"}))["embedding_job"])

    assert set(MessageEmbedding.objects.values_list("profile", flat=True)) == {"fast"}
    assert session.post("search", query="What is my dog's name?")["results"][0]["number"] == 1


def test_messages_of_a_base_that_switched_at_once_are_embedded_again_when_needed(api, base, chat):
    session = chat().say("My greyhound is called Biscuit", "The invoice is overdue")
    ok(api.patch(f"bases/{base.id}/", {"embedding": "fast"}))

    assert session.post("search", query="What is my dog's name?")["results"][0]["number"] == 1


def test_a_session_belongs_to_the_user_who_began_it(api, base, chat, make_agent):
    chat().say("Ada's words")
    chat("anonymous", user_id=None).say("Somebody's words")
    bob = make_agent(user_id="bob")

    assert chat(user_id="bob").append("Mine now").json()["code"] == "session_scope"
    for name in ("s1", "anonymous"):
        assert chat(name, api=bob, user_id=None).append("Mine now").status_code == 404
        assert bob.post(f"bases/{base.id}/sessions/{name}/context/").status_code == 404
    assert chat("own", api=bob, user_id=None).say("Hello").get()["user_id"] == "bob"
    assert [session["id"] for session in ok(bob.get(f"bases/{base.id}/sessions/"))["results"]] == ["own"]
    assert api.post(f"bases/{base.id}/sessions/", {"id": "s1"}).json()["code"] == "session_exists"


def test_bad_messages_are_refused_and_start_no_session(api, base, chat):
    for message, field in [
        (user("a\0"), "content"),
        (user("x" * 256_001), "content"),
        (user("Hi", ttl=0), "ttl"),
        (user("Hi", priority=5), "priority"),
        (user("Hi", context={"mood": "odd"}), "context.mood"),
        (assistant("", tool_calls=[{"id": "c"}]), "tool_calls.0.function"),
        (user([{"type": "image_url", "image_url": float("nan")}]), ""),
        ({**calling("c"), "role": "user"}, ""),
    ]:
        response = chat().append("Fine", message)
        assert list(response.json()["fields"]) == [f"messages.1.{field}".rstrip(".")]
    assert list(chat("not safe").append("Fine").json()["fields"]) == ["id"]
    assert not base.sessions.exists()


def test_an_inactive_base_refuses_sessions_but_shows_them(api, base, chat):
    session = chat().say("Hello")
    api.patch(f"bases/{base.id}/", {"status": "inactive"})

    refused = [session.append("More"), *(api.post(f"{session.path}{route}/") for route in ("context", "end"))]

    assert [response.json()["code"] for response in refused] == ["base_inactive"] * 3
    assert session.texts() == ["Hello"]


def test_a_new_session_with_a_deleted_ones_id_knows_nothing_of_it(api, chat):
    session = chat().say("My greyhound is called Biscuit")
    session.post("search", query="greyhound")

    assert api.delete(session.path).status_code == 204

    [found] = chat().say("The invoice is overdue").post("search", query="greyhound", threshold=0)["results"]
    assert (found["content"], found["score"] < 0.5) == ("The invoice is overdue", True)
