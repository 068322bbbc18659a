"""Keeps track of whom the running code acts for, and through which interface, for the audit log."""

import ipaddress
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from uuid import UUID

from memorybase.accounts.models import Interface
from memorybase.jobs.run import current_job


@dataclass(slots=True)
class RequestContext:
    """What is known of the current request. It is filled in as the request is routed and authenticated.

    `route` is the URL's pattern, never the path. `subjects` are the digests of the users and agents that the
    request has concerned so far.
    """

    interface: str
    address: str | None = None
    route: str = ""
    base_id: UUID | None = None
    account_id: int | None = None
    actor: str = ""
    key_id: UUID | None = None
    job_id: UUID | None = None
    subjects: set[str] = field(default_factory=set)


_current: ContextVar[RequestContext | None] = ContextVar("request_context", default=None)


def clean_ip_address(given: str | None) -> str | None:
    """Returns the address if it is valid. Behind a proxy it comes from a header, which may say anything."""
    try:
        return str(ipaddress.ip_address(given or ""))[:64]
    except ValueError:
        return None


def get_request_context() -> RequestContext:
    """Returns the current request's context. Outside a request, it is a new one for the job or the system."""
    if context := _current.get():
        return context
    if job := current_job.get():
        return RequestContext(Interface.JOB, actor=job.kind, job_id=job.id)
    return RequestContext(Interface.SYSTEM)


@contextmanager
def use_request_context(context: RequestContext) -> Iterator[RequestContext]:
    token = _current.set(context)
    try:
        yield context
    finally:
        _current.reset(token)
