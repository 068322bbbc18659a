import django.db.models.deletion
from django.db import migrations, models

import memorybase.privacy.fields


class Migration(migrations.Migration):
    dependencies = [
        ("api", "0001_initial"),
        ("jobs", "0003_privacy"),
    ]

    operations = [
        migrations.AddField(
            model_name="reply",
            name="sealed",
            field=models.BooleanField(default=False, help_text="Its base's setting seals some of its text."),
        ),
        migrations.AddField(
            model_name="reply",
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
            model_name="reply",
            name="subjects",
            field=models.TextField(help_text="The marks of whom it concerned. Null if not known.", null=True),
        ),
        migrations.AlterField(
            model_name="reply",
            name="body",
            field=memorybase.privacy.fields.UserJSONField(
                help_text="With neither this nor a job, what it told of was erased.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="reply",
            name="job",
            field=models.ForeignKey(null=True, on_delete=django.db.models.deletion.SET_NULL, to="jobs.job"),
        ),
    ]
