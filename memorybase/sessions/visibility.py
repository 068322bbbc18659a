"""Who may see what outlives a session: the same user with the same agent, and nobody else."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from django.db.models import Q, QuerySet

from memorybase.core.iterables import batches
from memorybase.memories.models import MemoryBase
from memorybase.memories.quotes import SentenceMatcher
from memorybase.sessions.agents import effective_policy, explicit_policy, get_agent_profile
from memorybase.sessions.models import CrossSessionRow, Interaction, Session, ToolHabit
from strategies.models import Policy

K = TypeVar("K", bound=CrossSessionRow)


def owner_fields(session: Session) -> dict[str, Any]:
    return {"base_id": session.base_id, "user_id": session.user_id, "agent_id": session.agent_id}


def visible_rows(kind: type[K], session: Session) -> QuerySet[K]:
    return kind.objects.filter(Q(session=None) | Q(session=session), **owner_fields(session))


def policy_keeps_data(session: Session) -> bool:
    """Whether its policy lets anything be kept unasked."""
    return effective_policy(session, get_agent_profile(session.base_id, session.agent_id)) in (
        Policy.CARRY_ALL,
        Policy.FACTS_ONLY,
    )


def confining_session(session: Session) -> Session | None:
    """The session, if what is learned in it may not outlive it.

    Sessions with no user may be anyone's, so they pass nothing on unless a policy was named.
    """
    trusted = session.user_id or explicit_policy(
        session, get_agent_profile(session.base_id, session.agent_id)
    )
    return None if trusted and policy_keeps_data(session) else session


def delete_rows_made_in(session: Session) -> None:
    """Deletes the past interactions and the suggestions that quote the session.

    One that does not name its session was made in this one if it is from the time that this one ran.
    """
    meanwhile = Q(made_in=None, created_at__range=(session.created_at, session.last_activity_at))
    for kind in (Interaction, ToolHabit):
        kind.objects.filter(Q(made_in=session.id) | meanwhile, **owner_fields(session)).delete()


def delete_rows_quoting(
    base: MemoryBase, users: Q, statements: Mapping[str | None, Callable[[], SentenceMatcher]], **_: Any
) -> None:
    """Deletes the past interactions and the suggestions that repeat a memory which is being deleted."""
    for kind, column in ((Interaction, "summary"), (ToolHabit, "params")):
        rows = kind.objects.filter(users, base=base).values_list("id", "user_id", column)
        quoting = [key for key, user_id, text in rows if statements[user_id]().occurs_in(str(text))]
        for batch in batches(quoting):
            kind.objects.filter(id__in=batch).delete()


def visible_interactions(session: Session) -> QuerySet[Interaction]:
    return visible_rows(Interaction, session)
