"""Agent profiles: the prompts, limits and transfer policy that an agent's sessions follow.

An agent needs no profile. Without one, it gets the defaults of `AgentProfile`.
"""

from datetime import timedelta
from typing import Annotated, Any

import yaml
from django.db import transaction
from django.db.models import F
from pydantic import AfterValidator, Field

from memorybase.accounts import audit
from memorybase.accounts.models import Action
from memorybase.core import limits
from memorybase.core.errors import Invalid, Problem, TooLarge
from memorybase.core.inputs import Input, Label, ScopedInput, Seconds, validate_storable
from memorybase.core.messages import Message
from memorybase.memories import changes
from memorybase.memories.models import MemoryBase
from memorybase.sessions import models
from memorybase.sessions.models import AgentProfile, Interaction, Item, Session, ToolHabit
from strategies.models import Policy

PolicyChoice = Annotated[Policy, Field(strict=False)]
Prompt = Annotated[str, Field(max_length=limits.CONTENT), AfterValidator(validate_storable)]


class ProfileRequest(Input):
    """A field that is left out takes its default."""

    agent_id: Label | None = Field(None, description="If given, it must be the one in the path.")
    system_prompt: Prompt = models.DEFAULT_SYSTEM_PROMPT
    reflection_prompt: Prompt = models.DEFAULT_REFLECTION_PROMPT
    transfer_policy: PolicyChoice | None = Field(
        None, description="facts_only by default. Naming one also lets sessions with no user transfer."
    )
    policy_is_default: bool = Field(
        False, description="As GET gives it. While it is true, facts_only does not count as named."
    )
    ltm_max_results: Annotated[int, Field(ge=0, le=limits.RESULTS)] = models.DEFAULT_LTM_MAX_RESULTS
    stm_window: Annotated[int, Field(ge=1, le=limits.BATCH)] = models.DEFAULT_STM_WINDOW
    idle_timeout: Seconds | None = Field(
        models.DEFAULT_IDLE_TIMEOUT, description="Seconds, or null for never."
    )


def get_agent_profile(base_id: Any, agent_id: str | None) -> AgentProfile:
    """Returns the agent's stored profile, or an unsaved one with the defaults."""
    stored = agent_id and AgentProfile.objects.filter(base_id=base_id, agent_id=agent_id).first()
    return stored or AgentProfile(base_id=base_id, agent_id=agent_id or "")


def explicit_policy(session: Session) -> str | None:
    """Returns the transfer policy that the session or its agent names, or None if neither does."""
    return session.transfer_policy or get_agent_profile(session.base_id, session.agent_id).transfer_policy


@transaction.atomic
def save_profile(base: MemoryBase, agent_id: str, request: ProfileRequest) -> AgentProfile:
    """Creates or replaces a profile. Open sessions follow it at once, but keep their system prompt."""
    if request.agent_id not in (None, agent_id):
        raise Invalid.field("agent_id", Message("Names another agent than the one being saved."))
    fields = request.model_dump(exclude={"agent_id", "policy_is_default"})
    # GET shows the default policy by name. Saving that answer unchanged must not count as naming a policy,
    # since a named policy lets the sessions that have no user share their memories.
    if request.policy_is_default and request.transfer_policy == Policy.FACTS_ONLY:
        fields["transfer_policy"] = None
    profile, _ = changes.lock_base(base).agents.update_or_create(agent_id=agent_id, defaults=fields)
    _reschedule_idle_times(base, agent_id, profile.idle_timeout)
    audit.record(Action.AGENT_UPDATE, base, scopes=[profile])
    return profile


@transaction.atomic
def delete_profile(base: MemoryBase, agent_id: str) -> None:
    """Deletes an agent's profile and its working memory. Its sessions and long-term memories stay."""
    changes.lock_base(base).agents.filter(agent_id=agent_id).delete()
    for model in (Item, Interaction, ToolHabit):
        model.objects.filter(base=base, agent_id=agent_id, session=None).delete()
    _reschedule_idle_times(base, agent_id, models.DEFAULT_IDLE_TIMEOUT)
    audit.record(Action.AGENT_DELETE, base, scopes=[ScopedInput(agent_id=agent_id)])


def _reschedule_idle_times(base: MemoryBase, agent_id: str, idle_timeout: int | None) -> None:
    idle_at = idle_timeout and F("last_activity_at") + timedelta(seconds=idle_timeout)
    base.sessions.filter(agent_id=agent_id, state=Session.State.ACTIVE).update(idle_at=idle_at)


class _AgentFileLoader(yaml.SafeLoader):
    """Tolerates another program's tags, such as `!ENV`. Each becomes an object that no field accepts."""


_AgentFileLoader.add_multi_constructor("!", lambda loader, tag, node: object())


def read_profile_yaml(data: bytes) -> Any:
    """Reads a profile's fields from a YAML file, without validating them.

    The file holds just those fields, or is an agent's whole configuration with a `memory:` section. In that
    case the two prompts may stand beside the section, and everything else is ignored.
    """
    if len(data) > limits.PROFILE_BYTES:
        size = limits.PROFILE_BYTES // limits.KIB
        raise TooLarge(Message("A profile's file may have at most {size} KiB.", size=size))
    try:
        documents = [found for found in yaml.load_all(data, _AgentFileLoader) if found is not None]
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        cause = getattr(error, "problem", None) or Message(
            "it is not UTF-8 or UTF-16 text, is nested too deeply, or has an impossible value"
        )
        if mark := getattr(error, "problem_mark", None):
            cause = Message("{cause} on line {line}", cause=cause, line=mark.line + 1)
        detail = Message("The file is not valid YAML: {cause}.", cause=cause)
        raise Problem(detail, code="invalid_yaml") from None
    if len(documents) > 1:
        raise Problem(Message("The file has several YAML documents. Send one agent's."), code="invalid_yaml")

    document = documents[0] if documents and isinstance(documents[0], dict) else {}
    section = document.get("memory", document)
    # A section whose lines are all commented out reads as null.
    if not document or not isinstance(section, dict | None):
        detail = Message("Must be a section with the profile's fields, such as `stm_window: 20`.")
        raise Invalid.field("memory", detail)
    prompts = {name: document[name] for name in ("system_prompt", "reflection_prompt") if name in document}
    return prompts | (section or {})
