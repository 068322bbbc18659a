from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("bases", "0006_privacy"),
    ]

    operations = [
        migrations.AddField(
            model_name="memorybase",
            name="active_count",
            field=models.BigIntegerField(default=0, help_text="This and the next two include expired ones."),
        ),
        migrations.AddField(
            model_name="memorybase",
            name="archived_count",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="memorybase",
            name="superseded_count",
            field=models.BigIntegerField(default=0),
        ),
        migrations.RunSQL(
            [
                f"UPDATE bases_memorybase SET {state}_count = "
                f"(SELECT count(*) FROM bases_memory WHERE base_id = bases_memorybase.id AND state = '{state}')"
                for state in ("active", "superseded", "archived")
            ],
            migrations.RunSQL.noop,
        ),
    ]
