"""The table of jobs."""

import uuid
from typing import Any

from django.conf import settings
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from memorybase.core import limits
from memorybase.privacy.fields import UserJSONField
from memorybase.privacy.redaction import redact_except_ids
from memorybase.privacy.sensitivity import SensitiveKind
from memorybase.privacy.user_text import UserTextModel


class Job(UserTextModel):
    """A piece of background work: its input, its progress and its outcome.

    `error` is a `Problem`'s body. Messages in it, or in `result`, are still translatable when read back.
    """

    class State(models.TextChoices):
        QUEUED = "queued", _("Queued")
        RUNNING = "running", _("Running")
        SUCCEEDED = "succeeded", _("Succeeded")
        FAILED = "failed", _("Failed")
        CANCELLED = "cancelled", _("Cancelled")

    OPEN = (State.QUEUED, State.RUNNING)

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    account = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="jobs")
    base = models.ForeignKey("bases.MemoryBase", models.CASCADE, null=True, related_name="jobs")
    key_id = models.UUIDField(null=True, help_text="Of the key that started it. Keys take turns.")
    user_id = models.CharField(max_length=limits.LABEL, null=True)
    agent_id = models.CharField(max_length=limits.LABEL, null=True)
    kind = models.CharField(max_length=32)
    dry_run = models.BooleanField(default=False)
    state = models.CharField(max_length=16, choices=State, default=State.QUEUED, db_index=True)
    done = models.PositiveBigIntegerField(default=0)
    total = models.PositiveBigIntegerField(default=0)
    attempts = models.PositiveSmallIntegerField(default=0)
    claim = models.UUIDField(null=True, help_text="Known only to the worker that may write for this job.")
    seen_at = models.DateTimeField(default=timezone.now, help_text="When it was last sent, or heard from.")
    created_at = models.DateTimeField(auto_now_add=True)
    finished_at = models.DateTimeField(null=True)
    undone_by = models.ForeignKey("self", models.SET_NULL, null=True, related_name="+")
    error = UserJSONField(null=True)
    checkpoint = UserJSONField(null=True, help_text="Where the next attempt resumes.")
    result = UserJSONField(null=True)
    payload = UserJSONField(default=dict, help_text="The input, kept until the job succeeds.")

    secondary_fields = ("error", "checkpoint", "payload")
    always_encrypted = True

    class Meta:
        indexes = [
            models.Index(fields=["account", "created_at"], name="job_by_account"),
            models.Index(fields=["base", "kind"], name="job_by_kind"),
            models.Index(
                fields=["state", "account", "key_id", "kind", "base", "created_at"], name="job_by_turn"
            ),
        ]

    @property
    def is_open(self) -> bool:
        return self.state in self.OPEN

    @property
    def owner(self) -> uuid.UUID | int:
        """Whom the job counts against when jobs take turns: its key, or its account if no key started it."""
        return self.key_id or self.account_id

    def redacted(self, column: str, kinds: frozenset[SensitiveKind]) -> Any:
        return redact_except_ids(getattr(self, column), kinds, instructions=True)
