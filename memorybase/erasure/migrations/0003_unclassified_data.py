"""Does nothing, since every release has classified text as it stored it.

The name stays, since databases and backups record it.
"""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [
        ("upkeep", "0002_server_key"),
        ("agent_sessions", "0002_privacy"),
        ("api", "0002_privacy"),
        ("bases", "0006_privacy"),
        ("compat", "0002_privacy"),
        ("jobs", "0003_privacy"),
        ("memories", "0002_privacy"),
        ("transfer", "0003_privacy"),
    ]
