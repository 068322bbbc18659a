from memorybase.engine.local import LocalEngine
from memorybase.memories.models import MemoryBase


def engine_for(base: "MemoryBase") -> "LocalEngine":
    # Importing mem0 takes two seconds, which most commands need not spend.
    from memorybase.engine.hosted.engine import HostedEngine
    from memorybase.engine.local import LocalEngine

    return HostedEngine(base) if base.is_hosted else LocalEngine(base)


def warm_up() -> None:
    """Imports mem0 and loads the models that are in use, downloading any that are missing."""
    from memorybase.engine import embedding_profiles, mem0_memory
    from memorybase.memories.models import MemoryBase
    from memorybase.search.embeddings import profiles

    mem0_memory.template_memory()
    in_use = set(MemoryBase.objects.values_list("active_embedding", flat=True).distinct())
    # An operator's own profile may need a service, and one that is down must not stop the start.
    for name in in_use & profiles.BUILT_IN_PROFILES.keys() | {profiles.ENGLISH.name}:
        embedding_profiles.get_profile(name).encoder.query("ready")
