"""What an erasure does about the API keys that are bound to the person.

What a base's imports keep of their files, where rows are not filed under anyone's id.

Removes all that a user or an agent left in a base, or the base itself, so that no trace can be read.
"""

import json
import re
import uuid
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Self

from django.db import connection, transaction
from django.db.models import Q, QuerySet
from django.utils import timezone
from pydantic import Field, model_validator

from memorybase.accounts import audit
from memorybase.accounts.caller import ALL_LAYERS, Caller
from memorybase.accounts.keys import revoke_key
from memorybase.accounts.models import Action, ApiKey, AuditEntry, Permission
from memorybase.core import transactions
from memorybase.core.errors import Invalid
from memorybase.core.inputs import ScopedInput, parse
from memorybase.core.iterables import batches
from memorybase.core.messages import Message
from memorybase.engine.adapter import engine_for
from memorybase.engine.sync import sync_after_erasure
from memorybase.erasure.people import NoSuchPerson
from memorybase.erasure.tables import (
    RECEIPT_NAMES,
    TABLES,
    ErasureTable,
    has_data,
    jobs_naming,
    rows_by_scope,
)
from memorybase.jobs import queue
from memorybase.jobs.models import Job
from memorybase.jobs.run import JobRun
from memorybase.memories import changes
from memorybase.memories.bases import delete_base
from memorybase.memories.models import Erasure, Memory, MemoryBase
from memorybase.memories.writer import writing
from memorybase.portability import uploads
from memorybase.portability.backup import snapshots
from memorybase.portability.imports import start, undo
from memorybase.portability.imports.results import without_quotes
from memorybase.portability.models import Excerpt, Rejections
from memorybase.privacy import vacuum
from memorybase.privacy.digests import subject_digests
from memorybase.search.index import evict_erased
from memorybase.sessions.models import Item, Session

# A key's name often says whose it is.
_NAMELESS = "Key of an erased user"


def keys_bound_to(base: MemoryBase, whom: ScopedInput) -> QuerySet[ApiKey]:
    """Those that reach the base. One that is bound to an agent alone is its operator's, and no person's."""
    ids = whom.model_dump(include=set(ScopedInput.model_fields), exclude_none=True)
    keys = ApiKey.objects.filter(Q(base=base) | Q(base=None), account_id=base.account_id, **ids)
    return keys if whom.user_id else keys.none()


def keys_to_revoke(base: MemoryBase, whom: ScopedInput, *, of_any_base: bool) -> QuerySet[ApiKey]:
    """A key for all bases goes with the person's last base, and only if the caller could have revoked it."""
    ids = whom.model_dump(include=set(ScopedInput.model_fields), exclude_none=True)
    others = MemoryBase.objects.filter(account_id=base.account_id).exclude(id=base.id)
    if of_any_base and not any(
        model.objects.filter(base__in=others, **ids).exists() for model in (Memory, Session, Item)
    ):
        return keys_bound_to(base, whom)
    return keys_bound_to(base, whom).filter(base=base)


def _revoke_keys(keys: QuerySet[ApiKey], erasure: Job, asked_by: str | None) -> int:
    """Call it in a transaction. The key that asked for the erasure can still read the job, and no more."""
    found = list(keys)
    AuditEntry.objects.filter(key_id__in=[key.id for key in found]).update(actor=_NAMELESS)
    for key in found:
        if str(key.id) != asked_by:
            revoke_key(key)
            continue
        # A key sees the jobs that are filed under its user, so both get an id that is nobody's.
        erasure.user_id = key.user_id = f"erased-{uuid.uuid4().hex}"
        key.name, key.permission, key.erased_at = _NAMELESS, Permission.READ, timezone.now()
        key.save()
        Job.objects.filter(id=erasure.id).update(user_id=key.user_id)
    return len(found)


def _id_pattern(whom: ScopedInput) -> re.Pattern[str]:
    """A row that could not be read may have the id in any field, and as JSON inside a JSON string."""
    spellings = {str(whom.user_id or whom.agent_id)}
    for _ in range(2):
        spellings |= {
            json.dumps(text, ensure_ascii=plain)[1:-1] for text in spellings for plain in (True, False)
        }
    either = "|".join(map(re.escape, spellings))
    return re.compile(rf"(?:(?<=\\[nrt])|(?<![\w-]))(?:{either})(?![\w-])")


def _may_be_anyones(line: str) -> bool:
    """An archive's message or version names only its session or its memory."""
    return '"part_of_archive"' in line and r"\"user_id\"" not in line


def _drop_rejected(imports: QuerySet[Job], whom: ScopedInput) -> int:
    """The rows of a bound key's import are its user's, whether or not they say so."""
    mention, batches, count = _id_pattern(whom), Rejections.objects.filter(job__in=imports), 0
    their_own = set(imports.filter(**whom.model_dump(exclude_none=True)).values_list("id", flat=True))
    for batch_id in list(batches.values_list("id", flat=True)):
        with transaction.atomic():
            for batch in batches.filter(id=batch_id):
                lines = batch.lines.split("\n")[:-1]
                others = [] if batch.job_id in their_own else lines
                kept = [f"{line}\n" for line in others if not (mention.search(line) or _may_be_anyones(line))]
                if len(kept) < len(lines):
                    count, batch.lines = count + len(lines) - len(kept), "".join(kept)
                    batch.save() if kept else batch.delete()
    return count


def _drop_quotes(jobs: QuerySet[Job]) -> None:
    """Nothing says whose words a warning, a failure or the name of a file has, so they all go."""
    Excerpt.objects.filter(job__in=jobs).delete()
    for job in jobs.exclude(state__in=Job.OPEN):
        clean = without_quotes(job)
        if job.payload.get("stem"):
            clean["payload"] = {**job.payload, "stem": ""}
        if changes := {name: value for name, value in clean.items() if value != getattr(job, name)}:
            Job.objects.filter(id=job.id).update(**changes)


def _erase_from_imports(base: MemoryBase, whom: ScopedInput) -> Counter[str]:
    """A file that waits may hold anyone, so all go but those of imports that are running.

    A job has no base if it was to make one, or made several. Its file may be the one that filled this base.
    """
    jobs = Job.objects.filter(Q(base=base) | Q(base=None), account_id=base.account_id)
    previews, imports = jobs.filter(kind=start.PREVIEW_KIND), jobs.filter(kind=start.IMPORT_KIND)
    files = uploads.discard_uploads(previews | imports.exclude(state__in=Job.OPEN))
    previews.only("id").delete()
    _drop_quotes(jobs.filter(kind__in=[start.IMPORT_KIND, undo.UNDO_KIND]))
    return Counter(uploads=files, rejected_rows=_drop_rejected(imports, whom))


KIND = "erase"
_NOT_SCRUBBED = {
    "sqlite": Message(
        "The database file was not rewritten yet, and may hold stale copies of some text. "
        "Upkeep rewrites it: within 15 minutes if it is under 64 MiB, and otherwise at its "
        "next scheduled run."
    ),
    "postgresql": Message(
        "PostgreSQL's files and its write-ahead log keep the old text's bytes until that space is used again."
    ),
}
_SESSION_STAYS = (
    "Some of their memories came from a session that has no user. It still has its messages: "
    "delete it on the Sessions tab."
)
_KEY_STAYS = Message(
    "A key that is bound to this user was not revoked, since it also reaches other "
    "bases. Erase the user there too, or revoke the key."
)
_EARLIER_TRIES = ErasureTable(
    jobs_naming(lambda job: [job.payload], kind=KIND, state__in=[Job.State.FAILED, Job.State.CANCELLED])
)


class ErasureScope(ScopedInput):
    """With both ids, only what that user left with that agent."""

    @model_validator(mode="after")
    def _names_someone(self) -> Self:
        if not (self.user_id or self.agent_id):
            raise Invalid.field("user_id", Message("Say whom to erase, with a user_id or an agent_id."))
        return self


class EraseRequest(ErasureScope):
    missing_ok: bool = Field(
        False, description="Erase even if the base knows nothing of the id, in place of answering 404."
    )


def _users(base: MemoryBase, whom: ScopedInput) -> set[str | None]:
    """Those in whose indexes something of it may be."""
    tables = (rows_by_scope(model)(base, whom) for model in (Memory, Session))
    found = {user for rows in tables for user in rows.values_list("user_id", flat=True).distinct()}
    return found | ({whom.user_id} if whom.user_id else set())


def _remove(
    base: MemoryBase,
    whom: ScopedInput,
    holdings: Iterable[ErasureTable],
    counts: Counter[str],
    pulse: Callable[[], None],
) -> Erasure:
    with transaction.atomic():
        erasure = changes.begin_erasure(changes.lock_base(base).id, whom)
    users = _users(base, whom)
    try:
        for holding in holdings:
            rows = holding.rows(base, whom)
            for batch in batches(list(rows.values_list("pk", flat=True))):
                with writing(base) as writer:
                    for label, count in holding.remove(writer, rows.filter(pk__in=batch)).items():
                        counts.update({RECEIPT_NAMES[label]: count} if label in RECEIPT_NAMES else {})
                    pulse()
    finally:
        changes.finish_erasure(erasure, users)
        evict_erased(erasure)
    return erasure


def clear_long_term(base: MemoryBase, whom: ScopedInput) -> int:
    """Says how many memories went. Sessions and working memory stay."""
    counts = Counter[str]()
    long_term = [holding for holding in TABLES if holding.long_term]
    erasure = _remove(base, whom, long_term, counts, lambda: None)
    audit.record(Action.CLEAR, base, scopes=[whom], count=counts["memories"])
    if counts.total():
        vacuum.truncate_wal()
    else:
        Erasure.objects.filter(id=erasure.id).update(scrubbed=True)
    return counts["memories"]


def erase_base(base: MemoryBase) -> None:
    uploads.discard_uploads(base.jobs.filter(kind__in=[start.IMPORT_KIND, start.PREVIEW_KIND]))
    delete_base(base)


def require_known_id(caller: Caller, base: MemoryBase, whom: ScopedInput) -> None:
    """Refuses an id that seems mistyped. One that was erased before is known, so a retry is harmless."""
    marks = sorted(subject_digests([whom]))
    rejected = Rejections.objects.filter(job__base=base).values_list("lines", flat=True)
    if not (
        has_data(base, whom)
        or keys_bound_to(base, whom).exists()
        or Erasure.objects.filter(base_id=base.id, subjects=marks).exists()
        # An import that has not ended may be about to bring them.
        or base.jobs.filter(kind=start.IMPORT_KIND, dry_run=False, state__in=Job.OPEN).exists()
        or any(map(_id_pattern(whom).search, rejected.iterator(10)))
    ):
        raise NoSuchPerson(caller, base, whom)


def start_erasure(caller: Caller, base: MemoryBase, request: EraseRequest) -> Job:
    """Their keys are revoked at once. The id is kept sealed in the job, and only until it has succeeded."""
    caller.require_layers(*ALL_LAYERS)
    whom = caller.apply_key_scope(ErasureScope(user_id=request.user_id, agent_id=request.agent_id))
    if not request.missing_ok:
        require_known_id(caller, base, whom)
    asked_by, of_any_base = str(caller.key_id) if caller.key_id else None, caller.base_id is None
    with transactions.idempotent_atomic():
        keys = keys_to_revoke(changes.lock_base(base), whom, of_any_base=of_any_base)
        payload = whom.model_dump() | {"asked_by": asked_by, "of_any_base": of_any_base, "keys": keys.count()}
        job = queue.enqueue(
            KIND, account_id=base.account_id, base_id=base.id, payload=payload, **caller.scope
        )
        audit.record(Action.ERASE, base, job_id=job.id, scopes=[whom])
        _revoke_keys(keys, job, asked_by)
    return job


def _unname_sessions(base: MemoryBase, whom: ScopedInput) -> None:
    """A session's id is the caller's own choice, and may spell out whose it was."""
    entries = AuditEntry.objects.filter(base_id=base.id).exclude(session_id=None)
    for subject in subject_digests([whom]):
        entries = entries.filter(subjects__contains=subject)
    for batch in batches(list(entries.values_list("id", flat=True))):
        AuditEntry.objects.filter(id__in=batch).update(session_id=None)


def _drop_their_jobs(erasure: Job, base: MemoryBase, whom: ScopedInput) -> int:
    """Those that their keys started. Receipts stay, filed under no user."""
    jobs = rows_by_scope(Job)(base, whom).exclude(id=erasure.id)
    jobs.filter(kind=KIND, state=Job.State.SUCCEEDED).update(user_id=None)
    uploads.discard_uploads(jobs.filter(kind=start.IMPORT_KIND))
    return jobs.only("id").delete()[1].get(Job._meta.label, 0)


def scrub_files() -> tuple[bool, list[str]]:
    """Whether no file in the data folder holds the old text now, and what may still hold it."""
    warnings = [] if vacuum.scrub_from_job() else [_NOT_SCRUBBED[connection.vendor]]
    if copies := snapshots.list_snapshots():
        warnings.append(
            Message(
                "An encrypted snapshot from before an upgrade may still hold the text. It is deleted "
                "after {copies}, or sooner if you delete it from snapshots/ in the data folder.",
                copies=max(copies.values()),
            )
        )
    if snapshots.unknown_files():
        warnings.append(
            Message("A file in snapshots/ in the data folder may still hold the text. Delete it yourself.")
        )
    return not warnings, warnings


def may_be_slow(job: Job) -> bool:
    return bool(job.base and engine_for(job.base).is_remote)


def run_erase_job(run: JobRun) -> None:
    base, payload = run.job.base, run.job.payload
    whom = parse(ErasureScope, {name: payload.get(name) for name in ErasureScope.model_fields})
    assert base is not None
    copies = engine_for(base).count_remote_copies(rows_by_scope(Memory)(base, whom))
    nothing = dict.fromkeys(RECEIPT_NAMES.values(), 0) | {"hosted_copies": copies}
    counts = Counter[str](run.job.checkpoint or nothing | {"keys": payload.get("keys", 0)})
    origins = rows_by_scope(Memory)(base, whom).values("session_id")
    unowned = bool(whom.user_id) and base.sessions.filter(id__in=origins, user_id=None).exists()
    _remove(
        base, whom, [*TABLES, _EARLIER_TRIES], counts, lambda: run.progress(0, 1, checkpoint=dict(counts))
    )
    counts.update(_erase_from_imports(base, whom))
    with transaction.atomic():
        # Again, since a key may have been made meanwhile, or the person erased from their other bases.
        keys = keys_to_revoke(changes.lock_base(base), whom, of_any_base=payload.get("of_any_base", False))
        counts["keys"] += _revoke_keys(keys, run.job, payload.get("asked_by"))
        counts["jobs"] += _drop_their_jobs(run.job, base, whom) if whom.user_id else 0
        run.progress(0, 1, checkpoint=dict(counts))
    _unname_sessions(base, whom)
    warnings = sync_after_erasure(base, run.update)
    if unowned:
        warnings.append(_SESSION_STAYS)
    if keys_bound_to(base, whom).exists():
        warnings.append(_KEY_STAYS)
    scrubbed, in_files = scrub_files()
    run.succeed({**counts, "scrubbed": scrubbed, "warnings": warnings + in_files})
