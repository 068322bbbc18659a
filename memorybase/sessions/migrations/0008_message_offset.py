from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agent_sessions", "0007_more_memories_in_a_prompt"),
    ]

    operations = [
        migrations.AddField(
            model_name="sessionmessage",
            name="utc_offset",
            field=models.SmallIntegerField(default=0, help_text="That `created_at` came with, in minutes."),
        ),
    ]
