"""A base's Sessions and Agents tabs, and the page of one session.

A URL names an agent's profile by its row, since an agent's id may be any text.
"""

import json
from typing import Any
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.translation import gettext as _

from memorybase.accounts.caller import Caller, get_or_404
from memorybase.core.errors import Invalid
from memorybase.core.messages import Message
from memorybase.dashboard import masking, status
from memorybase.dashboard.decorators import dialog_view, page_view
from memorybase.dashboard.forms import sessions as forms
from memorybase.dashboard.shortcuts import (
    counts_have_grown,
    finish_and_redirect,
    finish_in_place,
    lock_base_on_post,
    paginate,
    post_data,
)
from memorybase.memories.models import MemoryBase
from memorybase.privacy import disclosure
from memorybase.privacy.sensitivity import Sensitivity
from memorybase.sessions import tokens, transfer
from memorybase.sessions.agents import ProfileRequest, delete_profile, explicit_policy, save_profile
from memorybase.sessions.lifecycle import delete_session, get_session_or_404, visible_sessions
from memorybase.sessions.models import AgentProfile, Session
from memorybase.sessions.prompt import preview_context
from memorybase.sessions.transcript import live_messages
from memorybase.sessions.working_memory import as_text, get_working_state, visible_interactions, visible_items
from strategies.models import Policy

_MEMORIES_SHOWN = 10
_ITEMS_SHOWN = 100


@page_view
def session_list(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    form, sessions = forms.SessionFilterForm(request.GET), base.sessions.none()
    if form.is_valid():
        with form.catch_problems():
            sessions = visible_sessions(caller, base).filter(**form.to_lookups())
    sessions = sessions.defer("working", "system_prompt").order_by("-last_activity_at", "-row")
    context = form.filter_context() | {"sessions": paginate(request, sessions)}
    return render(request, "sessions/list.html", status.tabs_context(caller, base) | context)


def _policy_context(session: Session) -> dict[str, Any]:
    """Returns what `sessions/policy.html` needs: the session's transfer policy, and whether it was named."""
    named = explicit_policy(session)
    return {"policy": Policy(named or Policy.FACTS_ONLY), "policy_named": named}


@page_view
def session_detail(request: HttpRequest, caller: Caller, base_id: UUID, session_id: str) -> HttpResponse:
    base = caller.base(base_id)
    session = get_session_or_404(caller, base, session_id)
    working, items = get_working_state(session), visible_items(session)
    # As pairs, since a template would take a key named "items" for the method.
    values = {
        name: [(key, as_text(value)) for key, value in working[name].items()]
        for name in ("variables", "partial_results")
    }
    memories = caller.memories(base).filter(
        session_id=session.id, user_id=session.user_id, agent_id=session.agent_id
    )
    context = {
        "base": base,
        "session": session,
        "transcript": paginate(request, live_messages(session).order_by("number"), size=50),
        "working": working | values,
        "has_state": any(working.values()),
        "items": items.order_by("key")[:_ITEMS_SHOWN],
        "item_count": items.count(),
        "actions": session.actions.order_by("-id"),
        "interactions": visible_interactions(session).order_by("-id"),
        "memories": memories.order_by("-row")[:_MEMORIES_SHOWN],
        "memory_count": memories.count(),
        "job": caller.jobs().filter(id=session.transfer_job_id).first() if session.transfer_job_id else None,
        **_policy_context(session),
    }
    return render(request, "sessions/page.html", context)


@dialog_view
def session_prompt(request: HttpRequest, caller: Caller, base_id: UUID, session_id: str) -> HttpResponse:
    """Shows the prompt that would be sent. Its query is posted, to keep it out of URLs and their logs."""
    base = caller.base(base_id)
    session = get_session_or_404(caller, base, session_id)
    form = forms.PromptForm(request.POST)
    context = {"base": base, "session": session, "form": form, "counting": tokens.TOKEN_COUNT_DESCRIPTION}
    if form.is_valid():
        # A prompt with encrypted text is masked, so this is not yet a read to log.
        with form.catch_problems(), disclosure.track_encrypted_reads():
            prompt = preview_context(base, session, form.to_request())
            # The rows that it quotes decide its mask, and so do the session's most sensitive ones, whose
            # secret any of the others may repeat. By name, confidential comes before restricted.
            rows = list(prompt.rows)
            for table in (live_messages(session), visible_interactions(session)):
                rows += table.exclude(sensitivity=Sensitivity.INTERNAL).order_by("sensitivity")[:1]
            context["prompt_rows"] = rows
            context |= {"prompt": prompt, "json": json.dumps(prompt.messages, ensure_ascii=False, indent=2)}
    return render(request, "dialogs/prompt.html", context)


@dialog_view
def session_end(request: HttpRequest, caller: Caller, base_id: UUID, session_id: str) -> HttpResponse:
    base = caller.base(base_id)
    session = get_session_or_404(caller, base, session_id)
    if request.method == "POST":
        transfer.end_session(caller, base, session.id)
        return finish_in_place(request, _("Ended the session."), "dashboard:session", base.id, session.id)
    return render(request, "dialogs/end_session.html", {"session": session, **_policy_context(session)})


@dialog_view
def session_delete(request: HttpRequest, caller: Caller, base_id: UUID, session_id: str) -> HttpResponse:
    with lock_base_on_post(request, caller.base(base_id)) as base:
        session = get_session_or_404(caller, base, session_id)
        counted = {"messages": session.message_count}
        grown = counts_have_grown(request, counted)
        if request.method == "POST" and not grown:
            delete_session(base, session)
            return finish_and_redirect(request, _("Deleted the session."), "dashboard:sessions", base.id)
    context = {"session": session, "counted": counted, "grown": grown}
    return render(request, "dialogs/delete_session.html", context)


def _save_profile(request: HttpRequest, base: MemoryBase, wanted: ProfileRequest) -> HttpResponse:
    profile = save_profile(base, forms.require_agent_id(wanted), wanted)
    message = _("Saved the profile of “{id}”.").format(id=profile.agent_id)
    return finish_in_place(request, message, "dashboard:agents", base.id)


@page_view
def agent_list(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    context = {"profiles": paginate(request, base.agents.order_by("agent_id")), "defaults": AgentProfile()}
    return render(request, "agents/page.html", status.tabs_context(caller, base) | context)


@dialog_view
def agent_create(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    form = forms.ProfileForm(post_data(request), AgentProfile())
    if form.is_valid():
        with form.catch_problems(), lock_base_on_post(request, base):
            wanted = form.to_request()
            if base.agents.filter(agent_id=forms.require_agent_id(wanted)).exists():
                raise Invalid.field("agent_id", Message("This agent has a profile already. Edit that one."))
            return _save_profile(request, base, wanted)
    return render(request, "dialogs/agent.html", {"form": form})


@dialog_view
def agent_edit(request: HttpRequest, caller: Caller, base_id: UUID, profile_id: int) -> HttpResponse:
    with lock_base_on_post(request, caller.base(base_id)) as base:
        profile = get_or_404(base.agents.all(), Message("profile"), id=profile_id)
        form = forms.ProfileForm(post_data(request), profile)
        if form.is_valid():
            with form.catch_problems():
                return _save_profile(request, base, form.to_request())
    masking.log_read_in_form(base, profile)
    return render(request, "dialogs/agent.html", {"form": form, "profile": profile})


@dialog_view
def agent_load(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    form = forms.ProfileFileForm(post_data(request), request.FILES or None)
    if form.is_valid():
        with form.catch_problems():
            return _save_profile(request, base, form.to_request())
    return render(request, "dialogs/load_agent.html", {"form": form})


@dialog_view
def agent_delete(request: HttpRequest, caller: Caller, base_id: UUID, profile_id: int) -> HttpResponse:
    base = caller.base(base_id)
    profile = get_or_404(base.agents.all(), Message("profile"), id=profile_id)
    if request.method == "POST":
        delete_profile(base, profile.agent_id)
        message = _("Deleted the profile of “{id}”.").format(id=profile.agent_id)
        return finish_in_place(request, message, "dashboard:agents", base.id)
    return render(request, "dialogs/delete_agent.html", {"profile": profile})
