"""Has the memories that stopped being shared sent again, since mem0 holds them under the shared owner."""

from typing import Any

from django.db import migrations, models

from memorybase.core.migration_helpers import preserve_sequences


def queue_unshared(apps: Any, editor: Any) -> None:
    memories, outgoing = apps.get_model("bases", "Memory"), apps.get_model("hosted", "Outgoing")
    hosted = apps.get_model("hosted", "Mirror").objects.filter(deleted_at=None).values("base_id")
    no_user = memories.objects.filter(base__in=hosted, user_id=None)
    apps.get_model("hosted", "Link").objects.filter(row__in=no_user.values("row")).update(shared=True)
    rows = no_user.filter(shared=False, state="active").order_by("row").values_list("base_id", "row")
    outgoing.objects.bulk_create((outgoing(mirror_id=base, row=row) for base, row in rows), batch_size=500)


class Migration(migrations.Migration):
    dependencies = [
        ("bases", "0009_shared"),
        ("hosted", "0001_initial"),
    ]

    operations = [
        *preserve_sequences(
            migrations.AddField(
                model_name="link",
                name="shared",
                field=models.BooleanField(default=False, help_text="The copy's owner is the shared one."),
            )
        ),
        migrations.RunPython(queue_unshared, migrations.RunPython.noop),
    ]
