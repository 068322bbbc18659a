"""The adapter over mem0. Nothing outside this package imports mem0."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from memorybase.bases.models import MemoryBase
    from memorybase.engine.local import LocalEngine


def engine_for(base: "MemoryBase") -> "LocalEngine":
    # Importing mem0 takes two seconds, which most commands need not spend.
    from memorybase.engine.hosted.engine import HostedEngine
    from memorybase.engine.local import LocalEngine

    return HostedEngine(base) if base.is_hosted else LocalEngine(base)


def warm_up() -> None:
    """Imports mem0 and loads the models that are in use, downloading any that are missing."""
    from memorybase.bases.models import MemoryBase
    from memorybase.engine import assembly, catalogue
    from memorybase.retrieval import profiles

    assembly.blank()
    in_use = set(MemoryBase.objects.values_list("active_embedding", flat=True).distinct())
    # An operator's own profile may need a service, and one that is down must not stop the start.
    for name in in_use & profiles.BUILT_IN.keys() | {profiles.ENGLISH.name}:
        catalogue.profile(name).encoder.query("ready")
