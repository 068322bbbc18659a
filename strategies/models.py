"""The table of strategies, and the choices of what a session leaves behind."""

import uuid

from django.db import models
from django.utils.translation import gettext_lazy as _

DEFAULT_MAX_MEMORIES = 10
DEFAULT_THRESHOLD = 0.1


class RecallConfig(models.Model):
    """The settings that both a base and a strategy have, for the memories that they govern."""

    max_memories = models.PositiveIntegerField(default=DEFAULT_MAX_MEMORIES)
    similarity_threshold = models.FloatField(default=DEFAULT_THRESHOLD)
    retention = models.JSONField(default=dict)

    class Meta:
        abstract = True


class StrategyType(models.TextChoices):
    SUMMARIZATION = "summarization", _("Summarization")
    USER_PREFERENCES = "user-preferences", _("User preferences")
    CUSTOM_PROMPT = "custom-prompt", _("Custom prompt")
    FACTS = "facts", _("Facts")


class Policy(models.TextChoices):
    """What a session leaves in long-term memory when it ends."""

    CARRY_ALL = "carry_all", _("Everything that the base's strategies keep")
    FACTS_ONLY = "facts_only", _("Facts and preferences")
    EXPLICIT_ONLY = "explicit_only", _("Only what the user asked to have remembered")
    NONE = "none", _("Nothing, and the session is emptied")


class MemoryStrategy(RecallConfig):
    """One of a base's rules for what to keep from a conversation."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    base = models.ForeignKey("bases.MemoryBase", models.CASCADE, related_name="strategies")
    type = models.CharField(max_length=32, choices=StrategyType)
    prompt = models.TextField(null=True)
    enabled = models.BooleanField(default=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["created_at"]

    def __str__(self) -> str:
        return self.get_type_display()
