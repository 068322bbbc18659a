from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("transfer", "0002_pulled"),
    ]

    operations = [
        migrations.AddField(
            model_name="rejections",
            name="sealed",
            field=models.BooleanField(default=False, help_text="Its base's setting seals some of its text."),
        ),
        migrations.AddField(
            model_name="rejections",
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
    ]
