"""Keeps this process from doing the same work over and over."""

import gc
import ssl
from functools import cache, lru_cache

import pytest


@pytest.fixture(scope="session", autouse=True)
def models_run_once_for_each_text():
    """The tests use the same few sentences thousands of times, and a model's answer never changes."""
    from memorybase.search.embeddings.encoders import Transformer

    run = Transformer.run
    short, long = lru_cache(maxsize=20_000)(run), lru_cache(maxsize=500)(run)

    def run_once(model, ids, type_ids=None):
        remembered = long if len(ids) > 40 else short
        return remembered(model, tuple(ids), type_ids and tuple(type_ids)).copy()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Transformer, "run", run_once)
        yield


@pytest.fixture(scope="session", autouse=True)
def tuned_models_are_on_disk():
    """One worker fetches them while the others wait, so that no server or request meets a download."""
    from memorybase.capture.readers import ENGLISH_JUDGE, ENGLISH_READER, MULTILINGUAL_READER
    from memorybase.search.embeddings.profiles import RELEVANCE_JUDGE

    RELEVANCE_JUDGE.fetch()
    ENGLISH_READER.fetch()
    ENGLISH_JUDGE.fetch()
    MULTILINGUAL_READER.fetch()


@pytest.fixture(scope="session", autouse=True)
def certificates_are_read_once():
    """Each new HTTP client would read them all, though every server here is plain HTTP on loopback."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ssl, "create_default_context", cache(ssl.create_default_context))
        yield


def pytest_collection_finish():
    gc.freeze()
    gc.set_threshold(20_000)
