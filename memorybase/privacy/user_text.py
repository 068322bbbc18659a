"""The base class of every model that holds users' text.

However such a row is written, by `save`, `bulk_create` or `update`, it is first classified: its text is
scanned for sensitive data. That and its base's setting decide which of its columns are encrypted.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any, ClassVar, Self, TypeVar
from uuid import UUID

from django.apps import apps
from django.db import models, transaction

from memorybase.privacy import keys
from memorybase.privacy.detect.repeats import NO_SECRETS, Secrets
from memorybase.privacy.fields import StoredValue, UserField, UserJSONField
from memorybase.privacy.policy import Handling
from memorybase.privacy.redaction import (
    kinds_with_secrets,
    redact,
    redact_except_ids,
    repeated_secrets,
    secrets_in,
)
from memorybase.privacy.sensitivity import SensitiveKind, Sensitivity, sensitivity_of

Row = TypeVar("Row", bound="UserTextModel", covariant=True)

# The columns that follow from a row's text and its base's settings.
DERIVED_COLUMNS = ("sensitivity", "sealed", "compressed")
_SECRETS = "secrets"
_KINDS_BY_CODE = {kind.code: kind for kind in SensitiveKind}


@dataclass(frozen=True, slots=True)
class _WritePlan:
    """How a classified row is to be written: which columns are encrypted, with which base's key.

    `is_new` says that the row was made in this request, and so holds nothing that its writer has not seen.
    """

    base_id: UUID | None
    encrypted_fields: frozenset[str]
    is_new: bool


@cache
def user_fields(model: type[models.Model]) -> dict[str, UserField]:
    return {field.name: field for field in model._meta.fields if isinstance(field, UserField)}


def secrets_field() -> UserJSONField:
    """Returns the `secrets` column, for rows that may repeat a secret named elsewhere in their request."""
    return UserJSONField(null=True, default=None, help_text="The secrets that it repeats, with their kinds.")


def classify_rows(rows: Sequence["UserTextModel"], handling: str | None = None) -> None:
    """Readies the rows to be written. `handling` is their base's setting, if the caller has it under lock."""
    base_ids = [row.scope_row.base_id for row in rows]
    if handling:
        handlings = dict.fromkeys(base_ids, handling)
    else:
        bases = apps.get_model("bases", "MemoryBase").objects.filter(id__in=set(base_ids) - {None})
        handlings = dict(bases.values_list("id", "sensitive_data"))
    for row, base_id in zip(rows, base_ids, strict=True):
        # The key of a base that is gone cannot be made, and the row's own write is about to fail.
        row.classify(base_id if base_id in handlings else None, handlings.get(base_id))


class UserTextQuerySet(models.QuerySet[Row]):
    """Classifies rows in the two ways of writing that bypass `save`."""

    def bulk_create(self, objs: Iterable[Row], *arguments: Any, **options: Any) -> list[Row]:
        rows = list(objs)
        classify_rows(rows)
        return super().bulk_create(rows, *arguments, **options)

    def update(self, **changes: Any) -> int:
        """Updates the rows. New text takes a statement for each row, since their bases may differ."""
        fields = user_fields(self.model)
        texts = {name: value for name, value in changes.items() if name in fields and value is not None}
        if not texts:
            return super().update(**changes)
        count = 0
        with transaction.atomic():
            for row in self.defer(*fields):
                vars(row).update(texts)
                classify_rows([row])
                # The caller's conditions are checked again, since the row may have changed meanwhile.
                this_row = models.QuerySet.filter(self, pk=row.pk)
                count += models.QuerySet.update(this_row, **changes | row.columns_to_update(texts))
        return count


class UserTextManager(models.Manager[Row]):
    def get_queryset(self) -> models.QuerySet[Row]:
        return UserTextQuerySet(self.model, using=self._db)


class UserTextModel(models.Model):
    """A row with `UserTextField` or `UserJSONField` columns. Subclasses adjust the class variables below."""

    sensitivity = models.CharField(
        max_length=16, choices=Sensitivity, null=True, help_text="Null until it has been classified."
    )
    sealed = models.BooleanField(default=False, help_text="Its base's setting seals some of its text.")

    objects: ClassVar[UserTextManager[Self]] = UserTextManager()

    # The foreign key to the row that names the base, unless this one does.
    parent: ClassVar[str | None] = None
    # Columns that don't count towards the row's sensitivity. They are encrypted if the rest of the row is,
    # or for what they hold themselves.
    secondary_fields: ClassVar[tuple[str, ...]] = ()
    # Columns of instructions from the base's owner, which are never refused or redacted.
    unscreened_fields: ClassVar[tuple[str, ...]] = ()
    # True for a row that copies pieces of others. A piece may lack the words that made the whole sensitive.
    always_encrypted: ClassVar[bool] = False

    _plan: _WritePlan | None = None

    class Meta:
        abstract = True

    def save(self, **options: Any) -> None:
        named = options.get("update_fields")
        if named is None or user_fields(type(self)).keys() & {*named}:
            classify_rows([self])
            options["update_fields"] = named and {*named, "sensitivity", "sealed"}
        super().save(**options)

    @property
    def scope_row(self) -> Any:
        """The row that names this one's base, user and agent: its parent, or else itself."""
        return getattr(self, self.parent) if self.parent else self

    @property
    def parent_session_id(self) -> str | None:
        """The id of the session that the row is part of, if any."""
        return self.scope_row.parent_session_id if self.parent else None

    @property
    def was_stored(self) -> bool:
        """Whether the row was in the database before this request."""
        return not (self._plan.is_new if self._plan else self._state.adding)

    @classmethod
    def intact_since(cls, moment: datetime) -> models.Q:
        """Matches the rows whose text is still there. Override it if a row can be emptied or can expire."""
        return models.Q()

    @classmethod
    def screened_fields(cls) -> list[str]:
        """Returns the columns that the base's setting may redact or block."""
        return [name for name in user_fields(cls) if name not in (*cls.unscreened_fields, _SECRETS)]

    def name_of(self, column: str) -> str:
        """Returns what the user calls a column's value. A name such as "password" makes it sensitive."""
        return ""

    @property
    def noted_secrets(self) -> Secrets:
        """The secrets in the row's `secrets` column, if it has one. An import may put anything there."""
        noted = getattr(self, _SECRETS, None)
        if not (noted and isinstance(noted, dict)):
            return NO_SECRETS
        values = {value: _KINDS_BY_CODE[code] for value, code in noted.items() if str(code) in _KINDS_BY_CODE}
        return Secrets(values)

    def note_secrets(self, secrets: Secrets) -> None:
        """Adds secrets to the `secrets` column, which keeps only those that the row's text holds now."""
        if (known := self.noted_secrets | secrets) or getattr(self, _SECRETS, None):
            repeated = repeated_secrets([getattr(self, name) for name in self.screened_fields()], known)
            setattr(self, _SECRETS, {value: kind.code for value, kind in repeated.items()} or None)

    def known_secrets(self) -> Secrets:
        """Returns the noted secrets, and whatever any of the row's columns shows to be one."""
        names = self.screened_fields()
        return self.noted_secrets | secrets_in([{self.name_of(name): getattr(self, name)} for name in names])

    def redacted(self, column: str, kinds: frozenset[SensitiveKind]) -> Any:
        return redact(getattr(self, column), kinds, self.name_of(column), self.known_secrets())

    def redactions(self, kinds: frozenset[SensitiveKind], elsewhere: Secrets = NO_SECRETS) -> dict[str, Any]:
        """Returns the redacted values of those columns that hold data of these kinds.

        `elsewhere` are secrets that other rows name.
        """
        clean = {name: self.redacted(name, kinds) for name in self.screened_fields()} if kinds else {}
        for name, value in clean.items():
            if repeated := repeated_secrets(value, elsewhere):
                # The rows that are always encrypted hold JSON of ours, whose ids must stay.
                redactor = redact_except_ids if self.always_encrypted else redact
                clean[name] = redactor(value, kinds, secrets=Secrets(repeated))
        return {name: value for name, value in clean.items() if value != getattr(self, name)}

    def kinds(self) -> frozenset[SensitiveKind]:
        """Returns the kinds of sensitive data that give the row its sensitivity."""
        kinds: frozenset[SensitiveKind] = frozenset()
        noted = self.noted_secrets
        for name in user_fields(type(self)):
            if name not in (*self.secondary_fields, _SECRETS):
                kinds |= kinds_with_secrets(getattr(self, name), noted, self.name_of(name))
        return kinds

    def classify(self, base_id: UUID | None, handling: str | None) -> Self:
        """Sets the row's `sensitivity` and `sealed`, and decides which columns its next write encrypts.

        `sealed` means that its text is encrypted for being sensitive, or because the base encrypts
        everything. Reads of such rows are audited. A row that is only `always_encrypted` is not marked so.
        """
        self.note_secrets(NO_SECRETS)
        kinds = self.kinds()
        self.sensitivity = sensitivity_of(kinds) if kinds else Sensitivity.INTERNAL
        is_encrypted_whole = bool(kinds) or handling == Handling.ENCRYPT_ALL
        if is_encrypted_whole or self.always_encrypted:
            names = frozenset(user_fields(type(self)))
            self.sealed = is_encrypted_whole
        else:
            noted = self.noted_secrets
            names = frozenset(
                name for name in self.secondary_fields if kinds_with_secrets(getattr(self, name), noted)
            )
            if noted:
                names |= {_SECRETS}
            self.sealed = bool(names)
        self._plan = _WritePlan(base_id, names, not self.was_stored)
        return self

    def stored_value(self, field: UserField) -> StoredValue:
        assert self._plan, "`classify_rows` comes first"
        key = keys.key_for_base(self._plan.base_id) if field.name in self._plan.encrypted_fields else None
        return field.to_stored(getattr(self, field.name), key, compress=getattr(self, "compressed", False))

    def columns_to_update(self, changed: Mapping[str, Any]) -> dict[str, Any]:
        """Returns what an UPDATE must set when these columns have changed.

        That is all of the row's text, since the change may decide whether the rest is encrypted. Only a row
        that is always encrypted can leave its other columns alone.
        """
        fields = user_fields(type(self))
        names = changed if self.always_encrypted else fields
        return {
            "sensitivity": self.sensitivity,
            "sealed": self.sealed,
            **{name: self.stored_value(fields[name]) for name in names},
        }
