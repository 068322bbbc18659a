"""Finds the memories of a file that the base already has. An import never overwrites one.

A row is a duplicate if a stored memory, or an earlier row, has one of its aliases: its id, its key within its
scope, or else its content. Turns may repeat word for word, so those without an id are told apart by counting.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from uuid import UUID

from django.db.models import QuerySet

from memorybase.memories.models import Memory, MemoryType, State, expires_sooner
from memorybase.memories.write import find_by_keys, key_in_scope
from memorybase.portability.imports.rows import ImportContext, ImportRow, RowIdentity, Verdict
from memorybase.portability.records import MemoryRecord, derive_id, id_from_source


def _fallback_id(memory: Memory) -> UUID:
    """Returns the id for a row whose own is taken by another row of the file, or by another user's memory."""
    return derive_id(memory.id, memory.fingerprint)


def _content_key(memory: Memory) -> Hashable:
    return memory.fingerprint, memory.state, memory.is_expired


def _turn_key(memory: Memory, *, dated: bool) -> Hashable:
    return memory.fingerprint, memory.session_id, memory.created_at if dated else None


def _has_labels_of(stored: Memory, row: Memory) -> bool:
    """Whether the stored memory has the row's type, tags and metadata. A row with no type is a fact."""
    has_metadata = all(stored.metadata.get(name) == value for name, value in row.metadata.items())
    return has_metadata and set(row.tags) <= set(stored.tags) and row.type in (stored.type, MemoryType.FACT)


def _aliases(memory: Memory, *, older_content: bool = False) -> Iterator[Hashable]:
    """Yields the aliases under which a memory is found, or under which a row's duplicate is looked for.

    An export may hold the same content twice, under two ids, and both are kept. So a row with its own id is
    compared by content only with the memories from before the import, which is what `older_content` asks.
    """
    yield memory.id.bytes
    if memory.key and memory.state == State.ACTIVE:
        # Its text may be rewritten under its key, so it does not stand for a row that has no key.
        yield key_in_scope(memory)
    elif memory.type != MemoryType.TURN:
        yield ("older", _content_key(memory)) if older_content else _content_key(memory)


class DuplicateFinder:
    """Finds the duplicates among the rows that one job imports into one base, a batch at a time.

    Its tables of aliases map the hash of an alias to the hash of that memory's fingerprint.
    """

    def __init__(self, context: ImportContext) -> None:
        self._context = context
        # These two grow with the file, so they hold hashes only.
        self._turn_counts: Counter[int] = Counter()
        # A dry run stores nothing, so it remembers the aliases of the rows that it would have stored.
        self._dry_run_aliases: dict[int, int] = {}

    @property
    def _stored(self) -> QuerySet[Memory]:
        memories = Memory.objects.filter(base_id=self._context.base.id)
        return memories.defer("content", "source", "metadata", "tags")

    def identify(self, memory: Memory, record: MemoryRecord, source_id: str | None) -> RowIdentity:
        """Gives the memory the id that it would get from any import of the same row."""
        if record.id:
            return RowIdentity(own_id=True)
        if source_id:
            memory.id = id_from_source(source_id)
        elif memory.type == MemoryType.TURN:
            dated = record.created_at is not None
            turn = _turn_key(memory, dated=dated)
            self._turn_counts[hash(turn)] += 1
            repeat = self._turn_counts[hash(turn)]
            memory.id = derive_id(turn, repeat)
            return RowIdentity(repeat=repeat, dated=dated)
        else:
            # The id outlasts an edit, so importing the same row again does not bring the old text back.
            memory.id = derive_id(memory.fingerprint, memory.state, memory.key, record.expires_at)
        return RowIdentity()

    def mark_duplicates(self, rows: Sequence[ImportRow]) -> None:
        """Sets the verdict of each row that is not new."""
        by_id = self._stored_by_id([row.instance for row in rows])
        unknown, reworded = [], []
        for row in rows:
            if row.instance.id not in by_id:
                unknown.append(row)
            elif by_id[row.instance.id].fingerprint != row.instance.fingerprint:
                reworded.append(row)
        stored = self._stored_aliases([row.instance for row in unknown + reworded])
        old_turns = self._count_old_turns(unknown)
        seen = self._dry_run_aliases if self._context.dry_run else {}

        for row in rows:
            memory, identity = row.instance, row.identity
            if self._id_is_taken(memory, by_id, seen):
                memory.id = _fallback_id(memory)
            found = hash(by_id[memory.id].fingerprint) if memory.id in by_id else None
            for alias in map(hash, _aliases(memory, older_content=identity.own_id)):
                found = found or stored.get(alias) or seen.get(alias)
            if found:
                row.verdict = Verdict.KNOWN if found == hash(memory.fingerprint) else Verdict.DIFFERING
            elif identity.repeat and identity.repeat <= old_turns[_turn_key(memory, dated=identity.dated)]:
                row.verdict = Verdict.KNOWN
            else:
                seen.update((hash(alias), hash(memory.fingerprint)) for alias in _aliases(memory))
        self._compare_duplicates([row for row in rows if row.verdict is Verdict.KNOWN], by_id, seen)

    def _compare_duplicates(
        self, duplicates: Sequence[ImportRow], by_id: dict[UUID, Memory], seen: dict[int, int]
    ) -> None:
        """Changes the verdict of each duplicate that says more than the stored memories with its text do."""
        fingerprints = {row.instance.fingerprint for row in duplicates}
        stored = Memory.objects.filter(base_id=self._context.base.id, fingerprint__in=fingerprints)
        by_text: defaultdict[str, list[Memory]] = defaultdict(list)
        for memory in stored.exclude(type=MemoryType.TURN).defer("content", "source"):
            by_text[memory.fingerprint].append(memory)
        for row in duplicates:
            memory, id_alias = row.instance, hash(row.instance.id.bytes)
            if not (twins := by_text[memory.fingerprint]):
                continue
            is_known_by_text = not (memory.key or memory.id in by_id or id_alias in seen)
            if is_known_by_text and all(expires_sooner(twin.expires_at, memory.expires_at) for twin in twins):
                # A memory that expires sooner than the row cannot stand for it.
                row.verdict = Verdict.NEW
                seen[id_alias] = hash(memory.fingerprint)
            elif all(twin.shared != memory.shared for twin in twins):
                row.verdict = Verdict.SHARED_OTHERWISE
            elif not any(_has_labels_of(twin, memory) for twin in twins):
                row.verdict = Verdict.LABELLED_OTHERWISE

    def _stored_by_id(self, memories: Sequence[Memory]) -> dict[UUID, Memory]:
        """Returns the stored memories that have the id, or the fallback id, of one of these."""
        found = {each.id: each for each in self._stored.filter(id__in=[memory.id for memory in memories])}
        fallback_ids = [
            _fallback_id(memory)
            for memory in memories
            if memory.id in found and found[memory.id].fingerprint != memory.fingerprint
        ]
        return found | {each.id: each for each in self._stored.filter(id__in=fallback_ids)}

    def _id_is_taken(self, memory: Memory, by_id: dict[UUID, Memory], seen: dict[int, int]) -> bool:
        """Whether its id is that of another memory, as opposed to another wording of this one."""
        holder = by_id.get(memory.id)
        if holder is None:
            return seen.get(hash(memory.id.bytes)) not in (None, hash(memory.fingerprint))
        if holder.fingerprint == memory.fingerprint:
            return False
        scope = self._context.caller.scope
        is_hidden = any(getattr(holder, name) not in (None, ours) for name, ours in scope.items())
        return is_hidden or holder.row > self._context.last_old_row or _fallback_id(memory) in by_id

    def _count_old_turns(self, rows: Sequence[ImportRow]) -> Counter[Hashable]:
        """Counts how often the base had each of these turns before the import."""
        fingerprints = {row.instance.fingerprint for row in rows if row.identity.repeat}
        turns = self._stored.filter(
            fingerprint__in=fingerprints, type=MemoryType.TURN, row__lte=self._context.last_old_row
        ).only("fingerprint", "session_id", "created_at")
        return Counter(_turn_key(turn, dated=dated) for turn in turns.iterator() for dated in (True, False))

    def _stored_aliases(self, memories: Sequence[Memory]) -> dict[int, int]:
        """Returns the aliases of the stored memories that have the content or the key of one of these."""
        fingerprints = {memory.fingerprint for memory in memories if memory.type != MemoryType.TURN}
        same_content = self._stored.filter(fingerprint__in=fingerprints).exclude(type=MemoryType.TURN)
        found = {}
        for memory in [*same_content, *find_by_keys(self._context.base, memories)]:
            aliases = list(_aliases(memory))
            if memory.row <= self._context.last_old_row:
                aliases += _aliases(memory, older_content=True)
            found.update({hash(alias): hash(memory.fingerprint) for alias in aliases})
        return found
