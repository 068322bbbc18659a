"""Validation errors read as pydantic's do, and can be translated."""

from typing import Literal

import pytest
from pydantic import Field

from memorybase.core.errors import Invalid
from memorybase.core.inputs import Id, Input, Label, Proportion, parse
from memorybase.core.messages import Message


class Example(Input):
    name: Label = "Ada"
    share: Proportion = 0.5
    id: Id | None = None
    size: Literal["small", "large"] = "small"
    numbers: list[int] = Field([], max_length=2)


@pytest.mark.parametrize(
    ("field", "value", "english"),
    [
        ("name", 1, "Input should be a valid string."),
        ("name", " ", "Must not be blank."),
        ("name", "a\0", "Must not hold a NUL character."),
        ("name", "a" * 256, "String should have at most 255 characters."),
        ("share", 1.5, "Input should be less than or equal to 1."),
        ("id", "one", "Must be a UUID."),
        ("size", "huge", "Input should be 'small' or 'large'."),
        ("numbers", [1, 2, 3], "List should have at most 2 items after validation, not 3."),
        ("other", 1, "This field is unknown."),
    ],
)
def test_an_error_is_a_message(field, value, english):
    with pytest.raises(Invalid) as raised:
        parse(Example, {field: value})

    assert (raised.value.detail, raised.value.fields) == (f"{field}: {english}", {field: [english]})
    assert isinstance(raised.value.detail, Message) and isinstance(raised.value.fields[field][0], Message)
