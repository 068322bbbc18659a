"""Erases all that a user or an agent left in a base, or the base itself, so that no trace can be read.

`start_erasure` revokes the person's keys and queues a job. The job goes through `tables.TABLES`, and then
through the places where nothing is filed under an id: what imports keep of their files, the audit log,
mem0's service and the database's own files.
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
from memorybase.erasure import tables
from memorybase.erasure.people import NoSuchPerson
from memorybase.erasure.tables import ErasureTable, jobs_naming, rows_in_scope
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

KIND = "erase"
_NOT_SCRUBBED = {
    "sqlite": Message(
        "The database file was not rewritten yet, and may hold stale copies of some text. Upkeep rewrites "
        "it: within 15 minutes if it is under 64 MiB, and otherwise at its next scheduled run."
    ),
    "postgresql": Message(
        "PostgreSQL's files and its write-ahead log keep the old text's bytes until that space is used again."
    ),
}
_SESSION_STAYS = Message(
    "Some of their memories came from a session that has no user. It still has its messages: "
    "delete it on the Sessions tab."
)
_KEY_STAYS = Message(
    "A key that is bound to this user was not revoked, since it also reaches other "
    "bases. Erase the user there too, or revoke the key."
)
# What an erased user's key is renamed to, since its name often says whose it is.
_ERASED_KEY_NAME = "Key of an erased user"


class ErasureScope(ScopedInput):
    """Whom to erase. With both ids, it is only what that user left with that agent."""

    @model_validator(mode="after")
    def _require_an_id(self) -> Self:
        if not (self.user_id or self.agent_id):
            raise Invalid.field("user_id", Message("Say whom to erase, with a user_id or an agent_id."))
        return self


class EraseRequest(ErasureScope):
    missing_ok: bool = Field(
        False, description="Erase even if the base knows nothing of the id, in place of answering 404."
    )


def start_erasure(caller: Caller, base: MemoryBase, request: EraseRequest) -> Job:
    """Revokes the person's keys at once, and queues the job that erases the rest.

    The id is kept in the job, encrypted, and only until the job has succeeded.
    """
    caller.require_layers(*ALL_LAYERS)
    scope = caller.apply_key_scope(ErasureScope(user_id=request.user_id, agent_id=request.agent_id))
    if not request.missing_ok:
        require_known_id(caller, base, scope)
    asked_by = str(caller.key_id) if caller.key_id else None
    of_any_base = caller.base_id is None
    with transactions.idempotent_atomic():
        keys = keys_to_revoke(changes.lock_base(base), scope, of_any_base=of_any_base)
        payload = scope.model_dump()
        payload |= {"asked_by": asked_by, "of_any_base": of_any_base, "keys": keys.count()}
        job = queue.enqueue(
            KIND, account_id=base.account_id, base_id=base.id, payload=payload, **caller.scope
        )
        audit.record(Action.ERASE, base, job_id=job.id, scopes=[scope])
        _revoke_keys(keys, job, asked_by)
    return job


def require_known_id(caller: Caller, base: MemoryBase, scope: ScopedInput) -> None:
    """Refuses an id that seems mistyped. One that was erased before is known, so a retry is harmless."""
    digests = sorted(subject_digests([scope]))
    rejected = Rejections.objects.filter(job__base=base).values_list("lines", flat=True)
    if not (
        tables.has_data(base, scope)
        or keys_bound_to(base, scope).exists()
        or Erasure.objects.filter(base_id=base.id, subjects=digests).exists()
        # An import that has not ended may be about to bring them.
        or base.jobs.filter(kind=start.IMPORT_KIND, dry_run=False, state__in=Job.OPEN).exists()
        or any(map(_id_pattern(scope).search, rejected.iterator(10)))
    ):
        raise NoSuchPerson(caller, base, scope)


def may_be_slow(job: Job) -> bool:
    """Returns whether the job must wait for mem0. One that need not is run at once, ahead of imports."""
    return bool(job.base and engine_for(job.base).is_remote)


def run_erase_job(run: JobRun) -> None:
    """Erases the person. The job's result is the receipt: what went, and what may be left.

    Every step is safe to repeat. The counts are in the checkpoint, so that a second attempt adds to them.
    """
    base, payload = run.job.base, run.job.payload
    assert base is not None
    scope = parse(ErasureScope, {name: payload.get(name) for name in ErasureScope.model_fields})
    memories = rows_in_scope(Memory, base, scope)
    first_counts = {
        **dict.fromkeys(tables.RECEIPT_NAMES.values(), 0),
        "hosted_copies": engine_for(base).count_remote_copies(memories),
        "keys": payload.get("keys", 0),
    }
    counts = Counter[str](run.job.checkpoint or first_counts)
    userless_sessions = base.sessions.filter(id__in=memories.values("session_id"), user_id=None)
    session_stays = bool(scope.user_id) and userless_sessions.exists()

    def save_counts() -> None:
        run.progress(0, 1, checkpoint=dict(counts))

    all_tables = [*tables.TABLES, ErasureTable("jobs.Job", find=_failed_erasures)]
    _remove_rows(base, scope, all_tables, counts, save_counts)
    counts.update(_erase_from_imports(base, scope))
    with transaction.atomic():
        # Again, since a key may have been made meanwhile, or the person erased from their other bases.
        keys = keys_to_revoke(changes.lock_base(base), scope, of_any_base=payload.get("of_any_base", False))
        counts["keys"] += _revoke_keys(keys, run.job, payload.get("asked_by"))
        if scope.user_id:
            # The jobs that the user's keys started. Receipts stay, filed under no user.
            jobs = rows_in_scope(Job, base, scope).exclude(id=run.job.id)
            jobs.filter(kind=KIND, state=Job.State.SUCCEEDED).update(user_id=None)
            uploads.discard_uploads(jobs.filter(kind=start.IMPORT_KIND))
            counts["jobs"] += jobs.only("id").delete()[1].get(Job._meta.label, 0)
        save_counts()
    _clear_audited_session_ids(base, scope)

    warnings = sync_after_erasure(base, run.update)
    if session_stays:
        warnings.append(_SESSION_STAYS)
    if keys_bound_to(base, scope).exists():
        warnings.append(_KEY_STAYS)
    scrubbed, file_warnings = scrub_files()
    run.succeed({**counts, "scrubbed": scrubbed, "warnings": warnings + file_warnings})


def clear_long_term(base: MemoryBase, scope: ScopedInput) -> int:
    """Erases a user's or agent's long-term memory now, and counts the memories. Their sessions stay."""
    counts = Counter[str]()
    long_term = [table for table in tables.TABLES if table.long_term]
    erasure = _remove_rows(base, scope, long_term, counts, lambda: None)
    audit.record(Action.CLEAR, base, scopes=[scope], count=counts["memories"])
    if counts.total():
        vacuum.truncate_wal()
    else:
        Erasure.objects.filter(id=erasure.id).update(scrubbed=True)
    return counts["memories"]


def erase_base(base: MemoryBase) -> None:
    """Deletes the base, and the uploaded files that wait to be imported into it."""
    uploads.discard_uploads(base.jobs.filter(kind__in=[start.IMPORT_KIND, start.PREVIEW_KIND]))
    delete_base(base)


def _remove_rows(
    base: MemoryBase,
    scope: ScopedInput,
    chosen: Iterable[ErasureTable],
    counts: Counter[str],
    heartbeat: Callable[[], None],
) -> Erasure:
    """Removes the user's or agent's rows from the tables, a batch to a transaction, and adds to `counts`.

    The base's lock is let go between batches, so work that began earlier, such as an import, could write
    their data back. The `Erasure` row prevents that. It commits under the lock before anything is listed, and
    such work looks for it under the same lock before it writes. So each of its writes is either refused, or
    is there to be listed. Even if a batch fails, the row is finished, which has every process drop the
    indexes that may hold the text.
    """
    with transaction.atomic():
        erasure = changes.begin_erasure(changes.lock_base(base).id, scope)
    # The users in whose indexes something of it may be.
    users: set[str | None] = {scope.user_id} if scope.user_id else set()
    for model in (Memory, Session):
        users.update(rows_in_scope(model, base, scope).values_list("user_id", flat=True).distinct())
    try:
        for table in chosen:
            rows = table.rows(base, scope)
            for batch in batches(list(rows.values_list("pk", flat=True))):
                with writing(base) as writer:
                    for label, count in table.remove(writer, rows.filter(pk__in=batch)).items():
                        if name := tables.RECEIPT_NAMES.get(label):
                            counts[name] += count
                    heartbeat()
    finally:
        changes.finish_erasure(erasure, users)
        evict_erased(erasure)
    return erasure


def _failed_erasures(base: MemoryBase, scope: ScopedInput) -> QuerySet[Job]:
    """Returns the earlier attempts at this erasure, whose payload still has the id."""
    jobs = base.jobs.filter(kind=KIND, state__in=[Job.State.FAILED, Job.State.CANCELLED])
    return jobs_naming(jobs, scope, lambda job: [job.payload])


def _clear_audited_session_ids(base: MemoryBase, scope: ScopedInput) -> None:
    """Takes the person's session ids out of the audit log, since a caller's own id may spell out a name."""
    entries = AuditEntry.objects.filter(base_id=base.id).exclude(session_id=None)
    for subject in subject_digests([scope]):
        entries = entries.filter(subjects__contains=subject)
    for batch in batches(list(entries.values_list("id", flat=True))):
        AuditEntry.objects.filter(id__in=batch).update(session_id=None)


def scrub_files() -> tuple[bool, list[str]]:
    """Rewrites the database's files if it can, so that deleted text cannot be read from them.

    Returns whether no file in the data folder holds the text now, and a warning for each that still may.
    """
    warnings: list[str] = [] if vacuum.scrub_from_job() else [_NOT_SCRUBBED[connection.vendor]]
    if expiry_dates := snapshots.list_snapshots():
        warnings.append(
            Message(
                "An encrypted snapshot from before an upgrade may still hold the text. It is deleted "
                "after {date}, or sooner if you delete it from snapshots/ in the data folder.",
                date=max(expiry_dates.values()),
            )
        )
    if snapshots.unknown_files():
        warnings.append(
            Message("A file in snapshots/ in the data folder may still hold the text. Delete it yourself.")
        )
    return not warnings, warnings


def keys_bound_to(base: MemoryBase, scope: ScopedInput) -> QuerySet[ApiKey]:
    """Returns the person's keys that reach the base. One bound to an agent alone is not a person's."""
    keys = ApiKey.objects.filter(Q(base=base) | Q(base=None), account_id=base.account_id, **scope.scope_ids())
    return keys if scope.user_id else keys.none()


def keys_to_revoke(base: MemoryBase, scope: ScopedInput, *, of_any_base: bool) -> QuerySet[ApiKey]:
    """Returns those of the person's keys that an erasure revokes.

    A key for all bases goes only with the person's last base, and only if the caller could have revoked it,
    which is what `of_any_base` says.
    """
    keys = keys_bound_to(base, scope)
    other_bases = MemoryBase.objects.filter(account_id=base.account_id).exclude(id=base.id)
    ids = scope.scope_ids()
    elsewhere = (model.objects.filter(base__in=other_bases, **ids) for model in (Memory, Session, Item))
    if of_any_base and not any(rows.exists() for rows in elsewhere):
        return keys
    return keys.filter(base=base)


def _revoke_keys(keys: QuerySet[ApiKey], erasure: Job, asked_by: str | None) -> int:
    """Revokes and counts the keys. Call it in a transaction.

    The key that asked for the erasure, `asked_by`, is kept so that it can read the job, and nothing else.
    """
    found = list(keys)
    AuditEntry.objects.filter(key_id__in=[key.id for key in found]).update(actor=_ERASED_KEY_NAME)
    for key in found:
        if str(key.id) != asked_by:
            revoke_key(key)
            continue
        # A key sees the jobs that are filed under its user, so both get an id that is nobody's.
        erasure.user_id = key.user_id = f"erased-{uuid.uuid4().hex}"
        key.name, key.permission, key.erased_at = _ERASED_KEY_NAME, Permission.READ, timezone.now()
        key.save()
        Job.objects.filter(id=erasure.id).update(user_id=key.user_id)
    return len(found)


def _erase_from_imports(base: MemoryBase, scope: ScopedInput) -> Counter[str]:
    """Erases what imports keep of their files, and returns the counts for the receipt.

    An uploaded file may hold anyone, so all are deleted but those of imports that are running. A job has no
    base if it was to make one, or made several, and its file may be the one that filled this base.
    """
    jobs = Job.objects.filter(Q(base=base) | Q(base=None), account_id=base.account_id)
    previews, imports = jobs.filter(kind=start.PREVIEW_KIND), jobs.filter(kind=start.IMPORT_KIND)
    files = uploads.discard_uploads(previews | imports.exclude(state__in=Job.OPEN))
    previews.only("id").delete()

    # All that the jobs quote of their files goes, names too, since nothing says whose words it is.
    quoting = jobs.filter(kind__in=[start.IMPORT_KIND, undo.UNDO_KIND])
    Excerpt.objects.filter(job__in=quoting).delete()
    for job in quoting.exclude(state__in=Job.OPEN):
        clean = without_quotes(job)
        if job.payload.get("stem"):
            clean["payload"] = {**job.payload, "stem": ""}
        if updates := {name: value for name, value in clean.items() if value != getattr(job, name)}:
            Job.objects.filter(id=job.id).update(**updates)
    return Counter(uploads=files, rejected_rows=_erase_rejected_rows(imports, scope))


def _id_pattern(scope: ScopedInput) -> re.Pattern[str]:
    """Finds the id in a row that an import rejected: in any field, even escaped twice as JSON within JSON."""
    spellings = {str(scope.user_id or scope.agent_id)}
    for _ in range(2):
        spellings |= {
            json.dumps(text, ensure_ascii=plain)[1:-1] for text in spellings for plain in (True, False)
        }
    either = "|".join(map(re.escape, spellings))
    return re.compile(rf"(?:(?<=\\[nrt])|(?<![\w-]))(?:{either})(?![\w-])")


def _erase_rejected_rows(imports: QuerySet[Job], scope: ScopedInput) -> int:
    """Deletes and counts those of the imports' rejected rows that may be the person's."""
    pattern = _id_pattern(scope)
    # The rows of a bound key's import are its user's, whether or not they say so.
    their_imports = set(imports.filter(**scope.scope_ids()).values_list("id", flat=True))

    def may_be_theirs(line: str) -> bool:
        # An archive's message or version names only its session or its memory, and so may be anyone's.
        names_no_user = '"part_of_archive"' in line and r"\"user_id\"" not in line
        return names_no_user or bool(pattern.search(line))

    rejections = Rejections.objects.filter(job__in=imports)
    count = 0
    for batch_id in list(rejections.values_list("id", flat=True)):
        with transaction.atomic():
            batch = rejections.filter(id=batch_id).first()
            if batch is None:
                continue
            lines = batch.lines.split("\n")[:-1]
            kept = []
            if batch.job_id not in their_imports:
                kept = [line for line in lines if not may_be_theirs(Rejections.as_downloaded(line))]
            if len(kept) == len(lines):
                continue
            count += len(lines) - len(kept)
            if kept:
                batch.lines = "".join(f"{line}\n" for line in kept)
                batch.save()
            else:
                batch.delete()
    return count
