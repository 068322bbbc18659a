"""The tables of capture (the statement index, pending writes, reviews, token usage) and the log of searches.

The app's label is `memories`, so each table's name starts with `memories_`.
"""

import uuid

from django.db import models
from django.utils.translation import gettext_lazy as _

from memorybase.core import limits
from memorybase.memories.models import Memory, MemoryBase
from memorybase.privacy.fields import UserJSONField, UserTextField
from memorybase.privacy.user_text import UserTextModel


class Mark(models.Model):
    """An entry of the statement index: the digest of something that a memory says, or is about."""

    memory = models.ForeignKey(Memory, models.CASCADE, related_name="marks")
    digest = models.BigIntegerField(db_index=True)
    fingerprint = models.CharField(max_length=32, help_text="The memory's, when the mark was made.")
    edition = models.PositiveSmallIntegerField(help_text="Of the rules that made it.")


class SeenMessage(models.Model):
    """Keyed digests of a message that was captured, by which `history.py` knows it when it is sent again."""

    base = models.ForeignKey(MemoryBase, models.CASCADE, related_name="seen_messages", db_index=False)
    user_id = models.CharField(max_length=limits.LABEL, null=True)
    agent_id = models.CharField(max_length=limits.LABEL, null=True)
    app_id = models.CharField(max_length=limits.LABEL, null=True)
    session_id = models.CharField(max_length=limits.LABEL, null=True)
    message = models.CharField(max_length=32)
    chain = models.CharField(max_length=32, help_text="Of the message, and of all before it.")
    is_last = models.BooleanField(default=False, help_text="A capture ended with it.")
    seen_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["base", "chain"], name="one_row_per_chain")]
        indexes = [
            models.Index(fields=["base", "message"], name="seen_by_message"),
            models.Index(fields=["base", "user_id"], name="seen_by_user"),
        ]


class PendingWrite(models.Model):
    """Says that a memory was written directly, and has yet to be compared with the others."""

    memory = models.OneToOneField(Memory, models.CASCADE, related_name="+")


class Decision(models.TextChoices):
    KEEP_BOTH = "keep-both", _("Keep both")
    KEEP_NEW = "keep-new", _("Keep new")
    KEEP_OLD = "keep-old", _("Keep old")


class Review(models.Model):
    """Two memories that may not both be true. A decided one stays, so that the pair is not raised again."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    base = models.ForeignKey(MemoryBase, models.CASCADE, related_name="reviews")
    old = models.ForeignKey(Memory, models.CASCADE, related_name="reviews_as_old")
    new = models.ForeignKey(Memory, models.CASCADE, related_name="reviews_as_new")
    reason = models.CharField(max_length=limits.LABEL)
    decision = models.CharField(max_length=16, choices=Decision, null=True)
    created_at = models.DateTimeField(auto_now_add=True)


class TokenUsage(models.Model):
    """What one capture spent on one strategy, whether it succeeded, failed or was a dry run."""

    JUDGING = "judging"

    base = models.ForeignKey(MemoryBase, models.CASCADE, related_name="token_usage", db_index=False)
    strategy_id = models.UUIDField(null=True, help_text="No foreign key: the figure outlives the strategy.")
    purpose = models.CharField(max_length=32, help_text="The strategy's type, or `judging`.")
    model = models.TextField()
    calls = models.PositiveIntegerField()
    prompt_tokens = models.PositiveBigIntegerField()
    completion_tokens = models.PositiveBigIntegerField()
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        indexes = [models.Index(fields=["base", "created_at"], name="token_usage_by_time")]


class LoggedQuery(UserTextModel):
    """What an agent searched for. `metrics` holds how it went, under the same `retrieval_id`."""

    base = models.ForeignKey(MemoryBase, models.CASCADE, related_name="queries", db_index=False)
    retrieval_id = models.UUIDField()
    user_id = models.CharField(max_length=limits.LABEL, null=True)
    agent_id = models.CharField(max_length=limits.LABEL, null=True)
    all_users = models.BooleanField(null=True)
    best_score = models.FloatField(null=True)
    strategy_id = models.UUIDField(null=True, help_text="That of the best result.")
    miss = models.CharField(max_length=16, null=True, help_text="While it is a miss, its wording's digest.")
    created_at = models.DateTimeField()
    text = UserTextField()
    options = UserJSONField(null=True, help_text="What else it takes to make the search again.")
    returned = models.JSONField(null=True, help_text="The rows of the memories that it returned.")
    message = models.ForeignKey(
        "agent_sessions.SessionMessage",
        models.CASCADE,
        null=True,
        related_name="+",
        db_constraint=False,
        db_index=False,
        help_text="If the text is a copy of a message, it is deleted with that.",
    )

    # A keyword that found an encrypted memory is a piece of it.
    always_encrypted = True

    class Meta:
        indexes = [
            models.Index(fields=["base", "user_id"], name="query_by_user"),
            models.Index(fields=["base", "created_at"], name="query_by_time"),
            models.Index(fields=["retrieval_id"], name="query_by_retrieval"),
            models.Index(
                fields=["message"], name="query_by_message", condition=models.Q(message__isnull=False)
            ),
            models.Index(
                fields=["base", "miss"], name="query_missed", condition=models.Q(miss__isnull=False)
            ),
        ]
