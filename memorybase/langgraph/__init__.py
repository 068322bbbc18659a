"""A LangGraph store over Memorybase's REST API. It runs in the agent's process, without Django or mem0."""

from importlib.util import find_spec

if find_spec("langgraph") is None:
    raise ModuleNotFoundError(
        "The store needs LangGraph. Install Memorybase with its `langgraph` extra.", name="langgraph"
    )

from memorybase.langgraph.rest import StoreError
from memorybase.langgraph.store import MemorybaseStore

__all__ = ["MemorybaseStore", "StoreError"]
