"""The encryption keys: the master key, the data keys that it wraps, and its rotation.

Each base has a data key, and so has the server. Each is made when it is first needed, and is stored in the
database, wrapped by the master key. The master key comes from the environment, or else from a file in the
data folder. Rotating it wraps the data keys anew, and no text has to be encrypted again.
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
from memorybase.core.messages import Message, joined
from memorybase.privacy.models import DataKey

MASTER_KEY_VARIABLE = "MEMORYBASE_ENCRYPTION_KEY"
KEY_ID_LENGTH = 16
_KEY_BYTES = 32
_NONCE_BYTES = 12
_TAG_BYTES = 16
CIPHER_OVERHEAD = _NONCE_BYTES + _TAG_BYTES


class Cipher:
    """AES-256-GCM, with a random nonce before each message.

    `context` is authenticated but not stored. `decrypt` raises `InvalidTag` if it or the data differs.
    """

    def __init__(self, secret: bytes) -> None:
        self.secret = secret
        self._aes = AESGCM(secret)

    def encrypt(self, data: bytes, context: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._aes.encrypt(nonce, data, context)

    def decrypt(self, data: bytes, context: bytes) -> bytes:
        return self._aes.decrypt(data[:_NONCE_BYTES].ljust(_NONCE_BYTES), data[_NONCE_BYTES:], context)


class WrongKey(Unavailable):
    """The master key is missing, or is not this database's."""

    code = "encryption_key"


def master_key_file() -> Path:
    return Path(settings.DATA_DIR) / "encryption_key"


def next_master_key_file() -> Path:
    """Returns where the new key waits during a rotation, so that a crash never loses the right one."""
    return master_key_file().with_suffix(".next")


@lru_cache(maxsize=4)
def derive_cipher(secret: str) -> Cipher:
    # An operator may have chosen a phrase, so guessing is made slow.
    data = secret.encode(errors="surrogateescape")
    return Cipher(hashlib.scrypt(data, salt=b"memorybase master key", n=2**14, r=8, p=1, dklen=_KEY_BYTES))


def _initial_master_cipher() -> Cipher:
    """Returns the master key for a database that has no keys yet. Only here is one ever generated."""
    return derive_cipher(settings.ENCRYPTION_KEY or keyfiles.read_or_create(master_key_file()))


def available_master_secrets() -> list[str]:
    """Returns the master keys that are at hand. There are two during a rotation."""
    if settings.ENCRYPTION_KEY:
        return [settings.ENCRYPTION_KEY]
    # A rotation renames the first file to the second. Read in this order, the new key is never missed.
    found = [keyfiles.read(next_master_key_file()), keyfiles.read(master_key_file())]
    return [secret for secret in found if secret]


def _wrap_key(master: Cipher, key_id: str, secret: bytes) -> bytes:
    return master.encrypt(secret, key_id.encode())


def unwrap_key(master: Cipher, key: DataKey) -> bytes:
    return master.decrypt(bytes(key.wrapped), key.id.encode())


def master_secret_for(key: DataKey) -> str:
    """Returns the master key that wraps `key`. It reads the files anew, and so follows a rotation."""
    candidates = available_master_secrets()
    for secret in candidates:
        with suppress(InvalidTag):
            unwrap_key(derive_cipher(secret), key)
            return secret

    names = {"path": master_key_file(), "variable": MASTER_KEY_VARIABLE}
    cause = Message("The encryption key is not the one that the database was encrypted with.")
    if not candidates:
        cause = Message("The encryption key is missing, and the database was encrypted with one.")
        remedy = Message("Put {path} back, or set {variable} to the key.", **names)
    elif not settings.ENCRYPTION_KEY:
        remedy = Message("Put the right one in {path}, or set {variable} to it.", **names)
    elif master_key_file().exists():
        remedy = Message("Correct {variable}, or unset it to use {path}.", **names)
    else:
        remedy = Message("Set {variable} to the right one, and start again.", variable=MASTER_KEY_VARIABLE)
    raise WrongKey(joined([cause, remedy, Message("Nothing was changed.")]))


@dataclass(frozen=True)
class Key:
    """A data key, unwrapped and ready to use."""

    id: str
    base_id: UUID | None
    cipher: Cipher


_by_id: dict[str, Key] = {}
# Only committed keys: text encrypted with one that was rolled back could never be decrypted.
_by_base: dict[UUID | None, Key] = {}


def _load_key(row: DataKey) -> Key:
    if (key := _by_id.get(row.id)) is None:
        secret = unwrap_key(derive_cipher(master_secret_for(row)), row)
        key = _by_id[row.id] = Key(row.id, row.base_id, Cipher(secret))
    return key


def _new_key_columns(wrapper: Cipher) -> dict[str, object]:
    key_id = secrets.token_hex(KEY_ID_LENGTH // 2)
    return {"id": key_id, "wrapped": _wrap_key(wrapper, key_id, os.urandom(_KEY_BYTES))}


def lock_server_key() -> DataKey:
    """Locks the server's key, making it first if need be.

    Until the transaction ends, no other process can make a data key or rotate the master key. So a new key is
    never wrapped by a master key that is being replaced.
    """
    locked = DataKey.objects.select_for_update()
    return (
        locked.filter(of_server=True).first()
        or locked.get_or_create(of_server=True, defaults=_new_key_columns(_initial_master_cipher()))[0]
    )


@transaction.atomic
def _create_key(base_id: UUID | None) -> DataKey:
    if base_id is not None:
        # The base is locked before the server's key. A writer comes here with its base's lock already held,
        # so the other order would deadlock with it.
        bases = apps.get_model("bases", "MemoryBase").objects
        bases.select_for_update(no_key=True).filter(id=base_id).values_list("id").first()
    server = lock_server_key()
    if base_id is None:
        return server
    wrapper = derive_cipher(master_secret_for(server))
    return DataKey.objects.get_or_create(base_id=base_id, defaults=_new_key_columns(wrapper))[0]


def key_for_base(base_id: UUID | None) -> Key:
    """Returns a base's data key, making it first if need be. With no base, it is the server's."""
    if (key := _by_base.get(base_id)) is None:
        key = _load_key(DataKey.objects.filter(base_id=base_id).first() or _create_key(base_id))
        transaction.on_commit(partial(_by_base.setdefault, base_id, key))
    return key


def key_by_id(key_id: str) -> Key:
    if key := _by_id.get(key_id):
        return key
    if row := DataKey.objects.filter(id=key_id).first():
        return _load_key(row)
    raise NotFound(Message("The base was deleted."))


def keyed_digest(text: str, size: int = 8) -> str:
    """Returns a digest of the text, against which nobody can test a guess without the master key."""
    secret = key_for_base(None).cipher.secret
    data = text.encode(errors="surrogatepass")
    return hashlib.blake2b(data, digest_size=size, key=secret, person=b"digest").hexdigest()


def forget_key(base_id: UUID | None) -> None:
    """Takes the base's key out of this process's memory."""
    _by_base.pop(base_id, None)
    for key in list(_by_id.values()):
        if key.base_id == base_id:
            _by_id.pop(key.id, None)


def _any_key_row() -> DataKey | None:
    has_table = DataKey._meta.db_table in connection.introspection.table_names()
    return DataKey.objects.only("wrapped").first() if has_table else None


def check_master_key() -> None:
    """Raises `WrongKey` unless the master key fits. It writes nothing, and works before any migration."""
    if row := _any_key_row():
        master_secret_for(row)


def master_cipher() -> Cipher:
    """Returns the master key that the database has, or will have once it is migrated."""
    row = _any_key_row()
    return derive_cipher(master_secret_for(row)) if row else _initial_master_cipher()


def finish_rotation() -> None:
    """Puts the new key's file in the old one's place if the database has changed over, or else deletes it."""
    if settings.ENCRYPTION_KEY or not next_master_key_file().exists():
        return
    with transaction.atomic():
        if master_secret_for(lock_server_key()) == keyfiles.read(next_master_key_file()):
            keyfiles.move(next_master_key_file(), master_key_file())
        else:
            next_master_key_file().unlink(missing_ok=True)


def rotate_master_key(secret: str) -> int:
    """Makes `secret` the master key, and returns how many data keys it now wraps.

    It goes into the data folder only if the old one was there. A file and a transaction cannot commit
    together, so the new key is first written beside the old one, then the database changes over, and only
    then is the file renamed. After a crash at any point, one of the two files fits the database, and
    `finish_rotation` keeps that one.
    """
    with transaction.atomic():
        server = lock_server_key()
        # Under the lock, or another rotation's file could be in the way, and `secret` would never be saved.
        finish_rotation()
        old = derive_cipher(master_secret_for(server))
        new = derive_cipher(secret)
        if not settings.ENCRYPTION_KEY:
            keyfiles.create(next_master_key_file(), secret)
        rows = list(DataKey.objects.all())
        for row in rows:
            row.wrapped = _wrap_key(new, row.id, unwrap_key(old, row))
            row.save(update_fields=["wrapped"])
    finish_rotation()
    return len(rows)
