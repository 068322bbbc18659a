import django.db.models.deletion
from django.db import migrations, models

import memorybase.privacy.fields


class Migration(migrations.Migration):
    dependencies = [
        ("bases", "0006_privacy"),
        ("memories", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="LoggedQuery",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "sensitivity",
                    models.CharField(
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
                (
                    "sealed",
                    models.BooleanField(
                        default=False, help_text="Its base's setting seals some of its text."
                    ),
                ),
                ("retrieval_id", models.UUIDField()),
                ("user_id", models.CharField(max_length=255, null=True)),
                ("agent_id", models.CharField(max_length=255, null=True)),
                ("created_at", models.DateTimeField()),
                ("text", memorybase.privacy.fields.UserTextField()),
                (
                    "base",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="queries",
                        to="bases.memorybase",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["base", "user_id"], name="query_by_user"),
                    models.Index(fields=["base", "created_at"], name="query_by_time"),
                ],
            },
        ),
    ]
