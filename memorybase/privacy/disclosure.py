"""Collects the rows whose text goes into an answer, so that a read of sealed ones can be logged.

References to the rows that a stored copy of text was made from. It is served only while they last.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime

from django.apps import apps

from memorybase.core.iterables import batches
from memorybase.privacy.detect.repeats import Secrets
from memorybase.privacy.user_text import UserTextModel

_shown: ContextVar[list[UserTextModel] | None] = ContextVar("shown", default=None)
_quoted: ContextVar[list[UserTextModel] | None] = ContextVar("quoted", default=None)


def mark_shown(*rows: UserTextModel) -> None:
    if (quoted := _quoted.get()) is not None:
        quoted.extend(rows)
    if (seen := _shown.get()) is not None:
        seen.extend(row for row in rows if row.sealed and row.was_stored)


@contextmanager
def track_encrypted_reads() -> Iterator[list[UserTextModel]]:
    seen: list[UserTextModel] = []
    token = _shown.set(seen)
    try:
        yield seen
    finally:
        _shown.reset(token)


@contextmanager
def track_shown_rows() -> Iterator[list[UserTextModel]]:
    """Every row that is shown meanwhile, sealed or not, for an answer that is to be stored."""
    rows: list[UserTextModel] = []
    token = _quoted.set(rows)
    try:
        yield rows
    finally:
        _quoted.reset(token)


def secrets_in_shown_rows() -> Secrets:
    """The secrets that the rows shown so far repeat. The answer may lack the words that named them."""
    every = _shown.get() or []
    return Secrets({value: kind for row in every for value, kind in row.noted_secrets.values.items()})


# The primary keys of some rows, by the label of their model.
References = dict[str, list[str]]


def references_to(rows: Iterable[UserTextModel]) -> References:
    keys: defaultdict[str, set[str]] = defaultdict(set)
    for row in rows:
        if row.pk is not None:
            keys[row._meta.label].add(str(row.pk))
    return {label: sorted(each) for label, each in keys.items()}


def references_intact(references: References, copied_at: datetime) -> bool:
    """Whether none of the rows has been deleted, has expired or was emptied since the copy was made."""
    for label, keys in references.items():
        model: type[UserTextModel] = apps.get_model(label)
        rows = model.objects.filter(model.intact_since(copied_at))
        if any(rows.filter(pk__in=batch).count() < len(batch) for batch in batches(keys)):
            return False
    return True
