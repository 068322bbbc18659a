"""How a column holds text that is sealed, compressed or both.

Such a value is `MARK`, a letter for its form, the key's id if it is sealed, and base64. Plain text that
happens to start with `MARK` gets a second one.

Sealed files that can be read from any position, as a zip must be.

After a header, each block is sealed by itself with its number and the file's random name.
"""

import io
import os
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from cryptography.exceptions import InvalidTag

from memorybase.core import limits
from memorybase.core.errors import Unavailable
from memorybase.core.messages import Message
from memorybase.privacy import keys
from memorybase.privacy.keys import CIPHER_OVERHEAD, Cipher

PACKED_PREFIX = "\x01"
_SEALED, _COMPRESSED, _BOTH = "s", "z", "b"


class DamagedText(Unavailable):
    code = "damaged_text"

    def __init__(self) -> None:
        super().__init__(
            Message("A stored text is damaged, and cannot be opened. Restore the database from a backup.")
        )


def escape_text(text: str) -> str:
    return PACKED_PREFIX + text if text.startswith(PACKED_PREFIX) else text


def pack_text(text: str, key: keys.Key | None, *, compress: bool = False) -> str | None:
    """None if the text is better left as it is: it has no key, and compressing it saves nothing."""
    data = plain = text.encode(errors="surrogatepass")
    if compress:
        data = min(plain, zlib.compress(plain, 9, wbits=-15), key=len)
    if key:
        head = f"{PACKED_PREFIX}{_SEALED if data is plain else _BOTH}{key.id}"
        return head + b64encode(key.cipher.encrypt(data, head.encode())).decode()
    packed = PACKED_PREFIX + _COMPRESSED + b64encode(data).decode()
    return packed if len(packed) < len(plain) else None


def unpack_text(packed: str) -> str:
    form = packed[1:2]
    start = 2 if form == _COMPRESSED else 2 + keys.KEY_ID_LENGTH
    try:
        data = b64decode(packed[start:])
        if form != _COMPRESSED:
            data = keys.key_by_id(packed[2:start]).cipher.decrypt(data, packed[:start].encode())
        return (data if form == _SEALED else zlib.decompress(data, wbits=-15)).decode(errors="surrogatepass")
    except (InvalidTag, ValueError, zlib.error) as error:
        raise DamagedText from error


_MAGIC = b"\0memorybase sealed\0"
_NAME = 16
_HEADER = len(_MAGIC) + keys.KEY_ID_LENGTH + _NAME
_BLOCK = 64 * limits.KIB


def encrypt_chunks(chunks: Iterable[bytes], cipher: Cipher | None = None) -> Iterator[bytes]:
    """The bytes of a sealed file that holds the chunks. With a `cipher`, opening it needs that one too."""
    key = keys.Key("0" * keys.KEY_ID_LENGTH, None, cipher) if cipher else keys.key_for_base(None)
    header = _MAGIC + key.id.encode() + os.urandom(_NAME)
    yield header
    waiting, number = bytearray(), 0
    for chunk in chunks:
        waiting += chunk
        while len(waiting) >= _BLOCK:
            yield key.cipher.encrypt(bytes(waiting[:_BLOCK]), b"%s%d" % (header, number))
            del waiting[:_BLOCK]
            number += 1
    yield key.cipher.encrypt(bytes(waiting), b"%s%d" % (header, number))


class _DecryptedFile(io.RawIOBase):
    def __init__(self, file: IO[bytes], header: bytes, cipher: Cipher | None) -> None:
        self._file, self._header = file, header
        self._cipher = cipher or keys.key_by_id(header[len(_MAGIC) : -_NAME].decode()).cipher
        whole, rest = divmod(file.seek(0, os.SEEK_END) - _HEADER, _BLOCK + CIPHER_OVERHEAD)
        if rest < CIPHER_OVERHEAD:
            raise DamagedText
        self._size = whole * _BLOCK + rest - CIPHER_OVERHEAD
        self._position, self._number, self._block = 0, -1, b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if position < 0:
            raise OSError("Cannot seek before the start of the file.")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        number, start = divmod(self._position, _BLOCK)
        if number != self._number:
            self._load(number)
        data = self._block[start : start + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _load(self, number: int) -> None:
        self._file.seek(_HEADER + number * (_BLOCK + CIPHER_OVERHEAD))
        try:
            self._block = self._cipher.decrypt(
                self._file.read(_BLOCK + CIPHER_OVERHEAD), b"%s%d" % (self._header, number)
            )
        except InvalidTag as error:
            raise DamagedText from error
        self._number = number

    def close(self) -> None:
        self._file.close()
        super().close()


def open_decrypted_raw(path: Path, cipher: Cipher | None = None) -> io.RawIOBase:
    """The file's own bytes, whether or not it is sealed. With a `cipher`, it must be."""
    file = io.FileIO(path)
    try:
        if (header := file.read(_HEADER)).startswith(_MAGIC):
            return _DecryptedFile(file, header, cipher)
        if cipher:
            raise DamagedText
        file.seek(0)
    except BaseException:
        file.close()
        raise
    return file


def open_decrypted(path: Path, cipher: Cipher | None = None) -> IO[bytes]:
    return io.BufferedReader(open_decrypted_raw(path, cipher))
