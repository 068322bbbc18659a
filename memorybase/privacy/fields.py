"""The column types for what users wrote. Migrations name this module and its classes.

They belong in a `UserTextModel`, which decides which of a row's columns are encrypted.
"""

import json
from dataclasses import dataclass
from typing import Any, cast

from django.db import models

from memorybase.core import fairness, messages
from memorybase.privacy import encryption
from memorybase.privacy.encryption import PACKED_PREFIX
from memorybase.privacy.keys import Key


@dataclass(frozen=True, slots=True)
class StoredValue:
    """A value that is ready for its column: encrypted, compressed or escaped, as need be."""

    value: Any


class UserField(models.Field[Any, Any]):
    """A column that is decrypted when it is read, and that refuses a value which has not been classified."""

    def to_text(self, value: Any) -> str:
        """Returns the text that is encrypted for a value."""
        return cast(str, value)

    def from_text(self, text: str) -> Any:
        return text

    def to_stored(self, value: Any, key: Key | None, *, compress: bool = False) -> StoredValue:
        """Returns a value as the column is to hold it. An empty value is never encrypted."""
        packed = None
        if (key or compress) and value not in (None, "", [], {}):
            packed = encryption.pack_text(self.to_text(value), key, compress=compress)
        if not packed and isinstance(value, str) and value.startswith(PACKED_PREFIX):
            # A second prefix keeps plain text from being taken for packed text.
            packed = PACKED_PREFIX + value
        return StoredValue(packed or value)

    def from_stored(self, value: Any) -> Any:
        if not (isinstance(value, str) and value.startswith(PACKED_PREFIX)):
            return value
        if value.startswith(PACKED_PREFIX, 1):
            return value[1:]
        return self.from_text(encryption.unpack_text(value))

    def pre_save(self, model_instance: Any, add: bool) -> Any:
        fairness.give_way()
        value = getattr(model_instance, self.attname)
        return value if isinstance(value, StoredValue) else model_instance.stored_value(self)

    def get_db_prep_save(self, value: Any, connection: Any) -> Any:
        fairness.give_way()
        if isinstance(value, StoredValue):
            return super().get_db_prep_save(value.value, connection)
        if value is None:
            return None
        raise TypeError(f"{self} would be written without being classified. Use save, bulk_create or update.")


class UserTextField(UserField, models.TextField[str, str]):
    def from_db_value(self, value: str | None, expression: Any, connection: Any) -> Any:
        return self.from_stored(value)


class UserJSONField(UserField, models.JSONField[Any, Any]):
    """JSON that may hold users' text. A `Message` in it is still one when it is read back."""

    def db_type(self, connection: Any) -> str:
        """Stores it as text, since PostgreSQL's jsonb would sort an object's keys and rewrite its numbers."""
        return "text"

    def get_db_prep_value(self, value: Any, connection: Any, prepared: bool = False) -> str:
        return json.dumps(value)

    def to_text(self, value: Any) -> str:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))

    def from_text(self, text: str) -> Any:
        return _restore_messages(json.loads(text), text)

    def to_stored(self, value: Any, key: Key | None, *, compress: bool = False) -> StoredValue:
        return super().to_stored(messages.to_json(value), key, compress=compress)

    def from_db_value(self, value: str | None, expression: Any, connection: Any) -> Any:
        decoded = self.from_stored(super().from_db_value(value, expression, connection))
        return _restore_messages(decoded, value or "")


def _restore_messages(value: Any, json_text: str) -> Any:
    # A stored message has a NUL in a key. Most values have none, and need not be walked.
    return messages.from_json(value) if r"\u0000" in json_text else value
