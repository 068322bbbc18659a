from typing import Any

import django.db.models.deletion
from django.db import migrations, models


def count_the_past(apps: Any, editor: Any) -> None:
    """Those searches were not timed, which is band 0."""
    folded = apps.get_model("metrics.Retrieval").objects.filter(folded=True, failed=True)
    failures = dict(folded.values_list("base_id").annotate(models.Count("row")))
    sums = [models.Sum(name) for name in ("total_retrievals", "successful_retrievals", "empty_scope")]
    past = apps.get_model("metrics.RecallMetrics").objects.values_list("base_id").annotate(*sums)
    for base_id, searches, successes, empty_scopes in past:
        apps.get_model("metrics.SearchTotals").objects.create(
            base_id=base_id,
            band=0,
            searches=searches,
            successes=successes,
            empty_scopes=empty_scopes,
            failures=failures.get(base_id, 0),
        )


class Migration(migrations.Migration):
    dependencies = [("bases", "0007_counts"), ("metrics", "0001_initial")]

    operations = [
        migrations.AddField(
            model_name="retrieval",
            name="degraded",
            field=models.BooleanField(help_text="The local copy answered for a hosted base.", null=True),
        ),
        migrations.AddField(
            model_name="retrieval",
            name="microseconds",
            field=models.BigIntegerField(help_text="Null if it was not timed.", null=True),
        ),
        migrations.CreateModel(
            name="SearchTotals",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "band",
                    models.IntegerField(help_text="The most milliseconds that they took. 0 if not timed."),
                ),
                ("searches", models.BigIntegerField(default=0)),
                ("successes", models.BigIntegerField(default=0)),
                ("empty_scopes", models.BigIntegerField(default=0)),
                ("failures", models.BigIntegerField(default=0)),
                ("fallbacks", models.BigIntegerField(default=0)),
                ("total_microseconds", models.BigIntegerField(default=0)),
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
                "constraints": [models.UniqueConstraint(fields=("base", "band"), name="one_row_per_band")]
            },
        ),
        migrations.RunPython(count_the_past, migrations.RunPython.noop),
    ]
