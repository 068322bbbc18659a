from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agent_sessions", "0006_forgotten_sentences_and_secret_digests"),
    ]

    operations = [
        # The default is Django's and not the database's, so no table needs remaking.
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AlterField(
                    model_name="agentprofile",
                    name="ltm_max_results",
                    field=models.PositiveIntegerField(default=30),
                ),
            ]
        ),
    ]
