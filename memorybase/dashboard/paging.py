from typing import Any

from django.core.paginator import Page, Paginator
from django.db.models import QuerySet
from django.http import HttpRequest

PAGE_SIZE = 20


def paged(
    request: HttpRequest, rows: QuerySet[Any] | list[Any], *, size: int = PAGE_SIZE, count: int | None = None
) -> Page[Any]:
    """The page that the address names, or the nearest one. `parts/pager.html` draws its links.

    `count` spares counting the rows, where their number is known.
    """
    paginator = Paginator(rows, size)
    if count is not None:
        vars(paginator)["count"] = count
    return paginator.get_page(request.GET.get("page"))
