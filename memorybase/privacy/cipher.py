"""AES-256-GCM, with a random nonce before each message."""

import os

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE, _TAG = 12, 16
KEY_BYTES = 32
OVERHEAD = _NONCE + _TAG


class Cipher:
    """`context` is authenticated but not stored. `open` raises `InvalidTag` if anything differs."""

    def __init__(self, secret: bytes) -> None:
        self.secret = secret
        self._aes = AESGCM(secret)

    def seal(self, data: bytes, context: bytes) -> bytes:
        nonce = os.urandom(_NONCE)
        return nonce + self._aes.encrypt(nonce, data, context)

    def open(self, sealed: bytes, context: bytes) -> bytes:
        return self._aes.decrypt(sealed[:_NONCE].ljust(_NONCE), sealed[_NONCE:], context)
