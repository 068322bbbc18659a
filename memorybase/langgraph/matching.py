"""LangGraph's filters on values, and its patterns for namespaces."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from langgraph.store.base import MatchCondition

Test = Callable[[Any], bool]

_EQUALITIES = {"$eq": operator.eq, "$ne": operator.ne}
_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def _in_order(compare: Callable[[Any, Any], bool], value: Any, bound: Any) -> bool:
    """Numbers, also in strings, by size. Other strings, such as ISO dates, as text. Nothing else matches."""
    try:
        return compare(float(value), float(bound))
    except (TypeError, ValueError, OverflowError):
        return isinstance(value, str) and isinstance(bound, str) and compare(value, bound)


def _operation(name: str, operand: Any) -> Test:
    if name in _EQUALITIES:
        return lambda value: bool(_EQUALITIES[name](value, operand))
    if name in _ORDERS:
        return lambda value: _in_order(_ORDERS[name], value, operand)
    raise ValueError(f"Unsupported operator: {name}. Use one of {', '.join([*_EQUALITIES, *_ORDERS])}.")


def _test(wanted: Any) -> Test:
    if isinstance(wanted, Mapping):
        if not any(str(name).startswith("$") for name in wanted):
            return fields_test(wanted)
        operations = [_operation(name, operand) for name, operand in wanted.items()]
        return lambda value: all(passes(value) for passes in operations)
    if isinstance(wanted, list | tuple):
        tests = [_test(item) for item in wanted]
        return lambda value: (
            isinstance(value, list | tuple)
            and len(value) == len(tests)
            and all(passes(item) for passes, item in zip(tests, value, strict=True))
        )
    return _operation("$eq", wanted)


def fields_test(wanted: Mapping[str, Any]) -> Test:
    """A field that a value lacks counts as None. An unknown operator is refused here, before any call."""
    tests = {name: _test(of_field) for name, of_field in wanted.items()}
    return lambda value: isinstance(value, dict) and all(tests[name](value.get(name)) for name in tests)


def fits(condition: MatchCondition, namespace: tuple[str, ...]) -> bool:
    if condition.match_type not in ("prefix", "suffix"):
        raise ValueError(f"Unsupported match type: {condition.match_type}")
    spare = len(namespace) - len(condition.path)
    labels = namespace if condition.match_type == "prefix" else namespace[spare:]
    return spare >= 0 and all(
        wanted in ("*", label) for wanted, label in zip(condition.path, labels, strict=False)
    )
