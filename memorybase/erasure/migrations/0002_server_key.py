"""Does nothing. The name stays, since databases and backups record it.

The server's key is made when it is first needed, and a backup brings it along in its rows.
"""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("upkeep", "0001_privacy"), ("privacy", "0001_privacy"), ("access", "0004_privacy")]
