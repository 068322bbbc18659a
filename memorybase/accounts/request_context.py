"""Who is at the door that the running code came through. The audit log puts it on each entry."""

import ipaddress
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from uuid import UUID

from memorybase.accounts.models import Interface
from memorybase.jobs.run import current_job


@dataclass
class RequestContext:
    """`route` is a pattern, never the path. `subjects` are the marks of the users and agents it concerned."""

    door: str
    address: str | None = None
    route: str = ""
    base_id: UUID | None = None
    account_id: int | None = None
    actor: str = ""
    key_id: UUID | None = None
    job_id: UUID | None = None
    subjects: set[str] = field(default_factory=set)


_current: ContextVar[RequestContext | None] = ContextVar("visit", default=None)


def clean_ip_address(given: str | None) -> str | None:
    """Behind a proxy it comes from a header, which may say anything."""
    try:
        return str(ipaddress.ip_address(given or ""))[:64]
    except ValueError:
        return None


def get_request_context() -> RequestContext:
    if visit := _current.get():
        return visit
    job = current_job.get()
    return (
        RequestContext(Interface.JOB, actor=job.kind, job_id=job.id)
        if job
        else RequestContext(Interface.SYSTEM)
    )


@contextmanager
def use_request_context(visit: RequestContext) -> Iterator[RequestContext]:
    token = _current.set(visit)
    try:
        yield visit
    finally:
        _current.reset(token)
