from contextlib import ExitStack

import pytest

from memorybase.langgraph import MemorybaseStore


@pytest.fixture
def make_store(served, no_tracing):
    with ExitStack() as stack:
        yield lambda key=None, **options: stack.enter_context(
            MemorybaseStore(served.url, key or served.key(), **options)
        )


@pytest.fixture
def store(make_store):
    return make_store()


@pytest.fixture
def quick(make_store, served):
    """For tests that embed a lot of text."""
    base = served.call("POST", "bases/", {"name": "Quick", "embedding": "fast"})
    return make_store(served.key(base=base["id"]))
