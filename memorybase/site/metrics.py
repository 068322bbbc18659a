"""The Prometheus metrics at /metrics. Each scrape reads the tables, so all web processes answer alike."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from uuid import UUID

from django.db.models import Count, Min
from django.utils import timezone
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from memorybase.accounts.caller import Caller
from memorybase.engine import adapter
from memorybase.jobs.models import Job
from memorybase.memories.models import COUNT_COLUMNS, MemoryBase
from memorybase.site.models import Heartbeats
from metrics import recall, totals

_JOB_STATES = (*Job.OPEN, Job.State.FAILED)
# For each column of the totals: its counter's name and description.
_COUNTERS = {
    "searches": ("searches", "Searches by agents."),
    "successes": ("searches_successful", "Searches that found a likely match."),
    "empty_scopes": ("searches_empty_scope", "Searches that had no memory to search."),
}
_ERRORS = {"failures": "failed", "fallbacks": "fallback"}


def _gauge(name: str, description: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"memorybase_{name}", description, labels=labels)


def _base_metrics(bases: list[MemoryBase]) -> Iterator[Metric]:
    names = _gauge("base_info", "Always 1. It gives a base's name and engine.", "base", "name", "engine")
    memories = _gauge("memories", "Stored memories, expired ones included.", "base", "state")
    for base in bases:
        names.add_metric([str(base.id), base.name, base.engine], 1)
        for state, column in COUNT_COLUMNS.items():
            memories.add_metric([str(base.id), state], getattr(base, column))
    yield from (names, memories)


def _search_counters(figures: dict[UUID, totals.ByBand]) -> Iterator[Metric]:
    sums = {str(base_id): sum(bands.values(), Counter[str]()) for base_id, bands in figures.items()}
    for column, (name, description) in _COUNTERS.items():
        family = CounterMetricFamily(f"memorybase_{name}", description, labels=["base"])
        for base, counts in sums.items():
            family.add_metric([base], counts[column])
        yield family
    description = "Searches that failed, or that a hosted base's local copy answered because mem0 did not."
    errors = CounterMetricFamily("memorybase_engine_errors", description, labels=["base", "outcome"])
    for base, counts in sums.items():
        for column, outcome in _ERRORS.items():
            errors.add_metric([base, outcome], counts[column])
    yield errors


def _latency_histogram(figures: dict[UUID, totals.ByBand]) -> Metric:
    description = "How long the engine took over a search."
    family = HistogramMetricFamily("memorybase_search_duration_seconds", description, labels=["base"])
    edges = [*(str(bound / 1000) for bound in totals.BAND_BOUNDS), "+Inf"]
    for base_id, bands in figures.items():
        counts = accumulate(bands[band]["searches"] for band in (*totals.BAND_BOUNDS, totals.SLOWEST))
        seconds = sum(band["total_microseconds"] for band in bands.values()) / 1e6
        family.add_metric([str(base_id)], list(zip(edges, counts, strict=True)), seconds)
    return family


def _recall_rates(caller: Caller) -> Metric:
    description = "The last hour's recall rate, from 0 to 100, if there was a search."
    family = _gauge("recall_rate", description, "base")
    for base_id, tally in recall.last_hour_by_base(caller.bases(), timezone.now()).items():
        if tally.rate is not None:
            family.add_metric([str(base_id)], tally.rate)
    return family


def _job_metrics(caller: Caller) -> Iterator[Metric]:
    # A dry run that failed has lost nothing.
    jobs = caller.jobs().filter(state__in=_JOB_STATES).exclude(state=Job.State.FAILED, dry_run=True)
    counts, oldest = {}, {}
    for state, count, created_at in jobs.values_list("state").annotate(Count("id"), Min("created_at")):
        counts[state], oldest[state] = count, created_at
    depth = _gauge("jobs", "Jobs that are queued or running, and failed ones not yet dismissed.", "state")
    for state in _JOB_STATES:
        depth.add_metric([str(state)], counts.get(state, 0))
    waiting = _gauge("oldest_queued_job_age_seconds", "0 if no job is queued.")
    queued_at = oldest.get(Job.State.QUEUED)
    waiting.add_metric([], (timezone.now() - queued_at).total_seconds() if queued_at else 0)
    yield from (depth, waiting)


def _heartbeat_ages() -> Iterator[Metric]:
    last = Heartbeats.latest()
    for name, moment in {"beat": last.beat, "worker": last.worker}.items():
        family = _gauge(f"{name}_age_seconds", f"Since the {name}'s last pulse. One is due every 10 seconds.")
        # A heartbeat that never came must set off the same alert as one that stopped.
        if since := moment or last.start:
            family.add_metric([], (timezone.now() - since).total_seconds())
        yield family


def _hosted_metrics(bases: list[MemoryBase]) -> Iterator[Metric]:
    if status := adapter.hosted_status(bases):
        up = _gauge("hosted_up", "0 while mem0's service is failing.")
        up.add_metric([], status.fault is None)
        unsent = _gauge("hosted_unsent_memories", "Changes that mem0 does not have.", "state")
        unsent.add_metric(["waiting"], status.waiting)
        unsent.add_metric(["rejected"], status.rejected)
        yield from (up, unsent)


@dataclass
class CallerCollector(Collector):
    """Collects the metrics of the bases and jobs that the caller may see."""

    caller: Caller

    def collect(self) -> Iterator[Metric]:
        bases = list(self.caller.bases().order_by("created_at"))
        found = totals.search_totals(self.caller.bases())
        figures = {base.id: found[base.id] for base in bases}
        yield from _base_metrics(bases)
        yield from _search_counters(figures)
        yield _latency_histogram(figures)
        yield _recall_rates(self.caller)
        yield from _job_metrics(self.caller)
        yield from _heartbeat_ages()
        yield from _hosted_metrics(bases)
