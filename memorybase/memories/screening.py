"""Applies a base's `sensitive_data` to what is about to become a memory."""

from collections.abc import Mapping
from typing import Any

from memorybase import limits
from memorybase.bases.models import MemoryBase
from memorybase.inputs import I
from memorybase.privacy.policy import screen

_TEXT = ("content", "tags", "metadata")


def fitted(name: str, value: Any) -> Any:
    """A placeholder can be longer than what it replaced, and an export must still pass the limits."""
    if name == "tags":
        return [tag[: limits.LABEL] for tag in value]
    return value[: limits.CONTENT] if name == "content" else value


def screened_fields(base: MemoryBase, fields: Mapping[str, Any], path: str = "") -> dict[str, Any]:
    """Those of the fields that the setting changes. It may refuse them instead."""
    return {
        name: fitted(name, clean)
        for name in _TEXT
        if name in fields
        and (clean := screen(base.sensitive_data, fields[name], path + name)) is not fields[name]
    }


def screened_draft(base: MemoryBase, draft: I, path: str = "") -> I:
    changed = screened_fields(base, vars(draft), path)
    return draft.model_copy(update=changed) if changed else draft
