"""The tables of bases and memories, with their versions, vectors, change log and erasures.

The app's label is `bases`, so each table's name starts with `bases_`.
"""

import uuid
from collections.abc import Mapping
from datetime import UTC, datetime, tzinfo
from typing import Any

from django.conf import settings
from django.db import models
from django.db.models import Exists, OuterRef, Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

from memorybase.core import limits
from memorybase.core.days import zone_of
from memorybase.privacy.fields import UserJSONField, UserTextField
from memorybase.privacy.policy import Handling
from memorybase.privacy.redaction import inherited_values, redact_inherited_values, secrets_in
from memorybase.privacy.sensitivity import SensitiveKind
from memorybase.privacy.user_text import UserTextModel, UserTextQuerySet, secrets_field
from strategies.models import RecallConfig

_LONG_AGO = datetime(1970, 1, 1, tzinfo=UTC)


class MemoryBase(RecallConfig):
    """A base: one account's collection of memories, with the settings that govern them."""

    class Status(models.TextChoices):
        ACTIVE = "active", pgettext_lazy("base", "Active")
        INACTIVE = "inactive", _("Inactive")

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    account = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="bases")
    name = models.CharField(max_length=limits.LABEL)
    description = models.TextField(default="")
    status = models.CharField(max_length=16, choices=Status, default=Status.ACTIVE)
    engine = models.CharField(max_length=16, default="local")
    embedding = models.CharField(max_length=64, default="english", help_text="The profile that was chosen.")
    active_embedding = models.CharField(
        max_length=64, default="english", help_text="The profile that searches use until re-embedding ends."
    )
    sensitive_data = models.CharField(max_length=16, choices=Handling, default=Handling.ENCRYPT)
    retention_by_sensitivity = models.JSONField(default=dict)
    keep_expired = models.BooleanField(default=False, help_text="Upkeep leaves memories past their expiry.")
    revision = models.BigIntegerField(default=0, help_text="The number of the newest change.")
    active_count = models.BigIntegerField(default=0, help_text="This and the next two include expired ones.")
    superseded_count = models.BigIntegerField(default=0)
    archived_count = models.BigIntegerField(default=0)
    last_used_at = models.DateTimeField(null=True)
    created_at = models.DateTimeField(auto_now_add=True)
    updated_at = models.DateTimeField(auto_now=True)

    def __str__(self) -> str:
        return self.name

    @property
    def is_active(self) -> bool:
        return self.status == self.Status.ACTIVE

    @property
    def is_hosted(self) -> bool:
        return self.engine == "hosted"


class MemoryType(models.TextChoices):
    FACT = "fact", _("Fact")
    SUMMARY = "summary", _("Summary")
    TURN = "turn", _("Turn")
    USER_PREFERENCE = "user-preference", _("User Preference")
    KNOWLEDGE_BASE = "knowledge-base", _("Knowledge Base")
    DECISION_HISTORY = "decision-history", _("Decision History")
    SKILL_LEARNING = "skill-learning", _("Skill Learning")
    RELATIONSHIP_DATA = "relationship-data", _("Relationship Data")
    GOAL_TRACKING = "goal-tracking", _("Goal Tracking")
    CUSTOM = "custom", _("Custom")


class State(models.TextChoices):
    ACTIVE = "active", _("Active")
    SUPERSEDED = "superseded", _("Superseded")
    ARCHIVED = "archived", _("Archived")


# The column of a base that counts its memories in each state.
COUNT_COLUMNS: dict[str, str] = {state: f"{state}_count" for state in State.values}


def unexpired_q(now: datetime | None = None, *, prefix: str = "") -> Q:
    """Matches what has not expired. `prefix`, such as "new__", leads to a related memory."""
    return Q((f"{prefix}expires_at", None)) | Q((f"{prefix}expires_at__gt", now or timezone.now()))


def true_at_q(moment: datetime) -> Q:
    """Matches the memories that were made by then, and not yet superseded by one that was stated by then.

    A successor that is the older of the two took over when it was restated. If it was deleted, nothing says
    when that was, and the memory that it superseded is left out.
    """
    came_back_later = Q(created_at__lt=OuterRef("created_at"), confirmed_at__gt=moment)
    successor = Memory.objects.filter(base_id=OuterRef("base_id"), id=OuterRef("superseded_by"))
    superseded_later = Exists(successor.filter(Q(created_at__gt=moment) | came_back_later))
    return Q(created_at__lte=moment) & (~Q(state=State.SUPERSEDED) | Q(superseded_later))


def expires_sooner(one: datetime | None, other: datetime | None) -> bool:
    """Says whether one expiry comes before the other. None stands for never."""
    return one is not None and (other is None or one < other)


class MemoryQuerySet(UserTextQuerySet["Memory"]):
    def live(self) -> "MemoryQuerySet":
        """Keeps the memories that a search can find: those that are active and unexpired."""
        return self.filter(unexpired_q(), state=State.ACTIVE)

    def seen_by_agent(self, agent_id: str | None) -> "MemoryQuerySet":
        """Keeps an agent's own memories, and those of no agent. With no agent named, it keeps all."""
        return self.filter(Q(agent_id=agent_id) | Q(agent_id=None)) if agent_id else self

    def seen_by(self, user_id: str | None, agent_id: str | None, *, all_users: bool) -> "MemoryQuerySet":
        """Keeps the memories that a search by this user and agent would see.

        A user sees their own and the shared ones. With no user named, it is all those that have no user.
        """
        memories = self.seen_by_agent(agent_id)
        if all_users:
            return memories
        if not user_id:
            return memories.filter(user_id=None)
        return memories.filter(Q(user_id=user_id) | Q(user_id=None, shared=True))


class Versioned(models.Model):
    """The fields of a memory that can be edited, and that each of its versions keeps."""

    content = UserTextField()
    type = models.CharField(max_length=32, choices=MemoryType, default=MemoryType.FACT)
    category = models.CharField(max_length=limits.LABEL, null=True)
    tags = UserJSONField(default=list)
    importance = models.FloatField(default=0.5)
    metadata = UserJSONField(default=dict)
    expires_at = models.DateTimeField(null=True)
    source = UserJSONField(default=dict)
    secrets = secrets_field()
    shared = models.BooleanField(default=False, help_text="Every user sees it. It has no user of its own.")
    version = models.PositiveIntegerField(default=1)
    updated_at = models.DateTimeField()

    class Meta:
        abstract = True


VERSIONED_FIELDS = tuple(field.name for field in Versioned._meta.fields)


class MemoryText(Versioned, UserTextModel):
    """What a memory and its versions have in common: how their text is classified and redacted."""

    compressed = models.BooleanField(default=False, help_text="Its text is, wherever that saves space.")

    # A quote from the conversation may hold more than the memory does, and must not raise its sensitivity.
    secondary_fields = ("source",)

    class Meta:
        abstract = True

    @property
    def _quotes(self) -> list[object]:
        return [message.get("content") for message in self.source.get("messages") or []]

    def keep_secrets(self) -> None:
        """Notes the secrets that its quotes reveal. Call it before cutting words that may show one."""
        self.note_secrets(secrets_in(self._quotes))

    def kinds(self) -> frozenset[SensitiveKind]:
        own, quotes = super().kinds(), self._quotes
        return own.union(inherited_values(self.content, quotes).values()) if quotes else own

    def redacted(self, column: str, kinds: frozenset[SensitiveKind]) -> Any:
        clean = super().redacted(column, kinds)
        return redact_inherited_values(clean, self._quotes, kinds) if column == "content" else clean


class Memory(MemoryText):
    """One thing that is remembered, in its current version. Callers know it by `id`, and indexes by `row`."""

    row = models.BigAutoField(primary_key=True, help_text="Rises in the order written, and is never reused.")
    id = models.UUIDField(default=uuid.uuid4, help_text="Unique within a base, so an import can keep it.")
    base = models.ForeignKey(MemoryBase, models.CASCADE, related_name="memories")
    user_id = models.CharField(max_length=limits.LABEL, null=True)
    agent_id = models.CharField(max_length=limits.LABEL, null=True)
    session_id = models.CharField(max_length=limits.LABEL, null=True)
    app_id = models.CharField(max_length=limits.LABEL, null=True)
    key = models.CharField(max_length=limits.LABEL, null=True)
    strategy = models.ForeignKey(
        "strategies.MemoryStrategy", models.SET_NULL, null=True, related_name="memories"
    )
    state = models.CharField(max_length=16, choices=State, default=State.ACTIVE)
    fingerprint = models.CharField(
        max_length=32, help_text="A digest of the base, the scope and the content."
    )
    facets = models.TextField(default="", help_text="Digests of the tags and metadata, for exact filters.")
    confirmations = models.PositiveIntegerField(default=0, help_text="How many later captures restated it.")
    confirmed_at = models.DateTimeField(
        null=True, help_text="When it was last restated, reworded or restored."
    )
    superseded_by = models.UUIDField(null=True, help_text="The id of the memory that replaced it.")
    outdated_by = models.UUIDField(null=True, help_text="The id of a later memory that may have replaced it.")
    pinned = models.BooleanField(default=False, help_text="It is always in its user's profile.")
    topic = models.CharField(
        max_length=16, null=True, help_text="A keyed digest of its topic in a profile. Null until it is read."
    )
    recall_count = models.PositiveBigIntegerField(default=0, help_text="How often an agent was given it.")
    last_recalled_at = models.DateTimeField(null=True)
    created_at = models.DateTimeField()

    objects = MemoryQuerySet.as_manager()  # type: ignore[misc]

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["id", "base"], name="memory_id_in_base"),
            models.CheckConstraint(condition=Q(shared=False) | Q(user_id=None), name="shared_has_no_user"),
        ]
        indexes = [
            # With `state`, SQLite prefers this to the next, and a user never costs a scan of the base.
            models.Index(fields=["base", "user_id", "state"], name="memory_by_user"),
            models.Index(fields=["base", "state", "expires_at"], name="memory_by_state"),
            models.Index(fields=["base", "fingerprint"], name="memory_by_fingerprint"),
            models.Index(
                fields=["base", "user_id", "state", "expires_at"],
                name="memory_unshared",
                condition=Q(user_id=None, shared=False),
            ),
            models.Index(
                fields=["base", "key", "user_id"], name="memory_by_key", condition=Q(key__isnull=False)
            ),
            models.Index(
                fields=["superseded_by"], name="memory_by_successor", condition=Q(superseded_by__isnull=False)
            ),
            models.Index(
                fields=["outdated_by"], name="memory_outdated", condition=Q(outdated_by__isnull=False)
            ),
        ]

    @property
    def stated_at(self) -> datetime:
        """When it was last known to be true. Of two memories that conflict, the later supersedes the other.

        A time in the future is ignored, since it would outrank whatever is said until then.
        """
        now = timezone.now()
        past = [moment for moment in (self.created_at, self.confirmed_at) if moment and moment <= now]
        return max(past, default=self.updated_at if self.updated_at <= now else _LONG_AGO)

    @property
    def zone(self) -> tzinfo:
        """The offset from UTC that its last message came with, or UTC."""
        return zone_of((self.source.get("messages") or [{}])[-1].get("utc_offset"))

    @staticmethod
    def shared_by_default(source: Mapping[str, Any]) -> bool:
        """Says whether a memory with no user is shared, if it comes from a file with no `shared` field."""
        return source.get("kind") != "capture"

    @property
    def is_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()


class MemoryVersion(MemoryText):
    """A memory as it was before an edit. The newest version is the memory itself."""

    memory = models.ForeignKey(Memory, models.CASCADE, related_name="versions", db_index=False)

    parent = "memory"

    class Meta:
        constraints = [models.UniqueConstraint(fields=["memory", "version"], name="one_row_per_version")]


class Embedding(models.Model):
    """A memory's vectors in one profile. It has two of these while its base is being re-embedded."""

    memory = models.ForeignKey(Memory, models.CASCADE, related_name="embeddings", db_index=False)
    profile = models.CharField(max_length=64)
    windows = models.PositiveSmallIntegerField()
    trusted = models.BooleanField(help_text="False when the profile cannot read the memory's language.")
    vectors = models.BinaryField(help_text="One little-endian float16 row for each window.")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["memory", "profile"], name="one_embedding_per_profile")
        ]
        indexes = [models.Index(fields=["memory"], name="embedding_untrusted", condition=Q(trusted=False))]


class Change(models.Model):
    """Says that a memory was written or deleted, so that every process can bring its index up to date."""

    base = models.ForeignKey(MemoryBase, models.CASCADE, related_name="changes", db_index=False)
    revision = models.BigIntegerField()
    row = models.BigIntegerField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["base", "revision"], name="one_change_per_revision")]


class Erasure(models.Model):
    """Says that text was removed for good. It names people only by digests, and outlives its base."""

    base_id = models.UUIDField(db_index=True)
    subjects = models.JSONField(help_text="The marks that a row must all have, to be one of those erased.")
    users = models.JSONField(null=True, help_text="The marks of the users whose rows went. Null for any.")
    scrubbed = models.BooleanField(default=False, help_text="The database's files were rewritten since.")
    created_at = models.DateTimeField(auto_now_add=True)
    finished_at = models.DateTimeField(null=True, db_index=True)


def has_users(base: MemoryBase) -> bool:
    """Says whether any memory has a user. If so, a request that names none may just have forgotten to."""
    return Memory.objects.filter(base_id=base.id, user_id__gt="").exists()
