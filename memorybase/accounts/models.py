"""The tables of accounts, API keys and the audit log, and the choices of their columns."""

import uuid

from django.contrib.auth.models import AbstractUser
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from memorybase.core import limits
from memorybase.privacy.sensitivity import Sensitivity


class Account(AbstractUser):
    """Someone who signs in to the dashboard. An administrator is a superuser."""


class SetupLink(models.Model):
    """The link that makes the first account."""

    digest = models.CharField(max_length=64, primary_key=True)
    expires_at = models.DateTimeField()


class Permission(models.TextChoices):
    """From the narrowest to the widest: each allows all that those before it do."""

    READ = "read", _("Read")
    WRITE = "write", _("Write")
    MANAGE = "manage", _("Manage")


class Layer(models.TextChoices):
    PERSISTENT = "persistent", _("Long-term memory")
    CONTEXTUAL = "contextual", _("Sessions' messages")
    EPHEMERAL = "ephemeral", _("Working memory")


class ApiKey(models.Model):
    """An API key, and the bounds on what it may do. A null bound means no limit."""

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


class Interface(models.TextChoices):
    API = "api", "REST API"
    MEM0 = "mem0", _("mem0's protocol")
    MCP = "mcp", "MCP"
    DASHBOARD = "dashboard", _("Dashboard")
    COMMAND = "command", _("Command line")
    JOB = "job", _("Job")
    SYSTEM = "system", _("Scheduled task")


class Action(models.TextChoices):
    MEMORY_CREATE = "memory.create", _("Stored memories")
    MEMORY_UPDATE = "memory.update", _("Changed memories")
    MEMORY_DELETE = "memory.delete", _("Deleted memories")
    MEMORY_MOVE = "memory.move", _("Moved memories")
    REVIEW_DECIDE = "review.decide", _("Decided a review")
    FEEDBACK = "memory.feedback", _("Rated a memory")
    SEARCH_FEEDBACK = "search.feedback", _("Rated a search")
    MISS_DISMISS = "miss.dismiss", _("Dismissed misses")
    QUESTION_SAVE = "question.save", _("Saved test questions")
    QUESTION_DELETE = "question.delete", _("Deleted a test question")
    BULK = "memory.bulk", _("Started a change of many memories")
    CAPTURE = "capture", _("Started a capture")
    IMPORT = "import", _("Started an import")
    UNDO = "import.undo", _("Started undoing an import")
    JOB_RETRY = "job.retry", _("Retried a job")
    JOB_CANCEL = "job.cancel", _("Stopped or dismissed a job")
    SESSION_WRITE = "session.write", _("Wrote to a session")
    SESSION_END = "session.end", _("Ended a session")
    SESSION_IDLE = "session.idle", _("Closed an idle session")
    SESSION_CLEAR = "session.clear", _("Cleared working memory")
    SESSION_DELETE = "session.delete", _("Deleted a session")
    ERASE = "erase", _("Started erasing a user or an agent")
    CLEAR = "clear", _("Cleared long-term memory")
    UPKEEP_START = "upkeep.start", _("Started upkeep")
    UPKEEP = "upkeep", _("Applied retention")
    EXPORT = "export", _("Exported")
    BACKUP = "backup", _("Made a backup")
    RESTORE = "backup.restore", _("Restored a backup")
    BASE_CREATE = "base.create", _("Created a base")
    BASE_UPDATE = "base.update", _("Changed a base")
    BASE_DELETE = "base.delete", _("Deleted a base")
    STRATEGY_CREATE = "strategy.create", _("Added a strategy")
    STRATEGY_UPDATE = "strategy.update", _("Changed a strategy")
    STRATEGY_DELETE = "strategy.delete", _("Deleted a strategy")
    AGENT_UPDATE = "agent.update", _("Saved an agent's profile")
    AGENT_DELETE = "agent.delete", _("Deleted an agent's profile")
    KEY_CREATE = "key.create", _("Made an API key")
    KEY_REVOKE = "key.revoke", _("Revoked an API key")
    KEY_ROTATE = "key.rotate", _("Rotated the encryption key")
    ACCOUNT_CREATE = "account.create", _("Added an account")
    ACCOUNT_UPDATE = "account.update", _("Changed an account")
    SIGN_IN = "account.sign_in", _("Signed in")
    REFUSED = "refused", _("Was refused")
    SEALED_READ = "sealed.read", _("Read encrypted text")


class ActionCategory(models.TextChoices):
    WRITE = "write", _("Writes")
    DELETE = "delete", _("Deletes")
    EXPORT = "export", _("Exports")
    KEY = "key", _("Keys")
    SETTING = "setting", _("Settings")
    ACCOUNT = "account", _("Accounts")
    REFUSED = "refused", _("Refused access")
    READ = "read", _("Reads of encrypted text")


_ACTIONS_BY_CATEGORY = {
    ActionCategory.DELETE: [
        Action.MEMORY_DELETE,
        Action.UNDO,
        Action.SESSION_CLEAR,
        Action.SESSION_DELETE,
        Action.QUESTION_DELETE,
        Action.ERASE,
        Action.CLEAR,
        Action.UPKEEP_START,
        Action.UPKEEP,
        Action.BASE_DELETE,
    ],
    ActionCategory.EXPORT: [Action.EXPORT, Action.BACKUP],
    ActionCategory.KEY: [Action.KEY_CREATE, Action.KEY_REVOKE, Action.KEY_ROTATE],
    ActionCategory.SETTING: [
        Action.BASE_CREATE,
        Action.BASE_UPDATE,
        Action.AGENT_UPDATE,
        Action.AGENT_DELETE,
        Action.STRATEGY_CREATE,
        Action.STRATEGY_UPDATE,
        Action.STRATEGY_DELETE,
    ],
    ActionCategory.ACCOUNT: [Action.ACCOUNT_CREATE, Action.ACCOUNT_UPDATE, Action.SIGN_IN],
    ActionCategory.REFUSED: [Action.REFUSED],
    ActionCategory.READ: [Action.SEALED_READ],
}
# Each action's category. One that is not listed above is a write.
ACTION_CATEGORIES: dict[str, ActionCategory] = dict.fromkeys(Action, ActionCategory.WRITE) | {
    action: category for category, actions in _ACTIONS_BY_CATEGORY.items() for action in actions
}


class AuditEntry(models.Model):
    """One entry of the audit log. Its only foreign key is the account, since it must outlive its subject."""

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
