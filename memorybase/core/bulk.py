"""Inserts many rows quickly. For an import, `bulk_create` takes longer to build its SQL than to run it."""

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.models import Model


def bulk_insert(*rows: Model) -> None:
    """Inserts rows of one model. Each value passes through its field, as it does in `save`.

    The database picks the primary keys, and the rows do not learn them. Rows that hold users' text must have
    been through `classify_rows`.
    """
    database = connections[DEFAULT_DB_ALIAS]
    meta = rows[0]._meta
    fields = [field for field in meta.fields if not field.primary_key]

    columns = []
    for field in fields:
        values = [field.pre_save(row, True) for row in rows]
        columns.append(
            [None if value is None else field.get_db_prep_save(value, database) for value in values]
        )

    names = ", ".join(f'"{field.column}"' for field in fields)
    placeholders = ", ".join(["%s"] * len(fields))
    with database.cursor() as cursor:
        cursor.executemany(
            f'INSERT INTO "{meta.db_table}" ({names}) VALUES ({placeholders})',
            list(zip(*columns, strict=True)),
        )
