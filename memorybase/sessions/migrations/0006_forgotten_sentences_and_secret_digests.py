from django.db import migrations, models

from memorybase.core.migration_helpers import preserve_sequences


class Migration(migrations.Migration):
    dependencies = [
        ("agent_sessions", "0005_repeated_secrets"),
    ]

    operations = preserve_sequences(
        migrations.AddField(
            model_name="session",
            name="secret_digests",
            field=models.JSONField(default=dict, help_text="Of the secrets that were redacted from it."),
        ),
        migrations.AddField(
            model_name="sessionmessage",
            name="forgotten",
            field=models.JSONField(
                default=list, help_text="The places of the sentences that are not to be transferred."
            ),
        ),
    )
