"""The way in to the engines: `engine_for` gives a base's engine, and the rest concerns the whole server.

`LocalEngine` documents the methods that every engine has. Importing this module does not import mem0, which
takes two seconds that most commands need not spend.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from django.utils import timezone

from memorybase.capture.readers import prepare_readers
from memorybase.core.errors import Conflict
from memorybase.engine.hosted import engine, mirrors, remote, service
from memorybase.engine.hosted.copies import belongs_to_a_base
from memorybase.engine.hosted.errors import NoKey
from memorybase.engine.hosted.models import Mirror
from memorybase.engine.local import LocalEngine
from memorybase.engine.mem0_memory import template_memory
from memorybase.memories.models import MemoryBase
from memorybase.search.embeddings.profiles import BUILT_IN_PROFILES, ENGLISH
from memorybase.search.relevance import read_pair


def engine_for(base: MemoryBase) -> LocalEngine:
    """Returns the engine that the base was made with. It is cheap, so callers need not keep it."""
    return engine.HostedEngine(base) if base.is_hosted else LocalEngine(base)


def warm_up() -> None:
    """Imports mem0 and loads the models that are in use, downloading any that are missing."""
    template_memory()
    in_use = set(MemoryBase.objects.values_list("active_embedding", flat=True).distinct())
    # An operator's own profile may need a service, and one that is down must not stop the start.
    for name in (in_use & BUILT_IN_PROFILES.keys()) | {ENGLISH.name}:
        BUILT_IN_PROFILES[name].encoder.query("ready")
    read_pair("ready", "ready")
    prepare_readers(in_use)


def release_leases() -> None:
    """Frees the bases that were sending to mem0. Call it only when no other process can be running."""
    Mirror.objects.exclude(holder=None).update(holder=None, held_until=timezone.now())


@contextmanager
def shared_search_deadline() -> Iterator[None]:
    """Makes the searches in the block, together, wait for mem0's service no longer than one would."""
    token = engine.shared_deadline.set(service.deadline_after(engine.SEARCH_SECONDS))
    try:
        yield
    finally:
        engine.shared_deadline.reset(token)


def offers_hosted() -> bool:
    """Returns whether this server can make hosted bases, which needs a key for mem0's service."""
    return service.has_key()


def hosted_status(bases: Iterable[MemoryBase]) -> mirrors.HostedStatus | None:
    """Returns how far the hosted ones among `bases` are in step with mem0, or None if none is hosted."""
    ids = [base.id for base in bases if base.is_hosted]
    return mirrors.get_status(ids) if ids else None


def diagnose_hosted(*, ping: bool) -> mirrors.HostedStatus | None:
    """Returns the status of all hosted bases for the doctor, or None if there is neither a key nor a base.

    With `ping` it also calls the service, if there is a key. What that finds replaces the recorded fault.
    """
    ids = list(MemoryBase.objects.filter(engine="hosted").values_list("id", flat=True))
    if not ids and not service.has_key():
        return None
    status = mirrors.get_status(ids)
    if ping and service.has_key():
        return replace(status, fault=mirrors.ping_for_fault(ids) or status.fault)
    return status


def require_mem0_key() -> None:
    """Refuses a request that needs mem0's service, on a server that has no key for it."""
    if not service.has_key():
        raise Conflict(NoKey().detail, code=NoKey.code)


def list_mem0_project(heartbeat: Callable[[], None]) -> Iterator[tuple[list[dict[str, Any]], int, int]]:
    """Lists the rows of the operator's mem0 project that belong to no base, as the service gives them.

    Each page comes with how many of the project's rows have been read, and how many it has in all.
    `heartbeat` is called before each request, and may raise to stop.
    """

    def call(operation: str, request: Callable[[Any], remote.Page]) -> remote.Page:
        heartbeat()
        return service.get_service().call(operation, request, until=service.deadline_after())

    every_row = {"OR": [{name: "*"} for name in ("user_id", "agent_id", "app_id", "run_id")]}
    done = 0
    for page in remote.list_pages(call, every_row):
        done += len(page.items)
        yield [item for item in page.items if not belongs_to_a_base(item)], done, max(done, page.total)
