"""Loads the indexes of the scopes that were searched last, so that no agent waits for one after a start."""

import logging
import time
from datetime import timedelta

from django.conf import settings
from django.db import Error
from django.utils import timezone

from memorybase.capture.models import LoggedQuery
from memorybase.core.errors import Problem
from memorybase.engine.adapter import engine_for
from memorybase.memories.models import MemoryBase
from memorybase.search.embeddings.profiles import BUILT_IN_PROFILES
from memorybase.search.index import ProfileChanged, index_cache
from memorybase.search.query import Cutoff, Query

logger = logging.getLogger(__name__)

_RECENT = timedelta(days=7)
_SEARCHES_READ = 10_000
# No further scope is begun after this long, or once this share of the cache is taken.
_SECONDS, _SHARE_OF_CACHE = 20, 0.6
# A smaller base loads in the time of a few searches.
_MIN_MEMORIES = 200


def preload_recent_scopes() -> None:
    """Searches each recently searched scope once, the latest first. Nothing is logged or counted."""
    deadline = time.monotonic() + _SECONDS
    # An operator's own profile may need a service, and one that is down must not hold up the start.
    bases = MemoryBase.objects.filter(
        status=MemoryBase.Status.ACTIVE,
        engine="local",
        active_embedding__in=BUILT_IN_PROFILES,
        active_count__gte=_MIN_MEMORIES,
        last_used_at__gte=timezone.now() - _RECENT,
    ).in_bulk()
    searches = LoggedQuery.objects.filter(base__in=bases).order_by("-id")[:_SEARCHES_READ]
    for base_id, user_id, all_users in dict.fromkeys(searches.values_list("base", "user_id", "all_users")):
        if time.monotonic() > deadline or index_cache.nbytes > _SHARE_OF_CACHE * settings.INDEX_CACHE_BYTES:
            return
        query = Query("ready", Cutoff(1, 0), user_id=user_id, all_users=bool(all_users), with_leads=True)
        try:
            engine_for(bases[base_id]).search(query)
        except (Error, Problem, ProfileChanged) as error:
            logger.warning("An index of the base %s was not loaded (%s).", base_id, type(error).__name__)
