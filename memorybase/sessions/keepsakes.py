"""Who may see what outlives a session: the same user with the same agent, and nobody else."""

from typing import Any, TypeVar

from django.db.models import Q, QuerySet

from memorybase.sessions.agents import named_policy, policy_of, profile_of
from memorybase.sessions.models import Keepsake, Session
from strategies.models import Policy

K = TypeVar("K", bound=Keepsake)


def owner(session: Session) -> dict[str, Any]:
    return {"base_id": session.base_id, "user_id": session.user_id, "agent_id": session.agent_id}


def visible(kind: type[K], session: Session) -> QuerySet[K]:
    return kind.objects.filter(Q(session=None) | Q(session=session), **owner(session))


def leaves_traces(session: Session) -> bool:
    """Whether its policy lets anything be kept unasked."""
    return policy_of(session, profile_of(session.base_id, session.agent_id)) in (
        Policy.CARRY_ALL,
        Policy.FACTS_ONLY,
    )


def confinement(session: Session) -> Session | None:
    """The session, if what is learned in it may not outlive it.

    Sessions with no user may be anyone's, so they pass nothing on unless a policy was named.
    """
    trusted = session.user_id or named_policy(session, profile_of(session.base_id, session.agent_id))
    return None if trusted and leaves_traces(session) else session
