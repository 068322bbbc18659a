"""What the audit log tells apart."""

import uuid

from django.contrib.auth.models import AbstractUser
from django.db import models
from django.utils import timezone

from memorybase.core import limits
from memorybase.privacy.sensitivity import Sensitivity


class Interface(models.TextChoices):
    API = "api", "REST API"
    MEM0 = "mem0", "mem0's protocol"
    MCP = "mcp", "MCP"
    DASHBOARD = "dashboard", "Dashboard"
    COMMAND = "command", "Command line"
    JOB = "job", "Job"
    SYSTEM = "system", "Scheduled task"


class Action(models.TextChoices):
    MEMORY_CREATE = "memory.create", "Stored memories"
    MEMORY_UPDATE = "memory.update", "Changed memories"
    MEMORY_DELETE = "memory.delete", "Deleted memories"
    MEMORY_MOVE = "memory.move", "Moved memories"
    REVIEW_DECIDE = "review.decide", "Decided a review"
    FEEDBACK = "memory.feedback", "Rated a memory"
    SEARCH_FEEDBACK = "search.feedback", "Rated a search"
    MISS_DISMISS = "miss.dismiss", "Dismissed misses"
    QUESTION_SAVE = "question.save", "Saved test questions"
    QUESTION_DELETE = "question.delete", "Deleted a test question"
    BULK = "memory.bulk", "Started a change of many memories"
    CAPTURE = "capture", "Started a capture"
    IMPORT = "import", "Started an import"
    UNDO = "import.undo", "Started undoing an import"
    JOB_RETRY = "job.retry", "Retried a job"
    JOB_CANCEL = "job.cancel", "Stopped or dismissed a job"
    SESSION_WRITE = "session.write", "Wrote to a session"
    SESSION_END = "session.end", "Ended a session"
    SESSION_IDLE = "session.idle", "Closed an idle session"
    SESSION_CLEAR = "session.clear", "Cleared working memory"
    SESSION_DELETE = "session.delete", "Deleted a session"
    ERASE = "erase", "Started erasing a user or an agent"
    CLEAR = "clear", "Cleared long-term memory"
    UPKEEP_START = "upkeep.start", "Started upkeep"
    UPKEEP = "upkeep", "Applied retention"
    EXPORT = "export", "Exported"
    BACKUP = "backup", "Made a backup"
    RESTORE = "backup.restore", "Restored a backup"
    BASE_CREATE = "base.create", "Created a base"
    BASE_UPDATE = "base.update", "Changed a base"
    BASE_DELETE = "base.delete", "Deleted a base"
    STRATEGY_CREATE = "strategy.create", "Added a strategy"
    STRATEGY_UPDATE = "strategy.update", "Changed a strategy"
    STRATEGY_DELETE = "strategy.delete", "Deleted a strategy"
    AGENT_UPDATE = "agent.update", "Saved an agent's profile"
    AGENT_DELETE = "agent.delete", "Deleted an agent's profile"
    KEY_CREATE = "key.create", "Made an API key"
    KEY_REVOKE = "key.revoke", "Revoked an API key"
    KEY_ROTATE = "key.rotate", "Rotated the encryption key"
    ACCOUNT_CREATE = "account.create", "Added an account"
    ACCOUNT_UPDATE = "account.update", "Changed an account"
    SIGN_IN = "account.sign_in", "Signed in"
    REFUSED = "refused", "Was refused"
    SEALED_READ = "sealed.read", "Read sealed text"


class ActionCategory(models.TextChoices):
    WRITE = "write", "Writes"
    DELETE = "delete", "Deletes"
    EXPORT = "export", "Exports"
    KEY = "key", "Keys"
    SETTING = "setting", "Settings"
    ACCOUNT = "account", "Accounts"
    REFUSED = "refused", "Refused access"
    READ = "read", "Reads of sealed text"


_NOT_WRITES = {
    ActionCategory.DELETE: [
        *(Action.MEMORY_DELETE, Action.UNDO, Action.SESSION_CLEAR, Action.SESSION_DELETE),
        Action.QUESTION_DELETE,
        *(Action.ERASE, Action.CLEAR, Action.UPKEEP_START, Action.UPKEEP, Action.BASE_DELETE),
    ],
    ActionCategory.EXPORT: [Action.EXPORT, Action.BACKUP],
    ActionCategory.KEY: [Action.KEY_CREATE, Action.KEY_REVOKE, Action.KEY_ROTATE],
    ActionCategory.SETTING: [
        *(Action.BASE_CREATE, Action.BASE_UPDATE, Action.AGENT_UPDATE, Action.AGENT_DELETE),
        *(Action.STRATEGY_CREATE, Action.STRATEGY_UPDATE, Action.STRATEGY_DELETE),
    ],
    ActionCategory.ACCOUNT: [Action.ACCOUNT_CREATE, Action.ACCOUNT_UPDATE, Action.SIGN_IN],
    ActionCategory.REFUSED: [Action.REFUSED],
    ActionCategory.READ: [Action.SEALED_READ],
}
ACTION_CATEGORIES: dict[str, ActionCategory] = dict.fromkeys(Action, ActionCategory.WRITE) | {
    action: category for category, actions in _NOT_WRITES.items() for action in actions
}


class Account(AbstractUser):
    """Someone who signs in to the dashboard. An administrator is a superuser."""


class SetupLink(models.Model):
    """The link that makes the first account."""

    digest = models.CharField(max_length=64, primary_key=True)
    expires_at = models.DateTimeField()


class Permission(models.TextChoices):
    """From the narrowest to the widest: each allows all that those before it do."""

    READ = "read"
    WRITE = "write"
    MANAGE = "manage"


class Layer(models.TextChoices):
    PERSISTENT = "persistent", "Long-term memory"
    CONTEXTUAL = "contextual", "Sessions' messages"
    EPHEMERAL = "ephemeral", "Working memory"


class ApiKey(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    account = models.ForeignKey(Account, models.CASCADE, related_name="keys")
    name = models.CharField(max_length=limits.LABEL)
    digest = models.CharField(max_length=64, unique=True)
    prefix = models.CharField(max_length=16, help_text="The key's first characters, to tell keys apart by.")
    permission = models.CharField(max_length=16, choices=Permission)
    base = models.ForeignKey("bases.MemoryBase", models.CASCADE, null=True, related_name="keys")
    user_id = models.CharField(max_length=limits.LABEL, null=True)
    agent_id = models.CharField(max_length=limits.LABEL, null=True)
    layers = models.JSONField(null=True, help_text="Null for all of them.")
    max_sensitivity = models.CharField(max_length=16, choices=Sensitivity, default=Sensitivity.CONFIDENTIAL)
    expires_at = models.DateTimeField(null=True)
    erased_at = models.DateTimeField(
        null=True, help_text="When it erased its own user. From then on it can only read the receipt."
    )
    created_at = models.DateTimeField(auto_now_add=True)


class AuditEntry(models.Model):
    """It has no foreign key but the account's, since it must outlive what it tells of."""

    id = models.BigAutoField(primary_key=True)
    account = models.ForeignKey(Account, models.CASCADE, null=True, related_name="audit_entries")
    at = models.DateTimeField(default=timezone.now, db_index=True)
    action = models.CharField(max_length=32, choices=Action)
    door = models.CharField(max_length=16, choices=Interface)
    actor = models.CharField(max_length=limits.LABEL, help_text="A key's name, a username or a job's kind.")
    key_id = models.UUIDField(null=True)
    job_id = models.UUIDField(null=True)
    address = models.CharField(max_length=64, null=True)
    base_id = models.UUIDField(null=True, db_index=True)
    session_id = models.CharField(max_length=limits.LABEL, null=True, help_text="An erasure empties it.")
    count = models.PositiveBigIntegerField(default=0)
    detail = models.TextField(default="")
    subjects = models.TextField(default="", help_text="The marks of the users and agents concerned.")
    targets = models.JSONField(default=list)

    class Meta:
        indexes = [
            models.Index(
                fields=["base_id", "at"],
                name="audit_of_deletes",
                condition=models.Q(action=Action.MEMORY_DELETE.value),
            )
        ]
