import uuid

from django.db import models

DEFAULT_MAX_MEMORIES = 10
DEFAULT_THRESHOLD = 0.1


class RecallConfig(models.Model):
    """What a base and a strategy both set for the memories that they govern."""

    max_memories = models.PositiveIntegerField(default=DEFAULT_MAX_MEMORIES)
    similarity_threshold = models.FloatField(default=DEFAULT_THRESHOLD)
    retention = models.JSONField(default=dict)

    class Meta:
        abstract = True


class StrategyType(models.TextChoices):
    SUMMARIZATION = "summarization", "Summarization"
    USER_PREFERENCES = "user-preferences", "User preferences"
    CUSTOM_PROMPT = "custom-prompt", "Custom prompt"
    FACTS = "facts", "Facts"


class Policy(models.TextChoices):
    """What a session leaves in long-term memory when it ends."""

    CARRY_ALL = "carry_all", "Everything that the base's strategies keep"
    FACTS_ONLY = "facts_only", "Facts and preferences"
    EXPLICIT_ONLY = "explicit_only", "Only what the user asked to have remembered"
    NONE = "none", "Nothing, and the session is emptied"


class MemoryStrategy(RecallConfig):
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
