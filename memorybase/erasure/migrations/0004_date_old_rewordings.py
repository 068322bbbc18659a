"""A memory's age now goes by `confirmed_at` alone, which version 0.1.0 did not set when it was reworded."""

from typing import Any

from django.db import migrations


def date_rewordings(apps: Any, schema_editor: Any) -> None:
    memories = apps.get_model("bases", "Memory").objects
    versions = apps.get_model("bases", "MemoryVersion").objects
    for row in list(memories.filter(version__gt=1, confirmed_at=None).values_list("row", flat=True)):
        memory = memories.filter(row=row)
        content, since = memory.values_list("content", "updated_at").get()
        earlier = versions.filter(memory_id=row).order_by("-version").values_list("content", "updated_at")
        for old_content, written in earlier:
            if old_content != content:
                memory.update(confirmed_at=since)
                break
            since = written


class Migration(migrations.Migration):
    dependencies = [("upkeep", "0003_unclassified_data"), ("bases", "0008_newest_first")]

    operations = [migrations.RunPython(date_rewordings, migrations.RunPython.noop)]
