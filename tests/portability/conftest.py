import pytest

from memorybase.capture.models import Review
from memorybase.jobs.run import Interrupted, JobRun
from memorybase.jobs.worker import run_job
from memorybase.mem0_api.models import Feedback, Project
from memorybase.portability.imports import job
from tests.support.agent import ok


@pytest.fixture
def base(make_base):
    return make_base(embedding="fast")


def _fill_session(api, path, user):
    ok(api.post(f"{path}begin/", {"input": f"Book a table for {user}", "user_id": user, "agent_id": "bot"}))
    picture = [{"type": "text", "text": "Like this"}, {"type": "image_url", "image_url": {"url": "a.png"}}]
    context = {"topic": "dinner", "entities": ["Lisbon"]}
    message = {"role": "user", "content": picture, "context": context, "priority": 0.9, "ttl": 9999}
    ok(api.post(f"{path}messages/", {"messages": [message, {"role": "assistant"}]}))
    for tool in ("search", "book", "book"):
        ok(api.post(f"{path}tool/", {"tool": tool, "params": {"for": user}, "result": [1, None]}))
    ok(api.patch(f"{path}working/", {"plan_steps": ["Ask", "Book"], "variables": {"n": 2}}))
    ok(api.put(f"{path}storage/seat/", {"value": {"by": "window"}, "scope": "agent"}))
    ok(api.post(f"{path}finish/", {"result": "Booked"}))


@pytest.fixture
def full(api, make_base, run_capture):
    """A base with something in every part of an archive, for the users ada and bob."""
    prompts = [{"type": "custom-prompt", "prompt": "Deliveries", "enabled": False}] * 2
    strategies = [{"type": "facts", "config": {"max_memories": 3}}, *prompts]
    base = make_base(
        "Café", embedding="fast", description="Ours", strategies=strategies, config={"max_memories": 7}
    )
    path = f"bases/{base.id}/"
    ok(api.put(f"{path}agents/bot/", {"system_prompt": "Be brief.", "idle_timeout": 9000}))
    run_capture(base, "I live in Berlin.", user_id="ada")
    run_capture(base, "I moved to Lisbon.", user_id="ada")
    api.remember(base, "Likes coffee", key="drink", user_id="bob")
    api.remember(
        base, "Prefers\u2028绿茶\r\n", key="drink", user_id="bob", tags=["tea"], metadata={"n": 2**70}
    )
    api.remember(base, "A long story of the harbour. " * 60, expires_at="2020-01-01T00:00:00Z")
    api.remember_all(base, ["Yes", "Yes"], type="turn", session_id="s")
    old, new = (base.memories.get(id=m["id"]) for m in api.remember_all(base, ["I am 30", "I am 31"]))
    Review.objects.create(base=base, old=old, new=new, reason="Two ages", decision="keep-both")
    Project.objects.create(base=base, custom_instructions="Only food")
    Feedback.objects.create(memory=new, rating="POSITIVE", reason="Right")
    base.memories.filter(id=old.id).update(strategy=base.strategies.last())
    for user in ("ada", "bob"):
        _fill_session(api, f"{path}sessions/of-{user}/", user)
    asked = {"query": "How old am I?", "memory_ids": [str(new.id)], "expected": ["31"], "all_users": True}
    ok(api.post(f"{path}questions/", asked))
    api.search(base, "tea")
    return base


@pytest.fixture
def cut_off(monkeypatch):
    """Works on a job in batches of two, and stops it in the transaction that would pass `after` rows."""
    monkeypatch.setattr(job, "_BATCH_ROWS", 2)
    monkeypatch.setattr(job, "_BATCH_ROWS_DURING_SEARCHES", 2)

    def work(job_id, after):
        def progress(run, done, total, **more):
            if done > after:
                raise Interrupted
            real(run, done, total, **more)

        real = JobRun.progress
        with monkeypatch.context() as patch:
            patch.setattr(JobRun, "progress", progress)
            run_job(job_id)

    return work
