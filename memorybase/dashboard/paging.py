from typing import Any

from django.core.paginator import Page, Paginator
from django.db.models import QuerySet
from django.http import HttpRequest

PAGE_SIZE = 20


def paged(request: HttpRequest, rows: QuerySet[Any], *, size: int = PAGE_SIZE) -> Page[Any]:
    """The page that the address names, or the nearest one. `parts/pager.html` draws its links."""
    return Paginator(rows, size).get_page(request.GET.get("page"))
