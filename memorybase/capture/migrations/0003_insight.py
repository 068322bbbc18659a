from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("bases", "0008_newest_first"),
        ("memories", "0002_privacy"),
    ]

    operations = [
        migrations.AddField(
            model_name="loggedquery",
            name="all_users",
            field=models.BooleanField(null=True),
        ),
        migrations.AddField(
            model_name="loggedquery",
            name="best_score",
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name="loggedquery",
            name="miss",
            field=models.CharField(
                help_text="While it is a miss, its wording's digest.", max_length=16, null=True
            ),
        ),
        migrations.AddField(
            model_name="loggedquery",
            name="strategy_id",
            field=models.UUIDField(help_text="That of the best result.", null=True),
        ),
        migrations.AddIndex(
            model_name="loggedquery",
            index=models.Index(fields=["retrieval_id"], name="query_by_retrieval"),
        ),
        migrations.AddIndex(
            model_name="loggedquery",
            index=models.Index(
                condition=models.Q(("miss__isnull", False)), fields=["base", "miss"], name="query_missed"
            ),
        ),
    ]
