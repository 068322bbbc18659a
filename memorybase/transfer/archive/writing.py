"""Writes an archive into a stream."""

import json
import shutil
import zipfile
from collections.abc import Callable, Sequence
from itertools import chain
from typing import IO

from memorybase import limits
from memorybase.transfer import archive, vectors
from memorybase.transfer.archive.settings import describe_settings
from memorybase.transfer.parts.catalogue import MEMORIES, PARTS
from memorybase.transfer.parts.part import Part
from memorybase.transfer.selection import Selection
from memorybase.transfer.snapshot import scratch_file
from memorybase.transfer.writers import one_line


def _member(zipped: zipfile.ZipFile, name: str, *, level: int = 6) -> IO[bytes]:
    zipped.compresslevel = level
    return zipped.open(name, "w", force_zip64=True)


def _write_json(zipped: zipfile.ZipFile, name: str, value: object) -> None:
    with _member(zipped, name) as file:
        file.write(json.dumps(value, ensure_ascii=False, indent=2).encode() + b"\n")


def _write_part(
    zipped: zipfile.ZipFile, stem: str, part: Part, selection: Selection, tick: Callable[[], object]
) -> int:
    rows = part.dump(selection)
    first, count = next(rows, None), 0
    if first is None:
        return 0
    # A zip is written one member at a time.
    with scratch_file() as waiting:
        with _member(zipped, f"{stem}.jsonl") as lines:
            for row in chain([first], rows):
                lines.write(one_line(row.fields).encode() + b"\n")
                if part.has_vectors:
                    waiting.write(vectors.framed(row.text, row.vectors))
                if part is MEMORIES:
                    tick()
                count += 1
        if waiting.tell():
            waiting.seek(0)
            # Vectors hardly shrink, and trying would take most of the time.
            with _member(zipped, f"{stem}.vectors", level=0) as file:
                shutil.copyfileobj(waiting, file, limits.MIB)
    return count


def write_archive(file: IO[bytes], selections: Sequence[Selection], tick: Callable[[], object]) -> None:
    bases = []
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as zipped:
        for number, selection in enumerate(selections, start=1):
            folder = archive.folder_of(number)
            _write_json(zipped, folder + archive.SETTINGS, describe_settings(selection.base))
            counts = {
                name: count
                for name, part in PARTS.items()
                if (count := _write_part(zipped, folder + name, part, selection, tick))
            }
            bases.append({"name": selection.base.name, "rows": counts})
        manifest = {"format": archive.FORMAT, "version": archive.VERSION, "bases": bases}
        _write_json(zipped, archive.MANIFEST, manifest)
