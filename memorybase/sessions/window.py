"""The live end of a session, in the shape and order that a chat API insists on."""

import re
from dataclasses import dataclass, field
from typing import Any

from memorybase import limits
from memorybase.sessions.models import Session, SessionMessage
from memorybase.sessions.transcript import live_messages

ChatMessage = dict[str, Any]

_NOT_IN_A_NAME = re.compile(r"[^\w-]")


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
            {"role": "tool", "tool_call_id": name, "content": m.content} for name, m in self.results.items()
        ]
        return [message, *results]


def _stand_in(result: SessionMessage) -> Exchange:
    """For a result whose call was never recorded, or has expired."""
    call_id = result.tool_call_id or f"call_{result.number}"
    call = {"id": call_id, "type": "function", "function": {"name": result.name or "tool", "arguments": "{}"}}
    head = SessionMessage(role="assistant", content="", number=result.number, tool_calls=[call])
    return Exchange(head, {call_id: result})


def _exchanges(messages: list[SessionMessage]) -> tuple[list[Exchange], bool]:
    """Also says whether a result's call is missing. Providers reuse ids, so the nearest call is meant."""
    exchanges: list[Exchange] = []
    awaited: dict[str | None, Exchange] = {}
    orphans = False
    for message in messages:
        if message.role != "tool":
            exchanges.append(Exchange(message))
            awaited |= {call["id"]: exchanges[-1] for call in message.tool_calls}
        elif message.tool_call_id and (exchange := awaited.pop(message.tool_call_id, None)):
            exchange.results[message.tool_call_id] = message
        else:
            exchanges.append(_stand_in(message))
            orphans = True
    return exchanges, orphans


def window(session: Session, size: int) -> list[Exchange]:
    """The last `size` messages, oldest first, and the call of any result among them."""
    newest_first = live_messages(session).exclude(role="reasoning").order_by("-number")
    messages = list(newest_first.filter(number__lte=session.last_number)[:size])[::-1]
    exchanges, orphans = _exchanges(messages)
    if orphans:
        start = messages[0].number
        exchanges, _ = _exchanges(
            [*reversed(newest_first.filter(number__lt=start)[: limits.BATCH]), *messages]
        )
        exchanges = [exchange for exchange in exchanges if exchange.last_number >= start]
    # A result that came late takes its call along, so that the latest message stays last.
    return sorted(exchanges, key=lambda exchange: exchange.last_number)
