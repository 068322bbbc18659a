"""AES-256-GCM, with a random nonce before each message.

The master key, which wraps every data key: from the environment, or else from the data folder.

The data keys: one for each base and one for the server, each made when it is first needed.

Replaces the master key. The data keys stay, so no text is sealed again.
"""

import hashlib
import os
import secrets
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from uuid import UUID

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from django.apps import apps
from django.conf import settings
from django.db import connection, transaction

from memorybase.core import keyfiles
from memorybase.core.errors import NotFound, Unavailable
from memorybase.core.messages import Message
from memorybase.privacy.models import DataKey

_NONCE, _TAG = 12, 16
KEY_BYTES = 32
CIPHER_OVERHEAD = _NONCE + _TAG


class Cipher:
    """`context` is authenticated but not stored. `open` raises `InvalidTag` if anything differs."""

    def __init__(self, secret: bytes) -> None:
        self.secret = secret
        self._aes = AESGCM(secret)

    def encrypt(self, data: bytes, context: bytes) -> bytes:
        nonce = os.urandom(_NONCE)
        return nonce + self._aes.encrypt(nonce, data, context)

    def decrypt(self, sealed: bytes, context: bytes) -> bytes:
        return self._aes.decrypt(sealed[:_NONCE].ljust(_NONCE), sealed[_NONCE:], context)


MASTER_KEY_VARIABLE = "MEMORYBASE_ENCRYPTION_KEY"


class WrongKey(Unavailable):
    code = "encryption_key"


def master_key_file() -> Path:
    return Path(settings.DATA_DIR) / "encryption_key"


def next_master_key_file() -> Path:
    """Holds the new key while it is being rotated, so that a crash at any moment leaves the right one."""
    return master_key_file().with_suffix(".next")


@lru_cache(maxsize=4)
def derive_cipher(secret: str) -> Cipher:
    # An operator may have chosen a phrase, so guessing is made slow.
    data = secret.encode(errors="surrogateescape")
    return Cipher(hashlib.scrypt(data, salt=b"memorybase master key", n=2**14, r=8, p=1, dklen=KEY_BYTES))


def initial_master_cipher() -> Cipher:
    """For a database that has no keys yet. Only then is one generated."""
    return derive_cipher(settings.ENCRYPTION_KEY or keyfiles.read_or_create(master_key_file()))


def available_master_secrets() -> list[str]:
    """The master keys that are at hand: two while one is being rotated."""
    if settings.ENCRYPTION_KEY:
        return [settings.ENCRYPTION_KEY]
    # In this order, a rotation that renames the one to the other in between hides neither.
    return [secret for path in (next_master_key_file(), master_key_file()) if (secret := keyfiles.read(path))]


def unwrap_key(master: Cipher, key: DataKey) -> bytes:
    return master.decrypt(bytes(key.wrapped), key.id.encode())


def wrap_key(master: Cipher, key_id: str, secret: bytes) -> bytes:
    return master.encrypt(secret, key_id.encode())


def master_secret_for(key: DataKey) -> str:
    """The master key that wraps `key`. The files are read anew, so a running server follows a rotation."""
    candidates = available_master_secrets()
    for secret in candidates:
        with suppress(InvalidTag):
            unwrap_key(derive_cipher(secret), key)
            return secret
    raise WrongKey(_complaint(found=bool(candidates)))


def _complaint(*, found: bool) -> str:
    if not found:
        return Message(
            "The encryption key is missing, and the database was sealed with one. Put "
            "{master_key_file} back, or set {master_key_variable} to the key. Nothing was "
            "changed.",
            master_key_file=master_key_file(),
            master_key_variable=MASTER_KEY_VARIABLE,
        )
    if not settings.ENCRYPTION_KEY:
        remedy = Message(
            "Put the right one in {master_key_file}, or set {master_key_variable} to it.",
            master_key_file=master_key_file(),
            master_key_variable=MASTER_KEY_VARIABLE,
        )
    elif master_key_file().exists():
        remedy = Message(
            "Correct {master_key_variable}, or unset it to use {master_key_file}.",
            master_key_variable=MASTER_KEY_VARIABLE,
            master_key_file=master_key_file(),
        )
    else:
        remedy = Message(
            "Set {master_key_variable} to the right one, and start again.",
            master_key_variable=MASTER_KEY_VARIABLE,
        )
    return Message(
        "The encryption key is not the one that the database was sealed with. {remedy} Nothing was changed.",
        remedy=remedy,
    )


KEY_ID_LENGTH = 16


@dataclass(frozen=True)
class Key:
    id: str
    base_id: UUID | None
    cipher: Cipher


_by_id: dict[str, Key] = {}
# Only committed keys: text sealed with one that was rolled back could never be opened.
_by_base: dict[UUID | None, Key] = {}


def _unwrapped(row: DataKey) -> Key:
    if (key := _by_id.get(row.id)) is None:
        secret = unwrap_key(derive_cipher(master_secret_for(row)), row)
        key = _by_id[row.id] = Key(row.id, row.base_id, Cipher(secret))
    return key


def _new(wrapper: Cipher) -> dict[str, object]:
    key_id = secrets.token_hex(KEY_ID_LENGTH // 2)
    return {"id": key_id, "wrapped": wrap_key(wrapper, key_id, os.urandom(KEY_BYTES))}


def lock_server_key() -> DataKey:
    """Until the transaction ends, no other process makes a key or rotates the master key."""
    locked = DataKey.objects.select_for_update()
    return (
        locked.filter(of_server=True).first()
        or locked.get_or_create(of_server=True, defaults=_new(initial_master_cipher()))[0]
    )


@transaction.atomic
def _create(base_id: UUID | None) -> DataKey:
    if base_id is not None:
        # A writer holds its base's lock when it comes here, so the other order would deadlock with it.
        bases = apps.get_model("bases", "MemoryBase").objects
        bases.select_for_update(no_key=True).filter(id=base_id).values_list("id").first()
    server = lock_server_key()
    if base_id is None:
        return server
    wrapper = derive_cipher(master_secret_for(server))
    return DataKey.objects.get_or_create(base_id=base_id, defaults=_new(wrapper))[0]


def key_for_base(base_id: UUID | None) -> Key:
    """With no base, the server's."""
    if (key := _by_base.get(base_id)) is None:
        key = _unwrapped(DataKey.objects.filter(base_id=base_id).first() or _create(base_id))
        transaction.on_commit(partial(_by_base.setdefault, base_id, key))
    return key


def key_by_id(key_id: str) -> Key:
    if key := _by_id.get(key_id):
        return key
    if row := DataKey.objects.filter(id=key_id).first():
        return _unwrapped(row)
    raise NotFound(Message("The base was deleted."))


def keyed_digest(text: str, size: int = 8) -> str:
    """Equal for equal texts. Without the master key, nobody can test a guess against it."""
    secret, data = key_for_base(None).cipher.secret, text.encode(errors="surrogatepass")
    return hashlib.blake2b(data, digest_size=size, key=secret, person=b"digest").hexdigest()


def forget_key(base_id: UUID | None) -> None:
    """Takes the base's key out of this process's memory."""
    _by_base.pop(base_id, None)
    for key in [key for key in list(_by_id.values()) if key.base_id == base_id]:
        _by_id.pop(key.id, None)


def _any_key() -> DataKey | None:
    has_table = DataKey._meta.db_table in connection.introspection.table_names()
    return DataKey.objects.only("wrapped").first() if has_table else None


def check_master_key() -> None:
    """Raises `WrongKey`, and writes nothing. It may be called before the database is migrated."""
    if row := _any_key():
        master_secret_for(row)


def master_cipher() -> Cipher:
    """The master key that the database has, or will have once it is migrated."""
    row = _any_key()
    return derive_cipher(master_secret_for(row)) if row else initial_master_cipher()


def finish_rotation() -> None:
    """Puts the new key's file in the old one's place, if the database has changed over to it."""
    if settings.ENCRYPTION_KEY or not next_master_key_file().exists():
        return
    with transaction.atomic():
        if master_secret_for(lock_server_key()) == keyfiles.read(next_master_key_file()):
            keyfiles.move(next_master_key_file(), master_key_file())
        else:
            next_master_key_file().unlink(missing_ok=True)


def rotate_master_key(secret: str) -> int:
    """Says how many keys `secret` wraps now. It goes into the data folder only if the old one was there."""
    with transaction.atomic():
        server = lock_server_key()
        # Under the lock, or another rotation's file could be in the way, and `secret` would never be saved.
        finish_rotation()
        old, new = derive_cipher(master_secret_for(server)), derive_cipher(secret)
        if not settings.ENCRYPTION_KEY:
            keyfiles.create(next_master_key_file(), secret)
        rows = list(DataKey.objects.all())
        for row in rows:
            row.wrapped = wrap_key(new, row.id, unwrap_key(old, row))
            row.save(update_fields=["wrapped"])
    finish_rotation()
    return len(rows)
