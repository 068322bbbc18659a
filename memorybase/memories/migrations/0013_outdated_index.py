from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("bases", "0012_topic")]

    operations = [
        migrations.AddIndex(
            model_name="memory",
            index=models.Index(
                condition=models.Q(("outdated_by__isnull", False)),
                fields=["outdated_by"],
                name="memory_outdated",
            ),
        ),
    ]
