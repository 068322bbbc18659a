"""Lists, paged by cursor: a write between two pages never repeats or skips a row."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Generic, TypeVar

from django.core import signing
from django.db.models import Q, QuerySet
from pydantic import Field
from rest_framework.request import Request
from rest_framework.utils.urls import replace_query_param
from typing_extensions import TypedDict

from memorybase.core import limits
from memorybase.core.errors import Invalid
from memorybase.core.inputs import Input

M = TypeVar("M")
T = TypeVar("T")


class Paging(Input):
    page_size: Annotated[int, Field(ge=1, le=limits.PAGE)] = 100
    cursor: str | None = Field(None, description="From the `next` link of the page before.")


class Page(TypedDict, Generic[T]):
    count: int
    next: str | None
    results: list[T]


def _signer(request: Request) -> signing.Signer:
    return signing.Signer(salt=f"cursor:{request.path}")


def _read_cursor(request: Request, paging: Paging) -> list[str] | None:
    """The ordering values of the last row of the page before."""
    try:
        return None if paging.cursor is None else list(_signer(request).unsign_object(paging.cursor))
    except signing.BadSignature:
        raise Invalid.field("cursor", "Is not a cursor of this list. Follow the `next` link.") from None


def _build_page(
    request: Request,
    paging: Paging,
    rest: Sequence[M],
    describe: Callable[[M], T],
    *,
    count: int,
    order: Sequence[str],
) -> Page[T]:
    """`rest` holds the rows from the cursor on: at least one more than a page, if there are so many."""
    rows, link = rest[: paging.page_size], None
    if len(rest) > len(rows):
        cursor = _signer(request).sign_object([str(getattr(rows[-1], name.lstrip("-"))) for name in order])
        link = replace_query_param(request.build_absolute_uri(), "cursor", cursor)
    return {"count": count, "next": link, "results": [describe(row) for row in rows]}


def _after_q(order: Sequence[str], values: Sequence[str]) -> Q:
    name = order[0].lstrip("-")
    beyond = Q((f"{name}__{'lt' if order[0].startswith('-') else 'gt'}", values[0]))
    return beyond | Q((name, values[0])) & _after_q(order[1:], values[1:]) if order[1:] else beyond


def paginate(
    request: Request,
    paging: Paging,
    rows: QuerySet[Any],
    describe: Callable[[M], T],
    *,
    order: Sequence[str] = ("-created_at", "id"),
) -> Page[T]:
    last = _read_cursor(request, paging)
    rest = (rows.filter(_after_q(order, last)) if last else rows).order_by(*order)[: paging.page_size + 1]
    return _build_page(request, paging, list(rest), describe, count=rows.count(), order=order)


def paginate_list(
    request: Request, paging: Paging, items: Sequence[M], describe: Callable[[M], T], *, key: str
) -> Page[T]:
    """For a list that is in memory already, and whose items differ in the attribute `key`."""
    last = _read_cursor(request, paging)
    start = next((at + 1 for at, item in enumerate(items) if [str(getattr(item, key))] == last), 0)
    return _build_page(request, paging, items[start:], describe, count=len(items), order=[key])
