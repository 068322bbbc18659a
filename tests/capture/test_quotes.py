"""What a capture keeps of its conversation, in a memory's source and in its job."""

from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from memorybase.memories.quotes import narrow_source
from memorybase.privacy.detect.scan import find_sensitive
from tests.support.agent import ok
from tests.support.conversations import texts
from tests.support.traces import change_handling, finish

SECRET = "Zq1pass77x"
REPEATED = [
    [f"My password is {SECRET}. I always use {SECRET} at work."],
    [f"My password is {SECRET}.", f"I work at {SECRET} Ltd.", f"Is {SECRET} any good?"],
]


@pytest.mark.parametrize(
    ("message", "content", "quote"),
    [
        ("Hi! I love green tea.", "I love green tea.", "Hi! I love green tea."),
        ("My code is 4417. I love tea. Is it late?", "I love tea.", "…I love tea.…"),
        (
            "I am allergic to nuts. I am allergic to cats.",
            "User is allergic to cats",
            "…I am allergic to cats.",
        ),
        (
            "I live in Oslo, and my dog is called Rex.",
            "User has a dog called Rex",
            "…and my dog is called Rex.",
        ),
        ("I ran today at 6. Is it late?", "I ran today (2026-03-02) at 6.", "I ran today at 6.…"),
        ("I ran today (2026-03-02), so rest", "I ran today (2026-03-02)", "I ran today (2026-03-02)…"),
        ("我住在北京。我喜欢喝绿茶。", "用户喜欢绿茶", "…我喜欢喝绿茶。"),
        ("Ich wohne in Köln.", "User lives in Cologne", "Ich wohne in Köln."),
        ("Ich wohne in Köln. Mein Code ist 4417.", "User lives in Cologne", "…"),
    ],
)
def test_a_source_quotes_only_what_its_memory_was_made_from(message, content, quote):
    assert texts(narrow_source({"messages": [{"content": message}]}, content)["messages"]) == [quote]


def test_of_a_message_that_expires_only_what_was_kept_stays(api, base):
    session = f"bases/{base.id}/sessions/chat/"
    message = {"role": "user", "content": "I work at the harbour. Where is Tuvalu?", "ttl": 3}
    ok(api.post(f"{session}messages/", {"user_id": "ada", "messages": [message]}))
    assert "Tuvalu" in str(finish(api, api.post(f"{session}end/"))["skipped"])

    with time_machine.travel(timezone.now() + timedelta(seconds=4)):
        served = str([api.export(base.id), ok(api.get("jobs/"))])

    assert "I work at the harbour." in served
    assert "Tuvalu" not in served


def test_deleting_a_memory_takes_its_words_from_a_source_that_quotes_a_whole_message(api, base, capture):
    message = "I am allergic to penicillin. I work at the harbour. What time is it?"
    allergy, work = capture(base, message)["memories"]
    source = {**work["source"], "messages": [{**work["source"]["messages"][0], "content": message}]}
    base.memories.update(source=source)
    one = f"bases/{base.id}/memories/{work['id']}/"
    ok(api.patch(one, {"tags": ["work"]}))

    api.delete(f"bases/{base.id}/memories/{allergy['id']}/")

    quotes = [texts(version["source"]["messages"]) for version in ok(api.get(f"{one}history/"))["results"]]
    assert quotes == [["…I work at the harbour. What time is it?"]] * 2


def test_deleting_a_memory_takes_it_from_later_prompts_and_leaves_other_interactions(api, base):
    route, scope = f"bases/{base.id}/sessions/", {"user_id": "ada", "agent_id": "helper"}
    for task in ("I am allergic to penicillin. Which doctor is free?", "When is the train to Leeds?"):
        ok(api.post(f"{route}first/begin/", {"input": task, **scope}))
        for tool in ("look_up", "book"):
            ok(api.post(f"{route}first/tool/", {"tool": tool, "params": {"note": task}}))
        ok(api.post(f"{route}first/finish/", {"result": "Booked"}))
    allergy, *_ = finish(api, api.post(f"{route}first/end/"))["memories"]
    assert allergy["content"] == "I am allergic to penicillin."
    ok(api.post(f"{route}later/begin/", {"input": "Hello", **scope}))

    def prompt():
        return ok(api.post(f"{route}later/context/", {}))["messages"][0]["content"]

    assert "penicillin" in prompt()
    api.delete(f"bases/{base.id}/memories/{allergy['id']}/")
    assert ("penicillin" in prompt(), "Leeds" in prompt()) == (False, True)
    api.delete(f"{route}first/")
    assert "Leeds" not in prompt()


def test_a_memory_that_a_tool_saved_and_a_person_deleted_does_not_return_when_its_session_ends(api, base):
    memory = api.remember(base, "Ada is allergic to penicillin.", user_id="ada")
    session, use = f"bases/{base.id}/sessions/chat/", {"tool": "save_memory", "user_id": "ada"}
    ok(
        api.post(
            f"{session}tool/",
            {**use, "params": {"content": memory["content"]}, "result": {"id": memory["id"]}},
        )
    )
    api.delete(f"bases/{base.id}/memories/{memory['id']}/")

    assert finish(api, api.post(f"{session}end/"))["memories"] == []


@pytest.mark.parametrize("messages", REPEATED)
@pytest.mark.parametrize("dry_run", [False, True])
def test_a_barred_key_is_not_shown_a_secret_without_its_cue(base, make_agent, run_capture, messages, dry_run):
    barred = make_agent("read", max_sensitivity="internal")

    job = run_capture(base, *messages, dry_run=dry_run)

    assert job["result"]["counts"]["memories"]
    assert not find_sensitive(f"I always use {SECRET} at work.")
    assert SECRET not in str([ok(barred.get(f"jobs/{job['id']}/")), barred.listed(base)])


@pytest.mark.parametrize("messages", REPEATED)
def test_redacting_later_replaces_a_secret_without_its_cue(api, base, run_capture, messages):
    run_capture(base, *messages)
    run_capture(base, *messages, dry_run=True, user_id="ada")

    change_handling(api, base, "redact")

    assert SECRET not in str([ok(api.get("jobs/")), api.export(base.id)])


def test_a_stored_answer_is_withdrawn_with_what_it_quotes(api, base):
    session, once = f"bases/{base.id}/sessions/chat/", {"Idempotency-Key": "one"}
    begin = (f"{session}begin/", {"input": "Find a doctor"}, once)
    first = ok(api.post(*begin))
    ok(api.patch(f"{session}working/", {"scratchpad": "Later"}))
    assert ok(api.post(*begin)) == first

    api.delete(f"{session}working/")

    assert (api.post(*begin).status_code, len(ok(api.get(f"{session}messages/"))["results"])) == (410, 1)


@pytest.mark.parametrize("how", [{"action": "share"}, {"action": "move", "to": {"shared": True}}])
def test_sharing_a_memory_does_not_share_the_rest_of_its_message(api, base, how):
    said = {"role": "user", "content": "We open at nine. My name is Vera."}
    api.remember(base, "We open at nine.")
    base.memories.update(source={"kind": "capture", "extractor": "built-in", "messages": [said]})

    finish(api, api.post(f"bases/{base.id}/memories/bulk/", {"filters": {}, **how}))

    (found,) = api.search(base, "When do we open?", user_id="bob")
    assert (found["source"]["kind"], found["source"]["messages"]) == ("capture", None)


@pytest.mark.parametrize("shared", [False, True])
def test_words_that_are_edited_out_stay_only_in_the_history(api, base, capture, shared):
    (memory,) = capture(base, "I love sailing, and my dog is called Wexford.")["memories"]
    one = f"bases/{base.id}/memories/{memory['id']}/"

    edited = ok(api.patch(one, {"content": "Sailing is popular.", "shared": shared}))

    assert "Wexford" not in str([edited, ok(api.get("jobs/"))])
    assert "Wexford" in str(ok(api.get(f"{one}history/"))["results"][0]["source"])


def test_an_assistants_echo_of_a_memory_is_withheld_once_that_is_deleted(api, base, run_capture):
    memory = api.remember(base, "I keep a pet axolotl named Quibble.", user_id="ada")
    other = api.remember(base, "Bob likes coffee.", user_id="bob")
    echo = {"role": "assistant", "content": "How is Quibble, your axolotl?"}
    job = f"jobs/{run_capture(base, 'Is it late?', echo, user_id='ada')['id']}/"

    api.delete(f"bases/{base.id}/memories/{other['id']}/")
    assert "Quibble" in api.get(job).text
    api.delete(f"bases/{base.id}/memories/{memory['id']}/")
    assert set(texts(ok(api.get(job))["result"]["skipped"])) == {"Is it late?", ""}


@pytest.mark.parametrize("by", ["a caller", "retention"])
def test_a_fact_that_was_deleted_during_a_session_returns_at_its_end_only_if_nobody_asked(api, base, by):
    session, fact = f"bases/{base.id}/sessions/chat/", "I am allergic to penicillin."
    said = [{"role": "user", "content": f"{fact} I work at the harbour."}]
    ok(api.post(f"{session}messages/", {"user_id": "ada", "messages": said}))
    memory = api.remember(base, fact, user_id="ada", expires_at="2020-01-01T00:00:00Z")
    if by == "retention":
        assert finish(api, api.post(f"bases/{base.id}/upkeep/"))["expired"] == 1
    else:
        api.delete(f"bases/{base.id}/memories/{memory['id']}/")

    finish(api, api.post(f"{session}end/"))

    assert set(api.listed(base)) == {"I work at the harbour.", *([fact] if by == "retention" else [])}
    assert texts(ok(api.get(f"{session}messages/"))["results"]) == texts(said)


def test_a_logged_first_message_that_names_no_message_goes_with_its_session(api, base):
    session = f"bases/{base.id}/sessions/chat/"
    ok(api.post(f"{session}begin/", {"user_id": "ada", "input": "Who won the regatta?"}))
    ok(api.post(f"{session}context/", {}))
    api.search(base, "When is the train?", user_id="ada")
    base.queries.update(message=None, returned=None)

    api.delete(session)

    assert [query.text for query in base.queries.all()] == ["When is the train?"]


@pytest.mark.parametrize("format", ["json", "csv", "zip"])
def test_importing_into_a_base_that_redacts_replaces_a_secret_in_the_source_too(
    api, base, make_base, capture, format
):
    capture(base, *REPEATED[0])
    exported, target = (
        api.get(f"bases/{base.id}/export.{format}").getvalue(),
        make_base(sensitive_data="redact"),
    )

    assert finish(api, api.upload(f"bases/{target.id}/import/", exported, f"base.{format}"))["imported"]

    assert SECRET not in str(api.export(target.id))


def test_a_base_that_redacts_replaces_a_secret_in_every_later_request_to_its_session(api, make_base):
    base = make_base(sensitive_data="redact")
    session = f"bases/{base.id}/sessions/chat/"
    ok(api.post(f"{session}begin/", {"user_id": "ada", "input": f"My password is {SECRET}."}))

    ok(api.post(f"{session}messages/", {"messages": [{"role": "user", "content": f"I work at {SECRET}."}]}))
    ok(api.post(f"{session}tool/", {"tool": "check", "params": {"value": SECRET}}))
    ok(api.patch(f"{session}working/", {"scratchpad": f"Try\n{SECRET}"}))

    served = [ok(api.get(session + part)) for part in ("messages/", "actions/", "working/")]
    assert SECRET.lower() not in str([served, finish(api, api.post(f"{session}end/"))]).lower()
    assert "I work at [PASSWORD]." in api.listed(base)
    assert SECRET.lower() not in str(list(base.sessions.values())).lower()
