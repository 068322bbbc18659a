"""Describes our input and answer types to drf-spectacular, so the schema cannot drift from the checks."""

import re
from typing import Any, Literal

from drf_spectacular.utils import OpenApiParameter
from pydantic import TypeAdapter

from memorybase.inputs import Input

_components: dict[str, Any] = {}


def _tidy(schema: Any) -> Any:
    """Drops the titles that pydantic makes up."""
    if isinstance(schema, list):
        return [_tidy(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: _tidy(value) for key, value in schema.items() if not (key == "title" and isinstance(value, str))
    }


def schema_of(kind: Any, mode: Literal["validation", "serialization"] = "validation") -> dict[str, Any]:
    # Inside a list, the type itself becomes a named component too.
    schema = TypeAdapter(list[kind]).json_schema(ref_template="#/components/schemas/{model}", mode=mode)
    _components.update(_tidy(schema.get("$defs", {})))
    return dict(_tidy(schema["items"]))


def parameters_of(kind: type[Input]) -> list[OpenApiParameter]:
    fields = _components[schema_of(kind)["$ref"].rpartition("/")[2]]["properties"]
    return [
        # A query string cannot say null.
        OpenApiParameter(name, field.get("anyOf", [field])[0], description=field.get("description", ""))
        for name, field in fields.items()
    ]


def add_components(result: dict[str, Any], **context: object) -> dict[str, Any]:
    used = set(re.findall(r"#/components/schemas/(\w+)", str([result, _components])))
    result["components"]["schemas"] = {name: _components[name] for name in sorted(used)}
    return result
