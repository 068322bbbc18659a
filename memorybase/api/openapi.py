"""Describes the API's request and answer types to drf-spectacular.

The schema is made from the same pydantic types that check the requests, so the two cannot drift apart.
"""

import json
import re
import threading
from collections.abc import Callable
from typing import Any, Literal

from drf_spectacular.utils import OpenApiParameter
from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import AfterValidatorFunctionSchema

from memorybase.core.inputs import Input, validate_not_blank

_REF = "#/components/schemas/"
# A component is named after its class, but for these. Generated clients depend on the names.
_COMPONENT_NAMES = {"ChatMessage": "Message"}
_components: dict[str, Any] = {}
# For each view method that is not described yet, the function that describes it, given its view.
_pending: dict[Callable[..., Any], Callable[[Any], None]] = {}
_describing = threading.Lock()


class _SchemaGenerator(GenerateJsonSchema):
    def normalize_name(self, name: str) -> str:
        return _COMPONENT_NAMES.get(name) or super().normalize_name(name)

    def function_after_schema(self, schema: AfterValidatorFunctionSchema) -> JsonSchemaValue:
        """Gives non-blank text a minimum length, since pydantic cannot see into our validator."""
        described = super().function_after_schema(schema)
        if schema["function"]["function"] is validate_not_blank:
            return described | {"minLength": 1}
        return described


def _simplify(schema: Any, choices: dict[str, Any]) -> Any:
    """Drops the titles that pydantic makes up, and puts each list of choices where it is used."""
    if isinstance(schema, list):
        return [_simplify(item, choices) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if named := choices.get(str(schema.get("$ref"))):
        schema = named | {key: value for key, value in schema.items() if key != "$ref"}
    return {
        key: _simplify(value, choices)
        for key, value in schema.items()
        if not (key == "title" and isinstance(value, str))
    }


def _rename_clashes(schema: dict[str, Any]) -> dict[str, Any]:
    """Adds an underscore to a component's name if a different type, of another module, has taken it."""
    for name, definition in schema["$defs"].items():
        if _components.get(name, definition) != definition:
            renamed = json.loads(json.dumps(schema).replace(f'"{_REF}{name}"', f'"{_REF}{name}_"'))
            renamed["$defs"][f"{name}_"] = renamed["$defs"].pop(name)
            return _rename_clashes(renamed)
    return schema


def json_schema(kind: Any, mode: Literal["validation", "serialization"] = "validation") -> dict[str, Any]:
    """Returns the JSON schema of a type, and keeps the components that it refers to."""
    # Inside a list, the type itself becomes a named component too.
    schema = TypeAdapter(list[kind]).json_schema(
        ref_template=_REF + "{model}", mode=mode, schema_generator=_SchemaGenerator
    )
    named = schema.setdefault("$defs", {})
    choices = {_REF + name: named.pop(name) for name in list(named) if "enum" in named[name]}
    schema = _rename_clashes(_simplify(schema, choices))
    _components.update(schema["$defs"])
    return dict(schema["items"])


def query_parameters(kind: type[Input]) -> list[OpenApiParameter]:
    """Describes each field of `kind` as a parameter of the query string."""
    described = _components[json_schema(kind)["$ref"].rpartition("/")[2]]
    return [
        OpenApiParameter(
            name,
            # A query string cannot say null.
            field.get("anyOf", [field])[0],
            required=name in described.get("required", ()),
            description=field.get("description", ""),
        )
        for name, field in described["properties"].items()
    ]


def describe_later(method: Callable[..., Any], describe: Callable[[Any], None]) -> None:
    """Has `describe` called with the view of `method` when the schema is first asked for.

    Describing every route takes a second, and most processes are never asked for the schema.
    """
    _pending[method] = describe


def describe_routes(endpoints: list[Any], **context: object) -> list[Any]:
    """The preprocessing hook of drf-spectacular. It describes the routes that are not described yet."""
    with _describing:
        for _path, _regex, method, callback in endpoints:
            if describe := _pending.pop(getattr(callback.cls, method.lower()), None):
                describe(callback.cls)
    return endpoints


def add_components(result: dict[str, Any], **context: object) -> dict[str, Any]:
    """The postprocessing hook of drf-spectacular. It adds the components that are referred to."""
    used = set(re.findall(rf"{_REF}(\w+)", str([result, _components])))
    result["components"]["schemas"] = {name: _components[name] for name in sorted(used)}
    return result
