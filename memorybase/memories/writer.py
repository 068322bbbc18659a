"""The one way that memories change: embed first, then a short transaction under the base's lock."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from django.db.models import Q
from django.utils import timezone

from memorybase.accounts import audit
from memorybase.accounts.models import Action
from memorybase.capture.models import Review
from memorybase.core import transactions
from memorybase.engine import embedding_profiles
from memorybase.engine.adapter import engine_for
from memorybase.engine.hosted import mirrors
from memorybase.memories import changes, quotes
from memorybase.memories.models import VERSIONED_FIELDS, Embedding, Memory, MemoryBase, MemoryVersion, State
from memorybase.privacy.digests import set_digests
from memorybase.privacy.policy import require_no_stricter_handling
from memorybase.search.embeddings import encoders
from memorybase.search.embeddings.encoders import Floats
from memorybase.search.embeddings.profiles import Profile


@dataclass(frozen=True)
class TextVectors:
    """The vectors of some texts in one profile."""

    profile: str
    vectors: dict[str, Floats]
    unreadable: set[str]

    @classmethod
    def of(cls, profile: Profile, vectors: dict[str, Floats]) -> "TextVectors":
        return cls(profile.name, vectors, {text for text in vectors if not profile.can_read(text)})

    def columns(self, text: str) -> dict[str, Any]:
        """A text's vectors, as a row holds them."""
        vectors, trusted = self.vectors[text], text not in self.unreadable
        return {
            "profile": self.profile,
            "windows": len(vectors),
            "trusted": trusted,
            "vectors": encoders.pack_vectors(vectors),
        }

    def store(self, memories: Iterable[Memory]) -> None:
        Embedding.objects.bulk_create(
            Embedding(memory=memory, **self.columns(memory.content)) for memory in memories
        )


def embed_texts(base: MemoryBase, profile_name: str, texts: Iterable[str]) -> TextVectors:
    distinct = list(dict.fromkeys(texts))
    if not distinct:
        return TextVectors(profile_name, {}, set())
    profile = embedding_profiles.get_profile(profile_name)
    vectors = dict(zip(distinct, engine_for(base).add(distinct, profile), strict=True))
    return TextVectors.of(profile, vectors)


def advance_version(memory: Memory, fields: Mapping[str, Any]) -> MemoryVersion:
    """Takes `memory` to its next version without saving anything, and returns the version that it was."""
    earlier = MemoryVersion(memory=memory, **{name: getattr(memory, name) for name in VERSIONED_FIELDS})
    reworded = fields.get("content", memory.content) != memory.content
    restored = fields.get("state") == State.ACTIVE and memory.state != State.ACTIVE
    now = timezone.now()
    if reworded or restored:
        memory.confirmed_at = now
    if restored:
        memory.superseded_by = None
    for name, value in {**fields, "version": memory.version + 1, "updated_at": now}.items():
        setattr(memory, name, value)
    set_digests(memory)
    return earlier


class Writer:
    """It can store only texts that `writing` was given. `base` is locked and current."""

    def __init__(self, base: MemoryBase, embedded: TextVectors) -> None:
        self.base = base
        self.embedded = embedded
        self.changed: set[int] = set()
        self.deeds: defaultdict[Action, list[Memory]] = defaultdict(list)
        self.by_state: Counter[str] = Counter()

    def note(self, action: Action, memories: Sequence[Memory]) -> None:
        self.changed.update(memory.row for memory in memories)
        (self.by_state.subtract if action == Action.MEMORY_DELETE else self.by_state.update)(
            memory.state for memory in memories
        )
        if memories:
            self.deeds[action] += memories

    def log_as(self, action: Action, detail: str) -> None:
        """Logs what was done so far as one action. A move, for one, is a delete and an insert."""
        memories = [memory for done in self.deeds.values() for memory in done]
        self.deeds.clear()
        if memories:
            targets = dict.fromkeys(memory.id for memory in memories)
            audit.record(action, self.base, targets=targets, scopes=memories, detail=detail)

    def insert(self, memories: Sequence[Memory]) -> None:
        """The memories must be stamped, as `remember.build` leaves them."""
        Memory.objects.bulk_create(memories)
        self.embedded.store(memories)
        self.note(Action.MEMORY_CREATE, memories)

    def revise(self, memory: Memory, fields: Mapping[str, Any]) -> None:
        """Makes a new version of `memory`, which must have been read under this lock."""
        self.save_advanced([advance_version(memory, fields)])

    def save_advanced(self, earlier: Sequence[MemoryVersion]) -> None:
        """Saves what `advance` returned, and each of the memories once, however many versions it gained."""
        MemoryVersion.objects.bulk_create(earlier)
        stored_text = {version.memory: version.content for version in reversed(earlier)}
        for memory in stored_text:
            self.update(memory, {})
        if reworded := [memory for memory, text in stored_text.items() if memory.content != text]:
            # A doubt, and what was decided about it, was about the words that are gone.
            Review.objects.filter(Q(old__in=reworded) | Q(new__in=reworded)).delete()
            Embedding.objects.filter(memory__in=reworded).delete()
            self.embedded.store(reworded)

    def update(self, memory: Memory, fields: Mapping[str, Any]) -> None:
        """Changes fields that are no part of a version, such as the state."""
        for name, value in fields.items():
            setattr(memory, name, value)
        # The caller may have changed its state already, so the row says what it was.
        self.by_state.subtract(Memory.objects.filter(row=memory.row).values_list("state", flat=True))
        set_digests(memory).save()
        self.note(Action.MEMORY_UPDATE, [memory])

    def delete(self, rows: Sequence[int], *, asked: bool = False, moving: bool = False) -> dict[str, int]:
        """Counts what went, by model. Copies of their words go too, unless they are only `moving`.

        `asked` says that someone wants these very memories gone, where retention only finds them old.
        """
        memories = Memory.objects.filter(base=self.base, row__in=rows)
        found = list(memories.defer("tags", "metadata", "facets"))
        if not moving:
            quotes.remove_copies(self.base, found, asked=asked)
        self.note(Action.MEMORY_DELETE, found)
        return memories.only("row").delete()[1]


@contextmanager
def writing(
    base: MemoryBase, texts: Sequence[str] = (), *, ready: TextVectors | None = None
) -> Iterator[Writer]:
    """Never enter this in a transaction: embedding is slow, and SQLite has one write lock for everyone.

    `ready` holds the vectors of the texts, if the caller has made them already.
    """
    while True:
        profile = base.active_embedding
        embedded = ready if ready and ready.profile == profile else embed_texts(base, profile, texts)
        with transactions.idempotent_atomic():
            locked = changes.lock_base(base)
            base.active_embedding = locked.active_embedding
            # Re-embedding may have ended meanwhile, and a base never mixes the vectors of two models.
            if locked.active_embedding != embedded.profile:
                continue
            if embedded.vectors:
                require_no_stricter_handling(base.sensitive_data, locked.sensitive_data)
            writer = Writer(locked, embedded)
            yield writer
            for action, memories in writer.deeds.items():
                audit.record(action, locked, targets=dict.fromkeys(m.id for m in memories), scopes=memories)
            if writer.changed:
                changes.add_to_counts(locked, writer.by_state)
                changes.record_changes(locked, writer.changed)
                if locked.is_hosted:
                    mirrors.queue_changes(locked.id, writer.changed)
        base.revision = locked.revision
        return
