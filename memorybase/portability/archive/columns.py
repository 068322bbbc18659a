"""Derives the check of a table's rows from its model, so that a new column travels without more ado."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from django.db import models
from django.utils import timezone
from pydantic import AfterValidator, Field, create_model

from memorybase.core import limits
from memorybase.core.inputs import Id, Input, JsonValue, Time, validate_storable

# A value of the longest length grows when it is written out as a message.
LongText = Annotated[str, Field(max_length=4 * limits.MESSAGE), AfterValidator(validate_storable)]
_COLUMN_TYPES: list[tuple[type, Any]] = [
    (models.BooleanField, bool),
    (models.BigIntegerField, Annotated[int, Field(ge=0, le=2**62)]),
    (models.IntegerField, Annotated[int, Field(ge=0, le=2**30)]),
    (models.FloatField, float),
    (models.DateTimeField, Time),
    (models.UUIDField, Id),
    (models.JSONField, JsonValue),
    (models.TextField, LongText),
]


def _column_type(column: "models.Field[Any, Any]") -> Any:
    if column.choices:
        return Literal[tuple(value for value, _ in column.flatchoices)]
    if isinstance(column, models.CharField):
        return Annotated[str, Field(max_length=column.max_length), AfterValidator(validate_storable)]
    return next(kind for base, kind in _COLUMN_TYPES if isinstance(column, base))


def _column_definition(column: "models.Field[Any, Any]") -> tuple[Any, Any]:
    if column.null:
        return _column_type(column) | None, column.get_default()
    if isinstance(column, models.DateTimeField):
        return Time, Field(default_factory=timezone.now)
    return _column_type(column), column.get_default() if column.has_default() else ...


def build_row_schema(columns: Iterable["models.Field[Any, Any]"], stricter: type[Input]) -> type[Input]:
    """The fields of `stricter` win over those that the columns give."""
    derived: dict[str, Any] = {
        column.name: _column_definition(column)
        for column in columns
        if column.name not in stricter.model_fields
    }
    return create_model(stricter.__name__, __base__=stricter, **derived)
