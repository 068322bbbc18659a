"""The sample base of `serve --demo`, and an agent that really searches it."""

import itertools
import logging
import threading
import uuid
from collections.abc import Iterator

from django.conf import settings
from django.db import DatabaseError, transaction

from memorybase.access.accounts import DEMO_OWNER
from memorybase.access.caller import Caller
from memorybase.access.models import Account
from memorybase.bases.models import MemoryBase
from memorybase.errors import Problem
from memorybase.jobs.run import stopping
from memorybase.memories.bases import BaseRequest, create_base
from memorybase.memories.remember import remember
from memorybase.memories.search import SearchRequest, recall
from memorybase.site import samples

logger = logging.getLogger(__name__)

_FIRST_SEARCHES = 12
_PAUSE_SECONDS = 20


def start() -> None:
    base_id = _add_once()
    searches = itertools.cycle(samples.SEARCHES)
    for request in itertools.islice(searches, _FIRST_SEARCHES):
        _search(base_id, request)
    threading.Thread(target=_keep_searching, args=[base_id, searches], name="demo", daemon=True).start()


def _owner() -> Account:
    administrator = Account.objects.filter(is_superuser=True, is_active=True).order_by("id").first()
    stand_in = Account.objects.filter(username=DEMO_OWNER)
    return administrator or stand_in.first() or Account.objects.create_user(DEMO_OWNER)


def _add_once() -> uuid.UUID:
    """The sample's id is kept in a file, so that one that was renamed or deleted is not added again."""
    record = settings.DATA_DIR / "demo_base"
    if not record.exists():
        # Nothing is being served yet, so it is worth holding the write lock to never leave half a sample.
        with transaction.atomic():
            base = create_base(_owner().id, BaseRequest(name=samples.NAME, description=samples.DESCRIPTION))
            remember(base, samples.MEMORIES, source="demo")
        draft = record.with_suffix(".part")
        draft.write_text(str(base.id))
        draft.replace(record)
    return uuid.UUID(record.read_text())


def _search(base_id: uuid.UUID, request: SearchRequest) -> None:
    try:
        if base := MemoryBase.objects.filter(id=base_id, status=MemoryBase.Status.ACTIVE).first():
            recall(Caller(base.account_id), base, request)
    except (Problem, DatabaseError) as error:
        logger.warning("The sample agent's search failed: %s", error)


def _keep_searching(base_id: uuid.UUID, searches: Iterator[SearchRequest]) -> None:
    while not stopping.wait(_PAUSE_SECONDS):
        _search(base_id, next(searches))
