"""Adds the queue of direct writes, and flags the older memory of each open review."""

from typing import Any

import django.db.models.deletion
from django.db import migrations, models


def flag_open_reviews(apps: Any, schema_editor: Any) -> None:
    memories = apps.get_model("bases", "Memory").objects
    reviews = apps.get_model("memories", "Review").objects
    waiting = reviews.filter(decision=None, old__state="active", new__state="active").order_by("new_id")
    for row, later in dict(waiting.values_list("old_id", "new__id")).items():
        memories.filter(row=row).update(outdated_by=later)


class Migration(migrations.Migration):
    dependencies = [("memories", "0005_seen_messages"), ("bases", "0013_outdated_index")]

    operations = [
        migrations.CreateModel(
            name="PendingWrite",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "memory",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="bases.memory"
                    ),
                ),
            ],
        ),
        migrations.RunPython(flag_open_reviews, migrations.RunPython.noop),
    ]
