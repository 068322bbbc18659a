"""An agent's dumped state. Its knowledge becomes memories, and the rest one session."""

from collections.abc import Iterator

from memorybase import limits
from memorybase.transfer.readers import owners, registry
from memorybase.transfer.readers.document import Broken, Document
from memorybase.transfer.readers.dumped_session import CONTENTS, session_of
from memorybase.transfer.readers.fields import (
    Item,
    as_pairs,
    as_text,
    has_text,
    is_absent,
    memory_row,
    merged,
    names_in,
    without,
)
from memorybase.transfer.readers.key_values import facts
from memorybase.transfer.readers.names import bare, field_of
from memorybase.transfer.readers.passes import Pass
from memorybase.transfer.readers.reading import Row, too_large

_PARTS = ("context", "knowledge", "working", "history", "storage")
_TYPES = {"userpreferences": "user-preference", "pastinteractions": "summary"}
_WHEN = ("date", "timestamp")


def _root(document: Document) -> tuple[str, ...] | None:
    for trail, state in [((), document.top), *(((name,), part) for name, part in document.top.items())]:
        if isinstance(state, dict):
            knowledge = state.get("knowledge")
            is_marked = isinstance(knowledge, dict) and any(bare(name) in _TYPES for name in knowledge)
            if is_marked or (sum(part in state for part in _PARTS) >= 4 and "working" in state):
                return trail
    return None


def _speakers(item: Item) -> list[str]:
    """In an interaction, "user" and "agent" hold what the two said."""
    return [n for n in item if field_of(n) in owners.IDS.values() and bare(n) not in owners.IDS]


def _with_text(item: Item) -> Item:
    if has_text(item) and not (_speakers(item) and bare(names_in(item)["content"][0]) == "message"):
        return item
    kept = {name: value for name, value in item.items() if name in _WHEN or bare(name) in owners.IDS}
    return {"text": as_pairs(without(item, *kept)), **kept}


def _without_speakers(item: Item) -> Item:
    speakers = _speakers(item)
    return merged(without(item, *speakers), {"metadata": {name: item[name] for name in speakers}})


def _knowledge(document: Document, root: tuple[str, ...], scope: Item, this: Pass) -> Iterator[Row]:
    knowledge = (document.top[root[0]] if root else document.top).get("knowledge")
    is_grouped = isinstance(knowledge, dict)
    groups = [name for name in knowledge if bare(name) in _TYPES] if isinstance(knowledge, dict) else []
    for query in [*((group, ...) for group in groups), (...,) if is_grouped else ()]:
        for trail, value in document.find((*root, "knowledge", *query)):
            if len(query) == 1 and trail[-1] in groups:
                continue
            position = ".".join(str(n + 1 if isinstance(n, int) else n)[:60] for n in trail[len(root) :])
            if isinstance(value, Broken):
                yield Row(position, None, fault=value.cause)
                continue
            kind = _TYPES[bare(str(query[0]))] if len(query) == 2 else "knowledge-base"
            if isinstance(trail[-1], int) and isinstance(value, dict):
                value = _with_text(value)
            for item in facts(trail[-1] if query and isinstance(trail[-1], str) else "", value):
                own = {owners.IDS.get(bare(name)) for name in item if not is_absent(item[name])}
                known = {"type": kind, **without(scope, *filter(None, own))}
                yield memory_row(merged(known, _without_speakers(item)), position, this)


def _rest(document: Document, root: tuple[str, ...]) -> Item:
    """A session is one row, so it is held whole. Its long parts are read piece by piece."""
    state = {trail[-1]: value for trail, value in document.find((*root, ...)) if trail[-1] != "knowledge"}
    size = 0
    for name in [name for name, value in state.items() if isinstance(value, Broken)]:
        pieces = {}
        for trail, value in document.find((*root, name, ...)):
            size += len(as_text(value)) if not isinstance(value, Broken) else limits.BODY_BYTES + 1
            if size > limits.BODY_BYTES:
                raise too_large(
                    f"The dump's {name[:60]} is over the limit of {limits.BODY_BYTES // limits.MIB} MiB."
                )
            pieces[trail[-1]] = value
        state[name] = list(pieces.values()) if 0 in pieces else pieces
    return merged(state, without(document.top, *root)) if root else state


@registry.documents.register("agent-state", "An agent's state", when=lambda file: _root(file) is not None)
def read(document: Document, position: str, this: Pass) -> Iterator[Row]:
    root = _root(document) or ()
    session = session_of(_rest(document, root), this)
    scope = {name: session[name] for name in ("user_id", "agent_id") if session[name]}
    if "user_id" not in scope:
        owners.warn_of_names(this, session["storage"])
    yield from _knowledge(document, root, scope, this)
    if any(session[part] for part in CONTENTS):
        yield Row("the session", session, kind="session", fields=session)
