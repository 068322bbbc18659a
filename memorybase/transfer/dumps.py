"""Turns the session of an agent's state dump into the rows that an archive would have for it."""

from collections.abc import Iterator
from typing import Any

from django.utils import timezone
from pydantic import ConfigDict

from memorybase.bases.shapes import iso
from memorybase.errors import Invalid
from memorybase.inputs import Input, parse
from memorybase.sessions.models import Lifetime, Session, SessionMessage
from memorybase.sessions.transcript import NewMessage, size_of
from memorybase.transfer.parts.part import Entry
from memorybase.transfer.parts.sessions import ACTIONS, MESSAGES, SESSIONS, STORAGE


class _Shape(Input):
    """It may come from the rejected rows, which a person has edited."""

    model_config = ConfigDict(extra="ignore")

    messages: list[Any] | None = None
    actions: list[dict[str, Any]] | None = None
    storage: dict[Any, Any] | None = None


def _session(dump: dict[str, Any], messages: list[SessionMessage]) -> dict[str, Any]:
    """It is idle, and its messages count as transferred: the dump's knowledge is what came of them."""
    times = [message.created_at for message in messages] or [timezone.now()]
    return {
        "working": dump.get("working") or {},
        "state": Session.State.IDLE.value,
        "last_number": len(messages),
        "transferred": len(messages),
        "message_count": len(messages),
        "turn_count": sum(message.role == "user" for message in messages),
        "size": sum(map(size_of, messages)),
        "created_at": iso(min(times)),
        "last_activity_at": iso(max(times)),
    }


def unfold(position: str, dump: dict[str, Any]) -> Iterator[Entry]:
    try:
        parse(_Shape, dump)
    except Invalid as invalid:
        yield Entry(SESSIONS.name, position, dump, fault=invalid.detail)
        return
    name = dump.get("id")
    scope = {"user_id": dump.get("user_id"), "agent_id": dump.get("agent_id")}
    messages = []
    for number, given in enumerate(dump.get("messages") or [], start=1):
        try:
            messages.append(parse(NewMessage, given).unsaved())
        except Invalid as invalid:
            yield Entry.of(MESSAGES.name, f"{position}, message {number}", given, fault=invalid.detail)
    yield Entry(SESSIONS.name, position, dump, {"id": name, **scope, **_session(dump, messages)})
    for number, message in enumerate(messages, start=1):
        fields = {**MESSAGES.describe(message), "session": name, "number": number}
        yield Entry.of(MESSAGES.name, f"{position}, message {number}", fields)
    for number, action in enumerate(dump.get("actions") or [], start=1):
        fields = {"ok": True, **action, "session": name}
        fields["created_at"] = fields.pop("at", None) or iso(timezone.now())
        yield Entry.of(ACTIONS.name, f"{position}, action {number}", fields)
    for number, (key, value) in enumerate((dump.get("storage") or {}).items(), start=1):
        fields = {"session": name, **scope, "key": key, "value": value, "scope": Lifetime.SESSION.value}
        yield Entry.of(STORAGE.name, f"{position}, stored item {number}", fields)
