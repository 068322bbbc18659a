"""The embedding profiles that an operator added, and the index of large scopes."""

import uuid
from pathlib import Path

from django.conf import settings
from django.db import models

from memorybase.core import limits
from memorybase.search.fields import DigestsField, HalfVectorField


class OperatorProfile(models.Model):
    """An embedding profile that the operator added. Its model never changes: only its calibration does."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    name = models.CharField(max_length=64, unique=True)
    description = models.TextField(default="")
    embedder = models.CharField(
        max_length=64, null=True, help_text="A provider of mem0's; null for a folder."
    )
    config = models.JSONField(default=dict, help_text="The provider's options.")
    api_key_variable = models.CharField(max_length=255, null=True)
    query_prefix = models.TextField(default="")
    passage_prefix = models.TextField(default="")
    english_only = models.BooleanField(default=False)
    witness = models.BinaryField(
        help_text="A fixed text's float32 vector, which shows if the model was swapped."
    )
    calibration = models.JSONField(default=dict)
    calibrated = models.BooleanField(default=False)

    class Meta:
        ordering = ["name"]

    @property
    def folder(self) -> Path:
        return Path(settings.DATA_DIR) / "profiles" / self.id.hex


class LargeScope(models.Model):
    """Records that a part of a base, such as one user's memories, overflowed a process's index cache.

    From then on the part is searched through its `IndexedWindow` rows. `mark` is a digest of the user's id,
    or "everyone" or "shared".
    """

    is_derived = True

    base = models.ForeignKey("bases.MemoryBase", models.CASCADE, related_name="+", db_index=False)
    profile = models.CharField(max_length=64)
    mark = models.CharField(max_length=32, null=True, help_text="Whose they are. Null once it is retired.")
    cache_bytes = models.BigIntegerField(help_text="The largest cache that they overflowed.")
    fitting = models.BigIntegerField(help_text="About how many of them that cache would hold.")
    revision = models.BigIntegerField(help_text="The index has the base's changes up to this one.")
    built_to = models.BigIntegerField(null=True, default=0, help_text="The last row read. Null once all are.")
    job_id = models.UUIDField(null=True, help_text="The job that was last started for it.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["base", "profile", "mark"], name="one_large_scope")]


class IndexedWindow(models.Model):
    """One window of a memory in a large scope, with its vector and the digests of its keywords, but no text.

    The database itself deletes it with its scope or its embedding. The migration makes those constraints, and
    the indexes, on PostgreSQL alone.
    """

    is_derived = True

    scope = models.ForeignKey(
        LargeScope, models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False
    )
    embedding = models.ForeignKey(
        "bases.Embedding", models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False
    )
    row = models.BigIntegerField(help_text="The memory's.")
    thread = models.BigIntegerField(null=True, help_text="A turn's user and session, as a keyed digest.")
    lot = models.FloatField(help_text="Drawn from 0 to 1, so that the lowest lots are a fair sample.")
    created_at = models.FloatField(help_text="The memory's, in seconds, as is the next.")
    expires_at = models.FloatField()
    length = models.PositiveIntegerField(help_text="How many keywords it has.")
    is_first = models.BooleanField(help_text="It stands for its memory.")
    agent_id = models.CharField(max_length=limits.LABEL, null=True)
    terms = DigestsField(help_text="Its keywords, as keyed digests.")
    vector = HalfVectorField(null=True, help_text="Null if the profile cannot read the memory.")
