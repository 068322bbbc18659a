"""Unpacks zip and gzip files as streams, and stops at the limit whatever their headers claim."""

import gzip
import io
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

from memorybase import limits
from memorybase.privacy.files import open_raw
from memorybase.transfer.readers.reading import Unreadable, too_large

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

UNPACKED_BYTES = 4 * limits.GIB
# zipfile holds its whole table of contents in memory, at about ten times this.
_DIRECTORY_BYTES = 8 * limits.MIB
_TRIAL_BYTES, _BOMB_RATE = 64 * limits.MIB, 100
DAMAGE = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, UnicodeDecodeError)


def _too_large() -> Unreadable:
    return too_large(
        f"The archive unpacks to more than the limit of {UNPACKED_BYTES // limits.GIB} GiB. Split it."
    )


def _damaged(cause: object) -> Unreadable:
    return Unreadable(f"The archive is cut off or damaged ({cause}). Download or make it again.")


class _Bounded(io.RawIOBase):
    """`is_hopeless` is told how much was unpacked so far, and may give up before the limit is reached."""

    def __init__(
        self, packed: IO[bytes] | gzip.GzipFile, is_hopeless: Callable[[int], bool] | None = None
    ) -> None:
        self._packed, self._is_hopeless, self._given = packed, is_hopeless, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        try:
            data = self._packed.read(len(view))
        except DAMAGE as error:
            raise _damaged(error) from None
        self._given += len(data)
        if self._given > UNPACKED_BYTES or (self._is_hopeless and self._is_hopeless(self._given)):
            raise _too_large()
        view[: len(data)] = data
        return len(data)


class _Directory(io.BufferedReader):
    """zipfile reads the table of contents in one call, and everything else in small pieces."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > _DIRECTORY_BYTES:
            raise Unreadable("The archive holds too many files. Unpack it, and import the one with memories.")
        return super().read(size)


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """zipfile gives no more of a member than its header states, so the stated sizes bound the real ones."""
    with _Directory(open_raw(path)) as file:
        try:
            archive = zipfile.ZipFile(file)
        except (*DAMAGE, NotImplementedError, OSError) as error:
            raise _damaged(error) from None
        with archive:
            if sum(member.file_size for member in archive.infolist()) > UNPACKED_BYTES:
                raise _too_large()
            yield archive


def require_plain(member: zipfile.ZipInfo) -> None:
    if member.flag_bits & 1:
        raise Unreadable("The archive has a password. Unpack it, and import the file inside.")
    # zipfile unpacks the other methods with no bound on memory.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Unreadable("The archive is packed by a rare method. Unpack it, and import the file inside.")


@contextmanager
def open_member(archive: zipfile.ZipFile, name: str) -> Iterator[IO[bytes]]:
    """Damage that shows while it is read is raised as `Unreadable`. An absent member is a `KeyError`."""
    member = archive.getinfo(name)
    require_plain(member)
    try:
        packed = archive.open(member)
    except (*DAMAGE, NotImplementedError, OSError) as error:
        raise _damaged(error) from None
    with packed, io.BufferedReader(_Bounded(packed), 64 * limits.KIB) as file:
        yield file


@contextmanager
def open_gzip(packed: IO[bytes]) -> Iterator[IO[bytes]]:
    """A gzip file states no size that can be trusted, so a bomb is known by the rate at which it grows."""
    size = 0
    if packed.seekable():
        size = packed.seek(0, io.SEEK_END)
        packed.seek(0)

    def is_hopeless(given: int) -> bool:
        rate = given / packed.tell() if size and given > _TRIAL_BYTES else 0
        return rate > _BOMB_RATE and rate * size > UNPACKED_BYTES

    with (
        gzip.GzipFile(fileobj=packed) as raw,
        io.BufferedReader(_Bounded(raw, is_hopeless), 64 * limits.KIB) as file,
    ):
        yield file
