import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("bases", "0008_newest_first"),
        ("metrics", "0002_totals"),
    ]

    operations = [
        migrations.AddField(
            model_name="retrieval",
            name="scores",
            field=models.JSONField(
                help_text="By strategy: how many results, and their scores' sum.", null=True
            ),
        ),
        migrations.CreateModel(
            name="ScoreTotals",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "strategy",
                    models.CharField(
                        help_text="Its id. Empty for the memories that have none.", max_length=36
                    ),
                ),
                ("results", models.BigIntegerField(default=0)),
                ("total", models.FloatField(default=0, help_text="The sum of their scores.")),
                (
                    "base",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="bases.memorybase",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("base", "strategy"), name="one_row_per_strategy")
                ],
            },
        ),
    ]
