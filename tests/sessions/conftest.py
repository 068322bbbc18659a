import pytest

from tests.support.agent import ok


@pytest.fixture
def profile(api, base):
    return lambda **fields: ok(api.put(f"bases/{base.id}/agents/helper/", fields))
