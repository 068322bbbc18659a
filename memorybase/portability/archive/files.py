"""Writes and reads the zip of an archive.

It has `manifest.json`, and for each base a folder `base-<number>/`. That holds `base.json` with the settings,
`<part>.jsonl` for each part that has rows, and `<part>.vectors` for those with vectors. Anyone may have made
an archive, so the reader validates all of it.
"""

import json
import shutil
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from io import BytesIO
from itertools import chain
from typing import IO, Any

from pydantic import ConfigDict

from memorybase.core import limits
from memorybase.core.errors import Invalid
from memorybase.core.inputs import Input, Label, parse
from memorybase.core.messages import Message
from memorybase.core.spool import scratch_file
from memorybase.portability.archive import vectors
from memorybase.portability.archive.base import Part
from memorybase.portability.archive.parts import PARTS
from memorybase.portability.archive.settings import ArchivedSettings, serialize_settings
from memorybase.portability.imports.rows import MEMORIES_PART, FileEntry
from memorybase.portability.readers.base import UnreadableFile
from memorybase.portability.readers.source import open_member
from memorybase.portability.records import Selection, json_line

_FORMAT = "memorybase-archive"
# A new part or column needs no new version. That is for a change that an older reader would get wrong.
_VERSION = 1
_MANIFEST = "manifest.json"

_MAX_LINE_BYTES = 2 * limits.BODY_BYTES
_MAX_BLANK_LINES = 100
_NOT_JSON = (ValueError, RecursionError)


def _open_new_member(zipped: zipfile.ZipFile, name: str, *, level: int = 6) -> IO[bytes]:
    zipped.compresslevel = level
    return zipped.open(name, "w", force_zip64=True)


def _write_json(zipped: zipfile.ZipFile, name: str, value: object) -> None:
    with _open_new_member(zipped, name) as file:
        file.write(json.dumps(value, ensure_ascii=False, indent=2).encode() + b"\n")


def _write_part(
    zipped: zipfile.ZipFile, stem: str, part: Part, selection: Selection, tick: Callable[[], object]
) -> int:
    """Writes one part's files, unless it has no rows. Returns the number of rows."""
    rows = part.dump(selection)
    first, count = next(rows, None), 0
    if first is None:
        return 0
    # A zip is written one member at a time, so the vectors wait in a scratch file.
    with scratch_file() as spooled:
        with _open_new_member(zipped, f"{stem}.jsonl") as lines:
            for row in chain([first], rows):
                lines.write(json_line(row.fields).encode() + b"\n")
                if part.has_vectors:
                    spooled.write(vectors.pack_frame(row.text, row.vectors))
                if part.name == MEMORIES_PART:
                    tick()
                count += 1
        if spooled.tell():
            spooled.seek(0)
            # Vectors hardly shrink, and trying would take most of the time.
            with _open_new_member(zipped, f"{stem}.vectors", level=0) as file:
                shutil.copyfileobj(spooled, file, limits.MIB)
    return count


def write_archive(file: IO[bytes], selections: Sequence[Selection], tick: Callable[[], object]) -> None:
    """Writes an archive of the selected bases into a stream. `tick` is called for each memory."""
    bases = []
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as zipped:
        for number, selection in enumerate(selections, start=1):
            folder = f"base-{number}/"
            _write_json(zipped, f"{folder}base.json", serialize_settings(selection.base))
            counts = {}
            for name, part in PARTS.items():
                if count := _write_part(zipped, folder + name, part, selection, tick):
                    counts[name] = count
            bases.append({"name": selection.base.name, "rows": counts})
        _write_json(zipped, _MANIFEST, {"format": _FORMAT, "version": _VERSION, "bases": bases})


class _ManifestBase(Input):
    model_config = ConfigDict(extra="ignore")

    rows: dict[Label, int]


class _Manifest(Input):
    model_config = ConfigDict(extra="ignore")

    bases: list[_ManifestBase]


def _damaged_error(name: str, cause: str) -> UnreadableFile:
    detail = Message(
        "The archive is damaged, so nothing was imported. Export it again. {name}: {cause}",
        name=name,
        cause=cause,
    )
    return UnreadableFile(detail)


def _read_json(zipped: zipfile.ZipFile, name: str) -> Any:
    with open_member(zipped, name) as file:
        return json.loads(file.read(limits.BODY_BYTES))


class ArchiveReader:
    """An open archive. Its methods take the index of one of its bases, from 0.

    `root` is the manifest's folder in the zip. An archive that was unpacked and packed again has one.
    """

    def __init__(self, zipped: zipfile.ZipFile, root: str, manifest: dict[str, Any]) -> None:
        version = manifest.get("version")
        if isinstance(version, int) and version > _VERSION:
            detail = Message(
                "The archive has format version {version}, and this Memorybase reads up to version "
                "{supported}. Upgrade it, or export as JSON instead.",
                version=version,
                supported=_VERSION,
            )
            raise UnreadableFile(detail, code="newer_format")
        if version != _VERSION:
            raise _damaged_error(_MANIFEST, Message("It has no format version."))
        try:
            self._bases = parse(_Manifest, manifest).bases
        except Invalid as invalid:
            raise _damaged_error(_MANIFEST, invalid.detail) from None
        self._zipped, self._root, self._names = zipped, root, set(zipped.namelist())
        self.base_count = len(self._bases)

    def warnings(self) -> list[str]:
        unknown = sorted({name for base in self._bases for name in base.rows} - PARTS.keys())[:10]
        return [
            Message("This Memorybase cannot read the archive's {name}. Upgrade it to get them.", name=name)
            for name in unknown
        ]

    def _require_member(self, index: int, file: str) -> str:
        name = f"{self._root}base-{index + 1}/{file}"
        if name not in self._names:
            raise _damaged_error(name, Message("It is missing."))
        return name

    def settings(self, index: int) -> ArchivedSettings:
        name = self._require_member(index, "base.json")
        try:
            return ArchivedSettings.read(_read_json(self._zipped, name))
        except _NOT_JSON:
            raise _damaged_error(name, Message("It is not valid JSON.")) from None
        except Invalid as invalid:
            raise _damaged_error(name, invalid.detail) from None

    def entries(self, index: int) -> Iterator[FileEntry]:
        for part in PARTS:
            if part in self._bases[index].rows:
                yield from self._part_entries(index, part)

    def _part_entries(self, index: int, part: str) -> Iterator[FileEntry]:
        name = self._require_member(index, f"{part}.jsonl")
        vectors_name = name.removesuffix(".jsonl") + ".vectors"
        with ExitStack() as files:
            packed: IO[bytes] = BytesIO()
            if vectors_name in self._names:
                packed = files.enter_context(open_member(self._zipped, vectors_name))
            frames = vectors.read_frames(packed)
            for number, line in _numbered_lines(files.enter_context(open_member(self._zipped, name)), name):
                position = Message("{name}, line {number}", name=name.removeprefix(self._root), number=number)
                try:
                    fields = json.loads(line)
                except _NOT_JSON:
                    error = Message("The line is not valid JSON.")
                    entry = FileEntry.of(part, position, line.decode(errors="replace"), error=error)
                else:
                    entry = FileEntry.of(part, position, fields)
                    entry.predates_sharing = isinstance(fields, dict) and "shared" not in fields
                entry.frame, entry.size = next(frames, b""), len(line)
                yield entry
            # Damage shows only in the checksum, which is compared at the member's end.
            while packed.read(limits.MIB):
                pass


def _numbered_lines(file: IO[bytes], name: str) -> Iterator[tuple[int, bytes]]:
    """Yields the lines that are not blank. It refuses what only a damaged or hostile archive would have."""
    blank = 0
    for number, line in enumerate(iter(partial(file.readline, _MAX_LINE_BYTES), b""), start=1):
        if len(line) == _MAX_LINE_BYTES:
            limit = _MAX_LINE_BYTES // limits.MIB
            cause = Message("Line {number} is over {limit} MiB.", number=number, limit=limit)
            raise _damaged_error(name, cause)
        blank = blank + 1 if line.isspace() else 0
        if blank > _MAX_BLANK_LINES:
            cause = Message("It has over {limit} blank lines in a row.", limit=_MAX_BLANK_LINES)
            raise _damaged_error(name, cause)
        if not blank:
            yield number, line


def find_archive(zipped: zipfile.ZipFile) -> ArchiveReader | None:
    """Opens the zip as an archive, or returns None if Memorybase did not write it."""
    names = [name for name in zipped.namelist() if name.rpartition("/")[2] == _MANIFEST]
    if not names:
        return None
    name = min(names, key=len)
    try:
        manifest = _read_json(zipped, name)
    except _NOT_JSON:
        return None
    if isinstance(manifest, dict) and manifest.get("format") == _FORMAT:
        return ArchiveReader(zipped, name.removesuffix(_MANIFEST), manifest)
    return None
