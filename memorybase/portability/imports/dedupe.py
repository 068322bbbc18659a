"""Tells the rows of a file that a base lacks from those that it has. An import never overwrites."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from uuid import UUID

from django.db.models import QuerySet

from memorybase.memories.models import Memory, MemoryType, State, expires_sooner
from memorybase.memories.write import find_by_keys, key_in_scope
from memorybase.portability.imports.rows import ImportContext, ImportRow, Verdict
from memorybase.portability.records import MemoryRecord, derive_id, id_from_source


def _fallback_id(memory: Memory) -> UUID:
    """For a row whose id another row of the file, or of another user, has taken."""
    return derive_id(memory.id, memory.fingerprint)


def _content_key(memory: Memory) -> Hashable:
    return memory.fingerprint, memory.state, memory.is_expired


def _turn_key(memory: Memory, *, dated: bool) -> Hashable:
    return memory.fingerprint, memory.session_id, memory.created_at if dated else None


def _has_labels_of(stored: Memory, row: Memory) -> bool:
    """A row that names no type is a fact."""
    has_metadata = all(stored.metadata.get(name) == value for name, value in row.metadata.items())
    return has_metadata and set(row.tags) <= set(stored.tags) and row.type in (stored.type, MemoryType.FACT)


@dataclass(frozen=True, slots=True)
class RowIdentity:
    """`repeat` is for a turn with no id: it is the file's first, second or later with these words."""

    own_id: bool = False
    repeat: int = 0
    dated: bool = False


class DuplicateFinder:
    def __init__(self, landing: ImportContext) -> None:
        self._landing = landing
        # These two grow with the file, so they hold hashes only. A dry run alone fills the second.
        self._turns: Counter[int] = Counter()
        self._pending: dict[int, int] = {}

    def identify(self, memory: Memory, record: MemoryRecord, source_id: str | None) -> RowIdentity:
        """Gives the memory the id that it would get from any import of the same row."""
        if record.id:
            return RowIdentity(own_id=True)
        if source_id:
            memory.id = id_from_source(source_id)
        elif memory.type == MemoryType.TURN:
            turn = _turn_key(memory, dated=record.created_at is not None)
            self._turns[hash(turn)] += 1
            repeat = self._turns[hash(turn)]
            memory.id = derive_id(turn, repeat)
            return RowIdentity(repeat=repeat, dated=record.created_at is not None)
        else:
            # The id outlasts an edit, so the same row does not bring the old text back.
            memory.id = derive_id(memory.fingerprint, memory.state, memory.key, record.expires_at)
        return RowIdentity()

    @property
    def _stored(self) -> QuerySet[Memory]:
        return Memory.objects.filter(base_id=self._landing.base.id).defer(
            "content", "source", "metadata", "tags"
        )

    def sift(self, arrivals: Sequence[ImportRow]) -> None:
        seen = self._pending if self._landing.dry_run else {}
        by_id = self._by_id([arrival.row for arrival in arrivals])
        unknown = [arrival for arrival in arrivals if arrival.row.id not in by_id]
        changed = [
            a for a in arrivals if a.row.id in by_id and by_id[a.row.id].fingerprint != a.row.fingerprint
        ]
        known, turns = self._alike(unknown + changed), self._older_turns(unknown)
        for arrival in arrivals:
            memory, clue = arrival.row, arrival.clue
            if self._id_is_taken(memory, by_id, seen):
                memory.id = _fallback_id(memory)
            names = [hash(name) for name in self._names(memory, clue)]
            found = hash(by_id[memory.id].fingerprint) if memory.id in by_id else None
            found = found or next(filter(None, (known.get(name) or seen.get(name) for name in names)), None)
            if found:
                arrival.verdict = Verdict.KNOWN if found == hash(memory.fingerprint) else Verdict.DIFFERING
            elif clue.repeat and clue.repeat <= turns[_turn_key(memory, dated=clue.dated)]:
                arrival.verdict = Verdict.KNOWN
            else:
                seen.update((hash(name), hash(memory.fingerprint)) for name in self._answers_to(memory))
        self._compare([a for a in arrivals if a.verdict is Verdict.KNOWN], by_id, seen)

    def _compare(
        self, duplicates: Sequence[ImportRow], by_id: dict[UUID, Memory], seen: dict[int, int]
    ) -> None:
        """Finds the duplicates that say more than the base's memory with their text does."""
        stored = Memory.objects.filter(
            base_id=self._landing.base.id, fingerprint__in={arrival.row.fingerprint for arrival in duplicates}
        )
        by_text: defaultdict[str, list[Memory]] = defaultdict(list)
        for memory in stored.exclude(type=MemoryType.TURN).defer("content", "source"):
            by_text[memory.fingerprint].append(memory)
        for arrival in duplicates:
            row, name = arrival.row, hash(arrival.row.id.bytes)
            if not (twins := by_text[row.fingerprint]):
                continue
            is_known_by_text = not (row.key or row.id in by_id or name in seen)
            if is_known_by_text and all(expires_sooner(twin.expires_at, row.expires_at) for twin in twins):
                # A memory that will be gone before it cannot stand for it.
                arrival.verdict, seen[name] = Verdict.NEW, hash(row.fingerprint)
            elif all(twin.shared != row.shared for twin in twins):
                arrival.verdict = Verdict.SHARED_OTHERWISE
            elif not any(_has_labels_of(twin, row) for twin in twins):
                arrival.verdict = Verdict.LABELLED_OTHERWISE

    def _by_id(self, memories: Sequence[Memory]) -> dict[UUID, Memory]:
        found = {row.id: row for row in self._stored.filter(id__in=[memory.id for memory in memories])}
        spares = [
            _fallback_id(m) for m in memories if m.id in found and found[m.id].fingerprint != m.fingerprint
        ]
        return found | {row.id: row for row in self._stored.filter(id__in=spares)}

    def _id_is_taken(self, memory: Memory, by_id: dict[UUID, Memory], seen: dict[int, int]) -> bool:
        """Whether its id is that of another memory, as opposed to another wording of this one."""
        holder = by_id.get(memory.id)
        if holder is None:
            return seen.get(hash(memory.id.bytes)) not in (None, hash(memory.fingerprint))
        if holder.fingerprint == memory.fingerprint:
            return False
        hidden = any(
            getattr(holder, name) not in (None, ours) for name, ours in self._landing.caller.scope.items()
        )
        return hidden or holder.row > self._landing.older or _fallback_id(memory) in by_id

    @staticmethod
    def _names(memory: Memory, clue: RowIdentity) -> Iterator[Hashable]:
        """What it may be known by. An export may hold the same content twice, and keeps both."""
        yield memory.id.bytes
        if memory.key and memory.state == State.ACTIVE:
            yield key_in_scope(memory)
        elif memory.type != MemoryType.TURN:
            yield ("older", _content_key(memory)) if clue.own_id else _content_key(memory)

    @staticmethod
    def _answers_to(memory: Memory) -> Iterator[Hashable]:
        yield memory.id.bytes
        if memory.key and memory.state == State.ACTIVE:
            # Its text may be rewritten under its key, so it does not stand for a row that has none.
            yield key_in_scope(memory)
        elif memory.type != MemoryType.TURN:
            yield _content_key(memory)

    def _alike(self, arrivals: Sequence[ImportRow]) -> dict[int, int]:
        """The names of the stored memories that have the content or the key of one of these."""
        memories = [arrival.row for arrival in arrivals]
        fingerprints = {memory.fingerprint for memory in memories if memory.type != MemoryType.TURN}
        known = {}
        for memory in [
            *self._stored.filter(fingerprint__in=fingerprints).exclude(type=MemoryType.TURN),
            *find_by_keys(self._landing.base, memories),
        ]:
            names = list(self._answers_to(memory))
            if memory.row <= self._landing.older and _content_key(memory) in names:
                names.append(("older", _content_key(memory)))
            known.update({hash(name): hash(memory.fingerprint) for name in names})
        return known

    def _older_turns(self, arrivals: Sequence[ImportRow]) -> Counter[Hashable]:
        """How often the base had each turn before the import."""
        fingerprints = {arrival.row.fingerprint for arrival in arrivals if arrival.clue.repeat}
        older = self._stored.filter(
            fingerprint__in=fingerprints, type=MemoryType.TURN, row__lte=self._landing.older
        ).only("fingerprint", "session_id", "created_at")
        return Counter(_turn_key(turn, dated=dated) for turn in older.iterator() for dated in (True, False))
