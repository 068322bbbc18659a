import time

import pytest
from celery.contrib.testing.worker import start_worker
from django.core.cache import cache

from memorybase.access.caller import Caller
from memorybase.access.keys import KeyRequest, create_key
from memorybase.access.models import Account
from memorybase.inputs import parse
from memorybase.jobs.models import Job
from memorybase.memories.bases import BaseRequest, create_base
from memorybase.privacy import keys
from memorybase.site.celery import app
from tests.agent import PASSWORD, Agent

_route = {"queue": "unheard"}
app.conf.task_routes = [lambda *task, **options: dict(_route)]


@pytest.fixture
def owner(transactional_db):
    """Transactions really commit in these tests, since workers and servers read from other threads."""
    cache.clear()
    # The last test's keys went with its rows.
    keys.forget(None)
    keys.of_base(None)
    return Account.objects.create_superuser("owner", password=PASSWORD)


@pytest.fixture
def outsider(transactional_db):
    return Account.objects.create_user("outsider", password=PASSWORD)


@pytest.fixture
def make_base(owner):
    def make(name="Support", account=owner, **fields):
        return create_base(account.id, parse(BaseRequest, {"name": name, **fields}))

    return make


@pytest.fixture
def base(make_base):
    return make_base()


@pytest.fixture
def make_agent(owner):
    def make(permission="manage", account=owner, **bounds):
        request = parse(KeyRequest, {"permission": permission, **bounds})
        return Agent(create_key(Caller(account.id), request)[1])

    return make


@pytest.fixture
def api(make_agent):
    """The REST API, with the owner's manage key."""
    return make_agent()


@pytest.fixture(scope="session")
def celery_threads():
    """One worker serves the whole run, since stopping one takes seconds."""
    options = {"pool": "threads", "concurrency": 4, "queues": ["celery"], "loglevel": "WARNING"}
    with start_worker(app, perform_ping_check=False, **options):
        yield


@pytest.fixture
def worker(transactional_db, celery_threads):
    """A real Celery worker, on threads of this process. Without it, jobs stay queued."""
    _route["queue"] = "celery"
    yield
    _route["queue"] = "unheard"
    Job.objects.filter(state="queued").update(state="cancelled")
    deadline = time.monotonic() + 60
    while Job.objects.filter(state="running").exists() and time.monotonic() < deadline:
        time.sleep(0.02)
