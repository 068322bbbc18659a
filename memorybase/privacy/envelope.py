"""How a column holds text that is sealed, compressed or both.

Such a value is `MARK`, a letter for its form, the key's id if it is sealed, and base64. Plain text that
happens to start with `MARK` gets a second one.
"""

import zlib
from base64 import b64decode, b64encode

from cryptography.exceptions import InvalidTag

from memorybase.errors import Unavailable
from memorybase.privacy import keys

MARK = "\x01"
_SEALED, _COMPRESSED, _BOTH = "s", "z", "b"


class Damaged(Unavailable):
    code = "damaged_text"

    def __init__(self) -> None:
        super().__init__(
            "A stored text is damaged, and cannot be opened. Restore the database from a backup."
        )


def escaped(text: str) -> str:
    return MARK + text if text.startswith(MARK) else text


def pack(text: str, key: keys.Key | None, *, compress: bool = False) -> str | None:
    """None if the text is better left as it is: it has no key, and compressing it saves nothing."""
    data = plain = text.encode(errors="surrogatepass")
    if compress:
        data = min(plain, zlib.compress(plain, 9, wbits=-15), key=len)
    if key:
        head = f"{MARK}{_SEALED if data is plain else _BOTH}{key.id}"
        return head + b64encode(key.cipher.seal(data, head.encode())).decode()
    packed = MARK + _COMPRESSED + b64encode(data).decode()
    return packed if len(packed) < len(plain) else None


def unpack(packed: str) -> str:
    form = packed[1:2]
    start = 2 if form == _COMPRESSED else 2 + keys.ID_LENGTH
    try:
        data = b64decode(packed[start:])
        if form != _COMPRESSED:
            data = keys.named(packed[2:start]).cipher.open(data, packed[:start].encode())
        return (data if form == _SEALED else zlib.decompress(data, wbits=-15)).decode(errors="surrogatepass")
    except (InvalidTag, ValueError, zlib.error) as error:
        raise Damaged from error
