"""Reads the memories of a file, whatever wrote it."""

from collections.abc import Iterator
from pathlib import Path

from memorybase.transfer import json_array
from memorybase.transfer.readers.reading import DateOrder, Reading, Row, Unreadable

__all__ = ["DateOrder", "Reading", "Row", "Unreadable", "open_file"]


def open_file(path: Path, *, date_order: DateOrder | None = None) -> Reading:
    def rows() -> Iterator[Row]:
        try:
            for number, item in enumerate(json_array.read_items(path), start=1):
                if isinstance(item, dict):
                    yield Row(f"row {number}", item, fields={k: v for k, v in item.items() if k != "base"})
                else:
                    yield Row(f"row {number}", item, fault="Must be a JSON object with a content field.")
        except json_array.Unreadable as problem:
            raise Unreadable(problem.detail) from None

    return Reading("json", "Memorybase (JSON)", rows)
