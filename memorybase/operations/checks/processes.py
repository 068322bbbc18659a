"""Checks of what runs in the background: the worker, beat, Redis and upkeep."""

from datetime import timedelta

import redis
from django.conf import settings
from django.db.models import Count
from django.utils import timezone

from memorybase.errors import Unavailable
from memorybase.jobs.models import Job
from memorybase.operations import pulses
from memorybase.operations.checks.findings import Finding, Level, ago
from memorybase.operations.models import Pulse
from memorybase.upkeep import schedule

_REDIS_REMEDY = "Start it, correct REDIS_URL, or unset REDIS_URL to use the built-in worker."
_LATE = timedelta(hours=1)


def _redis_fault() -> str | None:
    try:
        with redis.Redis.from_url(settings.REDIS_URL, socket_connect_timeout=3, socket_timeout=3) as client:
            client.ping()
    except (redis.RedisError, ValueError) as error:
        return f"Cannot use Redis ({str(error).rstrip('.')})."
    return None


def require_redis() -> None:
    if fault := _redis_fault():
        raise Unavailable(f"{fault} {_REDIS_REMEDY}")


def broker() -> Finding:
    if not settings.REDIS_URL:
        return Finding(Level.OFF, "REDIS_URL is not set, so the worker and beat run inside the server.")
    if fault := _redis_fault():
        return Finding(Level.FAULT, f"{fault} Searches and writes work, but jobs wait.", _REDIS_REMEDY)
    return Finding(Level.OK, "It answers.")


def _silent(part: str, last: pulses.Pulses, detail: str) -> Finding:
    if last.start is None and not settings.REDIS_URL:
        return Finding(
            Level.WARNING, "It runs inside the server, which is stopped.", "Run `memorybase serve`."
        )
    if pulses.is_recent(last.start):
        return Finding(Level.WARNING, "No pulse since the server started.", "Look again in a minute.")
    if not settings.REDIS_URL:
        return Finding(Level.FAULT, detail, "Read the server's log, and restart `memorybase serve`.")
    remedy = f"Run `celery -A memorybase.site {part}` with the server's settings. If it runs, check Redis."
    return Finding(Level.FAULT, detail, remedy)


def _is_up(last: pulses.Pulses) -> bool:
    return bool(settings.REDIS_URL or last.start)


def beat() -> Finding:
    last = pulses.read()
    when = f"The last beat was {ago(last.beat)}." if last.beat else "There has been no beat."
    if pulses.is_recent(last.beat) and _is_up(last):
        return Finding(Level.OK, when)
    return _silent(Pulse.Of.BEAT, last, f"{when} Retention, idle sessions and stuck jobs wait for it.")


def worker() -> Finding:
    last = pulses.read()
    jobs = dict(Job.objects.filter(state__in=Job.OPEN).values_list("state").annotate(Count("id")))
    when = f"Its last pulse was {ago(last.worker)}." if last.worker else "No worker has given a pulse."
    detail = f"{when} Jobs: {', '.join(f'{jobs.get(state, 0):,} {state}' for state in Job.OPEN)}."
    if pulses.is_recent(last.worker) and _is_up(last):
        return Finding(Level.OK, detail)
    if _is_up(last) and not pulses.is_recent(last.beat) and not pulses.is_recent(last.start):
        return Finding(Level.WARNING, f"{detail} Without beat it gives none.", "Get beat running first.")
    return _silent(Pulse.Of.WORKER, last, detail)


def upkeep() -> Finding:
    last, by_hand = schedule.last_run(), "Run `memorybase upkeep`"
    when = f"It last ran {ago(last.created_at)}." if last else "It has not run yet."
    if last and (failed := last.figures.get("bases_failed")):
        return Finding(
            Level.FAULT, f"{when} It failed for {failed:,} of the bases.", f"{by_hand} to see why."
        )
    if settings.UPKEEP_CRON is None:
        return Finding(Level.OFF, f"MEMORYBASE_UPKEEP_CRON is off. {when}")
    if last is None:
        return Finding(Level.WARNING, when, f"{by_hand}, or wait for beat and a worker to start.")
    following, cutoff = schedule.next_after(last.created_at), timezone.now() - _LATE
    if last.finished_at is None and last.created_at < cutoff:
        return Finding(Level.WARNING, f"{when} That run has not ended.", f"{by_hand} if it was cut off.")
    if following and following < cutoff:
        detail = f"{when} It was due again {ago(following)}, so retention is behind."
        return Finding(Level.WARNING, detail, f"{by_hand}, and check beat and the worker.")
    return Finding(Level.OK, f"{when} The next run is at {following:%Y-%m-%d %H:%M} UTC.")
