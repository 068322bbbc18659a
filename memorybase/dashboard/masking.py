"""Masks sensitive text in pages, and reveals it on a click.

A page does not hold masked text. In its place it has a button with a token, which is the text's HTML,
encrypted for one account for a quarter of an hour. Posting the token returns the HTML, and logs the read.

The text may be edited, redacted or erased while the page stays open. So the token also holds a digest of each
row that the text came from, and it is refused unless they are all as they were.
"""

import hashlib
import json
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from datetime import timedelta
from typing import Any
from uuid import UUID

from cryptography.exceptions import InvalidTag
from django.apps import apps
from django.utils import timezone
from django.utils.translation import gettext

from memorybase.accounts import audit
from memorybase.accounts.caller import Caller
from memorybase.accounts.models import Action
from memorybase.capture.results import resolve_result
from memorybase.core.errors import Forbidden, NotFound, Problem
from memorybase.core.iterables import batches
from memorybase.core.messages import Message
from memorybase.core.transactions import unsynced_transaction
from memorybase.jobs.models import Job
from memorybase.memories.models import MemoryBase
from memorybase.portability.imports.results import QUOTING_KINDS, job_for_display
from memorybase.privacy import disclosure, keys
from memorybase.privacy.policy import Handling
from memorybase.privacy.redaction import kinds_in
from memorybase.privacy.sensitivity import Sensitivity, sensitivity_of
from memorybase.privacy.user_text import UserTextModel, user_fields

TOKEN_LIFETIME = timedelta(minutes=15)
_OUTDATED = Message("This text has changed or is gone since the page was opened. Reload the page.")


def mask_label(base: MemoryBase | None, rows: Sequence[UserTextModel], aside: object = None) -> str | None:
    """Returns the label to show in place of text from these rows, or None if the text may be shown.

    `aside` is text that the rows' classes do not cover, such as a memory's source. The column `sealed` cannot
    decide this: a sensitive source alone sets it, and it lags behind a change of the base's setting.
    """
    classes = {*(row.sensitivity for row in rows), sensitivity_of(kinds_in(aside))}
    for sensitivity in (Sensitivity.CONFIDENTIAL, Sensitivity.RESTRICTED):
        if sensitivity in classes:
            return str(sensitivity.label)
    if None in classes:
        return gettext("Not classified yet")
    return gettext("Encrypted") if base and base.sensitive_data == Handling.ENCRYPT_ALL else None


def log_read_in_form(base: MemoryBase, row: UserTextModel) -> None:
    """Logs a read of the row if its text would be masked. A form cannot mask, so opening it is the read."""
    if mask_label(base, [row]):
        disclosure.mark_shown(row)


class TokenOutdated(NotFound):
    code = "outdated"


class TokenExpired(Problem):
    status = 410
    code = "expired"


@dataclass(frozen=True)
class _TokenContent:
    """What a token holds.

    `rows` has the model, the primary key, the columns read and their digest, for each row that the text came
    from. `targets` are the ids of the memories and jobs, for the audit log. `handling` is the base's setting
    for sensitive data, which changes before its rows do. `skipped` says that the text may hold what a capture
    skipped, which is withheld once other rows than these are deleted.
    """

    html: str
    rows: list[tuple[str, str, list[str], str]]
    targets: list[str]
    session_id: str | None
    made_at: float
    handling: str | None
    skipped: bool


def _row_digest(row: UserTextModel, columns: Sequence[str]) -> str:
    """Returns a digest of what a page would show of these columns.

    It covers whether the row has expired, since that hides it as deleting does. An import's job is digested
    as it is shown, with text from other rows.
    """
    if isinstance(row, Job):
        row = job_for_display(row, Caller(row.account_id))
    expiry = getattr(row, "expires_at", None)
    state = [[getattr(row, name) for name in columns], bool(expiry and expiry <= timezone.now())]
    return hashlib.blake2b(json.dumps(state, default=str).encode(), digest_size=8).hexdigest()


def _row_reference(row: UserTextModel) -> tuple[str, str, list[str], str]:
    """Returns an entry of `_TokenContent.rows`, for the columns of users' text that the page has loaded."""
    columns = [name for name in user_fields(type(row)) if name in vars(row)]
    # A page has the job as it is shown, and `_row_digest` starts from what is stored.
    is_quoting = isinstance(row, Job) and row.kind in QUOTING_KINDS
    stored = Job.objects.filter(pk=row.pk).first() if is_quoting else None
    return row._meta.label, str(row.pk), columns, _row_digest(stored or row, columns)


def shows_skipped(result: Mapping[str, Any]) -> bool:
    """Whether a capture's result shows the text of anything that it skipped."""
    return any(item["content"] for item in result["skipped"])


def _purpose(account_id: int) -> bytes:
    """Binds a token to its account. Another's does not decrypt, nor does a column from the database."""
    return f"reveal text:{account_id}".encode()


def make_reveal_token(
    account_id: int,
    html: str,
    rows: Sequence[UserTextModel],
    base: MemoryBase | None,
    session_id: str | None,
    *,
    skipped: bool = False,
) -> str:
    """Returns the token for masked `html`. The first of `rows` is the one that the text belongs to."""
    base_id, handling = (base.id, base.sensitive_data) if base else (None, None)
    targets = [str(each.scope_row.id) for each in rows if isinstance(each.scope_row.id, UUID)]
    stored = [_row_reference(row) for row in dict.fromkeys(row for row in rows if row.pk is not None)]
    content = _TokenContent(html, stored, targets, session_id, timezone.now().timestamp(), handling, skipped)
    packed = zlib.compress(json.dumps(astuple(content)).encode(), 1)
    encrypted = keys.key_for_base(base_id).cipher.encrypt(packed, _purpose(account_id))
    return f"{base_id or ''}.{urlsafe_b64encode(encrypted).decode()}"


def _require_unchanged(caller: Caller, content: _TokenContent) -> UserTextModel:
    """Refuses a token whose rows have changed or are gone. Returns the row that the text belongs to."""
    found: dict[tuple[str, str], UserTextModel] = {}
    for label in {label for label, *_ in content.rows}:
        rows = apps.get_model(label).objects
        for batch in batches([key for model, key, *_ in content.rows if model == label]):
            found |= {(label, str(row.pk)): row for row in rows.filter(pk__in=batch)}
    for label, key, columns, digest in content.rows:
        if (label, key) not in found or _row_digest(found[label, key], columns) != digest:
            raise TokenOutdated(_OUTDATED)
    row = found[content.rows[0][0], content.rows[0][1]]
    if content.handling != (row.scope_row.base and row.scope_row.base.sensitive_data):
        raise TokenOutdated(_OUTDATED)
    if content.skipped and isinstance(row, Job) and not shows_skipped(resolve_result(row, caller).result):
        raise TokenOutdated(_OUTDATED)
    return row


def reveal_token(caller: Caller, token: str) -> str:
    """Logs the read, and returns the HTML that the token stands for."""
    base_id, _, encrypted = token.partition(".")
    try:
        key = keys.key_for_base(caller.base(UUID(base_id)).id if base_id else None)
        packed = key.cipher.decrypt(urlsafe_b64decode(encrypted), _purpose(caller.account_id))
    except (InvalidTag, ValueError):
        raise Forbidden(Message("This button was not made for your account. Reload the page.")) from None
    content = _TokenContent(*json.loads(zlib.decompress(packed)))
    if timezone.now().timestamp() - content.made_at > TOKEN_LIFETIME.total_seconds():
        raise TokenExpired(
            Message("This has been open too long to show encrypted text. Reload the page, and try again.")
        )
    row = _require_unchanged(caller, content)
    with unsynced_transaction():
        audit.record(
            Action.SEALED_READ,
            base_id=row.scope_row.base_id,
            session_id=content.session_id,
            targets=content.targets,
            count=len(content.targets) or 1,
            scopes=[row.scope_row],
            detail=str(row._meta.verbose_name),
        )
    return content.html
