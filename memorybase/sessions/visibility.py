"""Which sessions see the working memory that outlives a session.

Items, past interactions and tool habits are `CrossSessionRow`s. Every session of the same user with the same
agent sees them, and no other. Some are confined to the session that made them.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from django.db.models import Q, QuerySet

from memorybase.core.iterables import batches
from memorybase.memories.models import MemoryBase
from memorybase.memories.quotes import SentenceMatcher
from memorybase.sessions.agents import effective_policy, explicit_policy, get_agent_profile
from memorybase.sessions.models import CrossSessionRow, Interaction, Session, ToolHabit
from strategies.models import Policy

Row = TypeVar("Row", bound=CrossSessionRow)


def owner_fields(session: Session) -> dict[str, Any]:
    """Returns the columns that say whose a `CrossSessionRow` of this session is."""
    return {"base_id": session.base_id, "user_id": session.user_id, "agent_id": session.agent_id}


def visible_rows(model: type[Row], session: Session) -> QuerySet[Row]:
    """Returns the rows of the session's user and agent, except those confined to another session."""
    return model.objects.filter(Q(session=None) | Q(session=session), **owner_fields(session))


def visible_interactions(session: Session) -> QuerySet[Interaction]:
    return visible_rows(Interaction, session)


def policy_keeps_data(session: Session) -> bool:
    """Whether the session's transfer policy lets us keep things that the agent did not ask to save."""
    profile = get_agent_profile(session.base_id, session.agent_id)
    return effective_policy(session, profile) in (Policy.CARRY_ALL, Policy.FACTS_ONLY)


def confining_session(session: Session) -> Session | None:
    """Returns the `session` column for a row learned in this session: None if the row may outlive it.

    A session with no user may be anyone's, so it passes nothing on unless a policy was named.
    """
    if not session.user_id:
        profile = get_agent_profile(session.base_id, session.agent_id)
        if not explicit_policy(session, profile):
            return session
    return None if policy_keeps_data(session) else session


def delete_rows_made_in(session: Session) -> None:
    """Deletes the past interactions and tool habits that quote the session.

    A row that does not name its session counts as this one's if it was made while this one ran.
    """
    meanwhile = Q(made_in=None, created_at__range=(session.created_at, session.last_activity_at))
    for model in (Interaction, ToolHabit):
        model.objects.filter(Q(made_in=session.id) | meanwhile, **owner_fields(session)).delete()


def delete_rows_quoting(
    base: MemoryBase, users: Q, matchers: Mapping[str | None, Callable[[], SentenceMatcher]]
) -> None:
    """Deletes the past interactions and tool habits that repeat a memory which is being deleted.

    `matchers` gives, for each user's id, what recognises the sentences of that user's deleted memories.
    """
    for model, column in ((Interaction, "summary"), (ToolHabit, "params")):
        rows = model.objects.filter(users, base=base).values_list("id", "user_id", column)
        quoting = [pk for pk, user_id, text in rows if matchers[user_id]().occurs_in(str(text))]
        for batch in batches(quoting):
            model.objects.filter(id__in=batch).delete()
