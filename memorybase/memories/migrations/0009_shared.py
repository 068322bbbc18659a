"""Adds `shared`. Every memory with no user was shown to all users, and stays so unless it was captured."""

from typing import Any

from django.db import migrations, models

from memorybase.core.migration_helpers import preserve_sequences

BATCH = 900


def share_what_was_written(apps: Any, editor: Any) -> None:
    memories = apps.get_model("bases", "Memory").objects
    # `source` may be encrypted or compressed, so the database cannot look into it.
    sources = memories.filter(user_id=None).values_list("row", "source").iterator(BATCH)
    rows = [row for row, source in sources if source.get("kind") != "capture"]
    for start in range(0, len(rows), BATCH):
        memories.filter(row__in=rows[start : start + BATCH]).update(shared=True)
    apps.get_model("bases", "MemoryVersion").objects.filter(memory__shared=True).update(shared=True)


def shared() -> "models.BooleanField[bool, bool]":
    return models.BooleanField(default=False, help_text="Every user sees it. It has no user of its own.")


class Migration(migrations.Migration):
    dependencies = [("bases", "0008_newest_first"), ("privacy", "0001_privacy")]

    operations = preserve_sequences(
        migrations.AddField(model_name="memory", name="shared", field=shared()),
        migrations.AddField(model_name="memoryversion", name="shared", field=shared()),
        migrations.AddConstraint(
            model_name="memory",
            constraint=models.CheckConstraint(
                condition=models.Q(("shared", False), ("user_id", None), _connector="OR"),
                name="shared_has_no_user",
            ),
        ),
        migrations.AddIndex(
            model_name="memory",
            index=models.Index(
                fields=["base", "user_id", "state", "expires_at"],
                name="memory_unshared",
                condition=models.Q(("shared", False), ("user_id", None)),
            ),
        ),
        migrations.RunPython(share_what_was_written, migrations.RunPython.noop),
    )
