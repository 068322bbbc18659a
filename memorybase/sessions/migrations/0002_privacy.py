from django.db import migrations, models

from memorybase.core.migration_helpers import preserve_sequences


class Migration(migrations.Migration):
    dependencies = [
        ("agent_sessions", "0001_initial"),
    ]

    operations = preserve_sequences(
        migrations.AddField(
            model_name="action",
            name="sealed",
            field=models.BooleanField(default=False, help_text="Its base's setting seals some of its text."),
        ),
        migrations.AddField(
            model_name="action",
            name="sensitivity",
            field=models.CharField(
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
        migrations.AddField(
            model_name="agentprofile",
            name="sealed",
            field=models.BooleanField(default=False, help_text="Its base's setting seals some of its text."),
        ),
        migrations.AddField(
            model_name="agentprofile",
            name="sensitivity",
            field=models.CharField(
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
        migrations.AddField(
            model_name="interaction",
            name="sealed",
            field=models.BooleanField(default=False, help_text="Its base's setting seals some of its text."),
        ),
        migrations.AddField(
            model_name="interaction",
            name="sensitivity",
            field=models.CharField(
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
        migrations.AddField(
            model_name="item",
            name="sealed",
            field=models.BooleanField(default=False, help_text="Its base's setting seals some of its text."),
        ),
        migrations.AddField(
            model_name="item",
            name="sensitivity",
            field=models.CharField(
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
        migrations.AddField(
            model_name="session",
            name="sealed",
            field=models.BooleanField(default=False, help_text="Its base's setting seals some of its text."),
        ),
        migrations.AddField(
            model_name="session",
            name="sensitivity",
            field=models.CharField(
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
        migrations.AddField(
            model_name="sessionmessage",
            name="sealed",
            field=models.BooleanField(default=False, help_text="Its base's setting seals some of its text."),
        ),
        migrations.AddField(
            model_name="sessionmessage",
            name="sensitivity",
            field=models.CharField(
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
        migrations.AddField(
            model_name="toolhabit",
            name="sealed",
            field=models.BooleanField(default=False, help_text="Its base's setting seals some of its text."),
        ),
        migrations.AddField(
            model_name="toolhabit",
            name="sensitivity",
            field=models.CharField(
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
    )
