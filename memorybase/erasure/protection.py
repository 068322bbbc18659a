"""The job that applies a base's new `sensitive_data` setting to what the base holds already.

Its preview and retention share the functions at the end, which find and rewrite the rows with users' text.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from django.apps import apps
from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.db.models import Q, QuerySet

from memorybase.capture.models import LoggedQuery
from memorybase.core.iterables import batches
from memorybase.erasure.erase import scrub_files
from memorybase.jobs.run import JobRun
from memorybase.memories import changes
from memorybase.memories.models import Memory, MemoryBase, Versioned
from memorybase.memories.throttle import JobThrottle
from memorybase.memories.write import truncate_to_limit
from memorybase.memories.writer import Writer, writing
from memorybase.privacy.detect.repeats import NO_SECRETS, Secrets, is_distinctive
from memorybase.privacy.digests import query_digest
from memorybase.privacy.policy import barred_kinds
from memorybase.privacy.sensitivity import SensitiveKind, Sensitivity
from memorybase.privacy.user_text import DERIVED_COLUMNS, UserTextModel, classify_rows, user_fields
from memorybase.search.index import evict_erased
from memorybase.sessions.index import build_message_embeddings, searchable_text
from memorybase.sessions.models import MessageEmbedding, SessionMessage
from memorybase.sessions.transcript import context_facets

# A message can be a megabyte long.
_BATCH = 100


def run_protect_job(run: JobRun) -> None:
    """Redacts, encrypts or decrypts each of the base's rows as its setting asks. It is safe to repeat."""
    base = run.job.base
    assert base is not None
    tables = [rows_in_base(model, base) for model in user_text_models()]
    total = sum(rows.count() for rows in tables)
    counts = Counter(checked=0, sealed=0, unsealed=0, redacted=0)
    throttle = JobThrottle()
    # The secrets are collected first, since redacting takes away the words that name them.
    secrets = secrets_by_user(base) if barred_kinds(base.sensitive_data) else {}
    for rows in tables:
        ids = list(rows.values_list("pk", flat=True))
        for chunk in batches(ids, _BATCH):
            batch = rows.model._default_manager.filter(pk__in=chunk)
            _protect_batch(run, base, with_parent(batch), secrets, counts, total)
            throttle.rest()
    # An erasure of nobody has every process drop the base's indexes, which may hold the old text.
    with transaction.atomic():
        changes.lock_base(base)
        erasure = changes.begin_erasure(base.id)
        changes.finish_erasure(erasure)
    evict_erased(erasure)
    scrubbed, warnings = scrub_files()
    run.succeed({"sensitive_data": base.sensitive_data, **counts, "scrubbed": scrubbed, "warnings": warnings})


def _protect_batch(
    run: JobRun,
    base: MemoryBase,
    batch: QuerySet[Any],
    secrets: dict[str | None, Secrets],
    counts: Counter[str],
    total: int,
) -> None:
    """Protects one batch of rows, which it reads twice.

    Detecting and embedding are too slow to do under the base's lock. So they are first done on a copy that is
    thrown away, which fills the detectors' cache and gives the texts to embed. The rows are then read again
    under the lock, and only that reading is stored, so an edit in between is never overwritten.
    """
    texts = []
    for row in batch:
        if _redact(row, base, secrets) and isinstance(row, Memory | SessionMessage):
            texts.append(str(row.content) if isinstance(row, Memory) else searchable_text(row))
    classify_rows(list(batch), base.sensitive_data)
    with writing(base, [text for text in texts if text]) as writer:
        rows = list(batch.select_for_update())
        before = {row.pk: (row.sensitivity, row.sealed) for row in rows}
        # What was written since the first look has been screened by the new setting.
        redacted = [row for row in rows if _redact(row, base, secrets)]
        classify_rows(rows, base.sensitive_data)
        changed = [row for row in rows if before[row.pk] != (row.sensitivity, row.sealed) or row in redacted]
        rewrite_text(changed)
        _replace_derived_data(writer, redacted)
        counts.update(checked=len(rows), redacted=len(redacted))
        counts.update(
            "sealed" if row.sealed else "unsealed" for row in rows if row.sealed != before[row.pk][1]
        )
        run.progress(counts["checked"], max(total, counts["checked"]))


def _redact(row: UserTextModel, base: MemoryBase, secrets: dict[str | None, Secrets]) -> bool:
    """Redacts the row's text in memory, and returns whether any of it changed."""
    elsewhere = secrets.get(row.scope_row.user_id, NO_SECRETS)
    changed = row.redactions(barred_kinds(base.sensitive_data), elsewhere)
    for name, value in changed.items():
        setattr(row, name, truncate_to_limit(name, value) if isinstance(row, Versioned) else value)
    return bool(changed)


def _replace_derived_data(writer: Writer, rows: Sequence[Any]) -> None:
    """Makes the vectors and digests of redacted rows anew, since the old ones would give the words away."""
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


def user_text_models() -> list[type[UserTextModel]]:
    return [model for model in apps.get_models() if issubclass(model, UserTextModel)]


def rows_in_base(model: type[UserTextModel], base: MemoryBase) -> QuerySet[Any]:
    rows: QuerySet[Any] = model._default_manager.all()
    return rows.filter(**{f"{model.parent}__base" if model.parent else "base": base})


def secrets_by_user(base: MemoryBase) -> dict[str | None, Secrets]:
    """Returns the distinctive secrets that each user's rows name, to find them in that user's other rows."""
    found: defaultdict[str | None, dict[str, SensitiveKind]] = defaultdict(dict)
    for model in user_text_models():
        plain = Q(sensitivity=Sensitivity.INTERNAL) & (Q(sealed=False) if model.secondary_fields else Q())
        for row in with_parent(rows_in_base(model, base).exclude(plain)).iterator(100):
            for value, kind in row.known_secrets().values.items():
                if is_distinctive(value):
                    found[row.scope_row.user_id][value] = kind
    return {user_id: Secrets(values) for user_id, values in found.items()}


def with_parent(rows: QuerySet[Any]) -> QuerySet[Any]:
    """Prefetches the rows' parents, since a row is encrypted with the key of its parent's base."""
    return rows.prefetch_related(rows.model.parent) if rows.model.parent else rows


def rewrite_text(rows: Sequence[UserTextModel]) -> None:
    """Stores the text of rows of one model again, as `classify_rows` has planned, and no other column."""
    if not rows:
        return
    database, model = connections[DEFAULT_DB_ALIAS], type(rows[0])
    names = (*user_fields(model), *DERIVED_COLUMNS)
    columns = [column for column in model._meta.fields if column.name in names]
    key, assignments = model._meta.pk, ", ".join(f'"{column.column}" = %s' for column in columns)
    values = [
        [column.get_db_prep_save(column.pre_save(row, False), database) for column in [*columns, key]]
        for row in rows
    ]
    with database.cursor() as cursor:
        cursor.executemany(
            f'UPDATE "{model._meta.db_table}" SET {assignments} WHERE "{key.column}" = %s', values
        )
