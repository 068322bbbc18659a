"""What a check says.

Checks of the database, the disk and the encryption key.

Checks of what runs in the background: the worker, beat, Redis and upkeep.

Checks of the embedding models, the LLM and mem0's service. A thorough one calls them.

Checks of what is kept beside the memories against the memories themselves. Each reads every one.

Runs the checks, for `memorybase doctor` and the System page alike. None of them writes.
"""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from functools import partial
from uuid import UUID

import httpx
import redis
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import Error, connection
from django.db.models import Count, Exists, OuterRef, QuerySet
from django.utils import timezone
from django.utils.timesince import timesince

from memorybase.capture import start
from memorybase.core import database, limits
from memorybase.core.database import database_bytes
from memorybase.core.errors import NotFound, Problem, Unavailable
from memorybase.core.messages import Message
from memorybase.engine import embedding_profiles, extraction, hosted, llm
from memorybase.engine.hosted import errors, mirrors
from memorybase.engine.hosted.models import Mirror
from memorybase.engine.llm_errors import LlmError
from memorybase.erasure import upkeep
from memorybase.jobs.models import Job
from memorybase.memories import changes
from memorybase.memories.models import Embedding, Memory, MemoryBase
from memorybase.memories.writer import writing
from memorybase.portability.backup import snapshots
from memorybase.privacy import keys
from memorybase.privacy.models import DataKey
from memorybase.search.embeddings.profiles import BUILT_IN_PROFILES, ENGLISH
from memorybase.search.models import OperatorProfile
from memorybase.site import heartbeats
from memorybase.site.models import Pulse


class Level(StrEnum):
    OK = "ok"
    OFF = "off"
    SKIPPED = "skipped"
    WARNING = "warning"
    FAULT = "fault"


@dataclass(frozen=True)
class Finding:
    """A warning or a fault has a remedy. Commands in it stand between backticks."""

    level: Level
    detail: str
    remedy: str = ""


def _ago(moment: datetime) -> str:
    seconds = max(int((timezone.now() - moment).total_seconds()), 0)
    return (
        Message("{seconds} s ago", seconds=seconds)
        if seconds < 120
        else f"{timesince(moment, depth=1)} ago".replace("\xa0", " ")
    )


def _format_size(count: int) -> str:
    return f"{count / limits.GIB:,.1f} GiB" if count >= limits.GIB else f"{count / limits.MIB:,.1f} MiB"


_FULL, _TIGHT = 100 * limits.MIB, limits.GIB


def _product() -> str:
    name = f"{connection.display_name} {'.'.join(map(str, connection.get_database_version()))}"
    if connection.vendor != "postgresql":
        return name
    with connection.cursor() as cursor:
        cursor.execute("SELECT extversion FROM pg_extension WHERE extname = 'vector'")
        return name + "".join(f", pgvector {version}" for (version,) in cursor.fetchall())


def check_database() -> Finding:
    name = connection.settings_dict["NAME"]
    try:
        database.check_schema()
        if not database.applied_migrations():
            remedy = Message("Run `memorybase serve`, or correct MEMORYBASE_DATA_DIR and DATABASE_URL.")
            return Finding(Level.FAULT, Message("The database {name} is empty.", name=name), remedy)
        if database.has_pending_migrations():
            remedy = Message("Start `memorybase serve`, which migrates it.")
            return Finding(
                Level.FAULT, Message("The database {name} is of an earlier version.", name=name), remedy
            )
        return Finding(Level.OK, f"{_product()}, {_format_size(database_bytes())}, in {name}.")
    except Error as error:
        detail = Message(
            "Cannot use the database {name} ({error}).", name=name, error=database.error_cause(error)
        )
        return Finding(Level.FAULT, detail, database.troubleshooting_hint())
    except Problem as problem:
        return Finding(Level.FAULT, problem.detail.removesuffix(Message(" Nothing was changed.")))


def check_database_file() -> Finding:
    """It reads SQLite's whole file. PostgreSQL has checksums of its own."""
    with connection.cursor() as cursor:
        cursor.execute("PRAGMA quick_check(1)")
        (verdict,) = cursor.fetchone()
    if verdict == "ok":
        return Finding(Level.OK, Message("SQLite finds no damage."))
    remedy = Message(
        "Stop the server, keep a copy of the data folder, and restore the last backup into a new one."
    )
    return Finding(
        Level.FAULT, Message("SQLite finds damage: {verdict}.", verdict=" ".join(verdict.split())), remedy
    )


def check_disk() -> Finding:
    places, needed = [settings.DATA_DIR], _TIGHT
    if connection.vendor == "sqlite":
        places.append(connection.settings_dict["NAME"])
        # Compacting it and copying it before a migration each take its size again.
        with suppress(Error):
            needed = max(needed, database_bytes())
    free, place = min((shutil.disk_usage(place).free, str(place)) for place in places)
    detail = Message("{free} free at {place}.", free=_format_size(free), place=place)
    if connection.vendor == "postgresql":
        detail += Message(" PostgreSQL's own disk cannot be seen from here.")
    if free < needed:
        remedy = Message(
            "Free some space, or enlarge the disk, until {needed} are free.", needed=_format_size(needed)
        )
        return Finding(Level.FAULT if free < _FULL else Level.WARNING, detail, remedy)
    return Finding(Level.OK, detail)


def check_snapshots() -> Finding | None:
    if strangers := snapshots.unknown_files():
        detail = Message("{strangers} may hold text in plain, and does not expire.", strangers=strangers[0])
        return Finding(Level.WARNING, detail, Message("Delete it, or move it to a safe place."))
    if not (copies := snapshots.list_snapshots()):
        return None
    total = _format_size(sum(copy.stat().st_size for copy in copies))
    return Finding(
        Level.OK,
        Message(
            "{count} from before an upgrade, {total}, encrypted and kept until {copies}.",
            count=len(copies),
            total=total,
            copies=max(copies.values()),
        ),
    )


def check_encryption_key() -> Finding:
    if (key := DataKey.objects.first()) is None:
        return Finding(Level.OFF, Message("Nothing is sealed yet."))
    try:
        keys.master_secret_for(key)
    except keys.WrongKey as error:
        detail, _, remedy = error.detail.removesuffix(Message(" Nothing was changed.")).partition(". ")
        return Finding(Level.FAULT, f"{detail}.", remedy)
    path = keys.master_key_file()
    if not settings.ENCRYPTION_KEY and path.exists() and path.stat().st_mode & 0o007:
        return Finding(
            Level.WARNING,
            Message("{path} is open to all users.", path=path),
            Message("Run `chmod 600 {path}`.", path=path),
        )
    return Finding(
        Level.OK,
        Message(
            "The key in {value} opens the data.",
            value=keys.MASTER_KEY_VARIABLE if settings.ENCRYPTION_KEY else path,
        ),
    )


_REDIS_REMEDY = Message("Start it, correct REDIS_URL, or unset REDIS_URL to use the built-in worker.")
_LATE = timedelta(hours=1)


def _redis_fault() -> str | None:
    try:
        with redis.Redis.from_url(settings.REDIS_URL, socket_connect_timeout=3, socket_timeout=3) as client:
            client.ping()
    except (redis.RedisError, ValueError) as error:
        return Message("Cannot use Redis ({value}).", value=str(error).rstrip("."))
    return None


def require_redis() -> None:
    if fault := _redis_fault():
        raise Unavailable(f"{fault} {_REDIS_REMEDY}")


def check_redis() -> Finding:
    if not settings.REDIS_URL:
        return Finding(
            Level.OFF, Message("REDIS_URL is not set, so the worker and beat run inside the server.")
        )
    if fault := _redis_fault():
        return Finding(Level.FAULT, f"{fault} Searches and writes work, but jobs wait.", _REDIS_REMEDY)
    return Finding(Level.OK, Message("It answers."))


def _silent(part: str, last: heartbeats.Heartbeats, detail: str) -> Finding:
    if last.start is None and not settings.REDIS_URL:
        return Finding(
            Level.WARNING,
            Message("It runs inside the server, which is stopped."),
            Message("Run `memorybase serve`."),
        )
    if heartbeats.is_recent(last.start):
        return Finding(
            Level.WARNING, Message("No pulse since the server started."), Message("Look again in a minute.")
        )
    if not settings.REDIS_URL:
        return Finding(Level.FAULT, detail, Message("Read the server's log, and restart `memorybase serve`."))
    remedy = Message(
        "Run `celery -A memorybase.site {part}` with the server's settings. If it runs, check Redis.",
        part=part,
    )
    return Finding(Level.FAULT, detail, remedy)


def _is_up(last: heartbeats.Heartbeats) -> bool:
    return bool(settings.REDIS_URL or last.start)


def check_beat() -> Finding:
    last = heartbeats.get_latest()
    when = (
        Message("The last beat was {beat}.", beat=_ago(last.beat))
        if last.beat
        else Message("There has been no beat.")
    )
    if heartbeats.is_recent(last.beat) and _is_up(last):
        return Finding(Level.OK, when)
    return _silent(Pulse.Of.BEAT, last, f"{when} Retention, idle sessions and stuck jobs wait for it.")


def check_worker() -> Finding:
    last = heartbeats.get_latest()
    jobs = dict(Job.objects.filter(state__in=Job.OPEN).values_list("state").annotate(Count("id")))
    when = (
        Message("Its last pulse was {worker}.", worker=_ago(last.worker))
        if last.worker
        else Message("No worker has given a pulse.")
    )
    detail = f"{when} Jobs: {', '.join(f'{jobs.get(state, 0):,} {state}' for state in Job.OPEN)}."
    if heartbeats.is_recent(last.worker) and _is_up(last):
        return Finding(Level.OK, detail)
    if _is_up(last) and not heartbeats.is_recent(last.beat) and not heartbeats.is_recent(last.start):
        return Finding(
            Level.WARNING, f"{detail} Without beat it gives none.", Message("Get beat running first.")
        )
    return _silent(Pulse.Of.WORKER, last, detail)


def check_upkeep() -> Finding:
    last, by_hand = upkeep.last_run(), Message("Run `memorybase upkeep`")
    when = (
        Message("It last ran {created_at}.", created_at=_ago(last.created_at))
        if last
        else Message("It has not run yet.")
    )
    if last and (failed := last.figures.get("bases_failed")):
        return Finding(
            Level.FAULT,
            f"{when} It failed for {failed:,} of the bases.",
            Message("{by_hand} to see why.", by_hand=by_hand),
        )
    if settings.UPKEEP_CRON is None:
        return Finding(Level.OFF, Message("MEMORYBASE_UPKEEP_CRON is off. {when}", when=when))
    if last is None:
        return Finding(
            Level.WARNING,
            when,
            Message("{by_hand}, or wait for beat and a worker to start.", by_hand=by_hand),
        )
    following, cutoff = upkeep.next_run_after(last.created_at), timezone.now() - _LATE
    if last.finished_at is None and last.created_at < cutoff:
        return Finding(
            Level.WARNING,
            f"{when} That run has not ended.",
            Message("{by_hand} if it was cut off.", by_hand=by_hand),
        )
    if following and following < cutoff:
        detail = f"{when} It was due again {_ago(following)}, so retention is behind."
        return Finding(
            Level.WARNING, detail, Message("{by_hand}, and check beat and the worker.", by_hand=by_hand)
        )
    return Finding(Level.OK, f"{when} The next run is at {following:%Y-%m-%d %H:%M} UTC.")


_MEM0_ADDRESS = "https://api.mem0.ai"


def _profiles_in_use() -> list[str]:
    names = {ENGLISH.name}
    with suppress(Error):
        names |= set(MemoryBase.objects.values_list("active_embedding", flat=True).distinct())
    return sorted(names)


def check_models(*, thorough: bool) -> Finding:
    names = _profiles_in_use()
    if missing := [
        name for name in names if name in BUILT_IN_PROFILES and not BUILT_IN_PROFILES[name].is_ready()
    ]:
        detail = Message(
            "{model_dir} lacks the models of these profiles: {missing}.",
            model_dir=settings.MODEL_DIR,
            missing=", ".join(missing),
        )
        remedy = Message("Start `memorybase serve`, which downloads them, or correct MEMORYBASE_MODEL_DIR.")
        return Finding(Level.FAULT, detail, remedy)
    for name in names:
        own = None if name in BUILT_IN_PROFILES else OperatorProfile.objects.filter(name=name).first()
        remedy = (
            Message("Bring back its model or its service, or move its bases to another profile.")
            if name not in BUILT_IN_PROFILES
            else Message(
                "Delete {model_dir}, and restart the server to download the models again.",
                model_dir=settings.MODEL_DIR,
            )
        )
        if own and not own.embedder and not own.folder.is_dir():
            return Finding(
                Level.FAULT,
                Message("The profile {name} lacks its folder, {folder}.", name=name, folder=own.folder),
                remedy,
            )
        try:
            if thorough:
                embedding_profiles.get_profile(name).encoder.query("ready")
        except Exception as error:  # noqa: BLE001 (the model's runtime has errors of its own)
            cause = (
                error.detail
                if isinstance(error, Problem)
                else Message("It raises {name}.", name=type(error).__name__)
            )
            return Finding(
                Level.FAULT,
                Message("The profile {name} does not work. {cause}", name=name, cause=cause),
                remedy,
            )
    return Finding(Level.OK, f"{'Working' if thorough else 'In place'}: {', '.join(names)}.")


def _last_capture_failure() -> Finding | None:
    with suppress(Error):
        ended = Job.objects.filter(state=Job.State.FAILED, kind=start.KIND).order_by("-finished_at")
        job = ended.defer("payload").first()
        if job and job.finished_at and job.error and job.error["code"].startswith("llm_"):
            # Its detail may quote the LLM quoting another account's conversation.
            detail = Message(
                "A capture failed {finished_at} with {code}.",
                finished_at=_ago(job.finished_at),
                code=job.error["code"],
            )
            return Finding(
                Level.WARNING, detail, Message("Run the slow checks to call the LLM. Then retry the capture.")
            )
    return None


def check_llm(*, thorough: bool) -> Finding:
    if not llm.is_configured():
        return Finding(
            Level.OFF, Message("MEMORYBASE_LLM_PROVIDER is not set, so the built-in extractors capture.")
        )
    model = llm.Llm(pulse=lambda: None, attempts=1)
    try:
        name = model.model
        if thorough and (kept := extraction.extract_sample(model)):
            return Finding(
                Level.OK,
                Message(
                    "{name} answers. From a sample message it kept: {kept!r}", name=name, kept=kept[0][:200]
                ),
            )
    except LlmError as failure:
        return Finding(Level.FAULT, failure.cause, f"{failure.remedy[0].upper()}{failure.remedy[1:]}.")
    except Problem as problem:
        return Finding(Level.FAULT, problem.detail, Message("Check the MEMORYBASE_LLM_ settings."))
    if thorough:
        detail = Message("{name} answers, but kept nothing of a sample message with two facts.", name=name)
        return Finding(Level.WARNING, detail, Message("Try another model, or MEMORYBASE_LLM_PROMPT=short."))
    return _last_capture_failure() or Finding(
        Level.OK, Message("{name} is set up. The slow checks call it.", name=name)
    )


def _ping_mem0() -> str:
    """Not through the engine's connection, which would record the outcome for the dashboard."""
    try:
        answer = httpx.get(
            f"{(settings.MEM0_BASE_URL or _MEM0_ADDRESS).rstrip('/')}/v1/ping/",
            headers={"Authorization": f"Token {settings.MEM0_API_KEY}"},
            timeout=settings.MEM0_TIMEOUT,
        )
        return str(answer.raise_for_status().json()["project_id"])
    except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
        raise errors.to_service_error(error) from None


def _mem0_fault(code: str, message: str) -> Finding:
    if code == errors.Outage.code:
        remedy = Message(
            "Check the network and MEM0_BASE_URL. Meanwhile the local copy answers, and writes wait."
        )
        return Finding(Level.FAULT, message, remedy)
    cause, _, remedy = message.partition(". ")
    return Finding(Level.FAULT, f"{cause}.", remedy)


def check_hosted_engine(*, thorough: bool) -> Finding:
    ids = list(MemoryBase.objects.filter(engine="hosted").values_list("id", flat=True))
    if not (ids or hosted.is_offered()):
        return Finding(Level.OFF, Message("MEM0_API_KEY is not set, and no base is hosted."))
    standing, called = mirrors.get_status(ids), thorough and hosted.is_offered()
    try:
        if called:
            found, pins = _ping_mem0(), Mirror.objects.filter(base_id__in=ids, project_id__isnull=False)
            if other := pins.exclude(project_id=found).first():
                raise errors.OtherProject(str(other.project_id), found)
    except errors.ServiceError as failure:
        return _mem0_fault(failure.code, failure.detail)
    if standing.fault:
        return _mem0_fault(standing.fault.code, standing.fault.detail)
    detail = Message(
        "Hosted bases: {count:,}. Writes that wait to be sent: {waiting:,}.",
        count=len(ids),
        waiting=standing.waiting,
    )
    if standing.rejected:
        remedy = Message("Reconcile the hosted bases, which tries them again.")
        return Finding(Level.WARNING, f"{detail} Rejected by mem0: {standing.rejected:,}.", remedy)
    return Finding(Level.OK, f"{'It answers' if called else 'No fault is known'}. {detail}")


_REPAIR = Message("Run `memorybase doctor --repair`.")
_MOST_NAMED = 3
_BATCH = 50


def _named(ids: Iterable[UUID]) -> str:
    """By id, since an administrator does not see other accounts' bases."""
    names = sorted(map(str, ids))
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return f"the base{'s' if len(names) > 1 else ''} {', '.join(names[:_MOST_NAMED])}{more}"


def check_counts() -> Finding:
    if wrong := list(changes.bases_with_wrong_counts().values_list("id", flat=True)):
        return Finding(
            Level.FAULT,
            Message("The stored count differs from the rows in {wrong}.", wrong=_named(wrong)),
            _REPAIR,
        )
    return Finding(Level.OK, Message("Every base's stored count matches its rows."))


def _without_vectors() -> QuerySet[Memory]:
    own = Embedding.objects.filter(memory=OuterRef("row"), profile=OuterRef("base__active_embedding"))
    return Memory.objects.filter(~Exists(own))


def _missing_by_base() -> dict[UUID, int]:
    return dict(_without_vectors().values_list("base_id").annotate(Count("row")))


def check_vectors() -> Finding:
    if missing := _missing_by_base():
        detail = Message(
            "Memories with no vectors: {missing:,}, in {missing2}. Searches fail there.",
            missing=sum(missing.values()),
            missing2=_named(missing),
        )
        return Finding(Level.FAULT, detail, _REPAIR)
    return Finding(Level.OK, Message("Every memory has vectors in its base's profile."))


def repair_counts() -> int:
    """Says how many bases it mended."""
    wrong = list(changes.bases_with_wrong_counts().values_list("id", flat=True))
    for base_id in wrong:
        with suppress(NotFound):
            changes.recount(base_id)
    return len(wrong)


def _embed_missing(base: MemoryBase) -> int:
    lacking, made, after = _without_vectors().filter(base=base).order_by("row"), 0, 0
    while batch := list(lacking.filter(row__gt=after)[:_BATCH]):
        with writing(base, [memory.content for memory in batch]) as writer:
            # One that was reworded meanwhile has vectors now.
            still = list(lacking.filter(row__in=[memory.row for memory in batch]))
            writer.embedded.store(still)
            writer.changed.update(memory.row for memory in still)
        made, after = made + len(still), batch[-1].row
    return made


def repair_vectors() -> int:
    """Says how many memories it embedded."""
    return sum(map(_embed_missing, MemoryBase.objects.filter(id__in=list(_missing_by_base()))))


@dataclass(frozen=True)
class _Check:
    """`run` gives None where the check does not apply."""

    name: str
    run: Callable[[], Finding | None]
    needs_database: bool = True


def _checks(*, thorough: bool) -> list[_Check]:
    quick = [
        _Check("Worker", check_worker),
        _Check("Beat", check_beat),
        _Check("Redis", check_redis, needs_database=False),
        _Check("Models", partial(check_models, thorough=thorough), needs_database=False),
        _Check("LLM", partial(check_llm, thorough=thorough), needs_database=False),
        _Check(Message("Hosted mem0"), partial(check_hosted_engine, thorough=thorough)),
        _Check(Message("Encryption key"), check_encryption_key),
        _Check("Disk", check_disk, needs_database=False),
        _Check("Snapshots", check_snapshots, needs_database=False),
        _Check("Upkeep", check_upkeep),
    ]
    slow = [
        _Check("Counts", check_counts),
        _Check("Vectors", check_vectors),
    ]
    if connection.vendor == "sqlite":
        slow.append(_Check(Message("Database file"), check_database_file))
    return quick + slow if thorough else quick


def _outcome(check: _Check) -> Finding | None:
    """One check's failure must not hide the others."""
    try:
        return check.run()
    except Error as error:
        return Finding(
            Level.FAULT,
            Message("The database failed ({error}).", error=database.error_cause(error)),
            database.troubleshooting_hint(),
        )
    except (Problem, ImproperlyConfigured, OSError) as error:
        return Finding(Level.FAULT, str(error))


def run_checks(*, thorough: bool) -> Iterator[tuple[str, Finding]]:
    """With `thorough`, it also reads every memory's row, and calls the models, the LLM and mem0's service."""
    database = check_database()
    yield "Database", database
    for check in _checks(thorough=thorough):
        if check.needs_database and database.level == Level.FAULT:
            yield check.name, Finding(Level.SKIPPED, Message("It needs the database."))
        elif finding := _outcome(check):
            yield check.name, finding
