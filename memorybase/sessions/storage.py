"""Working memory's key-value store."""

from datetime import timedelta
from typing import Annotated

from django.db.models import Q, QuerySet
from django.utils import timezone
from pydantic import Field

from memorybase.access.caller import one
from memorybase.bases.models import MemoryBase, unexpired
from memorybase.inputs import Input, JsonValue, TimeToLive
from memorybase.privacy.policy import screen
from memorybase.sessions.keepsakes import owner, visible
from memorybase.sessions.models import Item, Lifetime, Session

LifetimeChoice = Annotated[Lifetime, Field(strict=False)]


class ItemRequest(Input):
    value: JsonValue
    ttl: TimeToLive | None = None
    scope: LifetimeChoice = Field(Lifetime.SESSION, description="The item goes when this ends.")


def items_of(session: Session, among: Q | None = None) -> QuerySet[Item]:
    """An item of the session hides the agent's of the same key."""
    items = visible(Item, session).filter(unexpired())
    hidden = items.filter(session=session).values("key")
    return items.exclude(session=None, key__in=hidden).filter(among or Q())


def get_item(session: Session, key: str, among: Q | None = None) -> Item:
    return one(items_of(session, among), "item", key=key)


def put_item(base: MemoryBase, session: Session, key: str, request: ItemRequest) -> Item:
    """The session must be locked, by `changing`."""
    for_agent = request.scope == Lifetime.AGENT
    replaced = visible(Item, session).filter(key=key)
    (replaced if for_agent else replaced.filter(session=session)).delete()
    return Item.objects.create(
        session=None if for_agent else session,
        key=key,
        scope=request.scope,
        value=screen(base.sensitive_data, request.value, "value", key),
        expires_at=timezone.now() + timedelta(seconds=request.ttl) if request.ttl else None,
        **owner(session),
    )


def delete_item(session: Session, key: str) -> None:
    get_item(session, key)
    visible(Item, session).filter(key=key).delete()


def drop_items(session: Session, *scopes: str) -> None:
    visible(Item, session).filter(scope__in=scopes).delete()
