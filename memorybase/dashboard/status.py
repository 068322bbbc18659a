"""Template context for the figures and notices that the Memory page and a base's pages keep up to date."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db.models import Q, QuerySet
from django.utils import timezone

from memorybase.accounts.caller import Caller, get_or_404
from memorybase.capture.review import open_reviews
from memorybase.capture.start import KIND as CAPTURE_KIND
from memorybase.core.messages import Message
from memorybase.engine import embedding_profiles
from memorybase.engine.adapter import engine_for, hosted_status
from memorybase.jobs.models import Job
from memorybase.memories.bases import (
    annotate_counts,
    has_memories_hidden_from_users,
    protecting_job,
    unreadable_count,
)
from memorybase.memories.models import MemoryBase
from memorybase.memories.reembed import reembedding_job
from memorybase.portability.imports import start
from memorybase.search.embeddings.profiles import MULTILINGUAL
from memorybase.search.query import Cutoff
from metrics.recall import SUCCESS_ABOVE, last_hour, serialize_recall


def score_caveats(bases: Sequence[MemoryBase]) -> dict[str, Any]:
    """Says whether some of these bases' scores are uncalibrated, are not judged, or are mem0's own."""
    names = {base.active_embedding for base in bases}
    in_use = [profile for profile in embedding_profiles.list_profiles() if profile.name in names]
    return {
        "uncalibrated": not all(profile.calibrated for profile in in_use),
        "unjudged": not all(profile.judged for profile in in_use),
        "judged_in_english": any(profile.judged and not profile.english_only for profile in in_use),
        "mem0_scores": any(base.is_hosted for base in bases),
    }


def _recall_context(bases: Sequence[MemoryBase]) -> dict[str, Any]:
    """Returns what `parts/recall.html` needs: the recall rate of the last hour."""
    buckets = last_hour([base.id for base in bases], timezone.now())
    return {
        "recall": serialize_recall(buckets),
        "buckets": buckets,
        "success_above": SUCCESS_ABOVE,
        **score_caveats(bases),
    }


def _recent_imports(jobs: QuerySet[Job]) -> QuerySet[Job]:
    """Returns the imports that are running or have just ended, to follow after their dialog was closed."""
    recent = Q(state__in=Job.OPEN) | Q(finished_at__gt=timezone.now() - timedelta(minutes=5))
    return jobs.filter(recent, kind=start.IMPORT_KIND).select_related("base").order_by("-created_at")[:3]


def capture_jobs(caller: Caller) -> QuerySet[Job]:
    return caller.jobs().filter(kind=CAPTURE_KIND)


def failed_captures(caller: Caller) -> QuerySet[Job]:
    """Returns the captures that failed. A dry run is left out, since it has lost nothing."""
    return capture_jobs(caller).filter(state=Job.State.FAILED, dry_run=False)


def tabs_context(caller: Caller, base: MemoryBase) -> dict[str, Any]:
    """Returns what `base/frame.html` needs, on each of a base's tabs."""
    return {
        "base": base,
        "review_count": open_reviews(caller, base).count(),
        "failed_count": failed_captures(caller).filter(base=base).count(),
    }


def account_context(caller: Caller) -> dict[str, Any]:
    """Returns what `home/status.html` needs: the figures and notices over all of the account's bases."""
    bases = list(annotate_counts(caller.bases()).order_by("-created_at"))
    return {
        "bases": bases,
        "memory_count": sum(base.memory_count for base in bases),
        "searchable_count": sum(base.memory_count for base in bases if base.is_active),
        "unsearchable_count": sum(base.memory_count for base in bases if not base.is_active),
        "active_count": sum(base.is_active for base in bases),
        "imports": _recent_imports(caller.jobs()),
        "hosted": hosted_status(bases),
        **_recall_context(bases),
    }


def base_context(caller: Caller, base_id: UUID) -> dict[str, Any]:
    """Returns what `base/status.html` needs: the figures and notices of one base."""
    base = get_or_404(annotate_counts(caller.bases()), Message("base"), id=base_id)
    return {
        **tabs_context(caller, base),
        "hides_some_from_users": has_memories_hidden_from_users(base),
        "failed_capture": failed_captures(caller).filter(base=base).order_by("-finished_at").first(),
        "reembedding": reembedding_job(base),
        "protecting": protecting_job(base) if base.protecting else None,
        "unreadable": 0 if base.embedding == MULTILINGUAL.name else unreadable_count(base),
        "strategies_differ": any(
            Cutoff.from_config(strategy, None, None) != Cutoff.from_config(base, None, None)
            for strategy in base.strategies.all()
        ),
        "suggested_profile": MULTILINGUAL.name,
        "imports": _recent_imports(caller.jobs().filter(base=base)),
        "reconciling": engine_for(base).last_reconcile_job(),
        "hosted": hosted_status([base]),
        **_recall_context([base]),
    }
