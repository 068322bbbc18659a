"""Cursor pagination for the API's lists.

A cursor holds the sort values of the last row of a page. So a write between two pages never repeats or skips
a row.
"""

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

Row = TypeVar("Row")
Body = TypeVar("Body")


class Paging(Input):
    page_size: Annotated[int, Field(ge=1, le=limits.PAGE)] = 100
    cursor: str | None = Field(None, description="From the `next` link of the page before.")


class Page(TypedDict, Generic[Body]):
    count: int
    next: str | None
    results: list[Body]


def _signer(request: Request) -> signing.Signer:
    """Returns the signer of this path's cursors, so that a cursor of one list is refused by another."""
    return signing.Signer(salt=f"cursor:{request.path}")


def _read_cursor(request: Request, paging: Paging) -> list[str] | None:
    """Returns the sort values of the last row of the page before, or None for the first page."""
    try:
        return None if paging.cursor is None else list(_signer(request).unsign_object(paging.cursor))
    except signing.BadSignature:
        raise Invalid.field("cursor", "Is not a cursor of this list. Follow the `next` link.") from None


def _build_page(
    request: Request,
    paging: Paging,
    rest: Sequence[Row],
    serialize: Callable[[Row], Body],
    *,
    count: int,
    order: Sequence[str],
) -> Page[Body]:
    """`rest` holds the rows from the cursor on: at least one more than a page, if there are so many."""
    rows, link = rest[: paging.page_size], None
    if len(rest) > len(rows):
        cursor = _signer(request).sign_object([str(getattr(rows[-1], name.lstrip("-"))) for name in order])
        link = replace_query_param(request.build_absolute_uri(), "cursor", cursor)
    return {"count": count, "next": link, "results": [serialize(row) for row in rows]}


def _after_q(order: Sequence[str], values: Sequence[str]) -> Q:
    """Matches the rows that come after the one with these `values`, when sorted by `order`."""
    name = order[0].lstrip("-")
    lookup = "lt" if order[0].startswith("-") else "gt"
    after = Q((f"{name}__{lookup}", values[0]))
    if len(order) > 1:
        after |= Q((name, values[0])) & _after_q(order[1:], values[1:])
    return after


def paginate(
    request: Request,
    paging: Paging,
    rows: QuerySet[Any],
    serialize: Callable[[Row], Body],
    *,
    order: Sequence[str] = ("-created_at", "id"),
) -> Page[Body]:
    """Returns the requested page of a queryset. The fields in `order` must tell all its rows apart."""
    last = _read_cursor(request, paging)
    rest = (rows.filter(_after_q(order, last)) if last else rows).order_by(*order)[: paging.page_size + 1]
    return _build_page(request, paging, list(rest), serialize, count=rows.count(), order=order)


def paginate_list(
    request: Request, paging: Paging, items: Sequence[Row], serialize: Callable[[Row], Body], *, key: str
) -> Page[Body]:
    """Returns the requested page of a list, whose items must differ in the attribute `key`."""
    last = _read_cursor(request, paging)
    start = next((at + 1 for at, item in enumerate(items) if [str(getattr(item, key))] == last), 0)
    return _build_page(request, paging, items[start:], serialize, count=len(items), order=[key])
