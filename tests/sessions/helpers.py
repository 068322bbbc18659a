"""Checks that several of the session tests make."""


def assert_a_chat_api_takes(messages):
    awaited = []
    for message in messages:
        assert set(message) <= {"role", "content", "name", "tool_calls", "tool_call_id"}
        if message["role"] == "tool":
            awaited.remove(message["tool_call_id"])
        else:
            assert not awaited and message["role"] in ("system", "user", "assistant")
            awaited = [call["id"] for call in message.get("tool_calls", [])]
    assert messages[0]["role"] == "system" and not awaited
