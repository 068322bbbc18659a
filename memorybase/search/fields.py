"""The PostgreSQL types of the large index, whose table stays empty on SQLite. Migrations import them."""

from typing import Any

from django.db import models


class HalfVectorField(models.Field[Any, Any]):
    """A pgvector column of 16-bit floats."""

    def db_type(self, connection: Any) -> str:
        return "halfvec" if connection.vendor == "postgresql" else "text"


class DigestsField(models.Field[Any, Any]):
    """An array of 64-bit keyed digests."""

    def db_type(self, connection: Any) -> str:
        return "bigint[]" if connection.vendor == "postgresql" else "text"
