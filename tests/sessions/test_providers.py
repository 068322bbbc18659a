"""Messages as SDKs dump them."""

import base64
import json
import random

import pytest

from memorybase.jobs.worker import run_job
from memorybase.sessions.models import SessionMessage
from tests.sessions.helpers import assert_a_chat_api_takes
from tests.support.agent import ok
from tests.support.chat import assistant, calling, result, user


def answers(session):
    """Each call in the context, with the result that it got."""
    messages = session.post("context")["messages"]
    assert_a_chat_api_takes(messages)
    results = {
        message["tool_call_id"]: message["content"] for message in messages if message["role"] == "tool"
    }
    calls = [call for message in messages for call in message.get("tool_calls", [])]
    return [(*call["function"].values(), results[call["id"]]) for call in calls]


def test_null_means_absent(api, chat):
    nulls = dict.fromkeys(["name", "priority", "ttl", "refusal", "function_call", "tool_calls", "audio"])
    session = chat().say(user("Hello", context={"topic": None, "entities": None}, **nulls))
    session.post("tool", tool="clock", params=None, tool_call_id=None)
    api.patch(f"{session.path}working/", {"scratchpad": "Draft", "variables": {"a": 1}})

    working = api.patch(f"{session.path}working/", {"scratchpad": None, "plan_steps": None}).json()

    assert (working["scratchpad"], working["plan_steps"], working["variables"]) == ("", [], {"a": 1})
    assert session.get("messages/")["results"][0]["priority"] == 0.5
    assert session.get("actions/")["results"][0]["params"] == {}


def test_a_refusal_and_an_image_stay_in_the_record(chat):
    image = [{"type": "image_url", "text": None, "image_url": {"url": "data:image/png;base64,AAAA"}}]

    assert chat().say(user(image), assistant(None, refusal="I can't.")).texts() == [image, "I can't."]


def test_every_form_of_a_tool_call_keeps_its_arguments_and_its_result(chat):
    session = chat().say(
        assistant(None, function_call={"name": "old", "arguments": '{"a": 1}'}),
        {"role": "function", "name": "old", "content": "1"},
        assistant("", tool_calls=[{"function": {"name": name, "arguments": {"b": 2}}} for name in "xy"]),
        {"role": "tool", "name": "y", "content": "2"},
        result("", "3"),
        assistant(None, tool_calls=[{"id": "c", "type": "custom", "custom": {"name": "sh", "input": "ls"}}]),
        result("c", "4"),
        calling("same", "same", arguments=None),
        result("same", "5"),
    )

    assert answers(session) == [
        ("old", '{"a": 1}', "1"),
        ("x", '{"b": 2}', "3"),
        ("y", '{"b": 2}', "2"),
        ("sh", '{"input": "ls"}', "4"),
        ("lookup", "{}", "5"),
    ]


def test_a_call_that_we_write_has_a_name_that_a_chat_api_takes_and_shows_a_failure(chat):
    session = chat().say("Go")
    session.post("tool", tool="web.search v2", ok=False)

    assert answers(session) == [("web_search_v2", "{}", "The tool failed.")]


SIGNATURE = base64.b64encode(random.Random(1).randbytes(900)).decode()
SIGNED = {"extra_content": {"google": {"thought_signature": SIGNATURE}}}
CARD = "4111 1111 1111 1111"


def signed(message, **signature):
    message["tool_calls"][0] |= signature or SIGNED
    return message


def thinking(text="I should look it up."):
    return {"type": "thinking", "thinking": text, "signature": SIGNATURE}


def tool_use(id):
    return {"type": "tool_use", "id": id, "name": "lookup", "input": {"city": "Oslo"}}


def tool_result(id, content="Done"):
    return {"type": "tool_result", "tool_use_id": id, "content": content}


def conversation(session, **body):
    return session.post("context", **body)["messages"][1:]


TURNS = {
    "gemini": [signed(calling("a", "b")), result("a"), result("b"), assistant("Rain.", **SIGNED)],
    "deepseek": [
        calling("a") | {"reasoning_content": "I should look it up."},
        result("a"),
        assistant("Rain.", reasoning_content=""),
    ],
    "openrouter": [
        calling("a")
        | {"reasoning": "Hm.", "reasoning_details": [{"type": "reasoning.encrypted", "data": SIGNATURE}]},
        result("a"),
    ],
    "litellm": [calling("a") | {"thinking_blocks": [thinking()]}, result("a")],
    "anthropic": [
        assistant([thinking(), {"type": "redacted_thinking", "data": SIGNATURE}, *map(tool_use, "ab")]),
        user([tool_result("a"), tool_result("b"), {"type": "text", "text": "And tomorrow?"}]),
    ],
}


@pytest.mark.parametrize("handling", ["encrypt-all", "redact", "block"])
def test_reasoning_and_signatures_come_back_as_they_were_sent(api, base, chat, handling):
    ok(api.patch(f"bases/{base.id}/", {"sensitive_data": handling}))

    for provider, turn in TURNS.items():
        dumped = [message | {"annotations": [], "reasoning": message.get("reasoning")} for message in turn]
        assert conversation(chat(provider).say("Weather?", *dumped)) == [user("Weather?"), *turn]


def test_an_archive_keeps_reasoning_and_signatures(api, base, make_base, chat):
    for provider, turn in TURNS.items():
        chat(provider).say(*turn)
    archive = b"".join(api.get(f"bases/{base.id}/export.zip").streaming_content)
    copy = make_base("Copy")

    run_job(ok(api.upload(f"bases/{copy.id}/import/", archive, "base.zip"))["id"])

    for provider, turn in TURNS.items():
        assert ok(api.post(f"bases/{copy.id}/sessions/{provider}/context/"))["messages"][1:] == turn


def test_the_signature_moves_to_the_first_call_that_has_a_result(chat):
    session = chat().say(signed(calling("a", "b")), result("b"))

    assert conversation(session) == [signed(calling("b")), result("b")]


def test_a_signature_that_litellm_put_in_the_id_moves_to_its_own_field(chat):
    long_id = f"a__thought__{SIGNATURE}"

    assert conversation(chat().say(calling(long_id), result(long_id))) == [
        signed(calling("a"), provider_specific_fields={"thought_signature": SIGNATURE}),
        result("a"),
    ]


def test_a_call_that_we_write_has_what_the_sessions_provider_demands(chat):
    written = {}
    for provider in ("gemini", "deepseek"):
        session = chat(provider).say(*TURNS[provider])
        session.post("tool", tool="clock", result="Noon")
        written[provider] = conversation(session)[-2]

    assert written["deepseek"]["reasoning_content"] == "" and "reasoning_content" not in written["gemini"]
    assert written["gemini"]["tool_calls"][0]["extra_content"] == {
        "google": {"thought_signature": "skip_thought_signature_validator"}
    }


def thoughts_of_a_card():
    said = f"The card is {CARD}."
    return [
        assistant([thinking(said), tool_use("a")]),
        user([tool_result("a")]),
        assistant("Paid.", reasoning_content=said, thinking_blocks=[thinking(said), thinking()]),
    ]


@pytest.mark.parametrize("when", ["on arrival", "later", "for one key"])
def test_reasoning_is_redacted_and_a_block_whose_signature_that_breaks_is_left_out(
    api, base, chat, make_agent, when
):
    def redact():
        ok(api.patch(f"bases/{base.id}/", {"sensitive_data": "redact"}))
        for job in base.jobs.all():
            run_job(job.id)

    if when == "on arrival":
        redact()
    session = chat().say(*thoughts_of_a_card())
    if when == "later":
        redact()
    if when == "for one key":
        session = chat(api=make_agent("write", max_sensitivity="internal"))

    assert CARD not in json.dumps(session.get("messages/"))
    assert conversation(session) == [
        assistant([tool_use("a")]),
        user([tool_result("a")]),
        assistant("Paid.", reasoning_content="The card is [CARD].", thinking_blocks=[thinking()]),
    ]


def test_reasoning_is_encrypted_or_blocked_as_its_message_would_be(api, base, chat):
    message = thoughts_of_a_card()[-1]
    (listed,) = chat().say(message).get("messages/")["results"]
    ok(api.patch(f"bases/{base.id}/", {"sensitive_data": "block"}))

    assert (listed["sensitivity"], listed["reasoning_content"]) == ("confidential", f"The card is {CARD}.")
    assert "4111" not in SessionMessage.objects.extra(select={"raw": "reasoning"}).get().raw
    assert chat().append(message).status_code == 422


def assert_anthropic_takes(messages):
    """Each `tool_use` has its result at the start of the next message, and each result its `tool_use`."""
    awaited = set()
    for message in messages:
        assert message["role"] in ("user", "assistant") and message["content"]
        parts = message["content"] if isinstance(message["content"], list) else [{"type": "text"}]
        results = [part["tool_use_id"] for part in parts if part["type"] == "tool_result"]
        assert sorted(results) == sorted(awaited)
        assert all(part["type"] == "tool_result" for part in parts[: len(results)])
        assert any(part["type"] != "thinking" for part in parts)
        awaited = {part["id"] for part in parts if part["type"] == "tool_use"}
    assert not awaited


def test_anthropics_results_come_with_their_calls_under_any_window_and_budget(chat, profile):
    chance = random.Random(7)

    def some():
        return chance.sample("abc", chance.randint(1, 3))

    makers = [
        lambda: user("word " * chance.randint(1, 30)),
        lambda: assistant([{**thinking(), "signature": "c2ln"}, *map(tool_use, some())]),
        lambda: user([tool_result(id, "data " * chance.randint(0, 30)) for id in some()]),
        lambda: user([{"type": "text", "text": "Also"}, *map(tool_result, some())]),
    ]
    for number in range(12):
        profile(stm_window=chance.randint(1, 9))
        last = user([tool_result("a", "The latest")])
        session = chat(f"s{number}").say(*(chance.choice(makers)() for _ in range(14)), last)
        for budget in (450, 520, 700, 5000):
            made = session.post("context", max_tokens=budget)

            assert made["tokens"] <= budget and last["content"][0] in made["messages"][-1]["content"]
            assert_anthropic_takes(made["messages"][1:])


def test_a_window_of_one_reaches_back_for_anthropics_call_and_its_thinking(chat, profile):
    profile(stm_window=1)
    turn = [assistant([thinking(), tool_use("a")]), user([tool_result("a")])]

    session = chat().say("Weather?", *turn)

    assert conversation(session) == turn and session.get()["turn_count"] == 1


def test_a_result_takes_the_shape_of_its_call(chat):
    anthropic = chat("a").say(assistant([tool_use("a")]))
    anthropic.post("tool", tool="lookup", tool_call_id="a", result="No", ok=False)
    openai = chat("b").say(calling("a"), user([tool_result("a")]))

    assert conversation(anthropic)[1] == user([tool_result("a", "No") | {"is_error": True}])
    assert conversation(openai) == [calling("a"), result("a")]
