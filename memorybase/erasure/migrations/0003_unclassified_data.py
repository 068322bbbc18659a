"""Readies what was stored before text was classified. A job for each base then classifies and seals it."""

import re
from typing import Any

from django.db import migrations

from memorybase.privacy import keys
from memorybase.privacy.digests import bracketed_digest
from memorybase.privacy.encryption import PACKED_PREFIX
from memorybase.privacy.fields import StoredValue, UserField, UserJSONField

_BATCH = 2_000


def escape_marks(apps: Any, editor: Any) -> None:
    """Text that starts as a sealed value does would be taken for one."""
    for model in apps.get_models():
        for field in (field for field in model._meta.fields if isinstance(field, UserField)):
            quote, mark = ('"', r"\u0001") if isinstance(field, UserJSONField) else ("", PACKED_PREFIX)
            editor.execute(
                f'UPDATE "{model._meta.db_table}" SET "{field.column}" = %s || substr("{field.column}", %s) '
                f'WHERE substr("{field.column}", 1, %s) = %s',
                [quote + mark, len(quote) + 1, len(quote + mark), quote + mark],
            )


def _convert(editor: Any, rows: Any, column: str, convert: Any) -> None:
    meta, after = rows.model._meta, 0
    while batch := list(rows.filter(pk__gt=after).order_by("pk").values_list("pk", column)[:_BATCH]):
        editor.connection.cursor().executemany(
            f'UPDATE "{meta.db_table}" SET "{column}" = %s WHERE "{meta.pk.column}" = %s',
            [(convert(value), key) for key, value in batch],
        )
        after = batch[-1][0]


def key_digests(apps: Any, editor: Any) -> None:
    for label in ("bases.Memory", "agent_sessions.SessionMessage"):
        rows = apps.get_model(label).objects.exclude(facets="")
        _convert(
            editor, rows, "facets", lambda facets: "".join(map(bracketed_digest, re.findall(r"\w+", facets)))
        )
    _convert(
        editor, apps.get_model("api.Reply").objects.all(), "request", lambda old: keys.keyed_digest(old, 32)
    )


def start_jobs(apps: Any, editor: Any) -> None:
    jobs, bases = apps.get_model("jobs.Job").objects, apps.get_model("bases.MemoryBase").objects
    for job_id, *said in jobs.values_list("id", "payload", "result").iterator(100):
        if any(each and each.get("dry_run") for each in said):
            jobs.filter(id=job_id).update(dry_run=True)
    # Their expired memories could be listed and exported for ever, and their owners may rely on that.
    bases.update(keep_expired=True)
    empty = {
        "payload": StoredValue({}),
        "error": StoredValue(None),
        "checkpoint": StoredValue(None),
        "result": StoredValue(None),
    }
    for base_id, account_id in bases.values_list("id", "account_id"):
        jobs.create(kind="protect", base_id=base_id, account_id=account_id, **empty)


class Migration(migrations.Migration):
    dependencies = [
        ("upkeep", "0002_server_key"),
        ("agent_sessions", "0002_privacy"),
        ("api", "0002_privacy"),
        ("bases", "0006_privacy"),
        ("compat", "0002_privacy"),
        ("jobs", "0003_privacy"),
        ("memories", "0002_privacy"),
        ("transfer", "0003_privacy"),
    ]
    operations = [migrations.RunPython(step) for step in (escape_marks, key_digests, start_jobs)]
