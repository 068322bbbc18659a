"""Small functions that the dashboard's views share: for reading a request, paging, and ending an action."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django.contrib import messages
from django.core.paginator import Page, Paginator
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.translation import gettext
from django_htmx.http import HttpResponseClientRedirect, trigger_client_event
from django_htmx.middleware import HtmxDetails

from memorybase.core.inputs import I, parse
from memorybase.core.messages import Message
from memorybase.memories import changes
from memorybase.memories.models import MemoryBase


def post_data(request: HttpRequest) -> QueryDict | None:
    """Returns the data to bind a form to. Unless this is a POST, it is None, and the form is unbound."""
    return request.POST if request.method == "POST" else None


def parse_query(request: HttpRequest, kind: type[I], **defaults: str) -> I:
    """Parses the query string as `kind`. Parameters that are empty, or that `kind` lacks, are ignored."""
    given = {name: request.GET[name] for name in kind.model_fields if request.GET.get(name)}
    return parse(kind, defaults | given, from_text=True)


@contextmanager
def lock_base_on_post(request: HttpRequest, base: MemoryBase) -> Iterator[MemoryBase]:
    """Yields the base, locked on a POST, so that nobody changes it between a read and a save."""
    if request.method == "POST":
        with transaction.atomic():
            yield changes.lock_base(base)
    else:
        yield base


def counts_have_grown(request: HttpRequest, counted: Mapping[str, int]) -> bool:
    """Whether a confirmation would now affect more rows than its dialog stated.

    Agents keep writing while a person reads the dialog. So a dialog with `counted` in its context posts those
    figures back, to be compared with the present ones. With `grown` too, it says why it asks again.
    """
    prefix = "counted-"
    stated = {name: str(request.POST[name]) for name in request.POST if name.startswith(prefix)}
    if not stated:
        return False
    try:
        return any(count > int(stated.get(prefix + name, 0)) for name, count in counted.items())
    except ValueError:
        return True


def paginate(
    request: HttpRequest, rows: QuerySet[Any] | list[Any], *, size: int = 20, count: int | None = None
) -> Page[Any]:
    """Returns the page that the URL names, or the nearest one. `parts/pager.html` draws its links.

    Give `count` if the number of rows is known, to spare counting them.
    """
    paginator = Paginator(rows, size)
    if count is not None:
        vars(paginator)["count"] = count
    return paginator.get_page(request.GET.get("page"))


def redirect_page(request: HttpRequest, url: str) -> HttpResponse:
    """Redirects the whole page. htmx would follow a plain redirect, and put the new page inside a card."""
    return HttpResponseClientRedirect(url) if HtmxDetails(request) else redirect(url)


def finish_and_redirect(request: HttpRequest, message: str, route: str, *args: object) -> HttpResponse:
    """Ends an action by opening the page of a route, which shows `message`."""
    messages.success(request, message)
    return redirect_page(request, reverse(route, args=args))


def finish_in_place(
    request: HttpRequest, message: str, route: str, *args: object, warn: bool = False
) -> HttpResponse:
    """Ends an action by closing the dialog and refreshing the page. Without htmx, it opens the route.

    With `warn` the message looks like a warning, and stays longer.
    """
    if not HtmxDetails(request):
        return finish_and_redirect(request, message, route, *args)
    detail = {"message": message, "warn": warn, "target": "body"}
    return trigger_client_event(HttpResponse(status=204), "done", detail)


def translate(text: object) -> str:
    """Returns a message in the active language.

    A plain string is looked up whole. That serves a fixed sentence from a text column, and one that was
    marked with `gettext_noop`. What the catalogue lacks stays English.
    """
    if isinstance(text, Message):
        return text.translated(gettext)
    return gettext(str(text)) if text else ""
