"""A chat that is sent again changes nothing, and what is new in it is heard."""

from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from memorybase.capture.history import RETENTION
from memorybase.capture.models import SeenMessage
from memorybase.core.inputs import ScopedInput
from memorybase.erasure.erase import clear_long_term
from memorybase.erasure.upkeep import run_server_upkeep
from tests.support.agent import ok
from tests.support.conversations import said, texts
from tests.support.llm_server import facts
from tests.support.traces import finish

HULL, BEES = "I live in Hull.", "I keep bees on my roof."
NOTED, ASKED = said("Good to know.", role="assistant"), said("Do you have any allergies?", role="assistant")


@pytest.fixture
def send(capture, facts_base):
    return lambda *messages, **fields: capture(facts_base, *messages, **{"user_id": "ada"} | fields)


@pytest.fixture
def active(api, facts_base):
    return lambda: texts(ok(api.get(f"bases/{facts_base.id}/memories/"))["results"])


def heard(result):
    return texts([*result["memories"], *result["confirmed"]])


@pytest.mark.parametrize("first", [[HULL], [HULL, NOTED]])
def test_an_old_chat_does_not_bring_back_an_old_fact(send, active, first):
    send(*first)
    send("I moved to Bergen.")
    before = active()

    result = send(HULL, NOTED, "thanks")

    assert heard(result) == result["superseded"] == result["warnings"] == []
    assert active() == before


def test_a_deleted_memory_is_not_made_again(api, facts_base, send, active):
    [memory] = send(HULL, NOTED)["memories"]
    api.delete(f"bases/{facts_base.id}/memories/{memory['id']}/")

    result = send(HULL, NOTED, BEES)

    assert active() == [BEES]
    assert "Hull" not in str(result)


def test_a_sliding_window_is_recognised_whatever_is_injected(send):
    send(
        said("You are kind.", role="system"), HULL, NOTED, f"<memories>\n- {HULL}\n</memories>\n{BEES}", NOTED
    )

    assert heard(send(BEES, NOTED, "I work at Acme.")) == ["I work at Acme."]
    assert heard(send(NOTED, "I work at Acme.", NOTED, "I have two cats.")) == ["I have two cats."]


@pytest.mark.parametrize("chat", [[HULL], [NOTED, HULL]])
def test_the_same_words_in_a_new_chat_are_heard(send, chat):
    send(*chat)

    assert texts(send(*chat)["confirmed"]) == [HULL]


def test_the_same_words_later_in_a_chat_are_heard(send):
    send(HULL, NOTED, BEES, NOTED)

    assert heard(send(HULL, NOTED, BEES, NOTED, HULL)) == [HULL]


@pytest.mark.parametrize("other", [{"user_id": "bob"}, {"agent_id": "coach"}, {"session_id": "second"}])
def test_another_owners_or_sessions_chat_is_new(send, other):
    send(HULL, NOTED)

    assert heard(send(HULL, NOTED, **other)) == [HULL]


def test_a_new_answer_keeps_its_old_question(send):
    send(HULL, ASKED)

    assert heard(send(HULL, ASKED, "walnuts")) == ["walnuts (In reply to: Do you have any allergies?)"]


@pytest.mark.parametrize("undoing", ["No wait, that's wrong.", "Please forget what I just told you."])
def test_a_new_message_undoes_what_an_earlier_capture_stored(send, active, undoing):
    send(BEES, NOTED)

    send(BEES, NOTED, undoing)

    assert active() == []


def test_an_old_request_to_forget_is_not_carried_out_again(send, active):
    chat = ["Please forget that I live in Hull.", NOTED]
    send(*chat)
    send(HULL)

    send(*chat, "thanks")

    assert active() == [HULL]


def test_a_dry_run_and_a_cancelled_capture_record_nothing(api, facts_base, send):
    send(HULL, NOTED, dry_run=True)
    job = ok(api.post(f"bases/{facts_base.id}/capture/", {"user_id": "ada", "messages": [said(HULL), NOTED]}))
    ok(api.post(f"jobs/{job['id']}/cancel/"))

    assert heard(send(HULL, NOTED)) == [HULL]


@pytest.mark.parametrize("reset", ["strategy", "bulk", "clear", "age"])
def test_a_chat_can_be_captured_again_after(api, facts_base, send, reset):
    send(HULL, NOTED)
    route = f"bases/{facts_base.id}/"
    if reset == "strategy":
        facts_base.strategies.create(type="user-preferences")
    elif reset == "bulk":
        finish(api, api.post(f"{route}memories/bulk/", {"action": "delete", "filters": {}}))
    elif reset == "clear":
        clear_long_term(facts_base, ScopedInput(user_id="ada"))
    else:
        with time_machine.travel(timezone.now() + RETENTION + timedelta(days=1)):
            run_server_upkeep(scheduled=False)

    assert SeenMessage.objects.exists() == (reset == "strategy")
    assert heard(send(HULL, NOTED)) == [HULL]


def test_an_llm_is_not_sent_old_messages_but_for_a_question(send, llm):
    send(HULL, NOTED, BEES, ASKED)
    llm.script = [facts("User is allergic to walnuts", "User lives in Hull")]

    result = send(HULL, NOTED, BEES, ASKED, "walnuts")

    assert llm.extractions[-1].said == [("assistant", ASKED["content"]), ("user", "walnuts")]
    assert heard(result) == ["User is allergic to walnuts"]
