from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("bases", "0006_privacy"),
        ("jobs", "0002_undone_by"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="dry_run",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="job",
            name="sealed",
            field=models.BooleanField(default=False, help_text="Its base's setting seals some of its text."),
        ),
        migrations.AddField(
            model_name="job",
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
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["base", "kind"], name="job_by_kind"),
        ),
    ]
