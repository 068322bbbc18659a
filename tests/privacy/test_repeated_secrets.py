"""A secret that one part of a request names is a secret in every other part."""

import json

import pytest

from memorybase.privacy.redaction import redact, redact_except_ids
from memorybase.privacy.sensitivity import ALL_KINDS
from memorybase.sessions.models import SessionMessage
from tests.privacy.helpers import is_held, user
from tests.support.agent import ok
from tests.support.traces import answer, change_handling, finish, is_stored

SECRET = "Zq1pass77x"
NAMED, REPEATED = f"My password is {SECRET}.", f"I always use {SECRET} at work."
CONVERSATIONS = [user(f"{NAMED} {REPEATED}"), [*user(REPEATED), *user(NAMED)]]


@pytest.mark.parametrize("messages", CONVERSATIONS)
def test_a_capture_is_redacted_wherever_the_secret_recurs(api, base, messages):
    change_handling(api, base, "redact")
    body = {"messages": messages, "tags": [SECRET], "metadata": {"hint": SECRET}}

    finish(api, api.post(f"bases/{base.id}/capture/", body))

    assert "I always use [PASSWORD] at work." in api.listed(base) and not is_held(SECRET)


def test_a_memorys_tags_and_metadata_and_a_tools_result_are_redacted_with_it(api, base):
    change_handling(api, base, "redact")
    session = f"bases/{base.id}/sessions/s/"

    memory = api.remember(base, REPEATED, tags=[SECRET], metadata={"password": SECRET, SECRET: 1})
    ok(api.post(f"{session}begin/", {"input": "Log in"}))
    ok(api.post(f"{session}tool/", {"tool": "login", "params": {"password": SECRET}, "result": REPEATED}))

    assert (memory["content"], memory["tags"]) == ("I always use [PASSWORD] at work.", ["[PASSWORD]"])
    assert not is_held(SECRET)


def test_switching_to_redact_takes_it_out_of_every_column_of_a_row(api, base):
    api.remember(base, REPEATED, tags=[SECRET], metadata={"password": SECRET})
    ok(api.post(f"bases/{base.id}/capture/", {"messages": CONVERSATIONS[1]}))

    change_handling(api, base, "redact")

    assert api.listed(base) == ["I always use [PASSWORD] at work."] and not is_held(SECRET)


def test_an_answer_to_a_barred_key_hides_it_wherever_it_recurs(api, base, make_agent):
    messages = f"bases/{base.id}/sessions/s/messages/"
    ok(api.post(messages, {"messages": CONVERSATIONS[1]}))

    shown = answer(make_agent("read", max_sensitivity="internal"), "GET", messages, None)

    assert "I always use [PASSWORD] at work." in shown and SECRET not in shown


def test_a_secret_that_is_one_of_our_words_or_in_a_date_leaves_the_json_whole():
    said = ['My password is "content", my PIN is 2026 and the old password: "expired"', "Try content or 2026"]
    body = {
        "state": "expired",
        "created_at": "2026-01-02T03:04:05Z",
        "results": [{"content": s} for s in said],
    }

    clean = redact_except_ids(body, ALL_KINDS)

    assert clean | {"results": body["results"]} == body
    assert clean["results"][1] == {"content": "Try [PASSWORD] or [PASSWORD]"}


def test_a_tool_calls_arguments_stay_valid_when_they_repeat_a_pin():
    _, arguments = redact(["My PIN is 4821", '{"code": 4821, "times": 2}'], ALL_KINDS)

    assert json.loads(arguments) == {"code": "[PASSWORD]", "times": 2}


WAYS_IN = {
    "capture": ("capture/", {"messages": CONVERSATIONS[1]}),
    "one message": ("capture/", {"messages": CONVERSATIONS[0]}),
    "batch": ("memories/", {"memories": [{"content": REPEATED}, {"content": NAMED}]}),
    "session": ("sessions/s/messages/", {"messages": CONVERSATIONS[1]}),
}


def send(api, base, way):
    path, body = WAYS_IN[way]
    response = api.post(f"bases/{base.id}/{path}", body)
    return finish(api, response) if path == "capture/" else ok(response)


@pytest.mark.parametrize("way", WAYS_IN)
def test_a_row_that_only_repeats_it_is_encrypted_and_stays_so_until_it_is_redacted(api, base, way):
    send(api, base, way)
    for memory in api.export(base.id):
        one = f"bases/{base.id}/memories/{memory['id']}/"
        ok(api.patch(one, {"tags": ["work"]})) if "always" in memory["content"] else api.delete(one)
    SessionMessage.objects.filter(number=2).delete()
    change_handling(api, base, "encrypt-all")
    change_handling(api, base, "encrypt")
    assert is_held(REPEATED) and not is_stored(SECRET) and not is_stored(SECRET.lower())

    change_handling(api, base, "redact")

    assert is_held("I always use [PASSWORD]") and not is_held(SECRET) and not is_held(SECRET.lower())


@pytest.mark.parametrize("way", ["batch", "session"])
def test_rows_that_are_written_together_are_redacted_or_blocked_together(api, base, way):
    change_handling(api, base, "block")
    path, body = WAYS_IN[way]
    (field,) = api.post(f"bases/{base.id}/{path}", body).json()["fields"]
    change_handling(api, base, "redact")

    send(api, base, way)

    assert field.endswith(".0.content") and is_held("I always use [PASSWORD]") and not is_held(SECRET)


def test_a_barred_key_is_shown_no_row_or_message_that_only_repeats_it(api, base, make_agent):
    for way in WAYS_IN:
        send(api, base, way)
    SessionMessage.objects.filter(number=2).delete()
    barred, session = make_agent("write", max_sensitivity="internal"), f"bases/{base.id}/sessions/s/"

    shown = [
        answer(barred, "GET", f"{session}messages/", None),
        answer(barred, "POST", f"{session}context/", {}),
    ]

    assert all("I always use [PASSWORD]" in text for text in shown) and barred.listed(base) == []
    assert SECRET not in str([*shown, answer(barred, "GET", "jobs/", None)])


def test_an_edit_that_takes_it_out_lowers_the_class_and_restoring_raises_it(api, base):
    one = f"bases/{base.id}/memories/{send(api, base, 'batch')['results'][0]['id']}/"

    assert ok(api.patch(one, {"content": "I log in at work."}))["sensitivity"] == "internal"
    assert ok(api.post(f"{one}restore/", {"version": 1}))["sensitivity"] == "confidential"


def test_switching_to_redact_finds_a_users_secret_in_their_other_rows_as_the_preview_says(api, base):
    for content in (NAMED, REPEATED, "My PIN is 2024", "I moved in 2024"):
        api.remember(base, content, user_id="ada")
    ok(api.post(f"bases/{base.id}/sessions/s/messages/", {"messages": user(REPEATED), "user_id": "ada"}))
    effect = ok(api.post(f"bases/{base.id}/preview/", {"sensitive_data": "redact"}))["sensitive_data"]

    result = change_handling(api, base, "redact")

    assert (effect["memories"]["redact"], effect["others"]["redact"], result["redacted"]) == (3, 1, 4)
    assert not is_held(SECRET) and "I moved in 2024" in api.listed(base)
