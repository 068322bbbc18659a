"""Gives the text of an upload, decrypted, unpacked and decoded, as a stream that can be opened again.

Zip and gzip files are unpacked as streams, and only up to a limit, whatever their headers claim. chardet
detects the encoding, unless the user has named it.
"""

import codecs
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING, Annotated

import chardet
from pydantic import AfterValidator, Field

from memorybase.core import limits
from memorybase.core.inputs import Input, Label
from memorybase.core.messages import Message
from memorybase.portability.readers.base import (
    UnreadableFile,
    cut_off_error,
    too_large_error,
    unrecognised_error,
)
from memorybase.privacy.encryption import open_decrypted, open_decrypted_raw

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

# Zip and gzip


MAX_UNPACKED_BYTES = 4 * limits.GIB
# zipfile holds its whole table of contents in memory, at about ten times this.
_DIRECTORY_BYTES = 8 * limits.MIB
_TRIAL_BYTES, _BOMB_RATE = 64 * limits.MIB, 100
UNPACK_ERRORS = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, UnicodeDecodeError)


def _archive_too_large() -> UnreadableFile:
    limit = MAX_UNPACKED_BYTES // limits.GIB
    detail = Message("The archive unpacks to more than the limit of {limit} GiB. Split it.", limit=limit)
    return too_large_error(detail)


def _archive_damaged(cause: object) -> UnreadableFile:
    detail = Message("The archive is cut off or damaged ({cause}). Download or make it again.", cause=cause)
    return UnreadableFile(detail)


class _BoundedReader(io.RawIOBase):
    """Reads an unpacked stream, and refuses it at the limit.

    `will_pass_limit` is told how much was unpacked so far, and may give up before the limit is reached.
    """

    def __init__(
        self, packed: IO[bytes] | gzip.GzipFile, will_pass_limit: Callable[[int], bool] = lambda _: False
    ) -> None:
        self._packed, self._will_pass_limit, self._unpacked = packed, will_pass_limit, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        try:
            data = self._packed.read(len(view))
        except UNPACK_ERRORS as error:
            raise _archive_damaged(error) from None
        self._unpacked += len(data)
        if self._unpacked > MAX_UNPACKED_BYTES or self._will_pass_limit(self._unpacked):
            raise _archive_too_large()
        view[: len(data)] = data
        return len(data)


class _DirectoryLimitedReader(io.BufferedReader):
    """Refuses a zip whose table of contents is too large to hold.

    zipfile reads that table in one call, and everything else in small pieces.
    """

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > _DIRECTORY_BYTES:
            detail = Message("The archive holds too many files. Unpack it, and import the one with memories.")
            raise UnreadableFile(detail)
        return super().read(size)


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """Opens an uploaded zip, unless its members state more bytes than the limit.

    zipfile gives no more of a member than its header states, so the stated sizes bound the real ones.
    """
    with _DirectoryLimitedReader(open_decrypted_raw(path)) as file:
        try:
            archive = zipfile.ZipFile(file)
        except (*UNPACK_ERRORS, NotImplementedError, OSError) as error:
            raise _archive_damaged(error) from None
        with archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise _archive_too_large()
            yield archive


def require_readable_member(member: zipfile.ZipInfo) -> None:
    if member.flag_bits & 1:
        raise UnreadableFile(Message("The archive has a password. Unpack it, and import the file inside."))
    # zipfile unpacks the other methods with no bound on memory.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        detail = Message("The archive is packed by a rare method. Unpack it, and import the file inside.")
        raise UnreadableFile(detail)


@contextmanager
def open_member(archive: zipfile.ZipFile, name: str) -> Iterator[IO[bytes]]:
    """Opens a file in a zip. Damage raises `UnreadableFile` as it shows, and an absent name `KeyError`."""
    member = archive.getinfo(name)
    require_readable_member(member)
    try:
        packed = archive.open(member)
    except (*UNPACK_ERRORS, NotImplementedError, OSError) as error:
        raise _archive_damaged(error) from None
    with packed, io.BufferedReader(_BoundedReader(packed), 64 * limits.KIB) as file:
        yield file


@contextmanager
def _open_gzip(packed: IO[bytes]) -> Iterator[IO[bytes]]:
    """Opens a gzip stream. It states no size to trust, so a bomb is known by the rate at which it grows."""
    size = 0
    if packed.seekable():
        size = packed.seek(0, io.SEEK_END)
        packed.seek(0)

    def will_pass_limit(unpacked: int) -> bool:
        rate = unpacked / packed.tell() if size and unpacked > _TRIAL_BYTES else 0
        return rate > _BOMB_RATE and rate * size > MAX_UNPACKED_BYTES

    with (
        gzip.GzipFile(fileobj=packed) as raw,
        io.BufferedReader(_BoundedReader(raw, will_pass_limit), 64 * limits.KIB) as file,
    ):
        yield file


# Encodings


# What spreadsheets and editors save, by the names that results use. Any other has to be asked for.
COMMON_ENCODINGS = (
    *("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *(f"windows-{number}" for number in range(1250, 1259)),
    *("gb18030", "big5hkscs", "cp932", "euc_jis_2004", "cp949", "cp874", "koi8-r", "iso8859-2", "mac-roman"),
)
# Python has these among its text codecs, but no file is saved in them.
_NOT_FOR_FILES = ("idna", "punycode", "undefined", "unicode-escape", "raw-unicode-escape")
_BLOCK = 1024


def canonical_encoding(name: str) -> str:
    """Returns the one name of an encoding, whichever of its spellings is given."""
    try:
        # Unlike `lookup`, this refuses a codec that gives no text, such as zlib.
        codec = codecs.lookup(io.TextIOWrapper(io.BytesIO(), name).encoding).name
    except LookupError:
        codec = None
    if codec is None or codec in _NOT_FOR_FILES:
        raise ValueError(Message("Must name a text encoding, such as utf-8, windows-1252 or gb18030"))
    return re.sub(r"^cp(?=125\d$)", "windows-", codec.removesuffix("-sig"))


class TextEncoding(Input):
    """The option that overrides detection, for every request that brings a file."""

    encoding: Annotated[Label, AfterValidator(canonical_encoding)] | None = Field(
        None, description="The encoding of the file's text, such as windows-1254. By default it is detected."
    )


def _detect_encoding(file: IO[bytes]) -> str:
    """Detects the file's encoding with chardet.

    chardet reads 200 KB at most, and the first accent may come later. So its sample starts where plain ASCII
    ends. A NUL ends it too, since UTF-16 has those. The empty sample of an ASCII file gives UTF-8.
    """
    block = file.read(_BLOCK)
    while block and block.isascii() and b"\0" not in block:
        block = file.read(_BLOCK)
    sample = block + file.read(chardet.DEFAULT_MAX_BYTES)
    candidates = [*COMMON_ENCODINGS, "utf-8-sig"]
    found = chardet.detect(sample, include_encodings=candidates, compat_names=False)["encoding"]
    if found is None:
        detail = Message("The file is binary, not text. Import JSON, JSON Lines, CSV, Markdown or text.")
        raise unrecognised_error(detail)
    return canonical_encoding(found)


# Text


Opener = Callable[[], AbstractContextManager[IO[bytes]]]

# The most that is held at once, in characters: one row, line or JSON value.
MAX_ROW = 2 * limits.MIB
TOO_LONG = Message("It is longer than the limit of {limit:,} characters.", limit=MAX_ROW)
_CHUNK = 256 * limits.KIB

# In a product's archive, the files that may hold its memories. The first pattern that matches wins.
_MEMORY_FILES = [
    r"memories\.json",
    r"memories/[^/]+\.json",
    r"memories\.jsonl(\.gz)?",
    r"conversations(-\d+)?\.json",
]
_MAY_HOLD_MEMORIES = re.compile(r".*\.(jsonl?|ndjson|csv|tsv|txt|md|xlsx|af|zip)(\.gz)?", re.IGNORECASE)
# What the products put beside their memories. OpenMemory's second file has the same rows as its first.
_COMPANION_FILES = re.compile(
    r"(.*/)?(memories\.jsonl\.gz|(users?|projects|message_feedback|model_comparisons|(shared_)?conversations)\.json)"
)
_OFFICE_MEMBERS = {
    "word/document.xml": Message("a Word document"),
    "content.xml": Message("an OpenDocument file"),
    "ppt/presentation.xml": Message("a presentation"),
    "Index/Document.iwa": Message("a Numbers or Pages file"),
}
# How files begin that hold no text to read.
_NOT_TEXT = {
    rb"%PDF-": Message("a PDF. Copy its text and paste it"),
    rb"\xd0\xcf\x11\xe0": Message("an old or password-protected Office file. Save it as CSV or plain text"),
    rb"\{\\rtf": Message("rich text (RTF). Save it as plain text"),
    rb"SQLite format 3\0": Message("a SQLite database. Export its memories as JSON or CSV"),
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP": Message("an image"),
    rb"7z\xbc\xaf|Rar!\x1a|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|PK\x03\x04|\x1f\x8b|.{257}ustar[\0 ]": (
        Message("an archive of a kind that is not read. Unpack it, and import the file inside")
    ),
}


@dataclass
class TextSource:
    """A text of any length. `opener` opens its bytes anew for each pass."""

    opener: Opener
    encoding: str

    @classmethod
    def of(cls, opener: Opener, encoding: str | None) -> "TextSource":
        """Makes a source, unless the bytes are of a kind that holds no text. Detects a missing `encoding`."""
        with opener() as file:
            start = file.read(limits.KIB)
        for signature, kind in _NOT_TEXT.items():
            if re.match(signature, start, re.DOTALL):
                raise unrecognised_error(Message("The file is {kind}.", kind=kind))
        with opener() as file:
            return cls(opener, encoding or _detect_encoding(file))

    @contextmanager
    def _open_text(self) -> Iterator[IO[str]]:
        try:
            with self.opener() as file, io.TextIOWrapper(file, self.encoding, newline="") as text:
                yield text
        except UnicodeError:
            raise self._decoding_error() from None

    def _decoding_error(self) -> UnreadableFile:
        """Reads the file again, to name the line whose bytes are not of its encoding."""
        decoder, line = codecs.getincrementaldecoder(self.encoding)(), 1
        try:
            with self.opener() as file:
                for piece in iter(partial(file.readline, _CHUNK), b""):
                    line += decoder.decode(piece).count("\n")
        except UnicodeError:
            detail = Message(
                "Line {line} is not {encoding} text. Correct the file, or name its encoding.",
                line=line,
                encoding=self.encoding,
            )
            return UnreadableFile(detail, code="wrong_encoding")
        cause = Message("it ends in the middle of a character of {encoding}", encoding=self.encoding)
        return cut_off_error(cause)

    def chunks(self) -> Iterator[str]:
        with self._open_text() as text:
            yield text.read(_CHUNK).lstrip("\ufeff")
            yield from iter(partial(text.read, _CHUNK), "")

    def lines(self) -> Iterator[str]:
        """Yields the lines with their ends. A line over `MAX_ROW` is cut one character past that."""
        with self._open_text() as text:
            read = partial(text.readline, MAX_ROW + 1)
            for number, line in enumerate(iter(read, "")):
                yield line if number or len(line) > MAX_ROW else line.lstrip("\ufeff")
                while len(line) > MAX_ROW and line[-1] not in "\r\n":
                    line = read()

    @cached_property
    def head(self) -> str:
        """The start of the text, with plain line ends. It is empty only if the file is blank."""
        chunk = next((chunk for chunk in self.chunks() if chunk and not chunk.isspace()), "")
        return chunk.replace("\r\n", "\n").replace("\r", "\n").lstrip("\n")


@contextmanager
def open_unpacked(path: Path, member: str | None = None) -> Iterator[IO[bytes]]:
    """Opens the upload, or one member of it. Either may be packed with gzip."""
    with ExitStack() as stack:
        file: IO[bytes]
        if member is None:
            file = stack.enter_context(open_decrypted(path))
        else:
            file = stack.enter_context(open_member(stack.enter_context(open_zip(path)), member))
        if isinstance(file, io.BufferedReader) and file.peek(2)[:2] == b"\x1f\x8b":
            file = stack.enter_context(_open_gzip(file))
        yield file


def zip_members(path: Path) -> list[str] | None:
    """Returns the names of the files in a zip, without hidden ones. None if the upload is no zip."""
    with open_decrypted(path) as file:
        if file.read(4) not in (b"PK\x03\x04", b"PK\x05\x06"):
            return None
    with open_zip(path) as archive:
        names = {name for name in archive.namelist() if not name.endswith("/")}
    return sorted(name for name in names if not PurePosixPath(name).name.startswith("."))


def choose_members(members: list[str]) -> list[str]:
    """Returns the files of a zip that hold its memories, or refuses it."""
    for name, kind in _OFFICE_MEMBERS.items():
        if name in members:
            raise unrecognised_error(Message("The file is {kind}. Save it as CSV or plain text.", kind=kind))
    for pattern in _MEMORY_FILES:
        wanted = [name for name in members if re.fullmatch(f"(.*/)?{pattern}", name)]
        if len(wanted) > limits.BATCH:
            detail = Message(
                "The archive has its memories in more than {limit:,} files. Split it.", limit=limits.BATCH
            )
            raise too_large_error(detail)
        if wanted:
            return wanted
    if len(members) == 1:
        return members
    if not members:
        raise unrecognised_error(Message("The archive is empty."))
    raise unrecognised_error(
        Message(
            "The archive holds {count} files ({names}), and is no known product's export. "
            "Unpack it, and import each file that holds memories.",
            count=len(members),
            names=", ".join(name[:60] for name in members[:5]),
        )
    )


def unread_members(members: list[str], chosen: list[str]) -> list[str]:
    """Returns the files of a zip that are passed over, though they may hold memories."""
    others = (name for name in sorted(set(members) - set(chosen)) if not _COMPANION_FILES.fullmatch(name))
    return [name for name in others if _MAY_HOLD_MEMORIES.fullmatch(name)]
