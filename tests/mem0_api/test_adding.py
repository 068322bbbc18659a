"""Adds, their events, and the instructions that steer them."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from memorybase.jobs.worker import run_job
from memorybase.mem0_api import memories
from tests.support.agent import ok
from tests.support.conversations import said
from tests.support.llm_server import facts
from tests.support.mem0_clients import texts

ADA = {"user_id": "ada"}
MIXED = "I love sushi and spicy noodles. My home address is 12 Elm Street. I play tennis on Sundays."


@pytest.fixture(autouse=True)
def _worked_on_at_once(monkeypatch):
    """The job runs in the request's own thread."""
    monkeypatch.setattr("memorybase.jobs.queue.wake_worker", lambda job_id: run_job(str(job_id)))


@pytest.fixture
def no_worker(monkeypatch):
    monkeypatch.setattr("memorybase.jobs.queue.wake_worker", lambda job_id: None)
    monkeypatch.setattr(memories, "WAIT_SECONDS", 0.01)


def instruct(wire, base, **fields):
    return wire.send("PATCH", f"/api/v1/orgs/organizations/memorybase/projects/{base.id}/", fields)


def test_with_no_llm_a_plain_statement_is_kept_and_chatter_is_not(wire):
    for text in [
        "I'm vegetarian and I live in Oslo",
        "I'm travelling to SF",
        "Likes to play cricket on weekends",
        "Loves pizza",
        "Is a vegetarian",
        "Paris is the capital of France",
        "我喜欢喝绿茶",
    ]:
        reply = wire.add(text, user_id=text)
        assert (reply["status"], texts(reply)) == ("SUCCEEDED", [text])
    assert wire.found("绿茶", {"user_id": "*"})[0] == "我喜欢喝绿茶"
    for text in ["Thanks!", "Is it raining?", "Does it rain in Oslo", "Discuss the plan", "Write me a poem"]:
        reply = wire.add(text, **ADA)
        assert reply["results"] == [] and reply["skipped"][0]["content"] == text


def test_an_agents_own_add_keeps_what_the_assistant_states(wire):
    messages = [said("Name yourself.", role="system"), said("Understood. My name is Iris.", role="assistant")]

    assert texts(wire.add(messages, agent_id="tutor")) == ["Assistant: My name is Iris."]
    assert texts(wire.add(messages, agent_id="tutor", **ADA)) == []


@pytest.mark.parametrize(
    ("strategies", "kept"),
    [
        ([{"type": "summarization"}], ["I live in Oslo"]),
        ([{"type": "facts", "enabled": False}], []),
        ([{"type": "custom-prompt", "prompt": "Orders and refunds"}], []),
    ],
)
def test_facts_are_kept_unless_the_base_says_otherwise(make_base, make_wire, strategies, kept):
    wire = make_wire(base=make_base(strategies=strategies, embedding="fast"))
    assert texts(wire.add("I live in Oslo", **ADA)) == kept


def test_without_inference_messages_are_stored_as_written_all_or_none(wire):
    messages = [said("Be brief.", role="system"), said(" Thanks! "), said(" "), said("Bye", role="assistant")]
    assert texts(wire.add(messages, infer=False, **ADA)) == [" Thanks! ", "Bye"]

    refused = wire.try_add(["Fine", "x" * 32_001], infer=False, **ADA)
    assert list(refused.json()["fields"]) == ["messages.1.content"]
    assert wire.listed(ADA) == [" Thanks! ", "Bye"]


@pytest.mark.parametrize("infer", [True, False])
def test_each_run_and_app_has_its_own_memory_of_the_same_text(wire, infer):
    places = [{"run_id": "r1"}, {"run_id": "r2"}, {"app_id": "shop"}, {}]

    def add_everywhere():
        return [wire.add("I live in Oslo", infer=infer, **ADA, **ids)["results"][0] for ids in places]

    first, again = add_everywhere(), add_everywhere()
    assert [result["event"] for result in first + again] == ["ADD"] * 4 + ["NOOP"] * 4
    assert [result["id"] for result in first] == [result["id"] for result in again]

    ok(wire.delete_all(run_id="r1"))
    assert [len(wire.found("Oslo", {**ADA, **ids})) for ids in places] == [0, 1, 1, 3]


def test_a_run_knows_its_own_fact_however_many_later_runs_have_it(wire):
    wire.add("I live in Oslo", run_id="first", **ADA)
    for run in range(25):
        wire.store("I live in Oslo", run_id=f"run {run}", **ADA)

    assert [r["event"] for r in wire.add("I am living in Oslo", run_id="first", **ADA)["results"]] == ["NOOP"]


def test_an_app_id_is_kept_filtered_on_and_exported_by_our_own_api(wire, api, base, make_base):
    wire.store("I live in Oslo", app_id="shop", **ADA)
    api.remember(base, "I live in Oslo", **ADA)
    assert [hit["app_id"] for hit in api.search(base, "Oslo", filters={"app_id": "shop"}, **ADA)] == ["shop"]

    copy = make_base("Copy", embedding="fast")
    ok(api.upload(f"bases/{copy.id}/import/", api.export(base.id)))
    assert [memory["app_id"] for memory in api.export(copy.id)] == ["shop", None]


def test_a_forgotten_memory_is_reported_as_deleted(wire):
    wire.add("I live in Berlin", **ADA)

    [gone] = wire.add("Please forget that I live in Berlin.", **ADA)["results"]

    assert (gone["event"], gone["memory"], wire.listed(ADA)) == ("DELETE", "I live in Berlin", [])


def test_a_superseded_memory_is_reported_and_listed_on_request(wire):
    wire.add("I live in Berlin", **ADA)
    new, old = wire.add("I moved to Lisbon", **ADA)["results"]

    assert (new["event"], old["event"], old["replaced_by"]) == ("ADD", "DELETE", new["id"])
    assert wire.listed(ADA) == ["I moved to Lisbon"]
    assert len(wire.listed(ADA, latest_only=False)) == 2
    assert ok(wire.send("DELETE", f"/v1/memories/{new['id']}/", delete_linked="true"))["cascade_count"] == 1
    assert wire.listed(ADA, latest_only=False) == []


@pytest.mark.parametrize("infer", [True, False])
def test_a_fact_lasts_through_its_last_day_and_is_stored_again_after_it(wire, infer):
    options = {"timestamp": 1_709_294_400, "metadata": {"a": 1}, "expiration_date": "2030-05-01"}
    [memory] = wire.add("I live in Oslo", infer=infer, **ADA, **options)["results"]
    assert memory["created_at"] == "2024-03-01T12:00:00Z"
    assert (memory["metadata"], memory["expiration_date"]) == ({"a": 1}, "2030-05-01")

    with time_machine.travel(datetime(2030, 5, 1, 23, 50, tzinfo=UTC)) as clock:
        assert wire.found("Oslo", ADA) == ["I live in Oslo"]
        clock.shift(timedelta(minutes=11))
        assert wire.found("Oslo", ADA) == wire.listed(ADA) == []
        assert wire.listed(ADA, show_expired=True) == ["I live in Oslo"]
        assert wire.add("I live in Oslo", infer=infer, **ADA)["results"][0]["event"] == "ADD"


@pytest.mark.parametrize("infer", [True, False])
def test_two_adds_of_one_fact_at_once_make_one_memory(make_wire, infer):
    wires = [make_wire() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda wire: wire.add("I live in Oslo", infer=infer, run_id="r", **ADA), wires))
    assert wires[0].listed(ADA) == ["I live in Oslo"]


def test_an_add_takes_its_ids_from_filters_and_needs_one(wire, make_wire):
    [memory] = wire.add("I live in Oslo", filters={"AND": [{"userId": 7}, {"run_id": "r"}]})["results"]
    assert (memory["user_id"], memory["run_id"]) == ("7", "r")
    assert make_wire(user_id="bob").add("I live in Oslo")["results"][0]["user_id"] == "bob"
    assert make_wire(user_id="bob").try_add("I live in Oslo", **ADA).status_code == 403
    for ids in [
        {},
        {"user_id": ""},
        {"user_id": "*"},
        {**ADA, "filters": {"user_id": "bob"}},
        {"filters": {"OR": [ADA]}},
    ]:
        assert wire.try_add("I live in Oslo", **ids).status_code == 400, ids


def test_a_slow_add_is_pending_until_its_event_has_the_results(wire, make_wire, no_worker):
    reply = wire.add("I live in Oslo", **ADA)
    path = f"/v1/event/{reply['event_id']}/"
    assert reply["status"] == wire.get(path)["status"] == "PENDING" and "results" not in reply
    [old] = ok(wire.send("POST", "/v1/memories/", {"messages": "I like tea", **ADA}))["results"]
    assert wire.get(f"/v1/event/{old['event_id']}/")["status"] == old["status"] == "PENDING"

    run_job(reply["event_id"])

    event = wire.get(path)
    assert (event["status"], event["results"][0]["data"]) == ("SUCCEEDED", {"memory": "I live in Oslo"})
    assert [each["status"] for each in wire.get("/v1/events/")["results"]] == ["PENDING", "SUCCEEDED"]
    bob = make_wire(user_id="bob")
    assert bob.send("GET", path).status_code == 404 and bob.get("/v1/events/")["count"] == 0
    ok(wire.send("DELETE", f"/v1/memories/{event['results'][0]['id']}/"))
    assert wire.get(path)["results"] == []


def test_an_add_that_is_queued_does_not_outlive_its_users_deletion(wire, no_worker):
    adds = [wire.add("I live in Oslo", user_id=user)["event_id"] for user in ("ada", "bob")]
    ok(wire.delete_all(**ADA))
    for event_id in adds:
        run_job(event_id)
    assert [memory["user_id"] for memory in ok(wire.try_list({"user_id": "*"}))["results"]] == ["bob"]


def test_an_add_whose_user_is_deleted_while_it_waits_says_so(wire, make_wire, monkeypatch):
    monkeypatch.setattr("memorybase.jobs.queue.wake_worker", lambda job_id: ok(make_wire().delete_all(**ADA)))
    assert wire.try_add("I live in Oslo", **ADA).json()["code"] == "add_deleted"


def test_an_event_with_no_job_is_dropped_after_a_week(wire):
    path = f"/v1/event/{wire.add('Tea', infer=False, **ADA)['event_id']}/"
    assert texts(wire.get(path)) == ["Tea"]
    with time_machine.travel(datetime.now(UTC) + timedelta(days=8)):
        wire.store("Coffee", **ADA)
    assert wire.send("GET", path).status_code == 404


def test_with_no_llm_instructions_decide_by_their_subjects(wire, manager, base):
    def kept(user, text=MIXED, **options):
        memories = " ".join(texts(wire.add(text, user_id=user, **options)))
        return [word for word in ("sushi", "Elm", "tennis", "invoice") if word in memories]

    ok(instruct(manager, base, custom_instructions="Only extract food preferences."))
    assert kept("a") == ["sushi"]
    assert kept("b", custom_instructions="Do not store addresses.") == ["sushi", "tennis"]
    assert kept("c", custom_instructions="Only write in the third person.") == ["sushi", "Elm", "tennis"]
    asked = "Why is my invoice so high?"
    assert kept("d", asked, custom_instructions="Track questions about billing") == ["invoice"]

    ok(instruct(manager, base, custom_instructions=""))
    assert kept("e") == ["sushi", "Elm", "tennis"] and kept("f", asked) == []
    assert kept("g", includes="sports") == ["tennis"]
    assert kept("h", excludes="food") == ["Elm", "tennis"]


def test_an_llm_gets_the_instructions_with_every_strategy(wire, manager, base, llm):
    ok(instruct(manager, base, custom_instructions="Use French.", agent_custom_instructions="Note tools."))
    llm.script = [facts("Habite à Oslo")]

    assert texts(wire.add("I live in Oslo", **ADA)) == ["Habite à Oslo"]
    wire.add("I live in Oslo", agent_id="bot")

    heard = [("Use French." in call.prompt, "Note tools." in call.prompt) for call in llm.extractions]
    assert heard == [(True, False)] * 3 + [(False, True)] * 3


def test_only_a_key_for_the_whole_base_that_manages_sets_instructions(wire, make_wire, make_base, base):
    assert instruct(wire, base, custom_instructions="x").status_code == 403
    assert instruct(make_wire("manage", **ADA), base, custom_instructions="x").status_code == 403
    assert instruct(make_wire("manage"), make_base("Sales"), custom_instructions="x").status_code == 404


def test_a_failed_add_is_an_error_and_its_event_says_why(wire, llm):
    llm.script = ["Sure, here is what I found!"]

    response = wire.try_add("I live in Oslo", **ADA)

    assert (response.status_code, response.json()["code"]) == (503, "add_failed")
    [event] = wire.get("/v1/events/")["results"]
    assert event["status"] == "FAILED" and event["error"] in response.json()["detail"]


def test_a_deleted_users_words_are_neither_kept_nor_sent_to_the_llm(wire, api, llm):
    llm.script = [facts("User lives in Oslo")]
    wire.add("I live in Oslo", **ADA)
    ok(wire.send("DELETE", "/v2/entities/user/ada/"))
    assert b"Oslo" not in api.get("jobs/").content

    llm.script, llm.extractions = [facts("User likes tea")], []
    wire.add([" ", ""], **ADA)
    assert llm.extractions == []
    wire.add("I like tea", **ADA)
    assert llm.extractions and not any("Oslo" in call.prompt for call in llm.extractions)


def test_a_fact_of_a_later_run_supersedes_that_of_every_earlier_one(wire):
    wire.add("I live in Rome", run_id="r1", **ADA)
    wire.store("I live in Rome", run_id="r2", **ADA)
    wire.add("I live in Rome", run_id="r1", user_id="bob")

    wire.add("I moved to Lisbon", run_id="r3", **ADA)

    assert (wire.listed(ADA), wire.listed({"user_id": "bob"})) == (["I moved to Lisbon"], ["I live in Rome"])


@pytest.mark.parametrize("infer", [True, False])
def test_a_fact_that_is_stated_again_keeps_the_later_expiry(wire, infer):
    for expiry in ("2998-01-01", None, "2997-01-01"):
        wire.add("I am allergic to cats", infer=infer, expiration_date=expiry, **ADA)

    assert [memory["expiration_date"] for memory in ok(wire.try_list(ADA))["results"]] == [None]


def test_a_fact_that_will_expire_does_not_supersede_one_that_will_not(wire, api, base):
    wire.add("I live in Rome", **ADA)
    wire.add("I live in Lisbon", expiration_date="2998-01-01", **ADA)

    assert (len(wire.listed(ADA)), ok(api.get(f"bases/{base.id}/review/"))["count"]) == (2, 1)


def test_an_add_with_no_user_warns_that_no_user_finds_it(wire):
    assert "no user's search" in wire.add("I live in Rome", run_id="r")["warnings"][0]


def test_a_filter_that_would_silently_mean_something_else_is_refused_or_read_right(wire):
    wire.store("Old", metadata={"n": 1}, timestamp=1_600_000_000, **ADA)

    assert wire.try_list({**ADA, "metadata": {"n": {"$gt": 0}}}).status_code == 400
    assert wire.listed({**ADA, "created_at": {"gte": "20240101"}}) == []
