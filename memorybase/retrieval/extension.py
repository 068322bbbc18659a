"""pgvector, which a PostgreSQL database must have before its tables can be made."""

from django.db import DatabaseError
from django.db.backends.base.base import BaseDatabaseWrapper

from memorybase.errors import Conflict

_NEEDED = "Memorybase needs pgvector 0.8 or later in its PostgreSQL database"


def install(database: BaseDatabaseWrapper) -> None:
    if database.vendor != "postgresql":
        return
    with database.cursor() as cursor:
        try:
            cursor.execute("CREATE EXTENSION IF NOT EXISTS vector")
        except DatabaseError as error:
            raise Conflict(
                f"{_NEEDED}, and could not create the extension: {str(error).splitlines()[0]}. Install "
                "pgvector on the database's server, run `CREATE EXTENSION vector` in this database as a "
                "superuser, and start again."
            ) from None
        cursor.execute(
            "SELECT extversion, extnamespace::regnamespace::text, to_regtype('halfvec') IS NOT NULL "
            "FROM pg_extension WHERE extname = 'vector'"
        )
        version, place, is_in_reach = cursor.fetchone()
    if [int(number) for number in version.split(".")[:2]] < [0, 8]:
        raise Conflict(
            f"{_NEEDED}, which has {version}. Install a newer one, run `ALTER EXTENSION vector UPDATE`, and "
            "start again."
        )
    if not is_in_reach:
        raise Conflict(
            f"pgvector is in the schema {place}, where this user does not find it. Add that schema to the "
            "user's search_path, and grant USAGE on it."
        )
