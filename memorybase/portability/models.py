"""What imports keep besides their job: receipts, rejected rows, quotations and pulled ids."""

import json
from typing import Any

from django.db import models

from memorybase.core.messages import Message, from_json, to_json
from memorybase.jobs.models import Job
from memorybase.privacy.fields import UserJSONField, UserTextField
from memorybase.privacy.redaction import redact_except_ids
from memorybase.privacy.sensitivity import SensitiveKind
from memorybase.privacy.user_text import UserTextModel

_MESSAGES_PREFIX = '{"messages": '


class Receipt(models.Model):
    """What one batch of an import added. It holds no text, and is what makes an undo exact."""

    job = models.ForeignKey("jobs.Job", models.CASCADE, related_name="receipts")
    base = models.ForeignKey("bases.MemoryBase", models.CASCADE, related_name="+")
    part = models.CharField(max_length=32)
    rows = models.JSONField(help_text="Pairs of a primary key, and a number that changes when the row does.")


class Rejections(UserTextModel):
    """The rows that one batch of an import rejected.

    Each line is an object with the `row` and its `number`, `position` and `cause`. The lines of the errors
    that a result lists begin with one more member, `messages`, by which a page translates the position and
    the cause. A download leaves it out.
    """

    job = models.ForeignKey("jobs.Job", models.CASCADE, related_name="rejections")
    lines = UserTextField(help_text="JSON Lines, as they are downloaded.")

    parent = "job"
    secondary_fields = ("lines",)
    always_encrypted = True

    @staticmethod
    def as_line(row: dict[str, Any]) -> str:
        """Returns the line to store. A lone surrogate, which no database stores, becomes its JSON escape."""
        messages = {name: row[name] for name in ("position", "cause") if isinstance(row[name], Message)}
        if messages:
            row = {"messages": to_json(messages), **row}
        return json.dumps(row, ensure_ascii=False).encode(errors="backslashreplace").decode() + "\n"

    @staticmethod
    def parse_line(line: str) -> dict[str, Any]:
        """Undoes `as_line`."""
        row: dict[str, Any] = json.loads(line)
        row.update(from_json(row.pop("messages", {})))
        return row

    @staticmethod
    def as_downloaded(line: str) -> str:
        """Returns a stored line without its `messages`."""
        if not line.startswith(_MESSAGES_PREFIX):
            return line
        _, end = json.JSONDecoder().raw_decode(line, len(_MESSAGES_PREFIX))
        return "{" + line[end:].removeprefix(", ")

    def redacted(self, column: str, kinds: frozenset[SensitiveKind]) -> Any:
        rows = (redact_except_ids(self.parse_line(line), kinds) for line in self.lines.split("\n") if line)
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

    # Matches the rows whose pull succeeded and was not undone.
    JOB_STANDS = models.Q(job__state=Job.State.SUCCEEDED, job__undone_by=None)
