import django.db.models.deletion
from django.db import migrations, models

import memorybase.privacy.fields


class Migration(migrations.Migration):
    dependencies = [
        ("agent_sessions", "0002_privacy"),
        ("bases", "0008_newest_first"),
        ("memories", "0003_insight"),
    ]

    operations = [
        migrations.AddField(
            model_name="loggedquery",
            name="message",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                help_text="If the text is a copy of a message, it is deleted with that.",
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="agent_sessions.sessionmessage",
            ),
        ),
        migrations.AddField(
            model_name="loggedquery",
            name="options",
            field=memorybase.privacy.fields.UserJSONField(
                help_text="What else it takes to make the search again.", null=True
            ),
        ),
        migrations.AddField(
            model_name="loggedquery",
            name="returned",
            field=models.JSONField(help_text="The rows of the memories that it returned.", null=True),
        ),
        migrations.AddIndex(
            model_name="loggedquery",
            index=models.Index(
                condition=models.Q(("message__isnull", False)), fields=["message"], name="query_by_message"
            ),
        ),
    ]
