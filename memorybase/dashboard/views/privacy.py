"""A base's Privacy tab: sensitive data, retention, upkeep, and erasing or exporting one person's data.

A person's id is always posted, so that it stays out of URLs and their logs.
"""

from typing import Any
from uuid import UUID

from django.db.models import Count
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _
from django_htmx.middleware import HtmxDetails

from memorybase.accounts.caller import Caller
from memorybase.core.inputs import parse
from memorybase.dashboard import masking, status
from memorybase.dashboard.decorators import action_view, dialog_view, page_view
from memorybase.dashboard.forms.bases import HANDLING_DESCRIPTIONS
from memorybase.dashboard.forms.common import quote_id, unquote_id
from memorybase.dashboard.forms.privacy import EraseForm, HandlingForm, RetentionForm
from memorybase.dashboard.shortcuts import counts_have_grown, finish_in_place, paginate, post_data, translate
from memorybase.erasure import erase, upkeep
from memorybase.erasure.erase import require_known_id, start_erasure
from memorybase.erasure.people import NoSuchPerson, Person, export_person
from memorybase.erasure.preview import preview_base_edit
from memorybase.erasure.tables import count_erasable
from memorybase.jobs.models import Job
from memorybase.memories.bases import BaseEdit, edit_base, protecting_job
from memorybase.memories.models import MemoryBase
from memorybase.privacy import disclosure
from memorybase.privacy.sensitivity import SensitiveKind, Sensitivity

# With the button's id, htmx moves the focus from the button to the text.
_REVEALED = '<div class="revealed" id="{}" tabindex="-1">{}</div>'
_ERASURES_SHOWN = 5


@page_view
def privacy_tab(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    erasures = caller.jobs().filter(base=base, kind=erase.KIND).order_by("-created_at")[:_ERASURES_SHOWN]
    counts = dict(base.memories.values_list("sensitivity").annotate(Count("row")))
    protecting = protecting_job(base)
    upkeep_job = caller.jobs().filter(base=base, kind=upkeep.KIND).order_by("created_at").last()
    is_unfinished = upkeep_job and (upkeep_job.is_open or upkeep_job.state == Job.State.FAILED)
    context = {
        "meaning": HANDLING_DESCRIPTIONS[base.sensitive_data],
        "classes": [(each, counts.get(each, 0)) for each in reversed(Sensitivity)],
        "unclassified": counts.get(None),
        "protecting": protecting,
        "policies": [row for row in RetentionForm(None, base).rows if row.stored],
        "upkeep": upkeep_job if is_unfinished else None,
        "last_run": upkeep.last_run(),
        "next_run": upkeep.next_run_after(timezone.now()),
        "reports": paginate(request, base.upkeep_reports.order_by("-created_at"), size=10),
        "erasures": erasures,
        "busy": any(job and job.is_open for job in [protecting, upkeep_job, *erasures]),
    }
    return render(request, "privacy/page.html", status.tabs_context(caller, base) | context)


def _preview_context(base: MemoryBase, edit: BaseEdit) -> dict[str, Any]:
    """Returns what a dialog needs to show what an edit would do."""
    # The samples are masked, so this is not yet a read to log.
    with disclosure.track_encrypted_reads():
        preview = preview_base_edit(base, edit)
    found = preview["sensitive_data"]["samples"] if preview["sensitive_data"] else []
    memories = {str(row.id): row for row in base.memories.filter(id__in=[each["id"] for each in found])}
    samples = []
    for each in found:
        if memory := memories.get(each["id"]):
            phrases = [translate(SensitiveKind[code.upper()].phrase) for code in each["kinds"]]
            samples.append((memory, each["content"], phrases))
    # The proof shows that this very edit was previewed, under the base's present setting.
    proof = salted_hmac("previewed", f"{base.id}{base.sensitive_data}{edit.model_dump_json()}").hexdigest()
    next_run = upkeep.next_run_after(timezone.now())
    return {"preview": preview, "proof": proof, "next_run": next_run, "samples": samples}


def _save_after_preview(
    request: HttpRequest, base: MemoryBase, form: HandlingForm | RetentionForm, template: str
) -> HttpResponse:
    """Runs a dialog of two steps. The first POST previews the edit, and one with its proof saves it."""
    context: dict[str, Any] = {"base": base, "form": form}
    if form.is_valid() and "back" not in request.POST:
        with form.catch_problems():
            edit = form.to_edit()
            previewed = _preview_context(base, edit)
            change = previewed["preview"]["sensitive_data"]
            counted = {"memories": change["memories"]["redact"]} if change else {}
            is_confirmed = request.POST.get("previewed") == previewed["proof"]
            # Searches are logged all the time, so only more memories are a reason to ask again.
            grown = is_confirmed and counts_have_grown(request, counted)
            if is_confirmed and not grown:
                edit_base(base, edit)
                return finish_in_place(request, _("Saved."), "dashboard:privacy", base.id)
            context |= previewed | {"counted": counted, "grown": grown}
    return render(request, template, context)


@dialog_view
def handling_edit(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    form = HandlingForm(post_data(request), base)
    return _save_after_preview(request, base, form, "privacy/handling_dialog.html")


@dialog_view
def retention_edit(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    base = caller.base(base_id)
    form = RetentionForm(post_data(request), base)
    return _save_after_preview(request, base, form, "privacy/retention_dialog.html")


@action_view
def upkeep_run(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    return redirect("dashboard:job", upkeep.start_upkeep(caller.base(base_id)).id)


@dialog_view
def person_erase(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponse:
    """Asks whom to erase, shows what the base holds of them, and starts the erasure once confirmed."""
    base, data = caller.base(base_id), post_data(request)
    # The button of a suggested id is named after the field that it fills.
    if data and (field := next((name for name in EraseForm.base_fields if f"near-{name}" in data), None)):
        data = data.copy()
        data[field] = data.get(f"near-{field}", "")
    form = EraseForm(data)
    context: dict[str, object] = {"base": base, "form": form}
    if form.is_valid() and "back" not in request.POST:
        with form.catch_problems():
            whom = form.to_request()
            try:
                if not whom.missing_ok:
                    require_known_id(caller, base, whom)
            except NoSuchPerson as unknown:
                form.add_errors_at(unknown.field, [translate(unknown.cause)])
                return render(request, "privacy/erase_dialog.html", context | {"unknown": unknown})
            keys = erase.keys_to_revoke(base, whom, of_any_base=True).count()
            found = count_erasable(base, whom) | ({"keys": keys} if keys else {})
            # Whatever they wrote meanwhile is erased too, but a new key or memory is worth asking again for.
            counted = {name: found.get(name, 0) for name in ("memories", "keys")}
            grown = "confirmed" in request.POST and counts_have_grown(request, counted)
            if "confirmed" in request.POST and not grown:
                return redirect("dashboard:job", start_erasure(caller, base, whom).id)
            context |= {"erasable": found, "counted": counted, "grown": grown, "missing_ok": whom.missing_ok}
            return render(request, "privacy/erase_confirm.html", context)
    return render(request, "privacy/erase_dialog.html", context)


@action_view
def person_export(request: HttpRequest, caller: Caller, base_id: UUID) -> HttpResponseBase:
    """Downloads all that the base holds of one user. For an unknown id, it suggests similar ones."""
    base, user_id = caller.base(base_id), unquote_id(request.POST.get("user_id", ""))
    try:
        return export_person(caller, base, parse(Person, {"user_id": user_id}))
    except NoSuchPerson as unknown:
        context = {"base": base, "typed": quote_id(user_id), "unknown": unknown}
        return render(request, "privacy/export_unknown.html", context, status=unknown.status)


@action_view
def reveal(request: HttpRequest, caller: Caller) -> HttpResponse:
    """Returns the text behind a mask's button."""
    # A template escaped it before it was encrypted, and a token that was altered does not decrypt.
    html = SafeString(masking.reveal_token(caller, request.POST.get("token", "")))
    return HttpResponse(format_html(_REVEALED, HtmxDetails(request).trigger or "revealed", html))
