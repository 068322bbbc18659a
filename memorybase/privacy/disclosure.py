"""Tracks which rows' text goes into an answer.

That serves two ends. A read of encrypted text is written to the audit log. And an answer that is stored keeps
references to the rows that it quotes, so that it is served only while they last.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from datetime import datetime

from django.apps import apps

from memorybase.core.iterables import batches
from memorybase.privacy.detect.repeats import Secrets
from memorybase.privacy.user_text import UserTextModel

_encrypted_shown: ContextVar[list[UserTextModel] | None] = ContextVar("encrypted_shown", default=None)
_all_shown: ContextVar[list[UserTextModel] | None] = ContextVar("all_shown", default=None)


def mark_shown(*rows: UserTextModel) -> None:
    """Notes that the rows' text is going into the answer. Call it wherever users' text is shown."""
    if (shown := _all_shown.get()) is not None:
        shown.extend(rows)
    if (encrypted := _encrypted_shown.get()) is not None:
        encrypted.extend(row for row in rows if row.sealed and row.was_stored)


@contextmanager
def _collect(into: ContextVar[list[UserTextModel] | None]) -> Iterator[list[UserTextModel]]:
    rows: list[UserTextModel] = []
    token = into.set(rows)
    try:
        yield rows
    finally:
        into.reset(token)


def track_encrypted_reads() -> AbstractContextManager[list[UserTextModel]]:
    """Collects the encrypted rows that the block shows, except those that this request has just stored."""
    return _collect(_encrypted_shown)


def track_shown_rows() -> AbstractContextManager[list[UserTextModel]]:
    """Collects every row that the block shows, encrypted or not, for an answer that is to be stored."""
    return _collect(_all_shown)


def secrets_in_shown_rows() -> Secrets:
    """Returns the secrets noted on the rows shown so far. The answer may lack the words that named them."""
    rows = _encrypted_shown.get() or []
    return Secrets({value: kind for row in rows for value, kind in row.noted_secrets.values.items()})


# The primary keys of some rows, by the label of their model.
References = dict[str, list[str]]


def references_to(rows: Iterable[UserTextModel]) -> References:
    """Returns references to the rows, in a form that can be stored as JSON."""
    keys: defaultdict[str, set[str]] = defaultdict(set)
    for row in rows:
        if row.pk is not None:
            keys[row._meta.label].add(str(row.pk))
    return {label: sorted(each) for label, each in keys.items()}


def references_intact(references: References, copied_at: datetime) -> bool:
    """Tells whether none of the rows has been deleted, has expired or was emptied since the copy was made."""
    for label, keys in references.items():
        model: type[UserTextModel] = apps.get_model(label)
        rows = model.objects.filter(model.intact_since(copied_at))
        if any(rows.filter(pk__in=batch).count() < len(batch) for batch in batches(keys)):
            return False
    return True
