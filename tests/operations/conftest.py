import pytest

from memorybase.operations.checks.examining import examine
from tests.server import make_server  # noqa: F401


@pytest.fixture
def findings(transactional_db):
    return lambda thorough=False: dict(examine(thorough=thorough))
