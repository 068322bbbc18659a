"""Removes from a session what its user asked not to have remembered, when the session is transferred.

Until then the running conversation needs those words. The transfer reads the likely messages, before it
takes the base's lock. Its job reads them all, and reports what else it finds.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from django.apps import apps
from django.db import transaction
from django.db.models import Q
from django.dispatch import receiver
from django.utils import timezone

from memorybase.capture.models import LoggedQuery
from memorybase.capture.readers import new_reader
from memorybase.capture.signals import opt_outs_found
from memorybase.core import fairness, limits
from memorybase.core.iterables import batches
from memorybase.memories import changes
from memorybase.memories.models import MemoryBase
from memorybase.memories.quotes import remove_sentences
from memorybase.memories.writer import TextVectors, embed_texts
from memorybase.privacy.digests import subject_digests
from memorybase.sessions.index import drop_index
from memorybase.sessions.models import Interaction, MessageEmbedding, Session, SessionMessage, ToolHabit
from memorybase.sessions.transcript import live_messages, message_size
from memorybase.sessions.working_memory import visible_items
from strategies.conversation import SPOKEN, Utterance
from strategies.extractors.words import content
from strategies.own_words import without_forgotten
from strategies.private import MARK, OPEN, likely_cues, without_private

# A transfer is given this many messages of the one before it, as context.
_CONTEXT_MESSAGES = 4


def messages_to_transfer(session: Session) -> tuple[list[SessionMessage], list[SessionMessage]]:
    """Returns the last spoken messages that were transferred before, and all that were not."""
    messages = live_messages(session)
    spoken = messages.filter(number__lte=session.transferred, role__in=SPOKEN).order_by("-number")
    context = list(filter(is_spoken, spoken[:_CONTEXT_MESSAGES]))[::-1]
    return context, list(messages.filter(number__gt=session.transferred).order_by("number"))


def is_spoken(message: SessionMessage) -> bool:
    return message.role in SPOKEN and bool(message.content.strip())


def text_to_transfer(message: SessionMessage) -> str:
    return remove_sentences(message.content, message.forgotten)[: limits.MESSAGE]


@dataclass(frozen=True)
class OptOuts:
    """What the messages with opted-out words may keep, by their ids.

    The job's texts lack only what is private, since it must still hear a request to forget.
    """

    for_job: Mapping[int, str] = field(default_factory=dict)
    for_transcript: Mapping[int, str] = field(default_factory=dict)
    embedded: TextVectors | None = None

    def replies(self, messages: Sequence[SessionMessage]) -> Iterator[SessionMessage]:
        """Yields all that the agent said and did in answer to those messages."""
        is_reply = False
        for message in messages:
            if message.is_users_turn:
                is_reply = MARK in self.for_transcript.get(message.pk, "")
            elif is_reply and message.role not in ("system", "developer"):
                yield message


def find_opt_outs(base: MemoryBase, session: Session) -> OptOuts:
    """It runs models, so call it outside any transaction."""
    context, new = messages_to_transfer(session)
    messages = [*context, *filter(is_spoken, new)] if new else []
    said = [Utterance(each.role, text_to_transfer(each), each.said_at, each.name) for each in messages]
    reader = new_reader(fairness.give_way, wait=False)
    private = without_private(said, reader, likely_cues(said))
    for_job, for_transcript = (
        {row.pk: now.text for row, was, now in zip(messages, said, left, strict=True) if now != was}
        for left in (private, without_forgotten(private, reader, likely_cues(private)))
    )
    return OptOuts(for_job, for_transcript, _embed(base, for_transcript))


@receiver(opt_outs_found)
def remove_found_by_job(base: MemoryBase, texts: Mapping[int, str], **kwargs: Any) -> None:
    stored = [row for batch in batches(texts) for row in SessionMessage.objects.filter(pk__in=batch)]
    shorter = {
        row.pk: texts[row.pk] for row in stored if len(_words(texts[row.pk])) < len(_words(row.content))
    }
    if not shorter:
        return
    opt_outs = OptOuts(for_transcript=shorter, embedded=_embed(base, shorter))
    with transaction.atomic():
        if session := changes.lock_base(base).sessions.filter(row=stored[0].session_id).first():
            remove_opt_outs(session, opt_outs)
            session.save()


def _words(text: str) -> str:
    return text.replace(MARK, "").replace(OPEN, "").strip()[: limits.CONTENT]


def _embed(base: MemoryBase, texts: Mapping[int, str]) -> TextVectors:
    return embed_texts(base, base.active_embedding, filter(None, map(_words, texts.values())))


def remove_opt_outs(session: Session, opt_outs: OptOuts) -> None:
    """Rewrites the messages and removes their copies. The caller holds the lock, and saves the session."""
    texts = dict(opt_outs.for_transcript)
    if not texts:
        return
    messages = list(session.messages.filter(pk__gte=min(texts)).order_by("number"))
    replies = {message.pk for message in opt_outs.replies(messages)}
    gone: set[str] = set()
    changed = [message for message in messages if message.pk in texts or message.pk in replies]
    for message in changed:
        text = texts.get(message.pk, MARK if message.content else "")
        if message.is_users_turn:
            gone |= content(message.content) - content(text)
        session.size -= min(message_size(message), session.size)
        _rewrite(message, text, is_reply=message.pk in replies)
        session.size += message_size(message)
        MessageEmbedding.objects.filter(message=message).delete()
        if opt_outs.embedded and _words(text):
            MessageEmbedding.objects.create(message=message, **opt_outs.embedded.columns(_words(text)))
    # This also has every process index the session anew.
    session.cleared_at = timezone.now()
    drop_index(session)
    _remove_copies(session, {message.pk for message in changed}, gone)


def _rewrite(message: SessionMessage, text: str, *, is_reply: bool) -> None:
    """Saves a message with this text. Tool calls and results stay so that they pair, but empty in a reply."""
    parts = [*message.parts_of_type("tool_result"), *message.parts_of_type("tool_use")]
    if is_reply:
        parts = [
            {**part, "input": {}} if part["type"] == "tool_use" else {**part, "content": MARK}
            for part in parts
        ]
        message.tool_calls = [
            call | {"function": call["function"] | {"arguments": "{}"}} for call in message.tool_calls
        ]
    message.parts = [*parts, *[{"type": "text", "text": text}] * bool(text)] if parts else None
    message.content, message.reasoning, message.forgotten = text, None, []
    message.context, message.facets = {}, ""
    message.save()


def _remove_copies(session: Session, message_ids: set[int], gone: set[str]) -> None:
    """Removes what repeats the words in `gone` from working memory, logged queries and stored answers."""

    def repeats(*values: object) -> bool:
        words = content(json.dumps(values, ensure_ascii=False, default=str).replace("\\n", " "))
        return len(words & gone) >= max(1, min(2, len(words), len(gone)))

    made_here = {"made_in": session.id, **session.owner_fields}
    queries = LoggedQuery.objects.filter(created_at__gte=session.created_at, **session.owner_fields)
    copies: list[tuple[Any, tuple[str, ...]]] = [
        (Interaction.objects.filter(**made_here), ("summary",)),
        (ToolHabit.objects.filter(**made_here), ("params",)),
        (session.actions.all(), ("params", "result")),
        (visible_items(session).filter(session=session), ("value",)),
        (queries, ("text",)),
    ]
    for rows, columns in copies:
        found = [pk for pk, *values in rows.values_list("pk", *columns).iterator() if repeats(*values)]
        for batch in batches(found):
            rows.filter(pk__in=batch).delete()
    for batch in batches(message_ids):
        queries.filter(message__in=batch).delete()
    session.working = {name: value for name, value in session.working.items() if not repeats(value)}

    # The answers to requests with an Idempotency-Key, whose package is a layer above.
    answers = apps.get_model("api.Reply").objects.filter(
        *(Q(subjects__contains=digest) for digest in subject_digests([session])),
        base_id=session.base_id,
        body__isnull=False,
    )
    ids = set(map(str, message_ids))
    quoting = [
        pk
        for pk, quotes in answers.values_list("pk", "quotes").iterator()
        if ids.intersection(quotes.get(SessionMessage._meta.label, ()))
        or str(session.pk) in quotes.get(Session._meta.label, ())
    ]
    for batch in batches(quoting):
        answers.filter(pk__in=batch).update(body=None)
