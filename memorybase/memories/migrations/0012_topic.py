from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("bases", "0011_outdated_by_and_pinned"),
    ]

    operations = [
        migrations.AddField(
            model_name="memory",
            name="topic",
            field=models.CharField(
                help_text="A keyed digest of its topic in a profile. Null until it is read.",
                max_length=16,
                null=True,
            ),
        ),
    ]
