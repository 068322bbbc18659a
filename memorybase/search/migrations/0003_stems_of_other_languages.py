from django.db import migrations


class Migration(migrations.Migration):
    """The indexes of large scopes lack the stems of other languages. The next search of each rebuilds it."""

    dependencies = [("retrieval", "0002_large_scopes")]

    operations = [migrations.RunSQL("DELETE FROM retrieval_largescope", migrations.RunSQL.noop)]
