"""The formats of encrypted text in a column, and of encrypted files.

A packed text is `PACKED_PREFIX`, a letter that says whether it is encrypted, compressed or both, the key's id
if it is encrypted, and then base64. Plain text that happens to start with the prefix gets a second one.

An encrypted file is a header and then blocks. Each block is encrypted by itself, so that the file can be read
from any position, as a zip must be. Each is bound to its number and to the random id in the header, so that
blocks cannot be reordered or swapped between files.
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
# The letters for the forms of a packed text.
_ENCRYPTED = "s"
_COMPRESSED = "z"
_BOTH = "b"

_MAGIC = b"\0memorybase sealed\0"
_FILE_ID_BYTES = 16
_HEADER_BYTES = len(_MAGIC) + keys.KEY_ID_LENGTH + _FILE_ID_BYTES
_BLOCK_BYTES = 64 * limits.KIB
_ENCRYPTED_BLOCK_BYTES = _BLOCK_BYTES + CIPHER_OVERHEAD


class DamagedText(Unavailable):
    code = "damaged_text"

    def __init__(self) -> None:
        super().__init__(
            Message("A stored text is damaged, and cannot be opened. Restore the database from a backup.")
        )


def pack_text(text: str, key: keys.Key | None, *, compress: bool = False) -> str | None:
    """Encrypts the text if there is a key, after compressing it if asked to.

    Returns None if the text is better left as it is: there is no key, and compressing it saves nothing.
    """
    data = plain = text.encode(errors="surrogatepass")
    if compress:
        data = min(plain, zlib.compress(plain, 9, wbits=-15), key=len)
    if key:
        head = f"{PACKED_PREFIX}{_ENCRYPTED if data is plain else _BOTH}{key.id}"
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
        if form != _ENCRYPTED:
            data = zlib.decompress(data, wbits=-15)
        return data.decode(errors="surrogatepass")
    except (InvalidTag, ValueError, zlib.error) as error:
        raise DamagedText from error


def encrypt_chunks(chunks: Iterable[bytes], cipher: Cipher | None = None) -> Iterator[bytes]:
    """Yields an encrypted file that holds the chunks. It uses the server's key, unless given a `cipher`."""
    key = keys.Key("0" * keys.KEY_ID_LENGTH, None, cipher) if cipher else keys.key_for_base(None)
    header = _MAGIC + key.id.encode() + os.urandom(_FILE_ID_BYTES)
    yield header
    waiting = bytearray()
    number = 0
    for chunk in chunks:
        waiting += chunk
        while len(waiting) >= _BLOCK_BYTES:
            yield key.cipher.encrypt(bytes(waiting[:_BLOCK_BYTES]), b"%s%d" % (header, number))
            del waiting[:_BLOCK_BYTES]
            number += 1
    yield key.cipher.encrypt(bytes(waiting), b"%s%d" % (header, number))


class _DecryptedFile(io.RawIOBase):
    """Reads an encrypted file as if it were plain, one block at a time."""

    def __init__(self, file: IO[bytes], header: bytes, cipher: Cipher | None) -> None:
        self._file = file
        self._header = header
        self._cipher = cipher or keys.key_by_id(header[len(_MAGIC) : -_FILE_ID_BYTES].decode()).cipher
        whole, rest = divmod(file.seek(0, os.SEEK_END) - _HEADER_BYTES, _ENCRYPTED_BLOCK_BYTES)
        if rest < CIPHER_OVERHEAD:
            raise DamagedText
        self._size = whole * _BLOCK_BYTES + rest - CIPHER_OVERHEAD
        self._position = 0
        # The block that was decrypted last, and its number.
        self._block = b""
        self._number = -1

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
        number, start = divmod(self._position, _BLOCK_BYTES)
        if number != self._number:
            self._file.seek(_HEADER_BYTES + number * _ENCRYPTED_BLOCK_BYTES)
            encrypted = self._file.read(_ENCRYPTED_BLOCK_BYTES)
            try:
                self._block = self._cipher.decrypt(encrypted, b"%s%d" % (self._header, number))
            except InvalidTag as error:
                raise DamagedText from error
            self._number = number
        data = self._block[start : start + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._file.close()
        super().close()


def open_decrypted_raw(path: Path, cipher: Cipher | None = None) -> io.RawIOBase:
    """Opens a file unbuffered, decrypting it if it is encrypted. With a `cipher`, it must be encrypted."""
    file = io.FileIO(path)
    try:
        if (header := file.read(_HEADER_BYTES)).startswith(_MAGIC):
            return _DecryptedFile(file, header, cipher)
        if cipher:
            raise DamagedText
        file.seek(0)
    except BaseException:
        file.close()
        raise
    return file


def open_decrypted(path: Path, cipher: Cipher | None = None) -> IO[bytes]:
    """`open_decrypted_raw`, with a buffer."""
    return io.BufferedReader(open_decrypted_raw(path, cipher))
