from contextlib import ExitStack

import pytest

from memorybase.langgraph import MemorybaseStore
from tests.support.served import (
    no_tracing,  # noqa: F401
    served,  # noqa: F401
)


@pytest.fixture
def make_store(served, no_tracing):  # noqa: F811
    with ExitStack() as stack:
        yield lambda key=None, **options: stack.enter_context(
            MemorybaseStore(served.url, key or served.key(), **options)
        )


@pytest.fixture
def store(make_store):
    return make_store()


@pytest.fixture
def quick(make_store, served):  # noqa: F811
    """For tests that embed a lot of text."""
    base = served.call("POST", "bases/", {"name": "Quick", "embedding": "fast"})
    return make_store(served.key(base=base["id"]))
