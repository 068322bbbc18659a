"""Every embedding profile that a base can choose."""

from memorybase.errors import Unavailable
from memorybase.retrieval.profiles import BUILT_IN, Profile


def profiles() -> list[Profile]:
    return list(BUILT_IN.values())


def profile(name: str) -> Profile:
    if name in BUILT_IN:
        return BUILT_IN[name]
    raise Unavailable(f"There is no embedding profile named {name}.", code="model_unavailable")
