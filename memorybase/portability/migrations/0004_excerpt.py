import django.db.models.deletion
from django.db import migrations, models

import memorybase.privacy.fields


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0003_privacy"),
        ("transfer", "0003_privacy"),
    ]

    operations = [
        migrations.CreateModel(
            name="Excerpt",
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
                (
                    "role",
                    models.CharField(
                        choices=[("row", "Row"), ("warning", "Warning"), ("failure", "Failure")],
                        max_length=16,
                    ),
                ),
                ("value", memorybase.privacy.fields.UserJSONField()),
                (
                    "originals",
                    models.JSONField(
                        default=list,
                        help_text="The row and the fingerprint of each memory that has the same text.",
                    ),
                ),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="excerpts", to="jobs.job"
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
    ]
