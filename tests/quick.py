"""Keeps this process from doing the same work over and over."""

import gc
from functools import lru_cache

import pytest


@pytest.fixture(scope="session", autouse=True)
def models_run_once_for_each_text():
    """The tests use the same few sentences thousands of times, and a model's answer never changes."""
    from memorybase.retrieval.transformer import Transformer

    run = Transformer.run
    remembered = lru_cache(maxsize=20_000)(run)

    def run_once(model, ids, type_ids=None):
        if len(ids) > 40:
            return run(model, ids, type_ids)
        return remembered(model, tuple(ids), type_ids and tuple(type_ids)).copy()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Transformer, "run", run_once)
        yield


def pytest_collection_finish():
    gc.freeze()
    gc.set_threshold(20_000)
