"""OpenMemory's backup: `memories.json`, in which rows point at their user, app and categories."""

from collections.abc import Iterator
from typing import Any

from memorybase.transfer.readers import registry
from memorybase.transfer.readers.document import Document
from memorybase.transfer.readers.fields import without
from memorybase.transfer.readers.listings import item_rows
from memorybase.transfer.readers.passes import Pass
from memorybase.transfer.readers.reading import Row

_MOST_NAMES = 100_000


def _is_backup(document: Document) -> bool:
    top = document.top
    return "memories" in top and "user" in top and ("export_meta" in top or "memory_categories" in top)


def _names(document: Document, table: str) -> dict[str, Any]:
    rows = zip(document.find((table, ...)), range(_MOST_NAMES), strict=False)
    return {str(row.get("id")): row.get("name") for (_, row), _ in rows if isinstance(row, dict)}


@registry.documents.register("openmemory", "OpenMemory backup", when=_is_backup)
def read(document: Document, position: str, this: Pass) -> Iterator[Row]:
    user = document.top["user"]
    apps, categories = _names(document, "apps"), _names(document, "categories")
    for number, (_, row) in enumerate(document.find(("memories", ...)), start=1):
        if isinstance(row, dict):
            ids = row.get("category_ids")
            resolved = {
                "user_id": user.get("user_id") if isinstance(user, dict) else user,
                "app": apps.get(str(row.get("app_id")), row.get("app_id")),
                "categories": [categories.get(str(id_), id_) for id_ in ids]
                if isinstance(ids, list)
                else ids,
            }
            if row.get("state") == "paused":
                resolved |= {"state": "archived", "paused": True}
            row = without(row, "app_id", "category_ids") | resolved
        yield from item_rows(row, f"row {number}", this)
