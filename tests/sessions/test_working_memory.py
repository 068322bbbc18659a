from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from tests.support.agent import ok
from tests.support.chat import calling


def turn(session, task="Plan a trip", tools=2):
    session.post("begin", input=task, **session.scope)
    for number in range(tools):
        session.post("tool", tool="weather", params={"day": number}, result="Sunny")
    session.post("finish", result="Go to\nLisbon")
    return session


def summaries(session):
    return [row["summary"] for row in session.get("interactions/")["results"]]


def test_begin_tool_and_finish_keep_the_messages_and_the_working_state(api, chat):
    session = chat().say("Hello")
    change = {
        "plan_steps": ["Pack", {"description": "Book", "status": "done"}],
        "variables": {"n": 1},
        "scratchpad": "x",
    }
    edited = ok(api.patch(f"{session.path}working/", {**change, "partial_results": {"old": 1}}))
    assert [step["status"] for step in edited["plan_steps"]] == ["pending", "done"]

    begun = session.post("begin", input="Plan a trip")
    assert begun == {**edited, "current_task": "Plan a trip", "plan_steps": [], "partial_results": {}}

    session.post("tool", tool="weather", params={"city": "Faro"}, result={"high": 24})
    session.say(calling("c9")).post("tool", tool="lookup", result="No seats", ok=False, tool_call_id="c9")
    assert session.post("finish", result="Stay home")["partial_results"] == {
        "weather": {"high": 24},
        "lookup": "No seats",
    }

    messages = session.get("messages/")["results"][1:]
    assert [message["role"] for message in messages] == ["user", *["assistant", "tool"] * 2, "assistant"]
    assert messages[1]["tool_calls"][0]["id"] == messages[2]["tool_call_id"]
    assert [(action["tool"], action["ok"]) for action in session.get("actions/")["results"]] == [
        *(("weather", True), ("lookup", False))
    ]
    assert session.items() == {"last_result": "Stay home"}


def test_the_last_hundred_actions_are_kept_and_the_last_ten_reflected_on(chat, profile):
    profile(reflection_prompt="Think it over.")
    session = turn(chat(), "Count </task> days", tools=103)

    prompt = session.get("reflection/")["prompt"]

    assert [action["params"]["day"] for action in session.get("actions/")["results"]] == list(range(3, 103))
    assert prompt.startswith("Think it over.") and prompt.count("</task>") == 1 and "days" in prompt
    assert prompt.count("Sunny") == 10 and '{"day": 93}' in prompt


def test_only_a_turn_that_took_work_becomes_one_of_the_last_twenty_interactions(chat):
    assert summaries(turn(chat(), tools=1)) == []
    assert summaries(turn(chat())) == [f"{timezone.now():%Y-%m-%d}: Plan a trip → Go to Lisbon"]
    assert len(summaries(turn(chat(), tools=0))) == 1
    turn(chat(), tools=1)

    for number in range(21):
        turn(chat(), f"Task {number}", tools=0)

    kept = summaries(chat("s2").say("Hello"))
    assert len(kept) == 20 and "Task 1 " in kept[0] and "Task 20 " in kept[-1]


@pytest.mark.parametrize("policy", ["explicit_only", "none"])
def test_a_strict_policy_leaves_no_interaction_or_suggestion_behind(chat, policy):
    first = turn(chat(start={"transfer_policy": policy}))

    assert (summaries(first), first.get("suggestion/?tool=weather")["params"]) == ([], {"day": 1})
    assert chat("s2").say("Hello").get("suggestion/?tool=weather")["params"] is None


def test_a_suggestion_is_the_task_for_a_search_tool_else_what_last_worked(chat):
    session = turn(chat())
    session.post("tool", tool="weather", params={"day": -1}, ok=False)

    suggested = {
        tool: session.get(f"suggestion/?tool={tool}")["params"]
        for tool in ("web_search", "weather", "research")
    }

    assert suggested == {"web_search": {"query": "Plan a trip"}, "weather": {"day": 1}, "research": None}


@pytest.mark.parametrize(
    ("first", "second", "shared"),
    [
        ({}, {}, True),
        ({}, {"user_id": "bob"}, False),
        ({}, {"user_id": None}, False),
        ({"user_id": None}, {}, False),
        ({}, {"agent_id": "sales"}, False),
    ],
)
def test_what_outlives_a_session_is_kept_apart_for_each_user(chat, first, second, shared):
    earlier = turn(chat(**first))
    earlier.put("seat", "window", scope="agent")
    earlier.end()

    later = chat("s2", **second).say("Hello")

    seen = [later.items(), summaries(later), later.get("suggestion/?tool=weather")["params"]]
    assert [bool(found) for found in seen] == [shared] * 3


def test_sessions_with_no_user_learn_nothing_from_one_another(chat):
    turn(chat(user_id=None))
    later = chat("s2", user_id=None).say("Hello")

    assert (summaries(later), later.get("suggestion/?tool=weather")["params"]) == ([], None)


@pytest.mark.parametrize("value", [None, False, 0, "", "绿茶", [1, {"a": None}], 2**70])
def test_the_store_holds_any_json(api, chat, value):
    session = chat().say("Hello")
    route = f"{session.path}storage/a/b c/"

    session.put("a/b c", value)

    assert ok(api.get(route))["value"] == value
    assert [api.request(method, route).status_code for method in ("HEAD", "DELETE", "HEAD")] == [
        200,
        204,
        404,
    ]


def test_an_item_goes_with_its_time_to_live_or_its_scope(api, base, chat):
    session = chat().say("Hello")
    for scope in ("task", "session", "agent"):
        session.put(scope, 1, scope=scope)
    session.put("brief", 1, ttl=5)

    with time_machine.travel(timezone.now() + timedelta(seconds=6)):
        assert set(session.items()) == {"task", "session", "agent"}
        session.post("begin", input="Something else")
        assert set(session.items()) == {"session", "agent"}
    session.end()
    assert set(session.items()) == {"agent"}
    api.delete(f"bases/{base.id}/agents/helper/")
    assert session.items() == {}


def test_a_sessions_item_hides_the_agents_without_replacing_it(chat):
    first, second = chat().say("Hello"), chat("s2").say("Hello")
    first.put("seat", "window", scope="agent")

    second.put("seat", "aisle")

    assert (first.items(), second.items()) == ({"seat": "window"}, {"seat": "aisle"})


def test_one_call_clears_a_scope_or_everything(api, chat):
    session = turn(chat())
    session.put("seat", "window", scope="agent")

    api.delete(f"{session.path}working/?scope=task")
    assert (session.get("working/")["current_task"], set(session.items())) == (None, {"last_result", "seat"})
    api.delete(f"{session.path}working/")
    assert (session.items(), session.get("actions/")["count"], session.get()["message_count"]) == ({}, 0, 6)


def test_a_bad_value_is_refused(api, chat):
    session = chat().say("Hello")
    for body in [{}, {"value": float("nan")}, {"value": {"\0": 1}}, {"value": "x" * 256_001}]:
        assert list(api.put(f"{session.path}storage/k/", body).json()["fields"]) == ["value"]
    assert list(api.put(f"{session.path}storage/{'k' * 256}/", {"value": 1}).json()["fields"]) == ["key"]
    assert session.items() == {}


def test_the_partial_results_used_longest_ago_make_room(chat):
    session = chat().say("Go")
    for tool in "abcdae":
        working = session.post("tool", tool=tool, result=" " * 250_000)

    assert list(working["partial_results"]) == list("cdae")
