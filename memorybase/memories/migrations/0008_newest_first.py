"""An index for a base's newest memories. SQLite has one already, since each of its indexes ends in the row."""

from typing import Any

from django.db import migrations


def add(apps: Any, editor: Any) -> None:
    if editor.connection.vendor == "postgresql":
        editor.execute('CREATE INDEX memory_in_order ON bases_memory (base_id, "row")')


def remove(apps: Any, editor: Any) -> None:
    editor.execute("DROP INDEX IF EXISTS memory_in_order")


class Migration(migrations.Migration):
    dependencies = [("bases", "0007_counts")]
    operations = [migrations.RunPython(add, remove)]
