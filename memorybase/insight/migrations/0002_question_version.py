from math import fsum
from typing import Any

from django.db import migrations, models

from memorybase.core.migration_helpers import preserve_sequences


def update_runs(apps: Any, editor: Any) -> None:
    """Each outcome gains its question's version, and a run's rounded figures are worked out again."""
    runs = apps.get_model("insight", "Evaluation").objects
    for run_id in list(runs.values_list("id", flat=True)):
        run = runs.get(id=run_id)
        outcomes = run.outcomes
        exact = {
            "recall": 100 * fsum(each["found"] / each["expected"] for each in outcomes) / len(outcomes),
            "mrr": fsum(1 / each["rank"] for each in outcomes if each["rank"]) / len(outcomes),
            "mean_results": fsum(each["returned"] for each in outcomes) / len(outcomes),
        }
        # Other settings have no outcomes, but one that did as well as the run must still look so.
        alternatives = [
            each | {name: figure for name, figure in exact.items() if each[name] == getattr(run, name)}
            for each in run.alternatives
        ]
        versioned = [{**each, "version": 1} for each in outcomes]
        runs.filter(id=run_id).update(outcomes=versioned, alternatives=alternatives, **exact)


class Migration(migrations.Migration):
    dependencies = [("insight", "0001_insight")]

    operations = [
        *preserve_sequences(
            migrations.AddField(
                model_name="question",
                name="version",
                field=models.PositiveIntegerField(
                    default=1, help_text="Rises whenever it asks or expects otherwise."
                ),
            )
        ),
        migrations.AlterField(
            model_name="evaluation",
            name="outcomes",
            field=models.JSONField(help_text="How each question did, with the version that was asked."),
        ),
        migrations.RunPython(update_runs, migrations.RunPython.noop),
    ]
