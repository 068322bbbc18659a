"""Applies a base's `sensitive_data` to what it holds already. Each batch is safe to repeat."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from memorybase.capture.models import LoggedQuery
from memorybase.core.iterables import batches
from memorybase.erasure.erase import scrub_files
from memorybase.erasure.tables import guarded_models, rewrite_text, rows_in_base, secrets_by_user, with_parent
from memorybase.jobs.run import JobRun
from memorybase.memories import changes
from memorybase.memories.models import Memory, MemoryBase, Versioned
from memorybase.memories.throttle import JobThrottle
from memorybase.memories.write import truncate_to_limit
from memorybase.memories.writer import Writer, writing
from memorybase.privacy.detect.repeats import NO_SECRETS, Secrets
from memorybase.privacy.digests import query_digest
from memorybase.privacy.policy import barred_kinds
from memorybase.privacy.user_text import UserTextModel, classify_rows
from memorybase.search.index import evict_erased
from memorybase.sessions.index import build_message_embeddings, searchable_text
from memorybase.sessions.models import MessageEmbedding, SessionMessage
from memorybase.sessions.transcript import context_facets

# A message can be a megabyte long.
_BATCH = 100


def _redact(row: UserTextModel, base: MemoryBase, secrets: dict[str | None, Secrets]) -> bool:
    elsewhere = secrets.get(row.scope_row.user_id, NO_SECRETS)
    changed = row.redactions(barred_kinds(base.sensitive_data), elsewhere)
    for name, value in changed.items():
        setattr(row, name, truncate_to_limit(name, value) if isinstance(row, Versioned) else value)
    return bool(changed)


def _to_embed(row: UserTextModel) -> str:
    return (
        row.content
        if isinstance(row, Memory)
        else searchable_text(row)
        if isinstance(row, SessionMessage)
        else ""
    )


def _follow_redaction(writer: Writer, rows: Sequence[Any]) -> None:
    """Vectors and digests of the old words would give them away."""
    for row in rows:
        if isinstance(row, Memory):
            writer.update(row, {})
            row.marks.all().delete()
            row.embeddings.all().delete()
            writer.embedded.store([row])
        elif isinstance(row, SessionMessage):
            row.facets = context_facets(writer.base, row.context)
            row.save(update_fields=["facets"])
            MessageEmbedding.objects.filter(message=row).delete()
            MessageEmbedding.objects.bulk_create(build_message_embeddings([row], writer.embedded))
        elif isinstance(row, LoggedQuery) and row.miss:
            row.miss = query_digest(row.base_id, row.text)
            row.save(update_fields=["miss"])


def _protect(
    run: JobRun,
    base: MemoryBase,
    batch: QuerySet[Any],
    secrets: dict[str | None, Secrets],
    tally: Counter[str],
    total: int,
) -> None:
    # The slow work comes first: what is found here is remembered for the second look, under the lock.
    texts = [_to_embed(row) for row in batch if _redact(row, base, secrets)]
    classify_rows(list(batch), base.sensitive_data)
    with writing(base, [text for text in texts if text]) as writer:
        rows = list(batch.select_for_update())
        before = {row.pk: (row.sensitivity, row.sealed) for row in rows}
        # What was written since the first look has been screened by the new setting.
        redacted = [row for row in rows if _redact(row, base, secrets)]
        classify_rows(rows, base.sensitive_data)
        rewrite_text(
            [row for row in rows if before[row.pk] != (row.sensitivity, row.sealed) or row in redacted]
        )
        _follow_redaction(writer, redacted)
        tally.update(checked=len(rows), redacted=len(redacted))
        tally.update(
            "sealed" if row.sealed else "unsealed" for row in rows if row.sealed != before[row.pk][1]
        )
        run.progress(tally["checked"], max(total, tally["checked"]))


def _tables(base: MemoryBase) -> list[QuerySet[Any]]:
    """A job of no base, from before text was sealed, has no other occasion."""
    models = guarded_models()
    strays = [
        rows_in_base(model, None).filter(sensitivity=None) for model in models if model.always_encrypted
    ]
    return [*(rows_in_base(model, base) for model in models), *strays]


def run_protect_job(run: JobRun) -> None:
    base = run.job.base
    assert base is not None
    tables, pace = _tables(base), JobThrottle()
    tally, total = Counter(checked=0, sealed=0, unsealed=0, redacted=0), sum(rows.count() for rows in tables)
    # First, since redacting takes away the words that name them.
    secrets = secrets_by_user(base) if barred_kinds(base.sensitive_data) else {}
    for rows in tables:
        ids = list(rows.values_list("pk", flat=True))
        for chunk in batches(ids, _BATCH):
            batch = rows.model._default_manager.filter(pk__in=chunk)
            _protect(run, base, with_parent(batch), secrets, tally, total)
            pace.rest()
    with transaction.atomic():
        changes.lock_base(base)
        changes.finish_erasure(erasure := changes.begin_erasure(base.id))
    evict_erased(erasure)
    scrubbed, warnings = scrub_files()
    run.succeed({"sensitive_data": base.sensitive_data, **tally, "scrubbed": scrubbed, "warnings": warnings})
