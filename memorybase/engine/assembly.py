"""Builds mem0's `Memory` on our providers."""

import copy
from functools import cache
from typing import Any

from mem0 import Memory
from mem0.configs.base import MemoryConfig
from mem0.embeddings.configs import EmbedderConfig
from mem0.llms.configs import LlmConfig
from mem0.utils import spacy_models
from mem0.utils.factory import EmbedderFactory, LlmFactory, VectorStoreFactory
from mem0.vector_stores.configs import VectorStoreConfig
from pydantic import BaseModel

from memorybase.engine.providers import History, Store, Unbound

_PROVIDER = "memorybase"


class _StoreConfig(BaseModel):
    collection_name: str = "memories"


@cache
def blank() -> Any:
    path = f"{Unbound.__module__}.{Unbound.__name__}"
    VectorStoreFactory.provider_to_class[_PROVIDER] = path
    EmbedderFactory.provider_to_class[_PROVIDER] = path
    LlmFactory.register_provider(_PROVIDER, path)
    # Where spaCy happens to be installed, mem0 would download its model and keep a second store of names.
    spacy_models._load_failed_full = spacy_models._load_failed_lemma = True
    # mem0's validators know only its own providers' names, so they are bypassed.
    config = MemoryConfig.model_construct(
        vector_store=VectorStoreConfig.model_construct(provider=_PROVIDER, config=_StoreConfig()),
        embedder=EmbedderConfig.model_construct(provider=_PROVIDER, config={}),
        llm=LlmConfig.model_construct(provider=_PROVIDER, config={}),
        history_db_path=":memory:",
    )
    memory = Memory(config)
    memory.db.close()
    memory.db = History()
    return memory


def assemble(store: Store, *, embedder: object = None, llm: object = None) -> Any:
    """A `Memory` for one call. Copying one is a hundred times quicker than constructing it."""
    memory = copy.copy(blank())
    memory.vector_store, memory.embedding_model, memory.llm = store, embedder, llm
    return memory
