"""The health checks behind `memorybase doctor` and the System page. None of them writes anything.

Each check returns a `Finding`, and `run_checks` lists them all. The quick ones look at settings, files and a
few rows. A thorough run also reads every memory's row, and calls the models, the LLM and mem0's service.
"""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from functools import partial
from typing import NamedTuple
from uuid import UUID

import redis
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import Error, connection
from django.db.models import Count, Exists, OuterRef, QuerySet
from django.utils import timezone
from django.utils.timesince import timesince

from memorybase.capture import start
from memorybase.capture.readers import has_english_models, lacks_reader, new_reader
from memorybase.core import database, limits
from memorybase.core.errors import Problem
from memorybase.core.messages import Message, joined
from memorybase.engine import adapter, embedding_profiles, extraction, llm
from memorybase.engine.llm_errors import LlmError
from memorybase.erasure import upkeep
from memorybase.jobs.models import Job
from memorybase.memories import changes
from memorybase.memories.models import Embedding, Memory, MemoryBase
from memorybase.portability.backup import snapshots
from memorybase.privacy import keys
from memorybase.privacy.models import DataKey
from memorybase.search.embeddings.profiles import BUILT_IN_PROFILES, ENGLISH, RELEVANCE_JUDGE
from memorybase.search.models import OperatorProfile
from memorybase.site.models import Heartbeats, Pulse, is_recent

# Less free disk space than the first is a fault, and less than the second a warning.
_DISK_FULL_BYTES, _DISK_LOW_BYTES = 100 * limits.MIB, limits.GIB
_UPKEEP_GRACE = timedelta(hours=1)
_MAX_NAMED_BASES = 3
_REPAIR = Message("Run `memorybase doctor --repair`.")


class Level(StrEnum):
    OK = "ok"
    OFF = "off"
    SKIPPED = "skipped"
    WARNING = "warning"
    FAULT = "fault"


@dataclass(frozen=True)
class Finding:
    """What a check found. A warning or a fault has a remedy, in which commands stand between backticks."""

    level: Level
    detail: str
    remedy: str = ""


class _Check(NamedTuple):
    """A check and its name. `run` returns None where the check does not apply."""

    name: str
    run: Callable[[], Finding | None]
    needs_database: bool = True


def run_checks(*, thorough: bool) -> Iterator[tuple[str, Finding]]:
    """Yields the name and the finding of each check. One that raises an error does not hide the others."""
    checks = [
        _Check(Message("Worker"), _check_worker),
        _Check(Message("Beat"), _check_beat),
        _Check("Redis", _check_redis, needs_database=False),
        _Check(Message("Models"), partial(_check_models, thorough=thorough), needs_database=False),
        _Check("LLM", partial(_check_llm, thorough=thorough), needs_database=False),
        _Check(Message("Hosted mem0"), partial(_check_hosted_engine, thorough=thorough)),
        _Check(Message("Encryption key"), _check_encryption_key),
        _Check(Message("Disk"), _check_disk, needs_database=False),
        _Check(Message("Snapshots"), _check_snapshots, needs_database=False),
        _Check(Message("Upkeep"), _check_upkeep),
    ]
    if thorough:
        checks += [_Check(Message("Counts"), _check_counts), _Check(Message("Vectors"), _check_vectors)]
        if connection.vendor == "sqlite":
            checks.append(_Check(Message("Database file"), _check_database_file))

    database_finding = check_database()
    yield Message("Database"), database_finding
    for check in checks:
        if check.needs_database and database_finding.level == Level.FAULT:
            yield check.name, Finding(Level.SKIPPED, Message("It needs the database."))
            continue
        try:
            finding = check.run()
        except Error as error:
            detail = Message("The database failed ({cause}).", cause=database.error_cause(error))
            finding = Finding(Level.FAULT, detail, database.troubleshooting_hint())
        except Problem as problem:
            finding = Finding(Level.FAULT, problem.detail)
        except (ImproperlyConfigured, OSError) as error:
            finding = Finding(Level.FAULT, str(error))
        if finding:
            yield check.name, finding


# The database, the disk and the encryption key


def check_database() -> Finding:
    """Checks that the database can be reached, and has the tables of this version."""
    name = connection.settings_dict["NAME"]
    try:
        database.check_schema()
        if not database.applied_migrations():
            remedy = Message("Run `memorybase serve`, or correct MEMORYBASE_DATA_DIR and DATABASE_URL.")
            return Finding(Level.FAULT, Message("The database {name} is empty.", name=name), remedy)
        if database.has_pending_migrations():
            detail = Message("The database {name} is of an earlier version.", name=name)
            return Finding(Level.FAULT, detail, Message("Start `memorybase serve`, which migrates it."))
        version = ".".join(map(str, connection.get_database_version()))
        size = _format_size(database.database_bytes())
        if connection.vendor == "sqlite":
            detail = Message("SQLite {version}, {size}, in {name}.", version=version, size=size, name=name)
            return Finding(Level.OK, detail)
        with connection.cursor() as cursor:
            cursor.execute("SELECT extversion FROM pg_extension WHERE extname = 'vector'")
            if row := cursor.fetchone():
                version += f", pgvector {row[0]}"
        detail = Message("PostgreSQL {version}, {size}, in {name}.", version=version, size=size, name=name)
        return Finding(Level.OK, detail)
    except Error as error:
        cause = database.error_cause(error)
        detail = Message("Cannot use the database {name} ({cause}).", name=name, cause=cause)
        return Finding(Level.FAULT, detail, database.troubleshooting_hint())
    except Problem as problem:
        return Finding(Level.FAULT, joined(_sentences(problem.detail)))


def _check_database_file() -> Finding:
    """Has SQLite read its whole file for damage. PostgreSQL has checksums of its own."""
    with connection.cursor() as cursor:
        cursor.execute("PRAGMA quick_check(1)")
        (verdict,) = cursor.fetchone()
    if verdict == "ok":
        return Finding(Level.OK, Message("SQLite finds no damage."))
    detail = Message("SQLite finds damage: {verdict}.", verdict=" ".join(verdict.split()))
    remedy = Message(
        "Stop the server, keep a copy of the data folder, and restore the last backup into a new one."
    )
    return Finding(Level.FAULT, detail, remedy)


def _check_disk() -> Finding:
    places, needed = [settings.DATA_DIR], _DISK_LOW_BYTES
    if connection.vendor == "sqlite":
        places.append(connection.settings_dict["NAME"])
        # Compacting the database, and copying it before a migration, each take its size again.
        with suppress(Error):
            needed = max(needed, database.database_bytes())
    free, place = min((shutil.disk_usage(place).free, str(place)) for place in places)
    detail = Message("{size} free at {place}.", size=_format_size(free), place=place)
    if connection.vendor == "postgresql":
        detail = joined([detail, Message("PostgreSQL's own disk cannot be seen from here.")])
    if free >= needed:
        return Finding(Level.OK, detail)
    size = _format_size(needed)
    remedy = Message("Free some space, or enlarge the disk, until {size} are free.", size=size)
    return Finding(Level.FAULT if free < _DISK_FULL_BYTES else Level.WARNING, detail, remedy)


def _check_snapshots() -> Finding | None:
    if unknown := snapshots.unknown_files():
        detail = Message("{path} may hold text in plain, and does not expire.", path=unknown[0])
        return Finding(Level.WARNING, detail, Message("Delete it, or move it to a safe place."))
    last_days = snapshots.list_snapshots()
    if not last_days:
        return None
    detail = Message(
        "{count} from before an upgrade, {size}, encrypted and kept until {date}.",
        count=len(last_days),
        size=_format_size(sum(path.stat().st_size for path in last_days)),
        date=max(last_days.values()),
    )
    return Finding(Level.OK, detail)


def _check_encryption_key() -> Finding:
    data_key = DataKey.objects.first()
    if data_key is None:
        return Finding(Level.OFF, Message("Nothing is encrypted yet."))
    try:
        keys.master_secret_for(data_key)
    except keys.WrongKey as error:
        cause, *remedy = _sentences(error.detail)
        return Finding(Level.FAULT, cause, joined(remedy))
    path = keys.master_key_file()
    if not settings.ENCRYPTION_KEY and path.exists() and path.stat().st_mode & 0o007:
        detail = Message("{path} is open to all users.", path=path)
        return Finding(Level.WARNING, detail, Message("Run `chmod 600 {path}`.", path=path))
    source = keys.MASTER_KEY_VARIABLE if settings.ENCRYPTION_KEY else path
    return Finding(Level.OK, Message("The key in {source} opens the data.", source=source))


# What runs in the background: Redis, beat, the worker and upkeep


def ping_redis() -> Finding:
    try:
        with redis.Redis.from_url(settings.REDIS_URL, socket_connect_timeout=3, socket_timeout=3) as client:
            client.ping()
    except (redis.RedisError, ValueError) as error:
        detail = Message("Cannot use Redis ({cause}).", cause=str(error).rstrip("."))
        remedy = Message("Start it, correct REDIS_URL, or unset REDIS_URL to use the built-in worker.")
        return Finding(Level.FAULT, detail, remedy)
    return Finding(Level.OK, Message("It answers."))


def _check_redis() -> Finding:
    if not settings.REDIS_URL:
        detail = Message("REDIS_URL is not set, so the worker and beat run inside the server.")
        return Finding(Level.OFF, detail)
    finding = ping_redis()
    if finding.level == Level.OK:
        return finding
    detail = joined([finding.detail, Message("Searches and writes work, but jobs wait.")])
    return Finding(Level.FAULT, detail, finding.remedy)


def _check_beat() -> Finding:
    last = Heartbeats.latest()
    detail = Message("There has been no beat.")
    if last.beat:
        detail = Message("The last beat was {ago}.", ago=_ago(last.beat))
    if last.are_expected and is_recent(last.beat):
        return Finding(Level.OK, detail)
    detail = joined([detail, Message("Retention, idle sessions and stuck jobs wait for it.")])
    return _explain_silence(Pulse.Of.BEAT, last, detail)


def _check_worker() -> Finding:
    last = Heartbeats.latest()
    when = Message("No worker has given a pulse.")
    if last.worker:
        when = Message("Its last pulse was {ago}.", ago=_ago(last.worker))
    counts = dict(Job.objects.filter(state__in=Job.OPEN).values_list("state").annotate(Count("id")))
    jobs = Message(
        "Jobs: {queued:,} queued, {running:,} running.",
        queued=counts.get(Job.State.QUEUED, 0),
        running=counts.get(Job.State.RUNNING, 0),
    )
    detail = joined([when, jobs])
    if last.are_expected and is_recent(last.worker):
        return Finding(Level.OK, detail)
    if last.are_expected and not is_recent(last.beat) and not is_recent(last.start):
        detail = joined([detail, Message("Without beat it gives none.")])
        return Finding(Level.WARNING, detail, Message("Get beat running first."))
    return _explain_silence(Pulse.Of.WORKER, last, detail)


def _explain_silence(part: str, last: Heartbeats, detail: str) -> Finding:
    """Returns the finding for beat or the worker, when it has no recent heartbeat."""
    if not last.are_expected:
        detail = Message("It runs inside the server, which is stopped.")
        return Finding(Level.WARNING, detail, Message("Run `memorybase serve`."))
    if is_recent(last.start):
        detail = Message("No pulse since the server started.")
        return Finding(Level.WARNING, detail, Message("Look again in a minute."))
    if not settings.REDIS_URL:
        return Finding(Level.FAULT, detail, Message("Read the server's log, and restart `memorybase serve`."))
    remedy = Message(
        "Run `celery -A memorybase.site {part}` with the server's settings. If it runs, check Redis.",
        part=str(part),
    )
    return Finding(Level.FAULT, detail, remedy)


def _check_upkeep() -> Finding:
    last = upkeep.last_run()
    when = Message("It has not run yet.")
    if last:
        when = Message("It last ran {ago}.", ago=_ago(last.created_at))
    if last and (failed := last.figures.get("bases_failed")):
        detail = joined([when, Message("It failed for {count:,} of the bases.", count=failed)])
        return Finding(Level.FAULT, detail, Message("Run `memorybase upkeep` to see why."))
    if settings.UPKEEP_CRON is None:
        return Finding(Level.OFF, joined([Message("MEMORYBASE_UPKEEP_CRON is off."), when]))
    if last is None:
        remedy = Message("Run `memorybase upkeep`, or wait for beat and a worker to start.")
        return Finding(Level.WARNING, when, remedy)
    due, cutoff = upkeep.next_run_after(last.created_at), timezone.now() - _UPKEEP_GRACE
    if last.finished_at is None and last.created_at < cutoff:
        detail = joined([when, Message("That run has not ended.")])
        return Finding(Level.WARNING, detail, Message("Run `memorybase upkeep` if it was cut off."))
    if due and due < cutoff:
        detail = joined([when, Message("It was due again {ago}, so retention is behind.", ago=_ago(due))])
        remedy = Message("Run `memorybase upkeep`, and check beat and the worker.")
        return Finding(Level.WARNING, detail, remedy)
    next_run = Message("The next run is at {time} UTC.", time=f"{due:%Y-%m-%d %H:%M}")
    return Finding(Level.OK, joined([when, next_run]))


# The embedding models, the LLM and mem0's service


def _check_models(*, thorough: bool) -> Finding:
    """Checks the models of the default embedding profile, of each that a base uses, and the readers."""
    in_use = {ENGLISH.name}
    with suppress(Error):
        in_use.update(MemoryBase.objects.values_list("active_embedding", flat=True).distinct())
    names = sorted(in_use)
    missing = [name for name in names if name in BUILT_IN_PROFILES and not BUILT_IN_PROFILES[name].is_ready()]
    if missing:
        detail = Message(
            "{folder} lacks the models of these profiles: {names}.",
            folder=settings.MODEL_DIR,
            names=", ".join(missing),
        )
        remedy = Message("Start `memorybase serve`, which downloads them, or correct MEMORYBASE_MODEL_DIR.")
        return Finding(Level.FAULT, detail, remedy)
    for name in names:
        if finding := _check_profile(name, thorough=thorough):
            return finding
    if finding := _check_readers(names, thorough=thorough):
        return finding
    if thorough:
        return Finding(Level.OK, Message("Working: {names}.", names=", ".join(names)))
    return Finding(Level.OK, Message("In place: {names}.", names=", ".join(names)))


def _check_readers(profiles: list[str], *, thorough: bool) -> Finding | None:
    """Returns a finding only if the judge, or a reader that the profiles call for, is missing or broken."""
    remedy = Message("Start `memorybase serve`, which downloads them, or correct MEMORYBASE_MODEL_DIR.")
    if not has_english_models():
        detail = Message("{folder} lacks the models that read conversations.", folder=settings.MODEL_DIR)
        return Finding(Level.FAULT, detail, remedy)
    if not RELEVANCE_JUDGE.is_ready():
        detail = Message("{folder} lacks the model that judges search results.", folder=settings.MODEL_DIR)
        return Finding(Level.FAULT, detail, remedy)
    if thorough:
        try:
            new_reader().read("I live in Oslo.")
        except Exception as error:  # noqa: BLE001 (the model's runtime has errors of its own)
            detail = Message("The model that reads conversations raises {error}.", error=type(error).__name__)
            return Finding(Level.FAULT, detail, _download_again())
    if any(map(lacks_reader, profiles)):
        detail = Message(
            "{folder} lacks the models that read conversations in other languages than English.",
            folder=settings.MODEL_DIR,
        )
        return Finding(Level.WARNING, detail, remedy)
    return None


def _download_again() -> Message:
    return Message(
        "Delete {folder}, and restart the server to download the models again.", folder=settings.MODEL_DIR
    )


def _check_profile(name: str, *, thorough: bool) -> Finding | None:
    """Returns a finding only if something is wrong with the profile."""
    if name in BUILT_IN_PROFILES:
        remedy = _download_again()
    else:
        remedy = Message("Bring back its model or its service, or move its bases to another profile.")
        row = OperatorProfile.objects.filter(name=name).first()
        if row and not row.embedder and not row.folder.is_dir():
            detail = Message("The profile {name} lacks its folder, {folder}.", name=name, folder=row.folder)
            return Finding(Level.FAULT, detail, remedy)
    try:
        if thorough:
            embedding_profiles.get_profile(name).encoder.query("ready")
        return None
    except Problem as problem:
        cause = problem.detail
    except Exception as error:  # noqa: BLE001 (the model's runtime has errors of its own)
        cause = Message("It raises {error}.", error=type(error).__name__)
    detail = joined([Message("The profile {name} does not work.", name=name), cause])
    return Finding(Level.FAULT, detail, remedy)


def _check_llm(*, thorough: bool) -> Finding:
    if not llm.is_configured():
        detail = Message("MEMORYBASE_LLM_PROVIDER is not set, so the built-in extractors capture.")
        return Finding(Level.OFF, detail)
    model = llm.Llm(lambda: None, attempts=1)
    try:
        name = model.model
        kept = extraction.extract_sample(model) if thorough else []
    except LlmError as error:
        return Finding(Level.FAULT, error.cause, error.remedy_sentence)
    except Problem as problem:
        return Finding(Level.FAULT, problem.detail, Message("Check the MEMORYBASE_LLM_ settings."))
    if kept:
        text = repr(kept[0][:200])
        detail = Message("{name} answers. From a sample message it kept: {text}", name=name, text=text)
        return Finding(Level.OK, detail)
    if thorough:
        detail = Message("{name} answers, but kept nothing of a sample message with two facts.", name=name)
        return Finding(Level.WARNING, detail, Message("Try another model, or MEMORYBASE_LLM_PROMPT=short."))

    with suppress(Error):
        failed = Job.objects.filter(state=Job.State.FAILED, kind=start.KIND).order_by("-finished_at")
        job = failed.defer("payload").first()
        if job and job.finished_at and job.error and job.error["code"].startswith("llm_"):
            # Only the code is shown. The detail may quote the LLM quoting another account's conversation.
            code, ago = job.error["code"], _ago(job.finished_at)
            detail = Message("A capture failed {ago} with {code}.", ago=ago, code=code)
            remedy = Message("Run the slow checks to call the LLM. Then retry the capture.")
            return Finding(Level.WARNING, detail, remedy)
    return Finding(Level.OK, Message("{name} is set up. The slow checks call it.", name=name))


def _check_hosted_engine(*, thorough: bool) -> Finding:
    status = adapter.diagnose_hosted(ping=thorough)
    if status is None:
        return Finding(Level.OFF, Message("MEM0_API_KEY is not set, and no base is hosted."))
    if status.fault and status.fault.is_outage:
        remedy = Message(
            "Check the network and MEM0_BASE_URL. Meanwhile the local copy answers, and writes wait."
        )
        return Finding(Level.FAULT, status.fault.detail, remedy)
    if status.fault:
        return Finding(Level.FAULT, status.fault.cause, status.fault.remedy)
    figures = Message(
        "Hosted bases: {count:,}. Writes that wait to be sent: {waiting:,}.",
        count=status.base_count,
        waiting=status.waiting,
    )
    if status.rejected:
        detail = joined([figures, Message("Rejected by mem0: {count:,}.", count=status.rejected)])
        return Finding(Level.WARNING, detail, Message("Reconcile the hosted bases, which tries them again."))
    was_called = thorough and adapter.offers_hosted()
    verdict = Message("It answers.") if was_called else Message("No fault is known.")
    return Finding(Level.OK, joined([verdict, figures]))


# What is stored beside the memories. Each of these reads every memory's row.


def _check_counts() -> Finding:
    if wrong := list(changes.bases_with_wrong_counts().values_list("id", flat=True)):
        detail = Message("The stored count differs from the rows in {bases}.", bases=_name_bases(wrong))
        return Finding(Level.FAULT, detail, _REPAIR)
    return Finding(Level.OK, Message("Every base's stored count matches its rows."))


def memories_without_vectors() -> QuerySet[Memory]:
    """Returns the memories that have no embedding in their base's active profile."""
    vectors = Embedding.objects.filter(memory=OuterRef("row"), profile=OuterRef("base__active_embedding"))
    return Memory.objects.filter(~Exists(vectors))


def _check_vectors() -> Finding:
    if missing := dict(memories_without_vectors().values_list("base_id").annotate(Count("row"))):
        detail = Message(
            "Memories with no vectors: {count:,}, in {bases}. Searches fail there.",
            count=sum(missing.values()),
            bases=_name_bases(missing),
        )
        return Finding(Level.FAULT, detail, _REPAIR)
    return Finding(Level.OK, Message("Every memory has vectors in its base's profile."))


# Wording


def _name_bases(base_ids: Iterable[UUID]) -> Message:
    """Names bases by their ids, since an administrator does not see other accounts' bases."""
    ids = sorted(map(str, base_ids))
    if len(ids) == 1:
        return Message("the base {id}", id=ids[0])
    named, more = ", ".join(ids[:_MAX_NAMED_BASES]), len(ids) - _MAX_NAMED_BASES
    if more > 0:
        return Message("the bases {ids} and {more:,} more", ids=named, more=more)
    return Message("the bases {ids}", ids=named)


def _sentences(detail: str) -> list[str]:
    """Returns the parts that an error's detail was joined from: the cause first, then what to do.

    "Nothing was changed." is left out, since no check tries to change anything.
    """
    parts = getattr(detail, "params", {}).get("parts", [detail])
    return [part for part in parts if part != "Nothing was changed."]


def _ago(moment: datetime) -> Message:
    seconds = max(int((timezone.now() - moment).total_seconds()), 0)
    if seconds < 120:
        return Message("{seconds} s ago", seconds=seconds)
    # Django words the duration in the active language, which is the page's.
    return Message("{duration} ago", duration=timesince(moment, depth=1).replace("\xa0", " "))


def _format_size(count: int) -> str:
    return f"{count / limits.GIB:,.1f} GiB" if count >= limits.GIB else f"{count / limits.MIB:,.1f} MiB"
