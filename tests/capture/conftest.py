import pytest
import stamina.instrumentation

from memorybase.jobs.worker import work_on
from tests.agent import ok
from tests.capture.llm_server import LlmServer

KEY = "secret-llm-key-0123456789"


def said(text, day=None, role="user", **more):
    return {
        "role": role,
        "content": text,
        **({"created_at": f"2024-03-{day:02}T12:00:00Z"} if day else {}),
        **more,
    }


def texts(items):
    return [item["content"] for item in items]


@pytest.fixture
def run_capture(api):
    """Posts a conversation, works on its job in this thread, and gives the job."""

    def run(base, *messages, **fields):
        messages = [said(message) if isinstance(message, str) else message for message in messages]
        job = ok(api.post(f"bases/{base.id}/capture/", {"messages": messages, **fields}))
        work_on(job["id"])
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
        settings.LLM_BASE_URL, settings.LLM_API_KEY = server.url, KEY
        yield server
        server.shutdown()
