"""The column types for what users wrote. They belong in a `Guarded` model, which says what to seal."""

import json
from dataclasses import dataclass
from typing import Any

from django.db import models

from memorybase.core import fairness
from memorybase.privacy import encryption
from memorybase.privacy.encryption import PACKED_PREFIX
from memorybase.privacy.keys import Key


@dataclass(frozen=True, slots=True)
class StoredValue:
    """A value as its column is to hold it."""

    value: Any


class UserField(models.Field[Any, Any]):
    def to_text(self, value: Any) -> str:
        raise NotImplementedError

    def from_text(self, text: str) -> Any:
        raise NotImplementedError

    def stored(self, value: Any, key: Key | None, *, compress: bool = False) -> StoredValue:
        packed = None
        if (key or compress) and value not in (None, "", [], {}):
            packed = encryption.pack_text(self.to_text(value), key, compress=compress)
        return StoredValue(packed or (encryption.escape_text(value) if isinstance(value, str) else value))

    def opened(self, value: Any) -> Any:
        if not (isinstance(value, str) and value.startswith(PACKED_PREFIX)):
            return value
        return (
            value[1:] if value.startswith(PACKED_PREFIX, 1) else self.from_text(encryption.unpack_text(value))
        )

    def pre_save(self, model_instance: Any, add: bool) -> Any:
        fairness.give_way()
        value = getattr(model_instance, self.attname)
        return value if isinstance(value, StoredValue) else model_instance.as_stored(self)

    def get_db_prep_save(self, value: Any, connection: Any) -> Any:
        fairness.give_way()
        if isinstance(value, StoredValue):
            return super().get_db_prep_save(value.value, connection)
        if value is None:
            return None
        raise TypeError(f"{self} would be written without being classified. Use save, bulk_create or update.")


class UserTextField(UserField, models.TextField[str, str]):
    def to_text(self, value: str) -> str:
        return value

    def from_text(self, text: str) -> str:
        return text

    def from_db_value(self, value: str | None, expression: Any, connection: Any) -> Any:
        return self.opened(value)


class UserJSONField(UserField, models.JSONField[Any, Any]):
    def db_type(self, connection: Any) -> str:
        """PostgreSQL's jsonb would sort an object's keys and rewrite its numbers."""
        return "text"

    def get_db_prep_value(self, value: Any, connection: Any, prepared: bool = False) -> str:
        return json.dumps(value)

    def to_text(self, value: Any) -> str:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))

    def from_text(self, text: str) -> Any:
        return json.loads(text)

    def from_db_value(self, value: str | None, expression: Any, connection: Any) -> Any:
        return self.opened(super().from_db_value(value, expression, connection))
