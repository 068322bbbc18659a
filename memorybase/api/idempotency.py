"""Lets a POST with an Idempotency-Key be repeated for a day without being done twice."""

import hashlib
import time
from collections.abc import Callable, Iterable
from datetime import timedelta
from uuid import UUID

from django.db.models import Q
from django.utils import timezone
from rest_framework.response import Response

from memorybase import limits
from memorybase.access.caller import Caller
from memorybase.api.models import Reply
from memorybase.errors import Conflict, Invalid
from memorybase.jobs.models import Job

HEADER = "Idempotency-Key"
_KEPT = timedelta(days=1)
_ABANDONED_AFTER = timedelta(minutes=10)
_PATIENCE_SECONDS = 5


class Secretive(Response):
    """An answer with a field that may be shown only once. A repeat has null in its place."""

    def __init__(self, data: object, status: int, *, secret: str) -> None:
        super().__init__(data, status, headers={"Cache-Control": "no-store"})
        self.secret = secret


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()


def _outdated() -> Q:
    now = timezone.now()
    return Q(created_at__lt=now - _KEPT) | Q(status=None, created_at__lt=now - _ABANDONED_AFTER)


def prune() -> None:
    Reply.objects.filter(_outdated()).delete()


def _reserve(caller: Caller, name: str, request: str, base_id: UUID | None) -> Reply:
    """A finished reply to repeat, or an unfinished one that is now ours to fill."""
    Reply.objects.filter(_outdated(), key_id=caller.key_id, name=name).delete()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        defaults = {"request": request, "base_id": base_id}
        reply, ours = Reply.objects.get_or_create(key_id=caller.key_id, name=name, defaults=defaults)
        if reply.request != request:
            detail = f"This {HEADER} was used for a different request. Use a new one for each request."
            raise Conflict(detail, code="idempotency_key_reused")
        if ours or reply.status:
            return reply
        time.sleep(0.05)
    raise Conflict(
        f"A request with this {HEADER} is still under way.", code="request_in_progress", retry_after=5
    )


def once(
    act: Callable[[], Response | Job],
    *,
    caller: Caller,
    name: str,
    request: Iterable[bytes],
    base_id: UUID | None,
) -> Response | Job:
    """A request that fails is not recorded, so repeating it tries again."""
    if not 0 < len(name) <= limits.LABEL:
        raise Invalid.field(HEADER, f"Must have from 1 to {limits.LABEL} characters.")
    reply = _reserve(caller, _digest([name.encode()]), _digest(request), base_id)
    if reply.status:
        return reply.job or Response(reply.body, reply.status, headers={"Idempotent-Replayed": "true"})
    record = Reply.objects.filter(id=reply.id)
    try:
        outcome = act()
    except Exception:
        record.delete()
        raise
    if isinstance(outcome, Job):
        record.update(status=202, job=outcome)
    else:
        body = {**outcome.data, outcome.secret: None} if isinstance(outcome, Secretive) else outcome.data
        record.update(status=outcome.status_code, body=body)
    return outcome
