import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("access", "0003_apikey_layers"),
    ]

    operations = [
        migrations.AddField(
            model_name="apikey",
            name="max_sensitivity",
            field=models.CharField(
                choices=[
                    ("internal", "Internal"),
                    ("restricted", "Restricted"),
                    ("confidential", "Confidential"),
                ],
                default="confidential",
                max_length=16,
            ),
        ),
        migrations.CreateModel(
            name="AuditEntry",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                (
                    "action",
                    models.CharField(
                        choices=[
                            ("memory.create", "Stored memories"),
                            ("memory.update", "Changed memories"),
                            ("memory.delete", "Deleted memories"),
                            ("review.decide", "Decided a review"),
                            ("memory.feedback", "Rated a memory"),
                            ("capture", "Started a capture"),
                            ("import", "Started an import"),
                            ("import.undo", "Undid an import"),
                            ("job.retry", "Retried a job"),
                            ("job.cancel", "Cancelled a job"),
                            ("session.write", "Wrote to a session"),
                            ("session.end", "Ended a session"),
                            ("session.clear", "Cleared working memory"),
                            ("session.delete", "Deleted a session"),
                            ("erase", "Erased a user or an agent"),
                            ("clear", "Cleared long-term memory"),
                            ("upkeep.start", "Started upkeep"),
                            ("upkeep", "Applied retention"),
                            ("export", "Exported"),
                            ("base.create", "Created a base"),
                            ("base.update", "Changed a base"),
                            ("base.delete", "Deleted a base"),
                            ("strategy.create", "Added a strategy"),
                            ("strategy.update", "Changed a strategy"),
                            ("strategy.delete", "Deleted a strategy"),
                            ("agent.update", "Saved an agent's profile"),
                            ("agent.delete", "Deleted an agent's profile"),
                            ("key.create", "Made an API key"),
                            ("key.revoke", "Revoked an API key"),
                            ("key.rotate", "Rotated the encryption key"),
                            ("account.create", "Added an account"),
                            ("account.update", "Changed an account"),
                            ("account.sign_in", "Signed in"),
                            ("refused", "Was refused"),
                            ("sealed.read", "Read encrypted text"),
                        ],
                        max_length=32,
                    ),
                ),
                (
                    "door",
                    models.CharField(
                        choices=[
                            ("api", "REST API"),
                            ("mem0", "mem0's protocol"),
                            ("mcp", "MCP"),
                            ("dashboard", "Dashboard"),
                            ("command", "Command line"),
                            ("job", "Job"),
                            ("system", "Scheduled task"),
                        ],
                        max_length=16,
                    ),
                ),
                (
                    "actor",
                    models.CharField(help_text="A key's name, a username or a job's kind.", max_length=255),
                ),
                ("key_id", models.UUIDField(null=True)),
                ("job_id", models.UUIDField(null=True)),
                ("address", models.CharField(max_length=64, null=True)),
                ("base_id", models.UUIDField(db_index=True, null=True)),
                (
                    "session_id",
                    models.CharField(help_text="An erasure empties it.", max_length=255, null=True),
                ),
                ("count", models.PositiveBigIntegerField(default=0)),
                ("detail", models.TextField(default="")),
                (
                    "subjects",
                    models.TextField(default="", help_text="The marks of the users and agents concerned."),
                ),
                ("targets", models.JSONField(default=list)),
                (
                    "account",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="audit_entries",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
    ]
