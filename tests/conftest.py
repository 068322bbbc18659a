"""Fixtures for every test: accounts, bases, clients, a worker, and stand-ins for an LLM and for mem0."""

import time
from datetime import timedelta

import pytest
import stamina.instrumentation
from celery.contrib.testing.worker import start_worker
from django.core.cache import cache

from memorybase.accounts.caller import Caller
from memorybase.accounts.keys import KeyRequest, create_key
from memorybase.accounts.models import Account
from memorybase.capture.models import PendingWrite
from memorybase.core.inputs import parse
from memorybase.engine.hosted import sender, service
from memorybase.jobs import lanes
from memorybase.jobs.models import Job
from memorybase.jobs.worker import run_job
from memorybase.memories.bases import BaseRequest, create_base
from memorybase.privacy import keys
from memorybase.site.celery import app
from tests.support.agent import PASSWORD, Agent, ok
from tests.support.chat import Chat
from tests.support.conversations import said
from tests.support.llm_server import LLM_KEY, LlmServer
from tests.support.visitor import Visitor
from tools.mem0_server import KEY, Mem0Server

_route = {"queue": "unheard"}
app.conf.task_routes = [lambda *task, **options: dict(_route)]


@pytest.fixture
def owner(transactional_db):
    """Transactions really commit in these tests, since workers and servers read from other threads."""
    cache.clear()
    # The last test's keys went with its rows.
    keys.forget_key(None)
    keys.key_for_base(None)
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


@pytest.fixture
def visitor(owner):
    """The dashboard, with the owner signed in."""
    return Visitor(owner)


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
    PendingWrite.objects.all().delete()
    while time.monotonic() < deadline:
        with lanes.DIRECT_WRITES.try_enter() as is_idle:
            if is_idle:
                break
        time.sleep(0.02)


@pytest.fixture
def mem0(settings, monkeypatch):
    """The service, with our pauses cut short."""
    monkeypatch.setattr(service, "FIRST_WAIT", 0.002)
    monkeypatch.setattr(service, "FIRST_PAUSE", 0.05)
    monkeypatch.setattr(service, "LONGEST_PAUSE", 0.05)
    monkeypatch.setattr(sender, "REST", timedelta(seconds=0.2))
    with Mem0Server() as server:
        settings.MEM0_API_KEY, settings.MEM0_BASE_URL = KEY, server.url
        yield server
    service._service.cache_clear()


@pytest.fixture
def chat(api, base):
    def chat(id="s1", api=api, start=None, **scope):
        scope = {"user_id": "ada", "agent_id": "helper", **scope}
        if start is not None:
            ok(api.post(f"bases/{base.id}/sessions/", {"id": id, **scope, **start}))
        return Chat(api, base, id, scope)

    return chat


@pytest.fixture
def run_capture(api):
    """Posts a conversation, works on its job in this thread, and gives the job."""

    def run(base, *messages, **fields):
        messages = [said(message) if isinstance(message, str) else message for message in messages]
        job = ok(api.post(f"bases/{base.id}/capture/", {"messages": messages, **fields}))
        run_job(job["id"])
        return ok(api.get(f"jobs/{job['id']}/"))

    return run


@pytest.fixture
def capture(run_capture):
    def succeed(*args, **fields):
        job = run_capture(*args, **fields)
        assert job["state"] == "succeeded", job["error"]
        return job["result"]

    return succeed


@pytest.fixture
def facts_base(make_base):
    return make_base(strategies=[{"type": "facts"}], embedding="fast")


@pytest.fixture
def waits(monkeypatch):
    """The pauses between attempts, which are recorded instead of slept."""
    found = []
    stamina.instrumentation.set_on_retry_hooks([lambda details: found.append(details.wait_for)])
    monkeypatch.setattr("tenacity.nap.time", type("Clock", (), {"sleep": staticmethod(lambda seconds: None)}))
    yield found
    stamina.instrumentation.set_on_retry_hooks(None)


@pytest.fixture
def llm(settings, waits):
    with LlmServer() as server:
        settings.LLM_PROVIDER, settings.LLM_MODEL = "openai", "scripted"
        settings.LLM_BASE_URL, settings.LLM_API_KEY = server.url, LLM_KEY
        yield server
        server.shutdown()
