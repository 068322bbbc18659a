"""The live end of a session, in the shape and order that a chat API insists on."""

import re
from dataclasses import dataclass, field
from typing import Any

from django.db.models import QuerySet

from memorybase import limits
from memorybase.sessions.calls import written_call
from memorybase.sessions.models import Session, SessionMessage
from memorybase.sessions.transcript import live_messages

ChatMessage = dict[str, Any]

_NOT_IN_A_NAME = re.compile(r"[^\w-]")
_FAILED = "The tool failed."
# How many messages, results aside, may stand between a call and the window that holds its result.
_LOOK_BACK = 10


@dataclass
class Exchange:
    """A message with the results of its tool calls. They are sent together or not at all."""

    head: SessionMessage
    results: dict[str, SessionMessage] = field(default_factory=dict)

    @property
    def members(self) -> list[SessionMessage]:
        return [self.head, *self.results.values()]

    @property
    def last_number(self) -> int:
        return max(message.number for message in self.members)

    def chat(self, *, latest: bool) -> list[ChatMessage]:
        """A chat API refuses a call that has no result, so only the latest message keeps one."""
        head, pending = self.head, latest and not self.results
        message: ChatMessage = {"role": head.role, "content": head.parts or head.content}
        if head.name:
            message["name"] = _NOT_IN_A_NAME.sub("_", head.name)[:64]
        if calls := [call for call in head.tool_calls if pending or call["id"] in self.results]:
            message |= {"content": message["content"] or None, "tool_calls": calls}
        elif not (message["content"] or latest):
            return []
        results = [
            {
                "role": "tool",
                "tool_call_id": call_id,
                "content": result.content or ("" if result.ok else _FAILED),
            }
            for call_id, result in self.results.items()
        ]
        return [message, *results]


def _stand_in(result: SessionMessage) -> Exchange:
    """For a result whose call was never recorded, or has expired."""
    call_id = result.tool_call_id or f"call_{result.number}"
    call = written_call(call_id, result.name or "tool", {})
    head = SessionMessage(role="assistant", content="", number=result.number, tool_calls=[call])
    return Exchange(head, {call_id: result})


def _next_open(result: SessionMessage, last: Exchange) -> str | None:
    """The call that a result with no id answers: by its name if it has one, else by its place."""
    waiting = (call for call in last.head.tool_calls if call["id"] not in last.results)
    return next((call["id"] for call in waiting if result.name in (None, call["function"]["name"])), None)


def _exchanges(messages: list[SessionMessage]) -> tuple[list[Exchange], bool]:
    """Also says whether a result's call is missing. Providers reuse ids, so the nearest call is meant."""
    exchanges: list[Exchange] = []
    awaited: dict[str, Exchange] = {}
    orphans = False
    for message in messages:
        if message.role != "tool":
            exchanges.append(Exchange(message))
            awaited |= {call["id"]: exchanges[-1] for call in message.tool_calls}
            continue
        call_id = message.tool_call_id or (_next_open(message, exchanges[-1]) if exchanges else None)
        if call_id and (exchange := awaited.pop(call_id, None)):
            exchange.results[call_id] = message
        else:
            exchanges.append(_stand_in(message))
            orphans = True
    return exchanges, orphans


def _before(newest_first: QuerySet[SessionMessage], start: int) -> list[SessionMessage]:
    """Where a missing call may be. Reading further would make a long session's context slower."""
    earlier = newest_first.filter(number__lt=start, number__gte=start - limits.BATCH)
    heads = list(earlier.exclude(role="tool").values_list("number", flat=True)[:_LOOK_BACK])
    return list(earlier.filter(number__gte=min(heads, default=start)))[::-1]


def window(session: Session, size: int) -> list[Exchange]:
    """The last `size` messages, oldest first, and the call of any result among them."""
    newest_first = live_messages(session).exclude(role="reasoning").order_by("-number")
    messages = list(newest_first.filter(number__lte=session.last_number)[:size])[::-1]
    exchanges, orphans = _exchanges(messages)
    if orphans:
        start = messages[0].number
        exchanges, _ = _exchanges([*_before(newest_first, start), *messages])
        exchanges = [exchange for exchange in exchanges if exchange.last_number >= start]
    # A result that came late takes its call along, so that the latest message stays last.
    return sorted(exchanges, key=lambda exchange: exchange.last_number)
