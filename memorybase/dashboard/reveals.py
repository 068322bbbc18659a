"""The token that a page holds in place of masked text: that text, sealed for one account for a while."""

import json
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from datetime import timedelta
from uuid import UUID

from cryptography.exceptions import InvalidTag
from django.apps import apps
from django.utils import timezone

from memorybase.access import audit
from memorybase.access.actions import Action
from memorybase.access.caller import Caller, one
from memorybase.errors import Forbidden, Problem
from memorybase.prepared import unsynced_transaction
from memorybase.privacy import keys
from memorybase.privacy.guarded import Guarded, user_fields

LIFETIME = timedelta(minutes=15)


class Expired(Problem):
    status = 410
    code = "expired"

    def __init__(self) -> None:
        super().__init__("This has been open too long to show sealed text. Reload the page, and try again.")


@dataclass(frozen=True)
class _Ticket:
    """`model` and `pk` name the row that the text is from, and `targets` every memory or job in it."""

    html: str
    model: str
    pk: str
    targets: list[str]
    session_id: str | None
    made_at: float


def _purpose(account_id: int) -> bytes:
    # So another account's token does not open, and nor does a sealed column from a copy of the database.
    return f"reveal:{account_id}".encode()


def token_for(account_id: int, html: str, rows: Sequence[Guarded], session_id: str | None) -> str:
    """The first of `rows` is the one that the text belongs to."""
    row, base_id = rows[0], rows[0].holder.base_id
    targets = [str(each.holder.id) for each in rows if isinstance(each.holder.id, UUID)]
    ticket = _Ticket(html, row._meta.label, str(row.pk), targets, session_id, timezone.now().timestamp())
    packed = zlib.compress(json.dumps(astuple(ticket)).encode(), 1)
    sealed = keys.of_base(base_id).cipher.seal(packed, _purpose(account_id))
    return f"{base_id or ''}.{urlsafe_b64encode(sealed).decode()}"


def _opened(caller: Caller, token: str) -> _Ticket:
    named, _, sealed = token.partition(".")
    try:
        key = keys.of_base(caller.base(UUID(named)).id if named else None)
        packed = key.cipher.open(urlsafe_b64decode(sealed), _purpose(caller.account_id))
    except (InvalidTag, ValueError):
        raise Forbidden("This button was not made for your account. Reload the page.") from None
    return _Ticket(*json.loads(zlib.decompress(packed)))


def redeem(caller: Caller, token: str) -> str:
    """Logs the read, and gives the HTML that the page would have held."""
    ticket = _opened(caller, token)
    if timezone.now().timestamp() - ticket.made_at > LIFETIME.total_seconds():
        raise Expired
    model: type[Guarded] = apps.get_model(ticket.model)
    # A page that was open during an erasure must not bring the text back.
    row = one(model.objects.defer(*user_fields(model)), "text any more. Reload the page", pk=ticket.pk)
    with unsynced_transaction():
        audit.record(
            Action.SEALED_READ,
            base_id=row.holder.base_id,
            session_id=ticket.session_id,
            targets=ticket.targets,
            count=len(ticket.targets) or 1,
            scopes=[row.holder],
            detail=str(model._meta.verbose_name),
        )
    return ticket.html
