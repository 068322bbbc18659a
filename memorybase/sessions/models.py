"""Sessions, their messages and working memory, and the agent profiles that they follow."""

from datetime import datetime
from typing import Any

from django.db import models
from django.db.models import Q
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

from memorybase.core import limits
from memorybase.core.days import zone_of
from memorybase.memories.models import unexpired_q
from memorybase.privacy.fields import UserJSONField, UserTextField
from memorybase.privacy.sensitivity import SensitiveKind
from memorybase.privacy.user_text import UserTextModel, secrets_field
from memorybase.sessions.providers import mark_altered
from strategies.models import Policy


# How long a part of working memory lasts: until its task ends, its session ends, or its agent goes.
class Lifetime(models.TextChoices):
    TASK = "task"
    SESSION = "session"
    AGENT = "agent"


DEFAULT_SYSTEM_PROMPT = "You are a helpful assistant."
DEFAULT_REFLECTION_PROMPT = (
    "Look back at the task and the actions below. Say what worked, what did not, and what to do next."
)
DEFAULT_LTM_MAX_RESULTS = 30
DEFAULT_STM_WINDOW = 50
DEFAULT_IDLE_TIMEOUT = 1800
DEFAULT_PRIORITY = 0.5
_MADE_IN = "The id of the session whose words it quotes. It is deleted with that session."


class AgentProfile(UserTextModel):
    """The settings of one agent in one base."""

    base = models.ForeignKey("bases.MemoryBase", models.CASCADE, related_name="agents", db_index=False)
    agent_id = models.CharField(max_length=limits.LABEL)
    system_prompt = UserTextField(default=DEFAULT_SYSTEM_PROMPT)
    reflection_prompt = UserTextField(default=DEFAULT_REFLECTION_PROMPT)
    transfer_policy = models.CharField(
        max_length=16, choices=Policy, null=True, help_text="Null if none is named."
    )
    ltm_max_results = models.PositiveIntegerField(default=DEFAULT_LTM_MAX_RESULTS)
    stm_window = models.PositiveIntegerField(default=DEFAULT_STM_WINDOW)
    idle_timeout = models.PositiveIntegerField(null=True, default=DEFAULT_IDLE_TIMEOUT)

    unscreened_fields = ("system_prompt", "reflection_prompt")
    user_id = None

    class Meta:
        constraints = [models.UniqueConstraint(fields=["base", "agent_id"], name="one_profile_per_agent")]


class Session(UserTextModel):
    """One conversation between a user and an agent. `working` holds its working state.

    An idle session becomes active again at the next write. An ended one takes no more writes.
    """

    class State(models.TextChoices):
        ACTIVE = "active", pgettext_lazy("session", "Active")
        IDLE = "idle", _("Idle")
        ENDED = "ended", _("Ended")

    row = models.BigAutoField(primary_key=True)
    id = models.CharField(max_length=limits.LABEL)
    base = models.ForeignKey("bases.MemoryBase", models.CASCADE, related_name="sessions")
    user_id = models.CharField(max_length=limits.LABEL, null=True)
    agent_id = models.CharField(max_length=limits.LABEL, null=True)
    state = models.CharField(max_length=16, choices=State, default=State.ACTIVE)
    transfer_policy = models.CharField(
        max_length=16, choices=Policy, null=True, help_text="Null for the agent's."
    )
    may_transfer = models.BooleanField(
        default=True, help_text="False once a key without that layer wrote to it."
    )
    last_number = models.PositiveIntegerField(default=0, help_text="Of the newest message.")
    transferred = models.PositiveIntegerField(
        default=0, help_text="The number of the last message distilled."
    )
    transfer_job = models.ForeignKey("jobs.Job", models.SET_NULL, null=True, related_name="+")
    message_count = models.PositiveIntegerField(default=0)
    turn_count = models.PositiveIntegerField(default=0, help_text="The user's messages.")
    size = models.PositiveBigIntegerField(default=0, help_text="Of the messages, in bytes.")
    steps = models.PositiveIntegerField(default=0, help_text="Tools used for the current task.")
    primed = models.BooleanField(
        default=False, help_text="Its first look-up has counted toward the recall rate."
    )
    created_at = models.DateTimeField(auto_now_add=True)
    last_activity_at = models.DateTimeField()
    idle_at = models.DateTimeField(null=True, help_text="When it goes idle, unless something happens first.")
    secret_digests = models.JSONField(default=dict, help_text="Of the secrets that were redacted from it.")
    cleared_at = models.DateTimeField(null=True, help_text="When its working state was last cleared.")
    system_prompt = UserTextField()
    working = UserJSONField(default=dict)

    secondary_fields = unscreened_fields = ("system_prompt",)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["base", "id"], name="session_id_in_base")]
        indexes = [
            models.Index(fields=["base", "user_id"], name="session_by_user"),
            models.Index(fields=["idle_at"], name="session_going_idle", condition=Q(idle_at__isnull=False)),
        ]

    @property
    def owner_fields(self) -> dict[str, Any]:
        """The columns that say whose a row made in this session is."""
        return {"base_id": self.base_id, "user_id": self.user_id, "agent_id": self.agent_id}

    @property
    def parent_session_id(self) -> str:
        return self.id

    @classmethod
    def intact_since(cls, moment: datetime) -> Q:
        return Q(cleared_at=None) | Q(cleared_at__lt=moment)


class SessionMessage(UserTextModel):
    session = models.ForeignKey(Session, models.CASCADE, related_name="messages", db_index=False)
    number = models.PositiveIntegerField(help_text="Its place in the session, from 1.")
    role = models.CharField(max_length=16)
    name = models.CharField(max_length=limits.LABEL, null=True)
    tool_call_id = models.CharField(max_length=limits.LABEL, null=True)
    ok = models.BooleanField(default=True, help_text="False for the result of a tool that failed.")
    priority = models.FloatField(default=DEFAULT_PRIORITY)
    facets = models.TextField(default="", help_text="Digests of the context, for exact filters.")
    expires_at = models.DateTimeField(null=True)
    created_at = models.DateTimeField()
    utc_offset = models.SmallIntegerField(default=0, help_text="That `created_at` came with, in minutes.")
    context = UserJSONField(default=dict)
    content = UserTextField()
    parts = UserJSONField(null=True, help_text="The content as it came, if it had more than text.")
    tool_calls = UserJSONField(default=list)
    secrets = secrets_field()
    forgotten = models.JSONField(
        default=list, help_text="The places of the sentences that are not to be transferred."
    )
    reasoning = UserJSONField(null=True, help_text="The model's reasoning, by its provider's field names.")

    parent = "session"

    class Meta:
        constraints = [models.UniqueConstraint(fields=["session", "number"], name="one_message_per_number")]

    @classmethod
    def intact_since(cls, moment: datetime) -> Q:
        return unexpired_q()

    @property
    def said_at(self) -> datetime:
        """Its time on the speaker's clock."""
        return self.created_at.astimezone(zone_of(self.utc_offset))

    @property
    def is_users_turn(self) -> bool:
        """Whether the user spoke. A user message that holds only Anthropic's tool results does not count."""
        only_results = self.parts and all(part["type"] == "tool_result" for part in self.parts)
        return self.role == "user" and not only_results

    def parts_of_type(self, kind: str) -> list[dict[str, Any]]:
        return [part for part in self.parts or [] if part["type"] == kind]

    def redacted(self, column: str, kinds: frozenset[SensitiveKind]) -> Any:
        return mark_altered(getattr(self, column), super().redacted(column, kinds))


class MessageEmbedding(models.Model):
    """The vectors of a message. The columns mean the same as those of a memory's `Embedding`."""

    message = models.OneToOneField(SessionMessage, models.CASCADE, primary_key=True, related_name="embedding")
    profile = models.CharField(max_length=64)
    windows = models.PositiveSmallIntegerField()
    trusted = models.BooleanField()
    vectors = models.BinaryField()


class Action(UserTextModel):
    """One use of a tool, with its parameters and result, for the agent to reflect on."""

    session = models.ForeignKey(Session, models.CASCADE, related_name="actions")
    tool = models.CharField(max_length=limits.LABEL)
    ok = models.BooleanField()
    created_at = models.DateTimeField(auto_now_add=True)
    params = UserJSONField(default=dict)
    result = UserJSONField(null=True)

    parent = "session"


class CrossSessionRow(UserTextModel):
    """A row that belongs to one user and agent, and that all of their sessions see.

    If `session` is set, only that session sees it, and it is deleted with it. See `working_memory.py`.
    """

    base = models.ForeignKey("bases.MemoryBase", models.CASCADE, related_name="+", db_index=False)
    user_id = models.CharField(max_length=limits.LABEL, null=True)
    agent_id = models.CharField(max_length=limits.LABEL, null=True)
    session = models.ForeignKey(Session, models.CASCADE, null=True, related_name="+")
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        abstract = True
        indexes = [models.Index(fields=["base", "user_id", "agent_id"], name="%(class)s_by_owner")]

    @property
    def parent_session_id(self) -> str | None:
        return self.session.id if self.session else None


class Item(CrossSessionRow):
    """A value in working memory's key-value store."""

    key = models.CharField(max_length=limits.LABEL)
    scope = models.CharField(max_length=16, choices=Lifetime)
    expires_at = models.DateTimeField(null=True)
    value = UserJSONField(null=True)

    def name_of(self, column: str) -> str:
        return self.key

    @classmethod
    def intact_since(cls, moment: datetime) -> Q:
        return unexpired_q()


class Interaction(CrossSessionRow):
    """A one-line summary of a finished task that took several steps."""

    made_in = models.CharField(max_length=limits.LABEL, null=True, help_text=_MADE_IN)
    summary = UserTextField()


class ToolHabit(CrossSessionRow):
    """The parameters that last worked with a tool, which are suggested for its next use."""

    tool = models.CharField(max_length=limits.LABEL)
    made_in = models.CharField(max_length=limits.LABEL, null=True, help_text=_MADE_IN)
    params = UserJSONField()
