import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("bases", "0006_privacy"),
    ]

    operations = [
        migrations.CreateModel(
            name="DataKey",
            fields=[
                (
                    "id",
                    models.CharField(
                        help_text="Each sealed value names it.",
                        max_length=16,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                (
                    "of_server",
                    models.BooleanField(
                        help_text="True in one row, and null in the rest.", null=True, unique=True
                    ),
                ),
                ("wrapped", models.BinaryField(help_text="The key, sealed with the master key.")),
                (
                    "base",
                    models.OneToOneField(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="bases.memorybase",
                    ),
                ),
            ],
        ),
    ]
