import pytest

from tests.dashboard.visitor import Visitor
from tests.server import make_server, server  # noqa: F401


@pytest.fixture
def visitor(owner):
    return Visitor(owner)
