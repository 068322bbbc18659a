"""Test questions, and the results of running them."""

import uuid

from django.db import models

from memorybase.core import limits
from memorybase.memories.models import MemoryBase
from memorybase.privacy.fields import UserJSONField, UserTextField
from memorybase.privacy.user_text import UserTextModel


class Question(UserTextModel):
    """A test question: a query in a scope, with the memories or the texts that it should bring back."""

    row = models.BigAutoField(primary_key=True)
    id = models.UUIDField(default=uuid.uuid4, help_text="Unique within a base, so an import can keep it.")
    base = models.ForeignKey(MemoryBase, models.CASCADE, related_name="questions", db_index=False)
    user_id = models.CharField(max_length=limits.LABEL, null=True)
    agent_id = models.CharField(max_length=limits.LABEL, null=True)
    all_users = models.BooleanField(default=False)
    memory_ids = models.JSONField(
        default=list, help_text="No foreign keys: a lost memory must fail the test."
    )
    version = models.PositiveIntegerField(default=1, help_text="Rises whenever it asks or expects otherwise.")
    created_at = models.DateTimeField(auto_now_add=True)
    query = UserTextField()
    expected = UserJSONField(default=list, help_text="Texts, each of which some result must contain.")

    # Its query may come from the log, and it may quote pieces of encrypted memories.
    always_encrypted = True

    class Meta:
        constraints = [models.UniqueConstraint(fields=["base", "id"], name="question_id_in_base")]

    @property
    def expectations(self) -> int:
        """How many memories and texts it expects."""
        return len(self.memory_ids) + len(self.expected)


class Evaluation(models.Model):
    """One run of a base's test questions. It holds numbers and ids, and no text of a user's."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    base = models.ForeignKey(MemoryBase, models.CASCADE, related_name="evaluations")
    limit = models.PositiveIntegerField()
    threshold = models.FloatField()
    rerank = models.BooleanField()
    trial = models.BooleanField(help_text="Its limit or threshold was given, in place of the base's.")
    embedding = models.CharField(max_length=64)
    questions = models.PositiveIntegerField()
    unanswered = models.PositiveIntegerField(
        help_text="Questions that expect nothing yet, and were left out."
    )
    degraded = models.PositiveIntegerField(help_text="Questions that a hosted base's local copy answered.")
    recall = models.FloatField()
    mrr = models.FloatField()
    mean_results = models.FloatField()
    alternatives = models.JSONField(help_text="The same figures at other limits and thresholds.")
    outcomes = models.JSONField(help_text="How each question did, with the version that was asked.")
    created_at = models.DateTimeField(auto_now_add=True)
