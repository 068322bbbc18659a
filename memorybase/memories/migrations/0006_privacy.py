from django.db import migrations, models

from memorybase.core.migration_helpers import preserve_sequences


class Migration(migrations.Migration):
    dependencies = [
        ("bases", "0005_app_id"),
    ]

    operations = preserve_sequences(
        migrations.CreateModel(
            name="Erasure",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("base_id", models.UUIDField(db_index=True)),
                (
                    "subjects",
                    models.JSONField(
                        help_text="The marks that a row must all have, to be one of those erased."
                    ),
                ),
                (
                    "users",
                    models.JSONField(
                        help_text="The marks of the users whose rows went. Null for any.", null=True
                    ),
                ),
                (
                    "scrubbed",
                    models.BooleanField(
                        default=False, help_text="The database's files were rewritten since."
                    ),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("finished_at", models.DateTimeField(db_index=True, null=True)),
            ],
        ),
        migrations.AddField(
            model_name="memory",
            name="compressed",
            field=models.BooleanField(default=False, help_text="Its text is, wherever that saves space."),
        ),
        migrations.AddField(
            model_name="memory",
            name="last_recalled_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="memory",
            name="recall_count",
            field=models.PositiveBigIntegerField(default=0, help_text="How often an agent was given it."),
        ),
        migrations.AddField(
            model_name="memory",
            name="sealed",
            field=models.BooleanField(default=False, help_text="Its base's setting seals some of its text."),
        ),
        migrations.AddField(
            model_name="memory",
            name="sensitivity",
            field=models.CharField(
                choices=[
                    ("internal", "Internal"),
                    ("restricted", "Restricted"),
                    ("confidential", "Confidential"),
                ],
                help_text="Null until it has been classified.",
                max_length=16,
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="memorybase",
            name="keep_expired",
            field=models.BooleanField(default=False, help_text="Upkeep leaves memories past their expiry."),
        ),
        migrations.AddField(
            model_name="memorybase",
            name="retention_by_sensitivity",
            field=models.JSONField(default=dict),
        ),
        migrations.AddField(
            model_name="memoryversion",
            name="compressed",
            field=models.BooleanField(default=False, help_text="Its text is, wherever that saves space."),
        ),
        migrations.AddField(
            model_name="memoryversion",
            name="sealed",
            field=models.BooleanField(default=False, help_text="Its base's setting seals some of its text."),
        ),
        migrations.AddField(
            model_name="memoryversion",
            name="sensitivity",
            field=models.CharField(
                choices=[
                    ("internal", "Internal"),
                    ("restricted", "Restricted"),
                    ("confidential", "Confidential"),
                ],
                help_text="Null until it has been classified.",
                max_length=16,
                null=True,
            ),
        ),
        migrations.AlterField(
            model_name="memorybase",
            name="sensitive_data",
            field=models.CharField(
                choices=[
                    ("encrypt", "Encrypt sensitive text"),
                    ("encrypt-all", "Encrypt everything"),
                    ("redact", "Redact sensitive text"),
                    ("block", "Block confidential text"),
                ],
                default="encrypt",
                max_length=16,
            ),
        ),
    )
