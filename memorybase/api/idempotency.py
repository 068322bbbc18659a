"""Lets a POST with an Idempotency-Key be repeated for a day without being done twice.

The answer is stored as a `Reply`, in the transaction that holds the request's own writes. So a failure or a
crash leaves neither.

Two copies of a request can run at once, and both find no stored reply. Each then does its slow work, such as
embedding, outside any transaction. The first thing that its transaction does is to insert the reply, which is
unique by API key and name. The second insert waits for the first transaction, and fails if that commits. The
loser has written nothing by then, so it goes back and returns the winner's answer.
"""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from uuid import UUID

from django.db import IntegrityError
from django.db.models import QuerySet
from django.utils import timezone
from rest_framework.response import Response

from memorybase.accounts import audit
from memorybase.accounts.caller import Caller
from memorybase.api.models import Reply
from memorybase.core import limits, transactions
from memorybase.core.errors import Conflict, Invalid, Problem
from memorybase.jobs.models import Job
from memorybase.privacy import keys
from memorybase.privacy.disclosure import mark_shown, references_intact, references_to, track_shown_rows

HEADER = "Idempotency-Key"
RETENTION = timedelta(days=1)


class SecretResponse(Response):
    """An answer whose field `secret` may be shown only once. A repeat has null in its place."""

    def __init__(self, data: object, status: int, *, secret: str) -> None:
        super().__init__(data, status, headers={"Cache-Control": "no-store"})
        self.secret = secret


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()


class _AlreadyAnswered(Exception):
    """Another copy of this request committed first."""


class Erased(Problem):
    """The request was done before, but its answer quotes text that has been deleted since."""

    status = 410
    code = "erased"


def _replies_with_same_name(reply: Reply) -> QuerySet[Reply]:
    return Reply.objects.filter(key_id=reply.key_id, name=reply.name)


def _replay(reply: Reply) -> Response | Job | None:
    """Returns the stored answer to an earlier copy of the request, or None if there is none."""
    earlier = _replies_with_same_name(reply).filter(created_at__gte=timezone.now() - RETENTION).first()
    if earlier is None:
        return None
    if earlier.request != reply.request:
        detail = f"This {HEADER} was used for a different request. Use a new one for each request."
        raise Conflict(detail, code="idempotency_key_reused")
    if earlier.job is None and (
        earlier.body is None or not references_intact(earlier.quotes, earlier.created_at)
    ):
        raise Erased("This request was carried out, and what it stored has been deleted since.")
    mark_shown(earlier)
    return earlier.job or Response(earlier.body, earlier.status, headers={"Idempotent-Replayed": "true"})


def _reserve(reply: Reply) -> None:
    """Inserts the reply, still empty, in place of any expired one with its name."""
    _replies_with_same_name(reply).filter(created_at__lt=timezone.now() - RETENTION).delete()
    try:
        reply.save()
    except IntegrityError:
        raise _AlreadyAnswered from None


def _record(reply: Reply, outcome: Response | Job) -> None:
    """Stores the outcome in the reply, with whom it concerned, so that an erasure can find it."""
    if isinstance(outcome, Job):
        reply.status, reply.job = 202, outcome
    else:
        hidden = {outcome.secret: None} if isinstance(outcome, SecretResponse) else {}
        reply.status, reply.body = outcome.status_code, {**outcome.data, **hidden}
    reply.subjects = "".join(sorted(audit.get_request_context().subjects))
    reply.save()


def run_once(
    act: Callable[[], Response | Job],
    *,
    caller: Caller,
    name: str,
    request: Iterable[bytes],
    base_id: UUID | None,
) -> Response | Job:
    """Returns the outcome of `act`, or of an earlier request with this Idempotency-Key.

    `name` is the header's value. `request` is the bytes that must be the same in a repeat.
    """
    if not 0 < len(name) <= limits.LABEL:
        raise Invalid.field(HEADER, f"Must have from 1 to {limits.LABEL} characters.")
    assert caller.key_id
    reply = Reply(
        key_id=caller.key_id,
        name=_digest([name.encode()]),
        request=keys.keyed_digest(_digest(request), 32),
        base_id=base_id or caller.base_id,
    )
    while (outcome := _replay(reply)) is None:
        with suppress(_AlreadyAnswered), transactions.keep_transaction_open(partial(_reserve, reply)):
            with track_shown_rows() as rows:
                outcome = act()
            reply.quotes = references_to(rows)
            with transactions.idempotent_atomic():
                _record(reply, outcome)
            return outcome
    return outcome
