from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("access", "0004_privacy"),
    ]

    operations = [
        migrations.AlterField(
            model_name="auditentry",
            name="action",
            field=models.CharField(
                choices=[
                    ("memory.create", "Stored memories"),
                    ("memory.update", "Changed memories"),
                    ("memory.delete", "Deleted memories"),
                    ("review.decide", "Decided a review"),
                    ("memory.feedback", "Rated a memory"),
                    ("search.feedback", "Rated a search"),
                    ("miss.dismiss", "Dismissed misses"),
                    ("question.save", "Saved test questions"),
                    ("question.delete", "Deleted a test question"),
                    ("memory.bulk", "Started a change of many memories"),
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
    ]
