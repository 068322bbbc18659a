from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from django.contrib import messages
from django.core.paginator import Page, Paginator
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.urls import reverse
from django_htmx.http import HttpResponseClientRedirect, trigger_client_event
from django_htmx.middleware import HtmxDetails

from memorybase.core.inputs import Input, parse
from memorybase.memories import changes
from memorybase.memories.models import MemoryBase

PAGE_SIZE = 20


def paginate(
    request: HttpRequest, rows: QuerySet[Any] | list[Any], *, size: int = PAGE_SIZE, count: int | None = None
) -> Page[Any]:
    """The page that the address names, or the nearest one. `parts/pager.html` draws its links.

    `count` spares counting the rows, where their number is known.
    """
    paginator = Paginator(rows, size)
    if count is not None:
        vars(paginator)["count"] = count
    return paginator.get_page(request.GET.get("page"))


InputT = TypeVar("InputT", bound=Input)


def redirect_page(request: HttpRequest, url: str) -> HttpResponse:
    # htmx would follow a plain redirect, and put the whole page inside a card.
    return HttpResponseClientRedirect(url) if HtmxDetails(request) else redirect(url)


def post_data(request: HttpRequest) -> QueryDict | None:
    """What to bind a form to. None leaves it unbound."""
    return request.POST if request.method == "POST" else None


@contextmanager
def lock_base_on_post(request: HttpRequest, base: MemoryBase) -> Iterator[MemoryBase]:
    """The base, which on a POST nobody else can change between what the block reads and what it saves."""
    if request.method == "POST":
        with transaction.atomic():
            yield changes.lock_base(base)
    else:
        yield base


def parse_query(request: HttpRequest, kind: type[InputT]) -> InputT:
    """Reads `kind` from the address. Parameters that are empty, or none of its own, are passed over."""
    given = {name: request.GET[name] for name in kind.model_fields if request.GET.get(name)}
    return parse(kind, given, from_text=True)


def counts_have_grown(request: HttpRequest, counted: Mapping[str, int]) -> bool:
    """Whether a confirmation would now take more than its dialog stated.

    A dialog with `counted` in its context posts those figures back. With `grown` it says why it asks again.
    """
    prefix = "counted-"
    stated = {name: str(request.POST[name]) for name in request.POST if name.startswith(prefix)}
    try:
        return bool(stated) and any(
            count > int(stated.get(prefix + name, 0)) for name, count in counted.items()
        )
    except ValueError:
        return True


def finish_and_redirect(request: HttpRequest, message: str, url: str) -> HttpResponse:
    """Ends an action by opening another page."""
    messages.success(request, message)
    return redirect_page(request, url)


def finish_in_place(request: HttpRequest, message: str, home: str, *, warn: bool = False) -> HttpResponse:
    """Ends an action in place: the dialog closes and the page refreshes. Without htmx, it opens `home`.

    With `warn` the message looks like a warning, and stays longer.
    """
    if not HtmxDetails(request):
        return finish_and_redirect(request, message, home)
    detail = {"message": message, "warn": warn, "target": "body"}
    return trigger_client_event(HttpResponse(status=204), "done", detail)


def base_url(base: MemoryBase) -> str:
    return reverse("dashboard:base", args=[base.id])
