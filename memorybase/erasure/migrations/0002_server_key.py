from typing import Any

from django.db import migrations

from memorybase.privacy import keys


def make_key(apps: Any, editor: Any) -> None:
    """The next migration needs it for each digest, and a key is cached only once it is committed."""
    if apps.get_model("access", "Account").objects.exists():
        keys.key_for_base(None)


class Migration(migrations.Migration):
    dependencies = [("upkeep", "0001_privacy"), ("privacy", "0001_privacy"), ("access", "0004_privacy")]
    operations = [migrations.RunPython(make_key)]
