"""JSON schemas in the plain form that every model provider accepts: no references, and no `anyOf` null."""

from collections.abc import Collection
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from memorybase.inputs import Input


def _plain(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """A null is never sent, and one that arrives counts as a field that was left out."""
    schema = {name: value for name, value in schema.items() if name not in ("title", "$defs")}
    if schema.get("default", ...) is None:
        del schema["default"]
    if reference := schema.pop("$ref", None):
        return _plain(definitions[reference.rpartition("/")[2]] | schema, definitions)
    choices = [choice for choice in schema.pop("anyOf", []) if choice != {"type": "null"}]
    if len(choices) == 1:
        return _plain(choices[0] | schema, definitions)
    if choices:
        schema["anyOf"] = [_plain(choice, definitions) for choice in choices]
    if "items" in schema:
        schema["items"] = _plain(schema["items"], definitions)
    if "properties" in schema:
        schema["properties"] = {name: _plain(of, definitions) for name, of in schema["properties"].items()}
    return schema


@cache
def of_answer(kind: type) -> dict[str, Any]:
    schema = TypeAdapter(kind).json_schema()
    return _plain(schema, schema.get("$defs", {}))


def of_arguments(kind: type[Input], *, hidden: Collection[str]) -> dict[str, Any]:
    """The required ones come first."""
    schema = of_answer(kind)
    names = [*schema.get("required", []), *(name for name in schema["properties"] if name not in hidden)]
    return schema | {"properties": {name: schema["properties"][name] for name in names}}
