"""What mem0's API stores that the rest of Memorybase has no place for."""

import uuid

from django.db import models

from memorybase.core import limits
from memorybase.jobs.models import Job
from memorybase.memories.models import Memory, MemoryBase
from memorybase.privacy.fields import UserTextField
from memorybase.privacy.user_text import UserTextModel


class Project(models.Model):
    """The custom instructions of a base. To mem0's clients, a base is a project."""

    base = models.OneToOneField(MemoryBase, models.CASCADE, related_name="+")
    custom_instructions = models.TextField(null=True)
    agent_custom_instructions = models.TextField(null=True)

    @classmethod
    def for_base(cls, base: MemoryBase) -> "Project":
        """Returns the base's project, or an unsaved one if it was never given instructions."""
        return cls.objects.filter(base=base).first() or cls()


class Event(models.Model):
    """An add or a bulk deletion, whose status a client can ask for.

    It holds ids and no text, so it shows nothing of a memory that was deleted.
    """

    class Kind(models.TextChoices):
        ADD = "ADD"
        DELETE_ALL = "DELETE_ALL"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, help_text="Its job's id, if it has a job.")
    base = models.ForeignKey(MemoryBase, models.CASCADE, related_name="events", db_index=False)
    kind = models.CharField(max_length=16, choices=Kind)
    job = models.OneToOneField(Job, models.CASCADE, null=True, related_name="event")
    user_id = models.CharField(max_length=limits.LABEL, null=True)
    agent_id = models.CharField(max_length=limits.LABEL, null=True)
    app_id = models.CharField(max_length=limits.LABEL, null=True)
    session_id = models.CharField(max_length=limits.LABEL, null=True)
    outcomes = models.JSONField(default=list, help_text="Without a job: each memory's id, and its fate.")
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        indexes = [
            models.Index(fields=["base", "created_at"], name="event_by_time"),
            models.Index(fields=["base", "user_id"], name="event_by_user"),
            models.Index(fields=["created_at"], name="event_without_job", condition=models.Q(job=None)),
        ]


class Feedback(UserTextModel):
    """The latest rating that a client gave a memory."""

    class Rating(models.TextChoices):
        POSITIVE = "POSITIVE"
        NEGATIVE = "NEGATIVE"
        VERY_NEGATIVE = "VERY_NEGATIVE"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    memory = models.OneToOneField(Memory, models.CASCADE, related_name="mem0_feedback")
    rating = models.CharField(max_length=16, choices=Rating, null=True)
    reason = UserTextField(default="")
    updated_at = models.DateTimeField(auto_now=True)

    parent = "memory"
