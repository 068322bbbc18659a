from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.models import Field, Model

M = TypeVar("M", bound=Model)


@cache
def _columns(model: type[Model]) -> dict[str, "Field[Any, Any]"]:
    return {field.attname: field for field in model._meta.concrete_fields}


@cache
def _select(model: type[Model]) -> tuple[str, list[tuple[int, Callable[..., Any], Any]]]:
    """The statement's start, and what turns each stored value into its field's."""
    database, table = connections[DEFAULT_DB_ALIAS], model._meta.db_table
    fields = _columns(model).values()
    converters = [
        (position, convert, column)
        for position, column in enumerate(field.get_col(table) for field in fields)
        for convert in database.ops.get_db_converters(column) + column.get_db_converters(database)
    ]
    names = ", ".join(f'"{field.column}"' for field in fields)
    return f'SELECT {names} FROM "{table}"', converters


def fetch(model: type[M], name: str, *values: object) -> list[M]:
    """The rows whose column `name` has one of the values, in no order."""
    if not values:
        return []
    database, columns = connections[DEFAULT_DB_ALIAS], _columns(model)
    select, converters = _select(model)
    with database.cursor() as cursor:
        cursor.execute(
            f'{select} WHERE "{columns[name].column}" IN ({", ".join(["%s"] * len(values))})',
            [columns[name].get_db_prep_value(value, database) for value in values],
        )
        rows = [list(row) for row in cursor.fetchall()]
    for position, convert, column in converters:
        for row in rows:
            row[position] = convert(row[position], column, database)
    return [model.from_db(DEFAULT_DB_ALIAS, columns, row) for row in rows]


def bulk_insert(*rows: Model) -> None:
    """Rows of one model, which do not learn their primary keys. Each value still passes through its field."""
    database, model = connections[DEFAULT_DB_ALIAS], type(rows[0])
    columns = [column for column in _columns(model).values() if not column.primary_key]

    def stored(column: "Field[Any, Any]") -> list[Any]:
        values = [column.pre_save(row, True) for row in rows]
        return [None if value is None else column.get_db_prep_save(value, database) for value in values]

    names, places = ", ".join(f'"{column.column}"' for column in columns), ", ".join(["%s"] * len(columns))
    with database.cursor() as cursor:
        cursor.executemany(
            f'INSERT INTO "{model._meta.db_table}" ({names}) VALUES ({places})',
            list(zip(*map(stored, columns), strict=True)),
        )
