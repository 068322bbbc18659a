import pytest

from tests.agent import ok
from tests.capture.conftest import capture, facts_base, llm, run_capture, waits  # noqa: F401
from tests.sessions.conftest import chat  # noqa: F401

FACTS = ["Ada is allergic to peanuts", "Ada lives in Lisbon", "Ada plays the cello on Sundays"]


@pytest.fixture
def stocked(api, base):
    """The ids of Ada's memories, in the order of FACTS."""
    return [memory["id"] for memory in api.remember_all(base, FACTS, user_id="ada")]


def ask(api, base, query, **fields):
    """An agent's search. Gives its retrieval id."""
    return ok(api.post(f"bases/{base.id}/search/", {"query": query, **fields}))["retrieval_id"]
