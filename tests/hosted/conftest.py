import time
from datetime import timedelta

import pytest

from memorybase.engine.hosted import breaker, sender, service
from memorybase.engine.hosted.models import Outgoing
from memorybase.jobs.worker import work_on
from tests.agent import ok
from tests.capture.conftest import capture, run_capture  # noqa: F401
from tests.hosted.mem0_server import KEY, Mem0Server, Refusal


@pytest.fixture
def mem0(settings, monkeypatch):
    """The service, with our pauses cut short."""
    monkeypatch.setattr(service, "FIRST_WAIT", 0.002)
    monkeypatch.setattr(breaker, "FIRST_PAUSE", 0.05)
    monkeypatch.setattr(breaker, "LONGEST_PAUSE", 0.05)
    monkeypatch.setattr(sender, "REST", timedelta(seconds=0.2))
    with Mem0Server() as server:
        settings.MEM0_API_KEY, settings.MEM0_BASE_URL = KEY, server.url
        yield server
    service._service.cache_clear()


@pytest.fixture
def base(mem0, make_base):
    return make_base(engine="hosted", embedding="fast", strategies=[{"type": "facts"}])


def go_down(mem0):
    mem0.fault = lambda call: Refusal(503)


def come_back(mem0):
    mem0.fault = lambda call: None
    time.sleep(breaker.LONGEST_PAUSE)


def drain():
    """Does what beat would, until nothing waits."""
    for _ in range(2_000):
        sender.send()
        if not Outgoing.objects.filter(refusal=None).exists():
            return
        time.sleep(0.02)
    pytest.fail("Writes are still waiting.")


def run_job(api, path, body=None):
    job = ok(api.post(path, body))
    work_on(job["id"])
    return ok(api.get(f"jobs/{job['id']}/"))


@pytest.fixture
def reconcile(api):
    def run(base, **body):
        job = run_job(api, f"bases/{base.id}/reconcile/", body)
        assert job["state"] == "succeeded", job["error"]
        drain()
        return {name: count for name, count in job["result"].items() if count and name != "checked"}

    return run


def standing(api, base):
    return ok(api.get(f"bases/{base.id}/hosted/"))


def answer(api, base, query, **fields):
    return ok(api.post(f"bases/{base.id}/search/", {"query": query, **fields}))
