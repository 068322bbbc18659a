"""Claiming, sweeping, and what happens when a worker dies."""

import threading
from datetime import timedelta

import pytest
import time_machine
from django.db import OperationalError, transaction
from django.utils import timezone

from memorybase.bases.models import MemoryBase
from memorybase.errors import Problem
from memorybase.jobs import queue
from memorybase.jobs import worker as jobs
from memorybase.jobs.models import Job
from memorybase.jobs.run import HANDLERS, ClaimLost, Handler


@pytest.fixture
def start(owner, monkeypatch):
    def start(work, *, long=False):
        kind = f"test-{id(work)}"
        monkeypatch.setitem(HANDLERS, kind, Handler(work, long))
        return queue.enqueue(kind, account_id=owner.id, base_id=None, payload={"text": "kept"})

    return start


def later(seconds):
    return time_machine.travel(timezone.now() + timedelta(seconds=seconds))


def test_only_one_worker_wins_a_job(start):
    job = start(lambda run: run.succeed({}))

    assert [bool(jobs.claim(job.id)) for _ in range(2)] == [True, False]


def test_a_worker_that_was_given_up_on_cannot_write(start, base):
    job = start(lambda run: run.succeed("second"))
    silent = jobs.claim(job.id)
    jobs.sweep()
    assert queue.reload(job).state == "running"
    with later(60):
        jobs.sweep()
    jobs.work_on(job.id)

    with pytest.raises(ClaimLost), transaction.atomic():
        MemoryBase.objects.update(name="Written too late")
        silent.succeed("first")

    assert (queue.reload(job).result, MemoryBase.objects.get().name) == ("second", "Support")


def test_a_job_that_kills_its_workers_fails_visibly(start):
    job = start(lambda run: run.succeed({}))
    for _ in range(jobs.MOST_ATTEMPTS):
        assert jobs.claim(job.id)
        with later(60):
            jobs.sweep()

    assert (queue.reload(job).state, queue.reload(job).error["code"]) == ("failed", "worker_lost")


@pytest.mark.parametrize(
    ("error", "state", "code"),
    [
        (Problem("No.", code="refused"), "failed", "refused"),
        (KeyError("private text"), "failed", "internal_error"),
        (OperationalError("database is locked"), "queued", None),
    ],
)
def test_a_job_that_raises_keeps_its_input(start, error, state, code):
    def work(run):
        raise error

    job = start(work)
    jobs.work_on(job.id)

    job.refresh_from_db()
    assert (job.state, job.error and job.error["code"], job.payload) == (state, code, {"text": "kept"})
    assert "private text" not in str(job.error)


def test_a_failed_job_can_be_dismissed_and_still_be_retried(start):
    job = start(lambda run: run.fail({"code": "no", "detail": "No."}))
    jobs.work_on(job.id)

    assert (queue.cancel(job).state, queue.retry(job).state) == ("cancelled", "queued")


def test_the_sweeper_sends_a_job_whose_message_was_lost(start, worker, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(queue, "wake", lambda job_id: None)
        job = start(lambda run: run.succeed("done"))
    Job.objects.update(seen_at=timezone.now() - timedelta(minutes=1))

    jobs.sweep()

    assert queue.wait(job, 30).result == "done"


def test_a_heartbeat_keeps_a_slow_job(start, worker, monkeypatch):
    monkeypatch.setattr(jobs, "HEARTBEAT", timedelta(milliseconds=10))

    def work(run):
        run.claimed.update(seen_at=timezone.now() - timedelta(hours=1))
        for _ in range(3000):
            if run.claimed.filter(seen_at__gt=timezone.now() - jobs.STALE_AFTER).exists():
                break
            threading.Event().wait(0.01)
        jobs.sweep()
        run.succeed("done")

    job = queue.wait(start(work), 60)

    assert (job.result, job.attempts) == ("done", 1)


def test_long_jobs_never_take_the_last_thread(start, worker):
    release = threading.Event()
    long_jobs = [start(lambda run: (release.wait(60), run.succeed({})), long=True) for _ in range(6)]

    short = queue.wait(start(lambda run: run.succeed({})), 30)
    release.set()

    assert short.state == "succeeded"
    assert {queue.wait(job, 30).state for job in long_jobs} == {"succeeded"}
