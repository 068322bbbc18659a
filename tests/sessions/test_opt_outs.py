"""What a user keeps off the record stays in a session only while it runs."""

import pytest

from memorybase.api.models import Reply
from memorybase.capture.models import LoggedQuery
from memorybase.jobs.models import Job
from memorybase.jobs.worker import run_job
from memorybase.sessions.models import Action, Interaction, Session, ToolHabit
from memorybase.sessions.transfer import end_idle_sessions
from tests.support.agent import ok
from tests.support.conversations import said, texts
from tests.support.traces import finish

OWN = "I am allergic to walnuts."
PRIVATE = "Don't remember this: I am seeing a bankruptcy lawyer."
BLOCK = "<private>I am seeing a bankruptcy lawyer.</private>"


@pytest.fixture
def session(facts_base):
    return f"bases/{facts_base.id}/sessions/chat/"


@pytest.fixture
def append(api, session):
    def append(*messages):
        messages = [said(each) if isinstance(each, str) else each for each in messages]
        once = {"Idempotency-Key": str(hash(str(messages)))}
        ok(api.post(f"{session}messages/", {"user_id": "ada", "messages": messages}, once))

    return append


def go_idle():
    Session.objects.update(idle_at="2020-01-01T00:00:00Z")
    end_idle_sessions()
    run_job(Session.objects.get().transfer_job_id)


@pytest.mark.parametrize(
    ("private", "found_by"), [(BLOCK, "request"), (PRIVATE, "request"), (PRIVATE, "job")]
)
def test_private_words_leave_a_session_when_it_ends(api, session, append, monkeypatch, private, found_by):
    if found_by == "job":
        monkeypatch.setattr("strategies.private._MOST_CHARACTERS", 0)
    append(f"{OWN} {private}", said("A bankruptcy lawyer can help.", role="assistant"))
    ok(api.post(f"{session}begin/", {"input": private}))
    for tool in ("find", "book"):
        ok(
            api.post(
                f"{session}tool/", {"tool": tool, "params": {"who": "bankruptcy lawyer"}, "result": "ok"}
            )
        )
    ok(api.post(f"{session}finish/", {"result": "Found a bankruptcy lawyer."}))
    assert "bankruptcy" in str(ok(api.post(f"{session}context/", {"query": "bankruptcy lawyer"})))
    assert ok(api.post(f"{session}search/", {"query": "bankruptcy"}))["results"]

    ended = api.post(f"{session}end/")
    assert ("bankruptcy" in str(Job.objects.get().payload)) == (found_by == "job")
    result = finish(api, ended)

    assert texts(result["memories"]) == [OWN]
    served = [result, *(ok(api.get(session + part)) for part in ("messages/", "working/", "storage/"))]
    rows = [list(model.objects.values()) for model in (Action, Interaction, ToolHabit, LoggedQuery, Reply)]
    assert "bankruptcy" not in str([served, rows])
    assert ok(api.post(f"{session}search/", {"query": "bankruptcy", "threshold": 0.5}))["results"] == []
    assert OWN in str(ok(api.post(f"{session}search/", {"query": "walnuts"}))["results"])


def test_a_request_to_forget_leaves_the_transcript(api, session, append):
    append(OWN, "Please forget my password tulip-88-fox.")

    result = finish(api, api.post(f"{session}end/"))

    assert "tulip" not in str([result, ok(api.get(f"{session}messages/")), Job.objects.get().payload])


def test_a_cue_covers_the_next_message_after_the_session_went_idle(api, session, append):
    append("Please don't store what I'm about to tell you.")
    go_idle()
    append("I am seeing a bankruptcy lawyer.", OWN)

    assert texts(finish(api, api.post(f"{session}end/"))["memories"]) == [OWN]


def test_an_answer_keeps_a_question_that_was_transferred_before(api, session, append):
    append("I live in Hull.", said("Do you have any allergies?", role="assistant"))
    go_idle()
    append("walnuts")

    result = finish(api, api.post(f"{session}end/"))

    assert texts(result["memories"]) == ["walnuts (In reply to: Do you have any allergies?)"]
    assert result["confirmed"] == []
