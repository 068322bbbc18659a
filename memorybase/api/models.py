"""The stored answers that make a POST safe to repeat. See `idempotency`."""

from typing import Any

from django.db import models

from memorybase.privacy.fields import UserJSONField
from memorybase.privacy.redaction import redact_except_ids
from memorybase.privacy.sensitivity import SensitiveKind
from memorybase.privacy.user_text import UserTextModel


class Reply(UserTextModel):
    """The answer to a POST that had an Idempotency-Key."""

    key = models.ForeignKey("access.ApiKey", models.CASCADE, db_index=False)
    name = models.CharField(max_length=64, help_text="A digest of the Idempotency-Key.")
    request = models.CharField(max_length=64, help_text="A digest of the path and the body.")
    base = models.ForeignKey("bases.MemoryBase", models.CASCADE, null=True)
    job = models.ForeignKey("jobs.Job", models.SET_NULL, null=True)
    status = models.PositiveSmallIntegerField(null=True)
    created_at = models.DateTimeField(auto_now_add=True, db_index=True)
    subjects = models.TextField(null=True, help_text="The marks of whom it concerned. Null if not known.")
    quotes = models.JSONField(default=dict, help_text="References to the rows whose text is in the body.")
    body = UserJSONField(null=True, help_text="With neither this nor a job, what it told of was erased.")

    always_encrypted = True
    user_id = agent_id = None

    class Meta:
        constraints = [models.UniqueConstraint(fields=["key", "name"], name="one_reply_per_name")]

    def redacted(self, column: str, kinds: frozenset[SensitiveKind]) -> Any:
        return redact_except_ids(self.body, kinds, instructions=True)
