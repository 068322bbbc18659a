"""Applies a base's `sensitive_data` to what is about to become a memory.

Stores memories as they were written.
"""

import copy
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from django.db.models import Q
from django.utils import timezone

from memorybase.accounts import audit
from memorybase.core import limits
from memorybase.core.errors import Conflict, Invalid
from memorybase.core.inputs import I, parse
from memorybase.core.messages import Message
from memorybase.memories.models import Memory, MemoryBase, MemoryType, MemoryVersion, State, expires_sooner
from memorybase.memories.schemas import Draft, EditableFields, plain_source
from memorybase.memories.writer import Writer, advance_version, writing
from memorybase.privacy.detect.repeats import Secrets
from memorybase.privacy.digests import set_digests
from memorybase.privacy.policy import screen_value
from memorybase.privacy.redaction import secrets_in

_TEXT = ("content", "tags", "metadata")


def truncate_to_limit(name: str, value: Any) -> Any:
    """A placeholder can be longer than what it replaced, and an export must still pass the limits."""
    if name == "tags":
        return [tag[: limits.LABEL] for tag in value]
    return value[: limits.CONTENT] if name == "content" else value


def find_memory_secrets(memories: Iterable[Mapping[str, Any]]) -> Secrets:
    """The secrets in the fields of these memories."""
    return secrets_in([fields.get(name) for fields in memories for name in _TEXT])


def screen_fields(
    base: MemoryBase, fields: Mapping[str, Any], path: str = "", secrets: Secrets | None = None
) -> dict[str, Any]:
    """Those of the fields that the setting changes. It may refuse them instead.

    `secrets` are those of the whole request, if it holds more than this memory.
    """
    secrets = find_memory_secrets([fields]) if secrets is None else secrets
    return {
        name: truncate_to_limit(name, clean)
        for name in _TEXT
        if name in fields
        and (clean := screen_value(base.sensitive_data, fields[name], path + name, secrets=secrets))
        is not fields[name]
    }


def screen_draft(base: MemoryBase, draft: I, path: str = "", secrets: Secrets | None = None) -> I:
    changed = screen_fields(base, vars(draft), path, secrets)
    return draft.model_copy(update=changed) if changed else draft


KeyInScope = tuple[str | None, str | None, str | None]

_KEPT = "The same content is stored already with another {}, which was kept. Edit the memory to change it."
_UNSHARED = "This key was shared, and no longer is. To keep it so, write it with shared: true."
_NO_ROOM = "The same content is stored already, and has no room for more {}."
_NOT_SHARED = "The same content is stored already, and shared. To add to its {}, send shared: true."


@dataclass(frozen=True)
class WriteResult:
    memory: Memory
    created: bool
    warnings: Sequence[str] = ()


def build_memory(base: MemoryBase, draft: Draft, **more: Any) -> Memory:
    """An unsaved memory. `more` holds the fields that a draft does not."""
    now = timezone.now()
    fields = {name: getattr(draft, name) for name in Draft.model_fields}
    times = {"created_at": draft.created_at or now, "updated_at": now}
    return set_digests(Memory(base_id=base.id, **{**fields, **times, **more}))


def remember(
    base: MemoryBase,
    drafts: Sequence[Draft],
    *,
    source: str = "api",
    by_session: bool = False,
    only_new: bool = False,
) -> list[WriteResult]:
    """Stores all of the drafts or none, and answers in their order.

    With `by_session`, content is known only if the same session holds it. With `only_new`, what is
    known is refused, and nothing changes.
    """
    path = "memories.{}." if len(drafts) > 1 else ""
    secrets = find_memory_secrets(map(vars, drafts))
    drafts = [screen_draft(base, draft, path.format(at), secrets) for at, draft in enumerate(drafts)]
    audit.note_subjects(drafts)
    memories = [build_memory(base, draft, source=plain_source(source)) for draft in drafts]
    for memory in memories if len(memories) > 1 else ():
        memory.note_secrets(secrets)
    # Of several writes of one key, only the last can be found, so only that needs vectors.
    latest = {key_in_scope(memory) if memory.key else memory.id: memory.content for memory in memories}
    with writing(base, list(latest.values())) as writer:
        stored = upsert_memories(
            writer, memories, by_session=by_session, named=[draft.model_fields_set for draft in drafts]
        )
        if only_new and not all(each.created for each in stored):
            raise Conflict(
                Message("The base has this memory already, for the same user and agent."), code="duplicate"
            )
        return stored


def key_in_scope(memory: Memory) -> KeyInScope:
    return memory.key, memory.user_id, memory.agent_id


def find_by_keys(base: MemoryBase, memories: Sequence[Memory]) -> list[Memory]:
    """The stored memories that have the key and the scope of one of these."""
    wanted = {key_in_scope(memory) for memory in memories if memory.key}
    keyed = Memory.objects.filter(base=base, key__in={key for key, _, _ in wanted})
    # Every user may have the same key, and only a few of them are wanted.
    users = {user for _, user, _ in wanted}
    found = [
        *keyed.filter(user_id__in=users - {None}),
        *(keyed.filter(user_id=None) if None in users else keyed.none()),
    ]
    return [memory for memory in found if key_in_scope(memory) in wanted]


class DuplicateFinder:
    """The memories that a new one may turn out to be.

    One with a key never stands for content that is written without: its next version would take that away.
    """

    def __init__(self, base: MemoryBase, memories: Sequence[Memory], *, by_session: bool) -> None:
        self._by_session = by_session
        self._by_key: dict[KeyInScope, Memory] = {}
        self._by_content: dict[tuple[str, str | None], Memory] = {}
        alike = Memory.objects.filter(
            base=base, key=None, fingerprint__in={m.fingerprint for m in memories if _goes_by_content(m)}
        )
        if by_session:
            alike = alike.filter(Q(session_id__in={m.session_id for m in memories}) | Q(session_id=None))
        found = [*alike.exclude(type=MemoryType.TURN), *find_by_keys(base, memories)]
        for memory in sorted(
            found, key=lambda memory: (memory.state == State.ACTIVE, memory.shared, -memory.row)
        ):
            self.add(memory)

    def _content(self, memory: Memory) -> tuple[str, str | None]:
        return memory.fingerprint, memory.session_id if self._by_session else None

    def add(self, memory: Memory) -> None:
        if memory.key:
            self._by_key[key_in_scope(memory)] = memory
        elif must_be_unique(memory):
            self._by_content[self._content(memory)] = memory

    def match(self, memory: Memory) -> Memory | None:
        if memory.key:
            return self._by_key.get(key_in_scope(memory))
        return self._by_content.get(self._content(memory)) if _goes_by_content(memory) else None


def _goes_by_content(memory: Memory) -> bool:
    """Whether the same content in the same scope is the same memory."""
    return not memory.key and memory.type != MemoryType.TURN


def must_be_unique(memory: Memory) -> bool:
    """Whether it stands for its content now, so that the scope needs no second memory that says the same."""
    return _goes_by_content(memory) and memory.state == State.ACTIVE and not memory.is_expired


def _has_retention(base: MemoryBase, memory: Memory) -> bool:
    return bool(
        base.retention or base.retention_by_sensitivity or (memory.strategy and memory.strategy.retention)
    )


def expiry_warnings(memory: Memory) -> list[str]:
    return ["Its expires_at has passed, so no search or list shows it."] if memory.is_expired else []


def merge_duplicate(
    existing: Memory, repeat: Memory, named: Collection[str]
) -> tuple[dict[str, Any], list[str]]:
    """What a repeat of its content changes in a memory, and a warning for each thing that it cannot."""
    fields: dict[str, Any] = {}
    if expires_sooner(existing.expires_at, repeat.expires_at):
        fields["expires_at"] = repeat.expires_at
    if repeat.shared and not existing.shared:
        # What it was captured from is nobody else's to read.
        fields |= {"shared": True, "source": repeat.source}
    wanted = {
        "tags": [*existing.tags, *(tag for tag in dict.fromkeys(repeat.tags) if tag not in existing.tags)],
        "metadata": existing.metadata | repeat.metadata | existing.metadata,
        "category": existing.category or repeat.category,
    }
    kept = [name for name in ("type", "importance") if name in named]
    kept += ["category"] if existing.category and repeat.category else []
    warnings = [_KEPT.format(name) for name in kept if getattr(existing, name) != getattr(repeat, name)]
    warnings += [
        _KEPT.format(f"metadata.{name}")
        for name, value in repeat.metadata.items()
        if existing.metadata.get(name, value) != value
    ]
    for name, value in wanted.items():
        if value == getattr(existing, name):
            continue
        if existing.shared and not repeat.shared:
            warnings.append(_NOT_SHARED.format(name))
            continue
        try:
            parse(EditableFields, {"content": existing.content, name: value})
            fields[name] = value
        except Invalid:
            warnings.append(_NO_ROOM.format(name))
    return fields, warnings


def upsert_memories(
    writer: Writer,
    memories: Sequence[Memory],
    *,
    by_session: bool = False,
    named: Sequence[Collection[str]] = (),
) -> list[WriteResult]:
    """Inserts what is new. A known key gets a new version, and known content gains what the repeat adds.

    `named` has, for each memory, the fields that its writer gave. All is worked out in memory first, so a
    batch that rewrites one key a thousand times saves that memory once.
    """
    known = DuplicateFinder(writer.base, memories, by_session=by_session)
    new: list[Memory] = []
    earlier: list[MemoryVersion] = []
    restated: dict[int, Memory] = {}
    outcomes: list[tuple[Memory, WriteResult]] = []
    for memory, given in zip(memories, named or [()] * len(memories), strict=True):
        existing, warnings = known.match(memory), list[str]()
        if existing is None:
            new.append(memory)
        elif memory.key:
            warnings += [_UNSHARED] if existing.shared and not memory.shared else []
            names = [*EditableFields.model_fields, "source", "secrets", "session_id", "app_id", "shared"]
            earlier.append(
                advance_version(
                    existing, {name: getattr(memory, name) for name in names} | {"state": State.ACTIVE}
                )
            )
            # Writing a key again restates it, even in the same words.
            if memory.stated_at > existing.stated_at:
                existing.confirmed_at = memory.stated_at
        else:
            fields, warnings = merge_duplicate(existing, memory, given)
            if fields:
                earlier.append(advance_version(existing, fields))
            if (
                existing.row
                and memory.stated_at > existing.stated_at
                and _has_retention(writer.base, existing)
            ):
                # Its writer is told that it is remembered, so it must not be deleted as old tonight.
                existing.confirmed_at, restated[existing.row] = memory.stated_at, existing
        known.add(current := existing or memory)
        warnings += expiry_warnings(current)
        # A copy, since a later write of this batch may change the memory again.
        outcomes.append((current, WriteResult(copy.copy(current), existing is None, warnings)))

    of_stored = [version for version in earlier if version.memory.row]
    of_new = [version for version in earlier if not version.memory.row]
    writer.insert(new)
    MemoryVersion.objects.bulk_create(of_new)
    writer.save_advanced(of_stored)
    for row in restated.keys() - {version.memory.row for version in of_stored}:
        writer.update(restated[row], {})
    for position, (current, stored) in enumerate(outcomes):
        if stored.memory.version == current.version:
            outcomes[position] = current, replace(stored, memory=current)
        else:
            stored.memory.row = current.row
            stored.memory.classify(writer.base.id, writer.base.sensitive_data)
    return [stored for _, stored in outcomes]
