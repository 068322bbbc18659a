"""Keeps sessions in step with what happens to long-term memory."""

from collections.abc import Callable, Mapping
from typing import Any

from django.db.models import Q
from django.dispatch import receiver

from memorybase.memories.models import MemoryBase
from memorybase.memories.quotes import SentenceMatcher, memories_deleting
from memorybase.memories.reembed import base_reembedded
from memorybase.sessions.index import reembed_messages
from memorybase.sessions.transfer import exclude_from_transfers
from memorybase.sessions.visibility import delete_rows_quoting


@receiver(memories_deleting)
def remove_copies(
    base: MemoryBase,
    users: Q,
    statements: Mapping[str | None, Callable[[], SentenceMatcher]],
    asked: bool,
    **kwargs: Any,
) -> None:
    """Removes the copies that sessions hold of the memories that are being deleted."""
    delete_rows_quoting(base, users, statements)
    if asked:
        exclude_from_transfers(base, users, statements)


@receiver(base_reembedded)
def reembed_sessions(base: MemoryBase, heartbeat: Callable[[], None], **kwargs: Any) -> None:
    reembed_messages(base, heartbeat)
