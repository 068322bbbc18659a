"""Messages as SDKs dump them."""

from tests.sessions.conftest import assistant, calling, result, user
from tests.sessions.test_context import assert_a_chat_api_takes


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
