"""The views that add, edit, search and delete memories, one at a time or many at once."""

import copy
from functools import reduce
from operator import or_
from typing import Any, NamedTuple
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext_lazy, pgettext_lazy
from django_stubs_ext import StrOrPromise

from memorybase.accounts.caller import Caller, get_or_404
from memorybase.core.errors import Invalid
from memorybase.core.inputs import Id, Input, ScopedInput, parse
from memorybase.core.messages import Message
from memorybase.dashboard import masking, status
from memorybase.dashboard.decorators import action_view, dialog_view, page_view
from memorybase.dashboard.forms import memories as forms
from memorybase.dashboard.forms.common import select, unquote_id
from memorybase.dashboard.shortcuts import finish_in_place, paginate, parse_query, post_data, translate
from memorybase.erasure.retention import RetentionRules
from memorybase.jobs import queue
from memorybase.jobs.models import Job
from memorybase.memories import edit, history
from memorybase.memories.bases import GroupBy, summarize_scopes
from memorybase.memories.bulk import KIND, BulkRequest, start_bulk
from memorybase.memories.models import Memory, MemoryBase
from memorybase.memories.write import remember
from memorybase.privacy.policy import barred_kinds
from memorybase.search.search import search_memories
from memorybase.sessions.user_profile import get_user_profile
from metrics.recall import SUCCESS_ABOVE

# A bulk change of one page of memories ends within this, and needs no dialog for its progress.
_QUICK_SECONDS = 2
_SAMPLES = 5


@dialog_view
def memory_add(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    form = forms.AddMemoryForm(post_data(request))
    if form.is_valid():
        with form.catch_problems():
            remember(base, [form.to_draft()], source="dashboard", only_new=True)
            return finish_in_place(request, _("Added the memory."), "dashboard:base", base.id)
    return render(request, "dialogs/memory.html", {"form": form})


def _finish_saved(request: HttpRequest, base: MemoryBase, memory: Memory, message: str) -> HttpResponse:
    """Ends an action that saved a memory. An expired one leaves the list, so it says where that went."""
    if memory.is_expired:
        message += " " + _(
            "Its expiry has passed, so searches do not find it. "
            "To change that, filter by the state Expired and edit it."
        )
    return finish_in_place(request, message, "dashboard:base", base.id, warn=memory.is_expired)


@dialog_view
def memory_edit(request: HttpRequest, caller: Caller, base_id: UUID, memory_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    memory = caller.writable_memory(base, memory_id)
    form = forms.EditMemoryForm(post_data(request), memory)
    if form.is_valid():
        with form.catch_problems():
            saved = edit.edit_memory(base, memory, form.to_edit())
            is_same = saved.version == memory.version
            message = _("Nothing changed.") if is_same else _("Saved as version {number}.")
            return _finish_saved(request, base, saved, message.format(number=saved.version))
    masking.log_read_in_form(base, memory)
    return render(request, "dialogs/memory.html", {"form": form, "memory": memory})


@page_view
def memory_history(request: HttpRequest, caller: Caller, base_id: UUID, memory_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    memory = caller.memory(base, memory_id)
    versions = paginate(request, history.list_versions(memory)[::-1])
    return render(request, "dialogs/history.html", {"base": base, "memory": memory, "versions": versions})


@page_view
def memory_compare(request: HttpRequest, caller: Caller, base_id: UUID, memory_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    memory = caller.memory(base, memory_id)
    old, new = history.get_version_pair(memory, parse_query(request, history.VersionQuery))
    context = {
        "base": base,
        "memory": memory,
        "old": old,
        "new": new,
        "both": [old],
        "numbers": [*memory.versions.order_by("version").values_list("version", flat=True), memory.version],
        "stretches": history.diff_text(old.content, new.content),
        "fields": history.changed_fields(old, new),
    }
    return render(request, "dialogs/compare.html", context)


@action_view
def memory_restore(request: HttpRequest, caller: Caller, base_id: UUID, memory_id: UUID) -> HttpResponse:
    """Restores an earlier version, as a new one."""
    base = caller.base(base_id)
    memory = caller.writable_memory(base, memory_id)
    wanted = parse(edit.Restore, {"version": request.POST.get("version")}, from_text=True)
    restored = edit.restore_version(base, memory, wanted.version)
    message = _("Restored version {number}.").format(number=wanted.version)
    return _finish_saved(request, base, restored, message)


@action_view
def memory_bring_back(request: HttpRequest, caller: Caller, base_id: UUID, memory_id: UUID) -> HttpResponse:
    """Makes a superseded or archived memory active again."""
    base = caller.base(base_id)
    memory = edit.reactivate_memory(base, caller.writable_memory(base, memory_id))
    message = _("Brought it back.") if memory.is_expired else _("Brought it back. Searches find it again.")
    return _finish_saved(request, base, memory, message)


@action_view
def memory_pin(
    request: HttpRequest, caller: Caller, base_id: UUID, memory_id: UUID, pinned: bool
) -> HttpResponse:
    base = caller.base(base_id)
    memory = edit.edit_memory(base, caller.writable_memory(base, memory_id), edit.Edit(pinned=pinned))
    return _finish_saved(request, base, memory, _("Pinned it.") if pinned else _("Unpinned it."))


@dialog_view
def memory_delete(request: HttpRequest, caller: Caller, base_id: UUID, memory_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    memory = caller.writable_memory(base, memory_id)
    if request.method == "POST":
        edit.delete_memory(base, memory)
        return finish_in_place(request, _("Deleted the memory."), "dashboard:base", base.id)
    return render(request, "dialogs/delete_memory.html", {"base": base, "memory": memory})


@action_view
def memory_search(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    """Tries a search. It is a POST, so that the query stays out of URLs and their logs."""
    base = caller.base(base_id)
    form, found = forms.SearchForm(request.POST), None
    if form.is_valid():
        with form.catch_problems():
            found = search_memories(base, form.to_request())
    context = {"base": base, "search": form, "found": found, "success_above": SUCCESS_ABOVE}
    return render(request, "base/search.html", context)


@page_view
def scope_list(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    """A base's Users tab: the users or the agents that have memories."""
    base, sought = caller.base(base_id), unquote_id(request.GET.get("q", "").replace("\0", ""))
    by: GroupBy = "agent" if request.GET.get("by") == "agent" else "user"
    rows = summarize_scopes(caller, base, by).filter(**{f"{by}_id__icontains": sought} if sought else {})
    scopes = paginate(request, rows.order_by("-memory_count", "name", "is_shared"))
    context = {"by": by, "sought": sought, "scopes": scopes}
    return render(request, "scopes/page.html", status.tabs_context(caller, base) | context)


@page_view
def user_profile(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    """Shows the memories that open each of a user's prompts."""
    base, scope = caller.base(base_id), parse_query(request, ScopedInput)
    profile = get_user_profile(base, scope, caller.readable_q)
    return render(request, "dialogs/user_profile.html", {"base": base, "scope": scope, "profile": profile})


class _BulkAction(NamedTuple):
    """The form of a bulk change, and the words of its dialog."""

    form: type[forms.BulkForm]
    button: StrOrPromise
    heading: StrOrPromise
    outcome: StrOrPromise


BULK_ACTIONS = {
    "tag": _BulkAction(
        forms.TagForm,
        pgettext_lazy("verb", "Tag"),
        ngettext_lazy("Tag {count:,} memory", "Tag {count:,} memories", "count"),
        ngettext_lazy("Tagged {count:,} memory.", "Tagged {count:,} memories.", "count"),
    ),
    "untag": _BulkAction(
        forms.TagForm,
        gettext_lazy("Untag"),
        ngettext_lazy("Untag {count:,} memory", "Untag {count:,} memories", "count"),
        ngettext_lazy("Untagged {count:,} memory.", "Untagged {count:,} memories.", "count"),
    ),
    "share": _BulkAction(
        forms.BulkForm,
        pgettext_lazy("verb", "Share"),
        ngettext_lazy("Share {count:,} memory", "Share {count:,} memories", "count"),
        ngettext_lazy("Shared {count:,} memory.", "Shared {count:,} memories.", "count"),
    ),
    "unshare": _BulkAction(
        forms.BulkForm,
        gettext_lazy("Unshare"),
        ngettext_lazy("Unshare {count:,} memory", "Unshare {count:,} memories", "count"),
        ngettext_lazy("Unshared {count:,} memory.", "Unshared {count:,} memories.", "count"),
    ),
    "move": _BulkAction(
        forms.MoveForm,
        gettext_lazy("Move"),
        ngettext_lazy("Move {count:,} memory", "Move {count:,} memories", "count"),
        ngettext_lazy("Moved {count:,} memory.", "Moved {count:,} memories.", "count"),
    ),
    "archive": _BulkAction(
        forms.BulkForm,
        gettext_lazy("Archive"),
        ngettext_lazy("Archive {count:,} memory", "Archive {count:,} memories", "count"),
        ngettext_lazy("Archived {count:,} memory.", "Archived {count:,} memories.", "count"),
    ),
    "restore": _BulkAction(
        forms.BulkForm,
        gettext_lazy("Restore"),
        ngettext_lazy("Restore {count:,} memory", "Restore {count:,} memories", "count"),
        ngettext_lazy("Restored {count:,} memory.", "Restored {count:,} memories.", "count"),
    ),
    "delete": _BulkAction(
        forms.BulkForm,
        gettext_lazy("Delete"),
        ngettext_lazy("Delete {count:,} memory", "Delete {count:,} memories", "count"),
        ngettext_lazy("Deleted {count:,} memory.", "Deleted {count:,} memories.", "count"),
    ),
}


class _PreviewPoll(Input):
    preview_job: Id | None = None


def _count_due_for_deletion(target: MemoryBase, selection: forms.Selection) -> int:
    """Counts the selected memories that the retention of `target` would delete after a move.

    The memories are still in their own base, so the rules run on a copy of `target` that has that base's id.
    """
    theirs = {(strategy.type, strategy.prompt): strategy.retention for strategy in target.strategies.all()}
    ours = selection.base.strategies.all()
    strategies = {each.id: theirs.get((each.type, each.prompt), {}) for each in ours}
    stand_in = copy.copy(target)
    stand_in.id = selection.base.id
    rules = RetentionRules(stand_in, strategies, timezone.now())
    due = rules.too_old() + (rules.expired() if selection.base.keep_expired else [])
    return (selection.memories & reduce(or_, due)).count() if due else 0


def _move_preview(
    request: HttpRequest, caller: Caller, selection: forms.Selection, wanted: BulkRequest, target: MemoryBase
) -> dict[str, Any]:
    """Returns the context for a dry run of a move. While that runs, the dialog posts its job's id."""
    if job_id := parse(_PreviewPoll, {"preview_job": request.POST.get("preview_job")}).preview_job:
        job = get_or_404(caller.jobs(), Message("preview"), id=job_id, kind=KIND, dry_run=True)
    else:
        dry_run = wanted.model_copy(update={"dry_run": True})
        job = queue.wait(start_bulk(caller, selection.base, dry_run, selection.as_of), _QUICK_SECONDS)
    ids = job.result.get("redacted_ids", [])[:_SAMPLES] if job.result else []
    samples = []
    for memory in selection.base.memories.filter(id__in=ids).order_by("row"):
        kinds = memory.kinds() & barred_kinds(target.sensitive_data)
        phrases = sorted(translate(kind.phrase) for kind in kinds)
        samples.append((memory, memory.redacted("content", kinds), phrases))
    return {"preview": job, "target": target, "samples": samples}


@dialog_view
def bulk_change(request: HttpRequest, caller: Caller, base_id: UUID, action: str) -> HttpResponse:
    """Confirms and starts a change to the selected memories.

    A move that would redact or delete some is previewed first. The preview's button posts `proof` back, which
    no longer matches if the target or its setting has changed since.
    """
    base, data = caller.base(base_id), post_data(request) or request.GET
    chosen = BULK_ACTIONS[action]
    form = chosen.form(post_data(request))
    if isinstance(form, forms.MoveForm):
        others = caller.bases().exclude(id=base.id).order_by("name").values_list("id", "name")
        form.fields["to_base"].widget = select([("", _("This base")), *others])
    if not (data.get("ids") or "all" in data):
        raise Invalid.field("ids", Message("Tick some memories first."))
    selection = forms.Selection.from_request(data, base)
    context: dict[str, Any] = {"base": base, "form": form, "action": action, "given": selection.params}
    if form.is_valid() and "back" not in data:
        with form.catch_problems():
            wanted = form.to_request(action, selection)
            target = caller.base(wanted.to.base) if wanted.to and wanted.to.base else None
            if target:
                due = _count_due_for_deletion(target, selection)
                redact = bool(barred_kinds(target.sensitive_data))
                if due or redact:
                    wanted = wanted.model_copy(update={"redact": redact})
                    context |= {"due": due, "proof": f"{target.id} {target.sensitive_data}"}
            if target and "proof" in context and data.get("previewed") != context["proof"]:
                context |= _move_preview(request, caller, selection, wanted, target)
            else:
                job = queue.wait(start_bulk(caller, base, wanted, selection.as_of), _QUICK_SECONDS)
                if job.state != Job.State.SUCCEEDED or job.result["skipped"] or job.result["unchanged"]:
                    return redirect("dashboard:job", job.id)
                message = chosen.outcome.format(count=job.result["changed"])
                return finish_in_place(request, message, "dashboard:base", base.id)
    heading = chosen.heading.format(count=selection.memories.count())
    return render(request, "dialogs/selection.html", context | {"heading": heading, "button": chosen.button})
