import json
from typing import Any

from django.db import models

from memorybase.jobs.models import Job
from memorybase.privacy.fields import UserJSONField, UserTextField
from memorybase.privacy.redaction import redact_except_ids
from memorybase.privacy.sensitivity import SensitiveKind
from memorybase.privacy.user_text import UserTextModel


class Receipt(models.Model):
    """What one batch of an import added. It holds no text, and is what makes an undo exact."""

    job = models.ForeignKey("jobs.Job", models.CASCADE, related_name="receipts")
    base = models.ForeignKey("bases.MemoryBase", models.CASCADE, related_name="+")
    part = models.CharField(max_length=32)
    rows = models.JSONField(help_text="Pairs of a primary key, and a number that changes when the row does.")


class Rejections(UserTextModel):
    """The rows that one batch of an import rejected."""

    job = models.ForeignKey("jobs.Job", models.CASCADE, related_name="rejections")
    lines = UserTextField(help_text="JSON Lines, as they are downloaded.")

    parent = "job"
    secondary_fields = ("lines",)
    always_encrypted = True

    @staticmethod
    def as_line(row: object) -> str:
        """A lone surrogate, which no database stores, becomes its JSON escape."""
        return json.dumps(row, ensure_ascii=False).encode(errors="backslashreplace").decode() + "\n"

    def redacted(self, column: str, kinds: frozenset[SensitiveKind]) -> Any:
        rows = (redact_except_ids(json.loads(line), kinds) for line in self.lines.split("\n") if line)
        return "".join(map(self.as_line, rows))


class Excerpt(UserTextModel):
    """Something that an import or a dry run has to say, and that may quote its file."""

    class Role(models.TextChoices):
        ROW = "row"
        WARNING = "warning"
        FAILURE = "failure"

    job = models.ForeignKey("jobs.Job", models.CASCADE, related_name="excerpts")
    role = models.CharField(max_length=16, choices=Role)
    value = UserJSONField()
    originals = models.JSONField(
        default=list, help_text="The row and the fingerprint of each memory that has the same text."
    )

    parent = "job"
    secondary_fields = ("value",)
    always_encrypted = True

    def redacted(self, column: str, kinds: frozenset[SensitiveKind]) -> Any:
        return redact_except_ids(self.value, kinds)


class Pulled(models.Model):
    """A memory that came from a mem0 project. Once it is deleted here, no later pull brings it back."""

    base = models.ForeignKey("bases.MemoryBase", models.CASCADE, related_name="+")
    job = models.ForeignKey("jobs.Job", models.SET_NULL, null=True, related_name="+")
    memory_id = models.UUIDField(db_index=True)

    JOB_STANDS = models.Q(job__state=Job.State.SUCCEEDED, job__undone_by=None)
