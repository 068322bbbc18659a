import html
import json
import re

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from memorybase.core import limits
from memorybase.jobs.models import Job
from memorybase.jobs.worker import run_job
from tests.support.agent import ok
from tests.support.llm_server import Refusal, facts
from tests.support.visitor import errors, url, words


@pytest.fixture
def base(facts_base):
    return facts_base


@pytest.fixture
def say(api, base):
    def append(session, *texts, **scope):
        messages = [{"role": "user", "content": text} for text in texts]
        ok(api.post(f"bases/{base.id}/sessions/{session}/messages/", {"messages": messages, **scope}))

    return append


def end(visitor, base, session):
    assert visitor.post(url("end-session", base.id, session)).status_code == 204
    run_job(Job.objects.latest("created_at").id)
    return words(visitor.read("session", base.id, session))


def test_a_profile_is_made_edited_and_deleted(visitor, base):
    visitor.submit("create-agent", base.id, agent_id="a/../b", system_prompt="One\r\nTwo", idle_timeout="")
    profile = base.agents.get()
    assert (profile.system_prompt, profile.transfer_policy, profile.idle_timeout) == ("One\nTwo", None, None)
    assert "already" in errors(visitor.submit("create-agent", base.id, agent_id="a/../b"))["agent_id"]
    assert "agent_id" in errors(visitor.submit("create-agent", base.id))
    assert "stm_window" in errors(visitor.submit("edit-agent", base.id, profile.id, stm_window="0"))
    for typed, stored in {"none": "none", "": None}.items():
        visitor.submit("edit-agent", base.id, profile.id, transfer_policy=typed, agent_id="other")
        assert base.agents.values_list("agent_id", "transfer_policy").get() == ("a/../b", stored)
    visitor.submit("delete-agent", base.id, profile.id)
    assert not base.agents.exists()


def load(visitor, base, data, agent_id="bot"):
    return visitor.submit("load-agent", base.id, file=SimpleUploadedFile("a.yaml", data), agent_id=agent_id)


def test_a_profile_is_loaded_from_yaml(visitor, base):
    load(visitor, base, b"system_prompt: Be brief.\nmemory:\n  stm_window: 7\n")
    load(visitor, base, b"memory: {agent_id: named, stm_window: 8}", agent_id="")
    assert dict(base.agents.values_list("agent_id", "stm_window")) == {"bot": 7, "named": 8}


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        (b"memory: [", "not valid YAML"),
        (b"memory: {stm_window: 0}", "stm_window: "),
        (b"memory: {colour: red}", "colour: This field is unknown"),
        (b"just text", "memory: Must be a section"),
        (b"#" * (limits.PROFILE_BYTES + 9), "at most 256 KiB"),
    ],
    ids=["syntax", "range", "unknown", "shape", "size"],
)
def test_a_bad_yaml_file_is_refused_with_its_cause(visitor, base, data, fault):
    assert fault in load(visitor, base, data).text
    assert not base.agents.exists()


def test_sessions_are_filtered(visitor, base, say):
    say("first", "Hello", user_id="ada", agent_id="bot")
    say("second", "Hello", user_id="ben")
    end(visitor, base, "second")

    def listed(**filters):
        return re.findall(r'/sessions/(\w+)/"', visitor.read("sessions", base.id, **filters))

    assert listed() == ["second", "first"]
    assert listed(user_id="ada") == listed(agent_id="bot") == listed(state="active") == ["first"]
    assert listed(state="asleep") == []


def test_a_long_transcript_is_paged(visitor, base, say):
    say("long", *(f"Line {number}." for number in range(1, 121)))
    assert re.findall(r"Line (\d+)\.", visitor.read("session", base.id, "long", page=3)) == [
        str(number) for number in range(101, 121)
    ]


def test_a_session_shows_its_tools_and_working_memory(visitor, base, api):
    path = f"bases/{base.id}/sessions/s/"
    ok(api.post(f"{path}begin/", {"input": "Find it", "user_id": "ada"}))
    for succeeded in (True, False):
        ok(api.post(f"{path}tool/", {"tool": "look", "params": {"id": 7}, "result": "Gone", "ok": succeeded}))
    ok(api.patch(f"{path}working/", {"variables": {"items": [1]}, "plan_steps": ["Ask"]}))
    ok(api.post(f"{path}finish/", {"result": "Sorry"}))
    page = words(visitor.read("session", base.id, "s"))
    for part in (
        "Tool call look",
        "Tool result look",
        "Tool failed look",
        "Current task Find it",
        "Plan Ask Pending",
        "Variables items [1]",
        "last_result session Sorry",
        'Parameters {"id": 7}',
        "Find it → Sorry",
    ):
        assert part in page


def test_the_prompt_is_the_one_an_agent_gets_and_is_not_counted(visitor, base, api, say):
    api.remember(base, "Ada drinks green tea.", user_id="ada")
    say("s", "Hello", "What now?", user_id="ada")
    asked = {"query": "Which tea does Ada drink?", "max_tokens": 500}
    shown = visitor.submit("prompt", base.id, "s", **asked).text
    assert "Ada drinks green tea." in shown
    assert "alone take" in errors(visitor.submit("prompt", base.id, "s", max_tokens=1))["max_tokens"]
    assert ok(api.get("recall/"))["total_retrievals"] == 0
    copied = json.loads(html.unescape(re.search(r'id="prompt-json"[^>]*>([^<]*)', shown)[1]))
    assert copied == ok(api.post(f"bases/{base.id}/sessions/s/context/", asked))["messages"]


def test_an_ended_session_shows_what_it_left_or_why_nothing(visitor, base, say, api):
    say("known", "I live in Berlin.", user_id="ada")
    say("unknown", "I live in Oslo.")
    assert "Left in long-term memory 1" in end(visitor, base, "known")
    assert "Nothing is transferred" in visitor.read("end-session", base.id, "unknown")
    assert "The session has no user_id" in end(visitor, base, "unknown")
    assert "2 sessions" in visitor.read("delete-base", base.id)
    visitor.post(url("delete-session", base.id, "known"))
    assert (base.sessions.get().id, api.listed(base)) == ("unknown", ["I live in Berlin."])


def test_a_failed_transfer_is_retried_from_its_session(visitor, base, say, llm):
    llm.script = [Refusal(401)]
    say("s", "I have a cat.", user_id="ada")
    assert "The transfer failed" in end(visitor, base, "s")
    llm.script = [facts("Has a cat")]
    visitor.post(re.search(r'id="transfer" hx-post="(.+?)"', visitor.read("session", base.id, "s"))[1])
    run_job(Job.objects.get().id)
    assert "Has a cat" in visitor.read("session", base.id, "s")


def test_a_key_gets_the_chosen_layers_and_only_the_snippets_that_it_can_run(visitor, base):
    assert "layers" in errors(visitor.submit("create-base-key", base.id, layers=[]))
    made = visitor.submit("create-base-key", base.id, layers=["contextual"]).text
    assert re.findall(r'data-example="(\w+)"', made) == ["session"]
    assert base.keys.get().layers == ["contextual"]
    assert "Sessions' messages" in words(visitor.read("keys"))
