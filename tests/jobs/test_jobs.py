"""Claiming, sweeping, and what happens when a worker dies."""

import errno
import sqlite3
import threading
import uuid
from datetime import timedelta
from types import SimpleNamespace

import pytest
import time_machine
from django.db import OperationalError, connection, transaction
from django.utils import timezone
from django.utils.module_loading import import_string

from memorybase.accounts.models import ApiKey
from memorybase.core import fairness
from memorybase.core.errors import Problem
from memorybase.erasure import upkeep
from memorybase.jobs import lanes, queue, worker
from memorybase.jobs.kinds import JOB_KINDS
from memorybase.jobs.models import Job
from memorybase.jobs.run import ClaimLost
from memorybase.jobs.worker import STALE_AFTER, sweep
from memorybase.memories.models import MemoryBase
from metrics.models import RecallMetrics
from metrics.recall import build_retrieval
from tests.support.remote import until


@pytest.fixture
def start(owner, monkeypatch):
    def start(work, *, lane=lanes.QUICK):
        kind = f"test-{len(JOB_KINDS)}"
        monkeypatch.setitem(JOB_KINDS, kind, SimpleNamespace(run=work, lane=lambda job: lane))
        return queue.enqueue(kind, account_id=owner.id, base_id=None, payload={"text": "kept"})

    return start


def later(seconds):
    return time_machine.travel(timezone.now() + timedelta(seconds=seconds))


def test_every_kind_of_job_names_functions_that_exist():
    paths = [path for kind in JOB_KINDS.values() for path in (kind.function, kind.is_remote) if path]

    assert all(callable(import_string(path)) for path in paths)


def test_only_one_worker_wins_a_job(start):
    job = start(lambda run: run.succeed({}))

    assert [bool(worker.claim(job.id)) for _ in range(2)] == [True, False]


def test_a_job_of_a_newer_version_waits_for_a_worker_that_knows_it(owner, caplog):
    job = queue.enqueue("newer", account_id=owner.id, base_id=None, payload={})

    worker.run_job(job.id)

    assert (queue.reload(job).state, queue.reload(job).attempts) == ("queued", 0)
    assert "wait for a newer worker" in caplog.text


def test_a_worker_that_was_given_up_on_cannot_write(start, base):
    job = start(lambda run: run.succeed("second"))
    silent = worker.claim(job.id)
    sweep()
    assert queue.reload(job).state == "running"
    with later(60):
        sweep()
    worker.run_job(job.id)

    with pytest.raises(ClaimLost), transaction.atomic():
        MemoryBase.objects.update(name="Written too late")
        silent.succeed("first")

    assert (queue.reload(job).result, MemoryBase.objects.get().name) == ("second", "Support")


def test_a_job_that_kills_its_workers_fails_visibly(start):
    job = start(lambda run: run.succeed({}))
    for _ in range(worker.MAX_ATTEMPTS):
        assert worker.claim(job.id)
        with later(60):
            sweep()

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
    worker.run_job(job.id)

    job.refresh_from_db()
    assert (job.state, job.error and job.error["code"], job.payload) == (state, code, {"text": "kept"})
    assert "private text" not in str(job.error)


def test_a_failed_job_can_be_dismissed_and_still_be_retried(start):
    job = start(lambda run: run.fail({"code": "no", "detail": "No."}))
    worker.run_job(job.id)

    assert (queue.cancel(job).state, queue.retry(job).state) == ("cancelled", "queued")


def test_the_sweeper_sends_a_job_whose_message_was_lost(start, worker, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(queue, "wake_worker", lambda job_id: None)
        job = start(lambda run: run.succeed("done"))
    Job.objects.update(seen_at=timezone.now() - timedelta(minutes=1))

    sweep()

    assert queue.wait(job, 30).result == "done"


def test_a_backlog_is_not_sent_twice_and_a_lane_is_sent_no_more_than_it_needs(start, monkeypatch):
    monkeypatch.setattr(worker, "_RESENT_PER_OWNER", 2)
    short, long = (
        [start(lambda run: None, lane=lane).id for _ in range(3)] for lane in (lanes.QUICK, lanes.BULK)
    )
    sent, swept_at = [], timezone.now() + timedelta(seconds=20)
    monkeypatch.setattr(worker, "wake_worker", sent.append)

    # Two sweeps, whose messages both waited behind the backlog.
    with later(60):
        worker.resend(swept_at)
        worker.resend(swept_at + timedelta(seconds=10))

    assert sent == short[:2] + long[:2]


def test_a_heartbeat_keeps_a_slow_job(start, worker, monkeypatch):
    monkeypatch.setattr("memorybase.jobs.worker.HEARTBEAT", timedelta(milliseconds=10))

    def work(run):
        run.claimed.update(seen_at=timezone.now() - timedelta(hours=1))
        for _ in range(3000):
            if run.claimed.filter(seen_at__gt=timezone.now() - STALE_AFTER).exists():
                break
            threading.Event().wait(0.01)
        sweep()
        run.succeed("done")

    job = queue.wait(start(work), 60)

    assert (job.result, job.attempts) == ("done", 1)


def test_a_job_that_gets_further_each_time_outlives_any_number_of_workers(start):
    job = start(lambda run: run.succeed("done"))
    for done in range(1, 2 * worker.MAX_ATTEMPTS):
        worker.claim(job.id).progress(done, 100, checkpoint={"done": done})
        with later(60):
            sweep()
    assert queue.reload(job).state == "queued"

    while run := worker.claim(job.id):
        run.progress(done, 100, checkpoint={"done": done})
        with later(60):
            sweep()
    assert queue.reload(job).error["code"] == "worker_lost"


def sqlite_full():
    """The error that SQLite gives, as Django passes it on."""
    file = sqlite3.connect(":memory:")
    file.execute("PRAGMA max_page_count=1")
    try:
        file.execute("CREATE TABLE one (two)")
    except sqlite3.Error as error:
        raise OperationalError(*error.args) from error


def folder_full():
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("fail", [sqlite_full, folder_full])
def test_a_job_waits_out_a_full_disk_and_at_last_names_it(start, fail, caplog):
    job = start(lambda run: fail())
    states = []
    for _ in range(worker.MAX_ATTEMPTS):
        worker.run_job(job.id)
        states.append(queue.reload(job).state)

    assert states == ["queued"] * (worker.MAX_ATTEMPTS - 1) + ["failed"]
    assert queue.reload(job).error["code"] == "disk_full"
    assert "Traceback" not in caplog.text


@pytest.fixture
def start_filling(start, monkeypatch):
    """A job that leaves no room even to say that it failed, for three tries."""
    monkeypatch.setattr(worker, "WRITE_AGAIN_AFTER", timedelta())
    refusals = []

    def execute(run_query, query, *rest):
        if query.startswith("UPDATE") and refusals:
            refusals.pop()()
        return run_query(query, *rest)

    def work(run):
        refusals.extend([sqlite_full] * 4)
        run.progress(1, 2)

    with connection.execute_wrapper(execute):
        yield lambda: start(work)


@pytest.mark.parametrize(
    ("earlier", "ending"), [(0, ("queued", None)), (worker.MAX_ATTEMPTS - 1, ("failed", "disk_full"))]
)
def test_a_job_names_a_full_disk_once_there_is_room_to(start_filling, earlier, ending):
    job = start_filling()
    Job.objects.update(attempts=earlier)

    worker.run_job(job.id)

    job = queue.reload(job)
    assert (job.state, job.error and job.error["code"]) == ending


def test_a_worker_that_is_stopping_does_not_wait_for_room(start_filling, monkeypatch):
    job, stopping = start_filling(), threading.Event()
    run = worker.claim(job.id)
    stopping.set()
    monkeypatch.setattr(worker, "stopping", stopping)

    with pytest.raises(OperationalError, match="full"):
        worker._execute(run)

    assert queue.reload(job).state == "running"


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


@pytest.mark.parametrize(("crowd", "other"), [(lanes.BULK, lanes.REMOTE), (lanes.REMOTE, lanes.BULK)])
def test_imports_and_captures_by_an_llm_never_hold_each_other_up(start, worker, release, crowd, other):
    held = [start(lambda run: (release.wait(90), run.succeed({})), lane=crowd) for _ in range(6)]
    until(lambda: Job.objects.filter(state="running").count() == 2)

    # More than their lane holds, so each must wake the next, past the older jobs of the other lane.
    go = threading.Event()
    passing = [start(lambda run: (go.wait(90), run.succeed({})), lane=other) for _ in range(4)]
    until(lambda: Job.objects.filter(state="running").count() == 4)
    go.set()

    assert {queue.wait(job, 30).state for job in passing} == {"succeeded"}
    assert Job.objects.filter(state__in=Job.OPEN).count() == len(held)
    release.set()
    assert {queue.wait(job, 30).state for job in held} == {"succeeded"}


def test_with_every_lane_full_captures_and_the_recall_buckets_go_on(
    start, worker, release, base, monkeypatch
):
    upkeeps = []
    monkeypatch.setattr(upkeep, "run_if_due", lambda: (upkeeps.append(1), release.wait(90)))
    for lane in [lanes.BULK, lanes.REMOTE] * 6:
        start(lambda run: (release.wait(90), run.succeed({})), lane=lane)
        queue.try_send_task("upkeep.run")
    until(lambda: upkeeps and Job.objects.filter(state="running").count() == 2 * lanes.BULK.width)
    build_retrieval(base.id, at=timezone.now() - timedelta(hours=1), best_score=0.9).save()

    queue.try_send_task("metrics.fold")
    short = queue.wait(start(lambda run: run.succeed({})), 30)

    assert short.state == "succeeded"
    assert until(lambda: RecallMetrics.objects.first(), 30).total_retrievals == 1
    assert upkeeps == [1]


@pytest.mark.parametrize("lane", [lanes.QUICK, lanes.BULK, lanes.REMOTE], ids=["quick", "bulk", "remote"])
def test_a_key_that_fills_a_lane_does_not_hold_up_another_keys_job(start, worker, release, lane):
    with fairness.track_work(uuid.uuid4()):
        held = [start(lambda run: (release.wait(90), run.succeed({})), lane=lane) for _ in range(20)]
    until(lambda: Job.objects.filter(state="running").count() == 2)

    with fairness.track_work(uuid.uuid4()):
        assert queue.wait(start(lambda run: run.succeed({}), lane=lane), 30).state == "succeeded"

    release.set()
    assert {queue.wait(job, 30).state for job in held} == {"succeeded"}


def test_keys_take_turns_and_each_keeps_its_order(start):
    order = []
    for key, count in [("a", 4), ("b", 2), ("c", 1)]:
        with fairness.track_work(uuid.uuid4()):
            for number in range(count):
                start(lambda run, name=f"{key}{number}": (order.append(name), run.succeed({})))

    worker.run_job_and_backlog(Job.objects.earliest("created_at").id)

    assert order == ["a0", "b0", "c0", "a1", "b1", "a2", "a3"]


def test_a_job_that_met_an_outage_does_not_use_up_its_attempts_at_once(start):
    job = start(lambda run: folder_full())

    worker.run_job_and_backlog(job.id)

    assert (queue.reload(job).state, queue.reload(job).attempts) == ("queued", 1)


def test_a_job_takes_the_turn_of_the_key_that_asked_for_it(api, base):
    api.post(f"bases/{base.id}/capture/", {"messages": [{"role": "user", "content": "I like tea."}]})

    assert Job.objects.get().owner == ApiKey.objects.get().id
