"""The Memory page, a base's page, and the views that create, change and delete a base."""

from typing import Any
from uuid import UUID

from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _

from memorybase.accounts.accounts import require_administrator
from memorybase.accounts.caller import Caller
from memorybase.accounts.keys import list_keys
from memorybase.client import KEY_VARIABLE
from memorybase.core.inputs import Id, Input, parse
from memorybase.core.messages import Message
from memorybase.dashboard import status
from memorybase.dashboard.decorators import action_view, dialog_view, page_view
from memorybase.dashboard.forms.bases import BaseSearchForm, MemoryBaseForm, StrategyForm, TrialForm
from memorybase.dashboard.forms.imports import OptionsForm
from memorybase.dashboard.forms.memories import MemoryFilterForm, SearchForm
from memorybase.dashboard.shortcuts import (
    counts_have_grown,
    finish_and_redirect,
    finish_in_place,
    lock_base_on_post,
    paginate,
    post_data,
)
from memorybase.dashboard.snippets import build_examples
from memorybase.engine.adapter import engine_for
from memorybase.erasure.erase import erase_base
from memorybase.memories import changes
from memorybase.memories.bases import BaseEdit, copied_settings, create_base, edit_base, template_settings
from memorybase.memories.models import State
from memorybase.portability.imports.start import Options, start_pull
from memorybase.privacy.policy import Handling
from strategies.models import MemoryStrategy
from strategies.templates import TEMPLATES


@page_view
def home(request: HttpRequest, caller: Caller) -> HttpResponse:
    """The Memory page: the account's figures, and a card for each base."""
    context = status.account_context(caller)
    failures = dict(status.failed_captures(caller).values_list("base").annotate(Count("id")))
    finder = BaseSearchForm(request.GET)
    cards = [(base, failures.get(base.id)) for base in finder.filter_and_sort(context["bases"])]
    return render(request, "home/page.html", context | {"cards": cards, "finder": finder})


@page_view
def home_status(request: HttpRequest, caller: Caller) -> HttpResponse:
    """The parts of the Memory page that it polls for."""
    return render(request, "home/live.html", status.account_context(caller))


@page_view
def base_detail(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    """A base's first tab: its figures, a trial search, its memories, and how to connect to it."""
    context = status.base_context(caller, base_id)
    base = context["base"]
    form, memories = MemoryFilterForm(request.GET, base), caller.memories(base).none()
    if form.is_valid():
        with form.catch_problems():
            memories = caller.memories(base).filter(form.to_filters().condition(base.id))
    context |= form.filter_context()
    totals = changes.count_by_state(base)
    active = totals.pop(State.ACTIVE)
    known_count = None if context["filtered"] else active
    context |= {
        "memories": paginate(request, memories.order_by("-row"), count=known_count),
        "set_aside": [(state, count) for state, count in totals.items() if count],
        "search": SearchForm(),
        "keys": list_keys(caller).filter(base=base).order_by("-created_at"),
        "examples": build_examples(request, base),
        "key_variable": KEY_VARIABLE,
    }
    return render(request, "base/page.html", context)


@page_view
def base_status(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    """The parts of a base's page that it polls for."""
    return render(request, "base/live.html", status.base_context(caller, base_id))


class _BaseToCopy(Input):
    start: Id


@dialog_view
def base_create(request: HttpRequest, caller: Caller) -> HttpResponse:
    """Creates a base, from the defaults or from the template or the base whose id is `start`."""
    form = MemoryBaseForm(post_data(request))
    given = request.POST if form.is_bound else request.GET
    start, description = given.get("start", ""), given.get("description", "")
    settings: dict[str, Any] = {}
    if start in TEMPLATES:
        settings = template_settings(TEMPLATES[start])
    elif start:
        settings = copied_settings(caller.base(parse(_BaseToCopy, {"start": start}).start))
    # A description that the user wrote is kept.
    if description and all(description != template.description for template in TEMPLATES.values()):
        settings = settings | {"description": description}
    if not form.is_bound:
        # A template says nothing of sensitive data, so it must not undo a choice that was made.
        form.start_from({"sensitive_data": given.get("sensitive_data", Handling.ENCRYPT)} | settings)
    if form.is_valid():
        with form.catch_problems():
            base = create_base(caller.account_id, form.to_request(settings))
            message = _("Created “{name}”.").format(name=base.name)
            return finish_in_place(request, message, "dashboard:home")
    context = {
        "form": form,
        "trial": TrialForm(post_data(request)),
        "templates": TEMPLATES.values(),
        "others": caller.bases().order_by("name"),
        "start": start,
        "copies": "retention" in settings,
    }
    return render(request, "dialogs/base.html", context)


@dialog_view
def base_edit(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    with lock_base_on_post(request, caller.base(base_id)) as base:
        form = MemoryBaseForm(post_data(request), base)
        if form.is_valid():
            with form.catch_problems():
                saved = edit_base(base, form.to_edit())
                message = _("Saved “{name}”.").format(name=saved.name)
                return finish_in_place(request, message, "dashboard:base", base.id)
    if not form.is_bound and "embedding" in request.GET:
        form.initial["embedding"] = request.GET["embedding"]
    context = {"base": base, "form": form, "trial": TrialForm(post_data(request))}
    return render(request, "dialogs/base.html", context)


@page_view
def strategy_row(request: HttpRequest, caller: Caller) -> HttpResponse:
    """Returns one more row for the base's dialog. Nothing is stored until the dialog is saved."""
    row = StrategyForm.for_strategy(MemoryStrategy(type=request.GET.get("type", "")))
    return render(request, "dialogs/strategy_row.html", {"row": row, "added": True})


@action_view
def base_switch(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    """Makes a base active or inactive."""
    base = edit_base(caller.base(base_id), parse(BaseEdit, {"status": request.POST.get("status")}))
    message = _("“{name}” is now active.") if base.is_active else _("“{name}” is now inactive.")
    return finish_in_place(request, message.format(name=base.name), "dashboard:base", base.id)


@dialog_view
def base_delete(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    names = ("memories", "sessions", "agents", "strategies", "keys")
    counted = {name: getattr(base, name).count() for name in names}
    grown = counts_have_grown(request, counted)
    if request.method == "POST" and not grown:
        erase_base(base)
        message = _("Deleted “{name}”.").format(name=base.name)
        return finish_and_redirect(request, message, "dashboard:home")
    return render(request, "dialogs/delete_base.html", {"base": base, "counted": counted, "grown": grown})


@action_view
def hosted_reconcile(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    engine_for(base).start_reconcile()
    return finish_in_place(request, _("Reconciling with mem0."), "dashboard:base", base.id)


@dialog_view
def hosted_move(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    """Sends a hosted base to the mem0 project of the server's present key."""
    base = caller.base(base_id)
    require_administrator(caller.account_id, Message("move a base to another mem0 project"))
    if request.method == "POST":
        engine_for(base).start_reconcile(move=True)
        return finish_in_place(request, _("Sending the base to the new project."), "dashboard:base", base.id)
    return render(request, "dialogs/move_base.html", {"base": base})


@dialog_view
def hosted_pull(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    """Imports the memories of the server's mem0 project into a base."""
    base, form = caller.base(base_id), OptionsForm(post_data(request))
    if form.is_valid():
        return redirect("dashboard:job", start_pull(caller, base, Options(**form.cleaned_data)).id)
    return render(request, "dialogs/pull.html", {"base": base, "form": form})
