import pytest

from memorybase.site.doctor import run_checks
from tests.support.server import make_server  # noqa: F401


@pytest.fixture
def findings(transactional_db):
    return lambda thorough=False: dict(run_checks(thorough=thorough))
