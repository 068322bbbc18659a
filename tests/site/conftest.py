import pytest

from memorybase.site.doctor import run_checks


@pytest.fixture
def findings(transactional_db):
    return lambda thorough=False: dict(run_checks(thorough=thorough))
