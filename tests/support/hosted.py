import time

import pytest

from memorybase.engine.hosted import sender, service
from memorybase.engine.hosted.models import Outgoing
from memorybase.jobs import worker
from tests.support.agent import ok
from tools.mem0_server import Refusal


def go_down(mem0):
    mem0.fault = lambda call: Refusal(503)


def come_back(mem0):
    mem0.fault = lambda call: None
    time.sleep(service.LONGEST_PAUSE)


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
    worker.run_job(job["id"])
    return ok(api.get(f"jobs/{job['id']}/"))


def standing(api, base):
    return ok(api.get(f"bases/{base.id}/hosted/"))


def answer(api, base, query, **fields):
    return ok(api.post(f"bases/{base.id}/search/", {"query": query, **fields}))
