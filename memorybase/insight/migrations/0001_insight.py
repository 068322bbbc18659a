import uuid

import django.db.models.deletion
from django.db import migrations, models

import memorybase.privacy.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("bases", "0008_newest_first"),
    ]

    operations = [
        migrations.CreateModel(
            name="Evaluation",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("limit", models.PositiveIntegerField()),
                ("threshold", models.FloatField()),
                ("rerank", models.BooleanField()),
                (
                    "trial",
                    models.BooleanField(
                        help_text="Its limit or threshold was given, in place of the base's."
                    ),
                ),
                ("embedding", models.CharField(max_length=64)),
                ("questions", models.PositiveIntegerField()),
                (
                    "unanswered",
                    models.PositiveIntegerField(
                        help_text="Questions that expect nothing yet, and were left out."
                    ),
                ),
                (
                    "degraded",
                    models.PositiveIntegerField(
                        help_text="Questions that a hosted base's local copy answered."
                    ),
                ),
                ("recall", models.FloatField()),
                ("mrr", models.FloatField()),
                ("mean_results", models.FloatField()),
                (
                    "alternatives",
                    models.JSONField(help_text="The same figures at other limits and thresholds."),
                ),
                ("outcomes", models.JSONField(help_text="How each question did.")),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "base",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="evaluations",
                        to="bases.memorybase",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Question",
            fields=[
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
                ("row", models.BigAutoField(primary_key=True, serialize=False)),
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, help_text="Unique within a base, so an import can keep it."
                    ),
                ),
                ("user_id", models.CharField(max_length=255, null=True)),
                ("agent_id", models.CharField(max_length=255, null=True)),
                ("all_users", models.BooleanField(default=False)),
                (
                    "memory_ids",
                    models.JSONField(
                        default=list, help_text="No foreign keys: a lost memory must fail the test."
                    ),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("query", memorybase.privacy.fields.UserTextField()),
                (
                    "expected",
                    memorybase.privacy.fields.UserJSONField(
                        default=list, help_text="Texts, each of which some result must contain."
                    ),
                ),
                (
                    "base",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="questions",
                        to="bases.memorybase",
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("base", "id"), name="question_id_in_base")],
            },
        ),
    ]
