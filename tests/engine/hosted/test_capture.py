"""Captures that mem0's service extracts."""

from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from memorybase.engine.hosted import remote
from memorybase.jobs import lanes, worker
from memorybase.jobs.kinds import JOB_KINDS
from memorybase.jobs.models import Job
from memorybase.jobs.run import stopping
from tests.support.agent import ok
from tests.support.conversations import said, texts
from tests.support.hosted import come_back, drain, go_down, run_job
from tools.mem0_server import EMPTY, RESET, Refusal


def test_the_job_polls_the_event_and_keeps_mem0s_own_copy(api, base, mem0, capture):
    mem0.extract, mem0.polls_per_event = lambda call: ["User works at Initech"], 3

    result = capture(
        base,
        said("I got the Initech job", day=5, name="Ada"),
        said("Thanks", day=5),
        user_id="ada",
        tags=["work"],
    )
    drain()

    (memory,), (add,) = result["memories"], mem0.made("add")
    assert (memory["content"], memory["tags"]) == ("User works at Initech", ["work"])
    assert (memory["source"]["extractor"], result["extractor"], len(mem0.made("event"))) == (
        "mem0",
        "mem0",
        3,
    )
    assert add.body["messages"][0] == {"role": "user", "content": "Ada: I got the Initech job"}
    assert texts(result["skipped"]) == ["Thanks"]
    assert mem0.row("User works at Initech")["metadata"]["memorybase_id"] == memory["id"]
    assert api.found(base, "Initech", user_id="ada") == mem0.texts()


def test_each_strategys_prompt_goes_as_custom_instructions(mem0, make_base, capture):
    prompt = 'Keep "delivery" problems,\nand their orders'
    strategies = [{"type": "custom-prompt", "prompt": prompt}, {"type": "user-preferences"}]

    capture(make_base(engine="hosted", embedding="fast", strategies=strategies), "Order 4417 arrived broken")

    custom, preferences = (call.body["custom_instructions"] for call in mem0.made("add"))
    assert prompt in custom and "likes, dislikes" in preferences and prompt not in preferences


def test_a_dry_run_is_local(base, mem0, capture):
    result = capture(base, "I work at Initech", dry_run=True)

    assert (len(result["memories"]), result["extractor"], mem0.made("add")) == (1, "built-in", [])


def test_what_a_capture_drops_or_supersedes_leaves_mem0(api, base, mem0, capture):
    mem0.merges_repeats = False
    for day, text in enumerate(["I live in Berlin", "I live in Berlin", "I moved to Lisbon"], start=1):
        capture(base, said(text, day), user_id="ada")
        drain()
        assert mem0.texts() == api.listed(base) == [text]


def test_what_the_user_asks_to_forget_leaves_mem0(api, base, mem0, capture):
    capture(base, "I live in Berlin", user_id="ada")

    result = capture(base, "Please forget that I live in Berlin.", user_id="ada")
    drain()

    assert (texts(result["forgotten"]), mem0.texts(), api.listed(base)) == (["I live in Berlin"], [], [])


def test_in_an_outage_a_capture_is_extracted_here_and_sent_later(api, base, mem0, capture):
    go_down(mem0)

    result = capture(base, "I work at Initech", user_id="ada")

    assert (result["extractor"], len(result["warnings"])) == ("built-in", 1)
    assert api.found(base, "Initech", user_id="ada") == texts(result["memories"]) != []
    come_back(mem0)
    drain()
    assert mem0.texts() == texts(result["memories"])


@pytest.mark.parametrize("fault", [RESET, EMPTY])
def test_a_capture_whose_reply_is_lost_is_sent_once(api, base, mem0, capture, fault):
    mem0.faults["add"] = [fault]

    capture(base, "I work at Initech")
    drain()

    assert (len(mem0.made("add")), mem0.texts()) == (1, api.listed(base))


def test_an_interrupted_capture_goes_back_to_its_event(api, base, mem0, monkeypatch):
    monkeypatch.setattr("memorybase.capture.job._HEARTBEAT_SECONDS", 0)
    mem0.fault = lambda call: stopping.set() if call.name == "event" else None
    try:
        job = run_job(api, f"bases/{base.id}/capture/", {"messages": [said("I work at Initech")]})
    finally:
        stopping.clear()
    assert job["state"] == "queued"

    come_back(mem0)
    worker.run_job(job["id"])

    assert (len(mem0.made("add")), api.listed(base)) == (1, ["I work at Initech"])


def test_a_failed_event_fails_the_job_which_can_be_retried(api, base, mem0, run_capture):
    extract, mem0.extract = mem0.extract, lambda call: None
    job = run_capture(base, "I work at Initech")
    assert (job["error"]["code"], api.listed(base)) == ("mem0_event_failed", [])

    mem0.extract = extract
    worker.run_job(ok(api.post(f"jobs/{job['id']}/retry/"))["id"])

    assert api.listed(base) == ["I work at Initech"]


def test_what_a_slow_event_makes_after_we_gave_up_is_removed(
    api, base, mem0, capture, reconcile, monkeypatch
):
    monkeypatch.setattr(remote, "EVENT_SECONDS", 0.1)
    mem0.polls_per_event, mem0.extract = 1_000, lambda call: ["User is employed by Initech"]
    result = capture(base, "I work at Initech")
    drain()

    for event, add, _ in mem0.events.values():
        mem0.finish(event, add)

    assert reconcile(base) == {"removed": 1}
    assert mem0.texts() == api.listed(base) == texts(result["memories"])


FACT = "I work at Initech"


def test_a_fact_that_another_agent_holds_is_captured_for_this_one_too(api, base, mem0, capture):
    for agent in ("sales", "support"):
        capture(base, FACT, user_id="ada", agent_id=agent)
        drain()

        assert api.found(base, "Initech", user_id="ada", agent_id=agent) == mem0.texts() == [FACT]


def test_a_fact_that_expired_is_captured_again(api, base, capture):
    soon = timezone.now() + timedelta(hours=1)
    api.remember(base, FACT, expires_at=soon.isoformat())
    drain()

    with time_machine.travel(soon):
        assert texts(capture(base, FACT)["memories"]) == [FACT]


def test_a_fact_whose_delete_still_waits_is_captured_again(api, base, mem0, capture):
    memory = api.remember(base, FACT)
    drain()
    api.delete(f"bases/{base.id}/memories/{memory['id']}/")

    capture(base, FACT)
    drain()

    assert mem0.texts() == api.listed(base) == [FACT]


def test_an_event_that_is_unknown_at_first_and_lists_no_results_loses_nothing(api, base, mem0, capture):
    mem0.faults["event"], polled = [Refusal(404)], mem0.on_event
    mem0.on_event = lambda *given: (200, {**polled(*given)[1], "results": None})

    capture(base, FACT)
    drain()

    assert mem0.texts() == api.listed(base) == [FACT]


def test_only_a_hosted_capture_takes_one_of_the_threads_for_long_jobs(base, make_base):
    jobs = [Job(base=base), Job(base=make_base()), Job()]

    assert [JOB_KINDS["capture"].lane(job) is lanes.REMOTE for job in jobs] == [True, False, False]
