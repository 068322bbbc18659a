"""A backup's manifest, which says what it holds.

A backup is a zip of the manifest, a file of JSON Lines for each table, and the models of embedding profiles.
"""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field

MANIFEST_NAME = "memorybase-backup.json"
# Every later version reads every earlier format. The tables' shapes are told by `migrations`, not by this.
FORMAT = 1

# The path of a profile's file. No part of it starts with a dot, so it cannot lead out of the data folder.
ProfileFile = Annotated[str, Field(pattern=r"^profiles/[0-9a-f]{32}(/[^./\\][^/\\]*)+$")]


class TableInfo(BaseModel):
    name: str
    columns: list[str]
    rows: int
    last_number: int | None = Field(description="The highest primary key that it ever gave out.")

    @property
    def member(self) -> str:
        return table_member(self.name)


class KeyWitness(BaseModel):
    """A wrapped data key, on which a master key can be tried before anything is changed."""

    id: str
    wrapped: Annotated[str, Field(pattern=r"^([0-9a-f]{2})+$")]


class ManifestFormat(BaseModel):
    """The one field that the manifest has in every format."""

    format: int


class Manifest(ManifestFormat):
    version: str
    created_at: datetime
    migrations: Annotated[list[tuple[str, str]], Field(min_length=1)]
    tables: list[TableInfo]
    files: list[ProfileFile]
    witness: KeyWitness | None
    encryption_key: str | None
    secret_key: str | None

    def summary(self) -> str:
        rows = {table.name: table.rows for table in self.tables}
        tables = {"accounts": "access_account", "bases": "bases_memorybase", "memories": "bases_memory"}
        return ", ".join(f"{word}: {rows.get(table, 0):,}" for word, table in tables.items())


def table_member(table: str) -> str:
    return f"tables/{table}.jsonl"
