import pytest

from tests.capture.conftest import capture, facts_base, llm, run_capture, waits  # noqa: F401
from tests.dashboard.visitor import Visitor
from tests.server import make_server, server  # noqa: F401


@pytest.fixture
def visitor(owner):
    return Visitor(owner)
