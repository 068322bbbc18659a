"""Rows that hold users' text. However one is written, it is classified and sealed as its base asks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any, ClassVar, Self, TypeVar
from uuid import UUID

from django.apps import apps
from django.db import models, transaction

from memorybase.core.bulk import fetch
from memorybase.privacy import keys, redaction
from memorybase.privacy.detect.repeats import NO_SECRETS, Secrets
from memorybase.privacy.fields import StoredValue, UserField, UserJSONField
from memorybase.privacy.policy import Handling
from memorybase.privacy.redaction import kinds_with_secrets, redact_except_ids, repeated_secrets, secrets_in
from memorybase.privacy.sensitivity import SensitiveKind, Sensitivity, sensitivity_of

G = TypeVar("G", bound="UserTextModel", covariant=True)

# The columns that follow from a row's text and its base's settings.
DERIVED_COLUMNS = ("sensitivity", "sealed", "compressed")
_SECRETS = "secrets"
_KINDS = {kind.code: kind for kind in SensitiveKind}


@dataclass(frozen=True, slots=True)
class _Plan:
    """`names` are the columns to seal. A row that `is_new` holds nothing that its writer had not seen."""

    base_id: UUID | None
    names: frozenset[str]
    is_new: bool


@cache
def user_fields(model: type[models.Model]) -> dict[str, UserField]:
    return {field.name: field for field in model._meta.fields if isinstance(field, UserField)}


def secrets_field() -> UserJSONField:
    """For a model whose rows may repeat a secret that only another part of their request named."""
    return UserJSONField(null=True, default=None, help_text="The secrets that it repeats, with their kinds.")


def classify_rows(rows: Sequence["UserTextModel"], handling: str | None = None) -> None:
    """Readies the rows to be written. `handling` is their base's, if the caller has it under lock."""
    base_ids = [row.scope_row.base_id for row in rows]
    stored = [] if handling else fetch(apps.get_model("bases", "MemoryBase"), "id", *{*base_ids} - {None})
    settings = {base.id: base.sensitive_data for base in stored}
    for row, base_id in zip(rows, base_ids, strict=True):
        # The key of a base that is gone cannot be made, and the row's own write is about to fail.
        row.classify(base_id if handling or base_id in settings else None, handling or settings.get(base_id))


class UserTextQuerySet(models.QuerySet[G]):
    def bulk_create(self, objs: Iterable[G], *arguments: Any, **options: Any) -> list[G]:
        classify_rows(rows := list(objs))
        return super().bulk_create(rows, *arguments, **options)

    def update(self, **changes: Any) -> int:
        """With users' text, it takes a statement for each row, since each may belong to another base."""
        fields = user_fields(self.model)
        texts = {name: value for name, value in changes.items() if name in fields and value is not None}
        if not texts:
            return super().update(**changes)
        count = 0
        with transaction.atomic():
            for row in self.defer(*fields):
                vars(row).update(texts)
                classify_rows([row])
                own = models.QuerySet.filter(self, pk=row.pk)
                count += models.QuerySet.update(own, **changes | row.columns(texts))
        return count


class UserTextManager(models.Manager[G]):
    def get_queryset(self) -> models.QuerySet[G]:
        return UserTextQuerySet(self.model, using=self._db)


class UserTextModel(models.Model):
    sensitivity = models.CharField(
        max_length=16, choices=Sensitivity, null=True, help_text="Null until it has been classified."
    )
    sealed = models.BooleanField(default=False, help_text="Its base's setting seals some of its text.")

    objects: ClassVar[UserTextManager[Self]] = UserTextManager()

    # The foreign key to the row that names the base, unless this one does.
    parent: ClassVar[str | None] = None
    # Columns that are no part of the row's class. They are sealed with it, or for what they hold themselves.
    secondary_fields: ClassVar[tuple[str, ...]] = ()
    # Instructions from the base's owner, which are never refused or redacted.
    unscreened_fields: ClassVar[tuple[str, ...]] = ()
    # For a row that copies pieces of others. A piece may lack the words that made the whole sensitive.
    always_encrypted: ClassVar[bool] = False

    _plan: _Plan | None = None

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
        """The row that names its base and its scope."""
        return getattr(self, self.parent) if self.parent else self

    @property
    def parent_session_id(self) -> str | None:
        """The id of the session that it is part of."""
        return self.scope_row.parent_session_id if self.parent else None

    @property
    def was_stored(self) -> bool:
        """Whether it was in the database before this request."""
        return not (self._plan.is_new if self._plan else self._state.adding)

    @classmethod
    def intact_since(cls, moment: datetime) -> models.Q:
        """The rows whose text has not been withdrawn since then, in a way that leaves the row."""
        return models.Q()

    @classmethod
    def screened_fields(cls) -> list[str]:
        return [name for name in user_fields(cls) if name not in (*cls.unscreened_fields, _SECRETS)]

    def name_of(self, column: str) -> str:
        """What the user calls a column's value, which may say what it is: "password", say."""
        return ""

    @property
    def noted_secrets(self) -> Secrets:
        """Those in its `secrets` column, if it has one. An imported value may be anything."""
        noted = getattr(self, _SECRETS, None)
        if not (noted and isinstance(noted, dict)):
            return NO_SECRETS
        return Secrets({value: _KINDS[code] for value, code in noted.items() if str(code) in _KINDS})

    def note_secrets(self, secrets: Secrets) -> None:
        """Keeps in the `secrets` column those of these, and of its earlier ones, that the row holds now."""
        if (known := self.noted_secrets | secrets) or getattr(self, _SECRETS, None):
            held = repeated_secrets([getattr(self, name) for name in self.screened_fields()], known)
            setattr(self, _SECRETS, {value: kind.code for value, kind in held.items()} or None)

    def known_secrets(self) -> Secrets:
        """What any of its columns shows to be a secret."""
        names = self.screened_fields()
        return self.noted_secrets | secrets_in([{self.name_of(name): getattr(self, name)} for name in names])

    def redacted(self, column: str, kinds: frozenset[SensitiveKind]) -> Any:
        return redaction.redact(getattr(self, column), kinds, self.name_of(column), self.known_secrets())

    def redactions(self, kinds: frozenset[SensitiveKind], elsewhere: Secrets = NO_SECRETS) -> dict[str, Any]:
        """The new values of those columns that hold something of these kinds.

        `elsewhere` are secrets that other rows name.
        """
        clean = {name: self.redacted(name, kinds) for name in self.screened_fields()} if kinds else {}
        for name, value in clean.items():
            if held := repeated_secrets(value, elsewhere):
                # The rows that are always sealed hold JSON of ours, whose ids must stay.
                redact = redact_except_ids if self.always_encrypted else redaction.redact
                clean[name] = redact(value, kinds, secrets=Secrets(held))
        return {name: value for name, value in clean.items() if value != getattr(self, name)}

    def kinds(self) -> frozenset[SensitiveKind]:
        """What gives the row its class."""
        kinds: frozenset[SensitiveKind] = frozenset()
        noted = self.noted_secrets
        for name in user_fields(type(self)):
            if name not in (*self.secondary_fields, _SECRETS):
                kinds |= kinds_with_secrets(getattr(self, name), noted, self.name_of(name))
        return kinds

    def classify(self, base_id: UUID | None, handling: str | None) -> Self:
        self.note_secrets(NO_SECRETS)
        fields, kinds = user_fields(type(self)), self.kinds()
        self.sensitivity = sensitivity_of(kinds) if kinds else Sensitivity.INTERNAL
        whole = bool(kinds) or handling == Handling.ENCRYPT_ALL
        if whole or self.always_encrypted:
            self.sealed, names = whole, frozenset(fields)
        else:
            noted = self.noted_secrets
            names = frozenset(
                name for name in self.secondary_fields if kinds_with_secrets(getattr(self, name), noted)
            )
            names |= {_SECRETS} if noted else set()
            self.sealed = bool(names)
        self._plan = _Plan(base_id, names, not self.was_stored)
        return self

    def as_stored(self, field: UserField) -> StoredValue:
        assert self._plan, "`guard` comes first"
        key = keys.key_for_base(self._plan.base_id) if field.name in self._plan.names else None
        return field.stored(getattr(self, field.name), key, compress=getattr(self, "compressed", False))

    def columns(self, changed: Mapping[str, Any]) -> dict[str, Any]:
        """What an UPDATE sets for these new values. If the row's class may have changed, all its text."""
        fields = user_fields(type(self))
        names = changed if self.always_encrypted else fields
        return {
            "sensitivity": self.sensitivity,
            "sealed": self.sealed,
            **{name: self.as_stored(fields[name]) for name in names},
        }
