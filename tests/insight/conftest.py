import pytest

from tests.insight.helpers import FACTS


@pytest.fixture
def stocked(api, base):
    """The ids of Ada's memories, in the order of FACTS."""
    return [memory["id"] for memory in api.remember_all(base, FACTS, user_id="ada")]
