"""Recognises the messages of a conversation that an earlier capture already had.

Clients resend a whole chat, or its last messages, on every turn. Each message that was captured leaves a
`SeenMessage`, whose `chain` is a digest of the message and of all before it. So a request continues an
earlier conversation exactly as far as the chains that it would make are there already.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import accumulate, takewhile

from django.db.models import QuerySet
from django.utils import timezone

from memorybase.capture.models import SeenMessage
from memorybase.capture.schemas import CaptureRequest, Mem0AddRequest
from memorybase.core import fairness
from memorybase.core.iterables import batches
from memorybase.memories.models import MemoryBase
from memorybase.privacy.keys import keyed_digest
from strategies.blocks import RECALLED, find_blocks
from strategies.conversation import SPOKEN
from strategies.turns import replaced

# A conversation is recognised for this long after it was last sent.
RETENTION = timedelta(days=400)
# A request may begin at any of this many latest places where its first message was seen.
_MAX_STARTS = 200
_MAX_FOLLOWED = 5


def message_digests(request: CaptureRequest) -> list[str | None]:
    """Returns a keyed digest of each message, or None for one that is no part of the dialogue.

    What a client adds anew on each turn does not count: system messages, recalled memories and wrappers.
    """
    digests: list[str | None] = []
    for message in request.messages:
        fairness.give_way()
        text = message.content if message.role in SPOKEN else ""
        if message.role == "user":
            text = replaced(text, [each for each in find_blocks(text) if each.reason in (RECALLED, "")])
        # mem0's protocol gives every message the time of the request.
        at = None if isinstance(request, Mem0AddRequest) else message.created_at
        said = [message.role, message.name, at and at.timestamp(), " ".join(text.split())]
        digests.append(keyed_digest(json.dumps(said)) if text.strip() else None)
    return digests


@dataclass(frozen=True)
class History:
    """A request's place in its conversation. An earlier capture had the messages before `first_new`."""

    first_new: int
    rows: list[SeenMessage]

    def record(self) -> None:
        """Notes that the messages were captured. Call it in the transaction that stores the outcome."""
        *_, last = self.rows
        SeenMessage.objects.bulk_create(self.rows, batch_size=100, ignore_conflicts=True)
        own = SeenMessage.objects.filter(base_id=last.base_id)
        own.filter(chain=last.chain).update(is_last=True)
        stale = own.filter(seen_at__lt=last.seen_at - timedelta(days=1))
        for batch in batches([row.chain for row in self.rows]):
            stale.filter(chain__in=batch).update(seen_at=last.seen_at)


def find_history(base: MemoryBase, request: CaptureRequest, digests: Sequence[str | None]) -> History | None:
    """Finds how much of a request is resent. `digests` are the `message_digests` of it as it came."""
    positions = [position for position, digest in enumerate(digests) if digest]
    if not positions:
        return None
    # Captured in another way or for another owner, the same messages are new.
    ids = {name: getattr(request, name) for name in ("user_id", "agent_id", "app_id", "session_id")}
    strategies = base.strategies.filter(enabled=True).order_by("id").values_list("id", "type", "prompt")
    instructions = request.instructions if isinstance(request, Mem0AddRequest) else None
    salt = keyed_digest(json.dumps([base.id, ids, request.shared, instructions, [*strategies]], default=str))
    messages = [_link(salt, digests[position] or "") for position in positions]

    seen = SeenMessage.objects.filter(base_id=base.id)
    latest = seen.filter(message=messages[0]).order_by("-id")[:_MAX_STARTS]
    starts = dict(latest.values_list("chain", "is_last"))
    opening = _link(salt, messages[0])
    second = {_link(start, each): start for start in (opening, *starts) for each in messages[1:2]}
    continued = seen.filter(chain__in=second).order_by("-id").values_list("chain", flat=True)
    followed = [second[chain] for chain in continued[:_MAX_FOLLOWED]]
    count, start = max(((_count_seen(seen, each, messages), each) for each in followed), default=(0, opening))

    spoke = [number for number, position in enumerate(positions) if request.messages[position].role == "user"]
    # One message in common is a resent one only if a capture ended with it, and the user has gone on since.
    if not count and spoke and spoke[-1] > 0 and (ended := [each for each in starts if starts[each]]):
        count, start = 1, ended[0]
    # With no reply to it yet, a user's only message may just as well open a new chat.
    if spoke == [len(messages) - 1]:
        count = min(count, spoke[0])

    now = timezone.now()
    chains = accumulate(messages[1:], _link, initial=start)
    rows = [
        SeenMessage(base_id=base.id, message=message, chain=chain, seen_at=now, **ids)
        for message, chain in zip(messages, chains, strict=True)
    ]
    return History(positions[count - 1] + 1 if count else 0, rows)


def _link(chain: str, message: str) -> str:
    return keyed_digest(chain + message, 16)


def _count_seen(seen: QuerySet[SeenMessage], start: str, messages: Sequence[str]) -> int:
    chains = list(accumulate(messages[1:], _link, initial=start))
    known = {
        chain
        for batch in batches(chains)
        for chain in seen.filter(chain__in=batch).values_list("chain", flat=True)
    }
    return len(list(takewhile(known.__contains__, chains)))
