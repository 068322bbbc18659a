"""Model fields for the PostgreSQL types of the large index. Migrations import them."""

from typing import Any, ClassVar

from django.db import models


class _PostgresField(models.Field[Any, Any]):
    """A column of a type that only PostgreSQL has. On SQLite its table stays empty."""

    postgres_type: ClassVar[str]

    def db_type(self, connection: Any) -> str:
        return self.postgres_type if connection.vendor == "postgresql" else "text"


class HalfVectorField(_PostgresField):
    """A pgvector column of 16-bit floats."""

    postgres_type = "halfvec"


class DigestsField(_PostgresField):
    """An array of 64-bit keyed digests."""

    postgres_type = "bigint[]"
