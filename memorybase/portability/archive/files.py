"""Our own zip. It has a manifest, and for each base a folder with its settings and a file for each part.

A new part or column needs no new `VERSION`: that is for a change that an older reader would get wrong.

Writes an archive into a stream.

Reads an archive. Anyone may have made it, so nothing in it is believed unchecked.
"""

import json
import shutil
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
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
from memorybase.portability.archive.parts import MEMORIES, PARTS
from memorybase.portability.archive.settings import ArchivedSettings, serialize_settings
from memorybase.portability.imports.rows import FileEntry
from memorybase.portability.readers.base import UnreadableFile
from memorybase.portability.readers.source import open_member
from memorybase.portability.records import Selection, json_line

FORMAT = "memorybase-archive"
VERSION = 1
MANIFEST = "manifest.json"
SETTINGS = "base.json"


def _base_folder(number: int) -> str:
    return f"base-{number}/"


def _open_new_member(zipped: zipfile.ZipFile, name: str, *, level: int = 6) -> IO[bytes]:
    zipped.compresslevel = level
    return zipped.open(name, "w", force_zip64=True)


def _write_json(zipped: zipfile.ZipFile, name: str, value: object) -> None:
    with _open_new_member(zipped, name) as file:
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
        with _open_new_member(zipped, f"{stem}.jsonl") as lines:
            for row in chain([first], rows):
                lines.write(json_line(row.fields).encode() + b"\n")
                if part.has_vectors:
                    waiting.write(vectors.pack_frame(row.text, row.vectors))
                if part is MEMORIES:
                    tick()
                count += 1
        if waiting.tell():
            waiting.seek(0)
            # Vectors hardly shrink, and trying would take most of the time.
            with _open_new_member(zipped, f"{stem}.vectors", level=0) as file:
                shutil.copyfileobj(waiting, file, limits.MIB)
    return count


def write_archive(file: IO[bytes], selections: Sequence[Selection], tick: Callable[[], object]) -> None:
    bases = []
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as zipped:
        for number, selection in enumerate(selections, start=1):
            folder = _base_folder(number)
            _write_json(zipped, folder + SETTINGS, serialize_settings(selection.base))
            counts = {
                name: count
                for name, part in PARTS.items()
                if (count := _write_part(zipped, folder + name, part, selection, tick))
            }
            bases.append({"name": selection.base.name, "rows": counts})
        manifest = {"format": FORMAT, "version": VERSION, "bases": bases}
        _write_json(zipped, MANIFEST, manifest)


_LONGEST_LINE = 2 * limits.BODY_BYTES
_MOST_BLANK_LINES = 100
_NOT_JSON = (ValueError, RecursionError)


class _ManifestBase(Input):
    model_config = ConfigDict(extra="ignore")

    rows: dict[Label, int]


class _Manifest(Input):
    model_config = ConfigDict(extra="ignore")

    bases: list[_ManifestBase]


def _damaged(name: str, cause: str) -> UnreadableFile:
    return UnreadableFile(
        Message(
            "The archive is damaged, so nothing was imported. Export it again. {name}: {cause}",
            name=name,
            cause=cause,
        )
    )


def _read_json(zipped: zipfile.ZipFile, name: str) -> Any:
    with open_member(zipped, name) as file:
        return json.loads(file.read(limits.BODY_BYTES))


class ArchiveReader:
    """`root` is the folder of the manifest. An archive that was unpacked and packed again has one."""

    def __init__(self, zipped: zipfile.ZipFile, root: str, manifest: dict[str, Any]) -> None:
        version = manifest.get("version")
        if isinstance(version, int) and version > VERSION:
            raise UnreadableFile(
                Message(
                    "The archive has format version {version}, and this Memorybase reads up to version "
                    "{version2}. Upgrade it, or export as JSON instead.",
                    version=version,
                    version2=VERSION,
                ),
                code="newer_format",
            )
        if version != VERSION:
            raise _damaged(MANIFEST, Message("It has no format version."))
        try:
            self._bases = parse(_Manifest, manifest).bases
        except Invalid as invalid:
            raise _damaged(MANIFEST, invalid.detail) from None
        self._zipped, self._root, self._names = zipped, root, set(zipped.namelist())
        self.base_count = len(self._bases)

    def warnings(self) -> list[str]:
        unknown = sorted({name for base in self._bases for name in base.rows} - PARTS.keys())[:10]
        return [
            Message("This Memorybase cannot read the archive's {name}. Upgrade it to get them.", name=name)
            for name in unknown
        ]

    def _name(self, index: int, file: str) -> str:
        return self._root + _base_folder(index + 1) + file

    def _required(self, index: int, file: str) -> str:
        if (name := self._name(index, file)) not in self._names:
            raise _damaged(name, Message("It is missing."))
        return name

    def settings(self, index: int) -> ArchivedSettings:
        name = self._required(index, SETTINGS)
        try:
            return ArchivedSettings.read(_read_json(self._zipped, name))
        except _NOT_JSON:
            raise _damaged(name, Message("It is not valid JSON.")) from None
        except Invalid as invalid:
            raise _damaged(name, invalid.detail) from None

    def entries(self, index: int) -> Iterator[FileEntry]:
        for part in PARTS:
            if part in self._bases[index].rows:
                yield from self._entries_of(index, part)

    def _entries_of(self, index: int, part: str) -> Iterator[FileEntry]:
        name, beside = self._required(index, f"{part}.jsonl"), self._name(index, f"{part}.vectors")
        with ExitStack() as files:
            packed = (
                files.enter_context(open_member(self._zipped, beside)) if beside in self._names else BytesIO()
            )
            frames = vectors.read_frames(packed)
            for number, line in _numbered_lines(files.enter_context(open_member(self._zipped, name)), name):
                entry = _parse_entry(
                    part,
                    Message("{root}, line {number}", root=name.removeprefix(self._root), number=number),
                    line,
                )
                entry.frame, entry.size = next(frames, b""), len(line)
                yield entry
            # Damage shows in the checksum, at the member's end.
            while packed.read(limits.MIB):
                pass


def _numbered_lines(file: IO[bytes], name: str) -> Iterator[tuple[int, bytes]]:
    blank = 0
    for number, line in enumerate(iter(partial(file.readline, _LONGEST_LINE), b""), start=1):
        if len(line) == _LONGEST_LINE:
            raise _damaged(
                name,
                Message(
                    "Line {number} is over {longest_line} MiB.",
                    number=number,
                    longest_line=_LONGEST_LINE // limits.MIB,
                ),
            )
        blank = blank + 1 if line.isspace() else 0
        if blank > _MOST_BLANK_LINES:
            raise _damaged(
                name,
                Message(
                    "It has over {most_blank_lines} blank lines in a row.", most_blank_lines=_MOST_BLANK_LINES
                ),
            )
        if not blank:
            yield number, line


def _parse_entry(part: str, position: str, line: bytes) -> FileEntry:
    try:
        fields = json.loads(line)
    except _NOT_JSON:
        return FileEntry.of(
            part, position, line.decode(errors="replace"), fault=Message("The line is not valid JSON.")
        )
    entry = FileEntry.of(part, position, fields)
    entry.predates_sharing = isinstance(fields, dict) and "shared" not in fields
    return entry


def find_archive(zipped: zipfile.ZipFile) -> ArchiveReader | None:
    """None for a zip that is not ours."""
    names = [name for name in zipped.namelist() if name.rpartition("/")[2] == MANIFEST]
    for name in sorted(names, key=len)[:1]:
        manifest = None
        with suppress(*_NOT_JSON):
            manifest = _read_json(zipped, name)
        if isinstance(manifest, dict) and manifest.get("format") == FORMAT:
            return ArchiveReader(zipped, name.removesuffix(MANIFEST), manifest)
    return None
