"""Keeps sessions in step with long-term memory, when memories are deleted or their base is re-embedded."""

from collections.abc import Callable
from typing import Any

from django.db.models import Q
from django.dispatch import receiver

from memorybase.core.iterables import batches
from memorybase.memories.models import MemoryBase
from memorybase.memories.quotes import Matchers, memories_deleting
from memorybase.memories.reembed import base_reembedded
from memorybase.sessions.index import build_message_embeddings, embed_messages, replace_embeddings
from memorybase.sessions.models import Interaction, Session, SessionMessage, ToolHabit
from strategies.conversation import SPOKEN

# How many of the newest sessions, and of each one's messages, are read when memories are deleted. It happens
# under the base's lock.
_MAX_SESSIONS = 20
_MAX_MESSAGES = 200
_REEMBED_BATCH = 50


@receiver(memories_deleting)
def delete_rows_quoting(base: MemoryBase, users: Q, matchers: Matchers, **kwargs: Any) -> None:
    """Deletes the past interactions and tool habits that repeat a memory which is being deleted."""
    for model, column in ((Interaction, "summary"), (ToolHabit, "params")):
        rows = model.objects.filter(users, base=base).values_list("id", "user_id", column)
        quoting = [pk for pk, user_id, text in rows if matchers[user_id]().matching_sentences(str(text))]
        for batch in batches(quoting):
            model.objects.filter(id__in=batch).delete()


@receiver(memories_deleting)
def exclude_from_transfers(
    base: MemoryBase, users: Q, matchers: Matchers, asked: bool, **kwargs: Any
) -> None:
    """Marks the sentences that repeat a deleted memory, or it would come back when their session ends."""
    if not asked:
        return
    sessions = base.sessions.filter(users, state=Session.State.ACTIVE).order_by("-last_activity_at")
    for row, user_id, transferred in sessions.values_list("row", "user_id", "transferred")[:_MAX_SESSIONS]:
        messages = SessionMessage.objects.filter(session=row, number__gt=transferred, role__in=SPOKEN)
        newest = messages.order_by("-number").values_list("id", "content", "forgotten")[:_MAX_MESSAGES]
        for pk, text, forgotten in newest:
            if positions := matchers[user_id]().matching_sentences(text):
                messages.filter(id=pk).update(forgotten=sorted({*forgotten, *positions}))


@receiver(base_reembedded)
def reembed_messages(base: MemoryBase, heartbeat: Callable[[], None], **kwargs: Any) -> None:
    """Embeds again the messages whose vectors come from another profile than the base's active one."""
    embedded = SessionMessage.objects.filter(session__base=base, embedding__isnull=False)
    outdated = embedded.exclude(embedding__profile=base.active_embedding).order_by("id")
    after = 0
    while batch := list(outdated.filter(id__gt=after)[:_REEMBED_BATCH]):
        replace_embeddings(base, build_message_embeddings(batch, embed_messages(base, batch)))
        after = batch[-1].id
        heartbeat()
