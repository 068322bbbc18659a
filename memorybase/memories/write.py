"""Stores memories as a caller wrote them. Start at `remember`.

The text is first screened, which means that the base's `sensitive_data` setting may redact or refuse it. Then
each memory is one of three things: new, a new version of a stored key, or a duplicate of stored content.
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

# A key with its user and its agent, which together name one memory of a base.
KeyInScope = tuple[str | None, str | None, str | None]

_SCREENED_FIELDS = ("content", "tags", "metadata")
_REPLACED_BY_KEY = (*EditableFields.model_fields, "source", "secrets", "session_id", "app_id", "shared")
_NO_LONGER_SHARED = Message(
    "This key was shared, and no longer is. To keep it so, write it with shared: true."
)


@dataclass(frozen=True)
class WriteResult:
    """What became of one draft. Unless it was `created`, `memory` is the one that was stored before."""

    memory: Memory
    created: bool
    warnings: Sequence[str] = ()


def remember(
    base: MemoryBase,
    drafts: Sequence[Draft],
    *,
    source: str = "api",
    by_session: bool = False,
    only_new: bool = False,
) -> list[WriteResult]:
    """Stores all of the drafts or none, and returns their results in the same order.

    With `by_session`, content is a duplicate only if the same session holds it. With `only_new`, a stored
    key or a duplicate is refused, and nothing changes.
    """
    is_batch = len(drafts) > 1
    secrets = find_memory_secrets(map(vars, drafts))
    drafts = [
        screen_draft(base, draft, f"memories.{position}." if is_batch else "", secrets)
        for position, draft in enumerate(drafts)
    ]
    audit.note_subjects(drafts)
    memories = [build_memory(base, draft, source=plain_source(source)) for draft in drafts]
    if is_batch:
        # One memory may repeat a value that only another shows to be a secret.
        for memory in memories:
            memory.note_secrets(secrets)
    # Of several writes of one key, only the last can be found, so only that needs vectors.
    latest = {key_in_scope(memory) if memory.key else memory.id: memory.content for memory in memories}
    named = [draft.model_fields_set for draft in drafts]
    with writing(base, list(latest.values())) as writer:
        results = upsert_memories(writer, memories, by_session=by_session, named=named)
        if only_new and not all(result.created for result in results):
            detail = Message("The base has this memory already, for the same user and agent.")
            raise Conflict(detail, code="duplicate")
        # A duplicate says nothing new, unless it restates a memory that a later one put in doubt.
        news = [each for each in results if each.created or each.memory.key or each.memory.outdated_by]
        writer.weigh_later(each.memory for each in news)
        return results


def build_memory(base: MemoryBase, draft: Draft, **more: Any) -> Memory:
    """Returns an unsaved memory with its digests set. `more` holds the fields that a draft does not."""
    now = timezone.now()
    fields = {name: getattr(draft, name) for name in Draft.model_fields}
    times = {"created_at": draft.created_at or now, "updated_at": now}
    return set_digests(Memory(base_id=base.id, **{**fields, **times, **more}))


def upsert_memories(
    writer: Writer,
    memories: Sequence[Memory],
    *,
    by_session: bool = False,
    named: Sequence[Collection[str]] = (),
) -> list[WriteResult]:
    """Inserts what is new. A stored key gets a new version, and stored content gains what a duplicate adds.

    `named` has, for each memory, the fields that its caller gave. Everything is worked out before anything is
    saved, so a batch that rewrites one key a thousand times saves that memory once.
    """
    duplicates = DuplicateFinder(writer.base, memories, by_session=by_session)
    base_has_retention = writer.base.retention or writer.base.retention_by_sensitivity
    new: list[Memory] = []
    versions: list[MemoryVersion] = []
    restated: dict[int, Memory] = {}
    outcomes: list[tuple[Memory, WriteResult]] = []
    for memory, given in zip(memories, named or [()] * len(memories), strict=True):
        existing = duplicates.match(memory)
        warnings: list[str] = []
        if existing is None:
            new.append(memory)
        elif memory.key:
            if existing.shared and not memory.shared:
                warnings.append(_NO_LONGER_SHARED)
            fields = {name: getattr(memory, name) for name in _REPLACED_BY_KEY}
            if "pinned" in given:
                fields["pinned"] = memory.pinned
            versions.append(advance_version(existing, {**fields, "state": State.ACTIVE}))
            # Writing a key again restates it, even in the same words.
            if memory.stated_at > existing.stated_at:
                existing.confirmed_at = memory.stated_at
        else:
            fields, warnings = merge_duplicate(existing, memory, given)
            if fields:
                versions.append(advance_version(existing, fields))
            is_restated = existing.row and memory.stated_at > existing.stated_at
            time_matters = base_has_retention or existing.outdated_by
            if is_restated and (time_matters or (existing.strategy and existing.strategy.retention)):
                # The caller is told that it is remembered, so it must not be deleted as old or stay flagged.
                existing.confirmed_at = memory.stated_at
                restated[existing.row] = existing
        current = existing or memory
        duplicates.add(current)
        warnings += expiry_warnings(current)
        # A copy, since a later write of this batch may change the memory again.
        outcomes.append((current, WriteResult(copy.copy(current), existing is None, warnings)))

    versions_of_stored = [version for version in versions if version.memory.row]
    versions_of_new = [version for version in versions if not version.memory.row]
    writer.insert(new)
    MemoryVersion.objects.bulk_create(versions_of_new)
    writer.save_versions(versions_of_stored)
    for row in restated.keys() - {version.memory.row for version in versions_of_stored}:
        writer.update(restated[row], {})

    results = []
    for current, result in outcomes:
        if result.memory.version == current.version:
            results.append(replace(result, memory=current))
        else:
            # The copy was never saved, so it lacks what saving sets.
            result.memory.row = current.row
            result.memory.classify(writer.base.id, writer.base.sensitive_data)
            results.append(result)
    return results


def expiry_warnings(memory: Memory) -> list[str]:
    return [Message("Its expires_at has passed, so no search or list shows it.")] if memory.is_expired else []


def merge_duplicate(
    existing: Memory, duplicate: Memory, named: Collection[str]
) -> tuple[dict[str, Any], list[str]]:
    """Returns the fields that a duplicate changes in a stored memory, and a warning for each that it cannot.

    A duplicate only adds: a later expiry, sharing, a pin, and the tags, metadata and category that the memory
    lacks. `named` are the fields that the duplicate's caller gave.
    """
    fields: dict[str, Any] = {}
    if expires_sooner(existing.expires_at, duplicate.expires_at):
        fields["expires_at"] = duplicate.expires_at
    if duplicate.shared and not existing.shared:
        # The conversation that it was captured from is nobody else's to read.
        fields |= {"shared": True, "source": duplicate.source}

    compared = [name for name in ("type", "importance") if name in named]
    if existing.category and duplicate.category:
        compared.append("category")
    differing = [name for name in compared if getattr(existing, name) != getattr(duplicate, name)]
    for key, value in duplicate.metadata.items():
        if existing.metadata.get(key, value) != value:
            differing.append(f"metadata.{key}")
    warnings: list[str] = [
        Message(
            "The same content is stored already with another {field}, which was kept. "
            "Edit the memory to change it.",
            field=name,
        )
        for name in differing
    ]

    merged = {
        "tags": merge_tags(existing.tags, duplicate.tags),
        # The stored keys come first, and keep their values.
        "metadata": existing.metadata | duplicate.metadata | existing.metadata,
        "category": existing.category or duplicate.category,
        "pinned": existing.pinned or duplicate.pinned,
    }
    for name, value in merged.items():
        if value == getattr(existing, name):
            continue
        if existing.shared and not duplicate.shared:
            warning = Message(
                "The same content is stored already, and shared. To add to its {field}, send shared: true.",
                field=name,
            )
            warnings.append(warning)
            continue
        try:
            parse(Draft, {"content": existing.content, name: value})
            fields[name] = value
        except Invalid:
            warnings.append(
                Message("The same content is stored already, and has no room for more {field}.", field=name)
            )
    return fields, warnings


def merge_tags(tags: Sequence[str], more: Sequence[str]) -> list[str]:
    """Returns the tags, followed by those of `more` that they lack."""
    return [*tags, *(tag for tag in dict.fromkeys(more) if tag not in tags)]


class DuplicateFinder:
    """Finds the memory that a new one would duplicate: by its key if it has one, and else by its content.

    It loads the possible matches of all the `memories` at once. A memory with a key never matches content
    that is written without one, since its next version would take that content away.
    """

    def __init__(self, base: MemoryBase, memories: Sequence[Memory], *, by_session: bool) -> None:
        self._by_session = by_session
        self._by_key: dict[KeyInScope, Memory] = {}
        self._by_content: dict[tuple[str, str | None], Memory] = {}
        fingerprints = {memory.fingerprint for memory in memories if _is_matched_by_content(memory)}
        alike = Memory.objects.filter(base=base, key=None, fingerprint__in=fingerprints)
        if by_session:
            sessions = {memory.session_id for memory in memories}
            alike = alike.filter(Q(session_id__in=sessions) | Q(session_id=None))
        found = [*alike.exclude(type=MemoryType.TURN), *find_by_keys(base, memories)]
        # Of several matches the last wins: an active one, then a shared one, then the oldest.
        found.sort(key=lambda memory: (memory.state == State.ACTIVE, memory.shared, -memory.row))
        for memory in found:
            self.add(memory)

    def add(self, memory: Memory) -> None:
        """Makes a memory a possible match for those that follow it."""
        if memory.key:
            self._by_key[key_in_scope(memory)] = memory
        elif must_be_unique(memory):
            self._by_content[self._content_key(memory)] = memory

    def match(self, memory: Memory) -> Memory | None:
        if memory.key:
            return self._by_key.get(key_in_scope(memory))
        return self._by_content.get(self._content_key(memory)) if _is_matched_by_content(memory) else None

    def _content_key(self, memory: Memory) -> tuple[str, str | None]:
        return memory.fingerprint, memory.session_id if self._by_session else None


def _is_matched_by_content(memory: Memory) -> bool:
    """Says whether the same content in the same scope counts as the same memory."""
    return not memory.key and memory.type != MemoryType.TURN


def must_be_unique(memory: Memory) -> bool:
    """Says whether the memory, as it is now, keeps a second one with its content out of its scope."""
    return _is_matched_by_content(memory) and memory.state == State.ACTIVE and not memory.is_expired


def key_in_scope(memory: Memory) -> KeyInScope:
    return memory.key, memory.user_id, memory.agent_id


def find_by_keys(base: MemoryBase, memories: Sequence[Memory]) -> list[Memory]:
    """Returns the stored memories that have the key, the user and the agent of one of these."""
    wanted = {key_in_scope(memory) for memory in memories if memory.key}
    keyed = Memory.objects.filter(base=base, key__in={key for key, _, _ in wanted})
    # Every user may have the same key, and only a few of them are wanted.
    users = {user for _, user, _ in wanted}
    found = list(keyed.filter(user_id__in=users - {None}))
    if None in users:
        found += keyed.filter(user_id=None)
    return [memory for memory in found if key_in_scope(memory) in wanted]


def screen_draft(base: MemoryBase, draft: I, path: str = "", secrets: Secrets | None = None) -> I:
    """Returns the draft as the base's `sensitive_data` lets it be stored. See `screen_memory_fields`."""
    changed = screen_memory_fields(base, vars(draft), path, secrets)
    return draft.model_copy(update=changed) if changed else draft


def screen_memory_fields(
    base: MemoryBase, fields: Mapping[str, Any], path: str = "", secrets: Secrets | None = None
) -> dict[str, Any]:
    """Applies the base's `sensitive_data` to a memory's fields, and returns those that it redacted.

    With `block` it raises instead, naming the field after `path`. `secrets` are those of the whole request,
    if that holds more than this memory.
    """
    if secrets is None:
        secrets = find_memory_secrets([fields])
    redacted = {}
    for name in _SCREENED_FIELDS:
        if name in fields:
            clean = screen_value(base.sensitive_data, fields[name], path + name, secrets=secrets)
            if clean is not fields[name]:
                redacted[name] = truncate_to_limit(name, clean)
    return redacted


def find_memory_secrets(memories: Iterable[Mapping[str, Any]]) -> Secrets:
    return secrets_in([fields.get(name) for fields in memories for name in _SCREENED_FIELDS])


def truncate_to_limit(name: str, value: Any) -> Any:
    """Cuts a redacted field to its greatest length.

    A placeholder can be longer than what it replaced, and an export must still pass an import's limits.
    """
    if name == "tags":
        return [tag[: limits.LABEL] for tag in value]
    return value[: limits.CONTENT] if name == "content" else value
