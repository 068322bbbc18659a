from typing import Any

import django.db.models.deletion
from django.db import migrations, models

import memorybase.search.fields
from memorybase.core import migration_helpers

TABLE = "retrieval_indexedwindow"


def create_extension(apps: Any, editor: Any) -> None:
    migration_helpers.install_pgvector(editor.connection)


def create_indexes(apps: Any, editor: Any) -> None:
    if editor.connection.vendor != "postgresql":
        return
    for statement in [
        f"ALTER TABLE {TABLE} ADD FOREIGN KEY (scope_id) REFERENCES retrieval_largescope ON DELETE CASCADE",
        f"ALTER TABLE {TABLE} ADD FOREIGN KEY (embedding_id) REFERENCES bases_embedding ON DELETE CASCADE",
        # Every search reads a thousand vectors, which must not each cost a look-up in another table.
        f"ALTER TABLE {TABLE} ALTER vector SET STORAGE MAIN",
        f"CREATE INDEX window_by_embedding ON {TABLE} (embedding_id)",
        f"CREATE INDEX window_by_lot ON {TABLE} (scope_id, lot)",
        f"CREATE INDEX window_by_time ON {TABLE} (scope_id, created_at)",
        f'CREATE INDEX window_by_thread ON {TABLE} (thread, "row") WHERE thread IS NOT NULL AND is_first',
        # With fastupdate, each look-up of a term would read a list of all recent rows.
        f"CREATE INDEX window_by_term ON {TABLE} USING gin (terms) WITH (fastupdate = off)",
        *(
            f"CREATE INDEX window_hnsw_{size} ON {TABLE} USING hnsw ((vector::halfvec({size})) halfvec_ip_ops) "
            f"WHERE vector_dims(vector) = {size}"
            for size in (384, 768)
        ),
    ]:
        editor.execute(statement)


class Migration(migrations.Migration):
    dependencies = [
        ("bases", "0007_counts"),
        ("retrieval", "0001_initial"),
    ]

    operations = [
        migrations.RunPython(create_extension, migrations.RunPython.noop),
        migrations.CreateModel(
            name="LargeScope",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("profile", models.CharField(max_length=64)),
                (
                    "mark",
                    models.CharField(
                        help_text="Whose they are. Null once it is retired.", max_length=32, null=True
                    ),
                ),
                ("cache_bytes", models.BigIntegerField(help_text="The largest cache that they overflowed.")),
                (
                    "fitting",
                    models.BigIntegerField(help_text="About how many of them that cache would hold."),
                ),
                (
                    "revision",
                    models.BigIntegerField(help_text="The index has the base's changes up to this one."),
                ),
                (
                    "built_to",
                    models.BigIntegerField(
                        default=0, help_text="The last row read. Null once all are.", null=True
                    ),
                ),
                ("job_id", models.UUIDField(help_text="The job that was last started for it.", null=True)),
                (
                    "base",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="bases.memorybase",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="IndexedWindow",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("row", models.BigIntegerField(help_text="The memory's.")),
                (
                    "thread",
                    models.BigIntegerField(
                        help_text="A turn's user and session, as a keyed digest.", null=True
                    ),
                ),
                (
                    "lot",
                    models.FloatField(
                        help_text="Drawn from 0 to 1, so that the lowest lots are a fair sample."
                    ),
                ),
                ("created_at", models.FloatField(help_text="The memory's, in seconds, as is the next.")),
                ("expires_at", models.FloatField()),
                ("length", models.PositiveIntegerField(help_text="How many keywords it has.")),
                ("is_first", models.BooleanField(help_text="It stands for its memory.")),
                ("agent_id", models.CharField(max_length=255, null=True)),
                (
                    "terms",
                    memorybase.search.fields.DigestsField(help_text="Its keywords, as keyed digests."),
                ),
                (
                    "vector",
                    memorybase.search.fields.HalfVectorField(
                        help_text="Null if the profile cannot read the memory.", null=True
                    ),
                ),
                (
                    "embedding",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="bases.embedding",
                    ),
                ),
                (
                    "scope",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="retrieval.largescope",
                    ),
                ),
            ],
        ),
        migrations.AddConstraint(
            model_name="largescope",
            constraint=models.UniqueConstraint(fields=("base", "profile", "mark"), name="one_large_scope"),
        ),
        migrations.RunPython(create_indexes, migrations.RunPython.noop),
    ]
