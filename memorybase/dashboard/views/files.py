"""The views for import and export."""

from typing import Any
from uuid import UUID

from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext_lazy as _

from memorybase.accounts.caller import Caller, get_or_404
from memorybase.core.inputs import Id, Input
from memorybase.core.messages import Message
from memorybase.dashboard.decorators import action_view, dialog_view, page_view
from memorybase.dashboard.forms.imports import ImportForm, PreviewForm
from memorybase.dashboard.forms.memories import Selection
from memorybase.dashboard.shortcuts import parse_query, post_data
from memorybase.memories.bases import annotate_counts
from memorybase.portability.exports import Export, ExportFormat
from memorybase.portability.imports import results
from memorybase.portability.imports.start import PREVIEW_KIND, start_from_preview, start_import
from memorybase.portability.imports.undo import start_undo
from memorybase.portability.records import ExportFilters

_FORMATS = {
    "zip": (_("Archive (.zip)"), _("Everything: settings, history, vectors and sessions too.")),
    "json": ("JSON", _("The memories. Readable, and good for version control.")),
    "csv": ("CSV", _("The memories, for a spreadsheet.")),
    "jsonl": ("JSON Lines", _("The memories, one on each line, for scripts.")),
}


@dialog_view
def import_upload(request: HttpRequest, caller: Caller) -> HttpResponse:
    """Takes a file, and starts its preview. Nothing is imported until that is confirmed."""
    bases = caller.bases().order_by("name")
    form = ImportForm(post_data(request), request.FILES or None, bases=bases, initial=request.GET.dict())
    if form.is_valid():
        with form.catch_problems():
            chunks, filename = form.content()
            destination = form.to_destination()
            base = caller.base(destination.base) if destination.base else None
            job = start_import(caller, base, chunks, destination, filename=filename, kind=PREVIEW_KIND)
            return redirect("dashboard:preview", job.id)
    return render(request, "dialogs/import.html", {"form": form})


@dialog_view
def import_preview(request: HttpRequest, caller: Caller, job_id: UUID) -> HttpResponse:
    """Shows a preview. A POST starts the import, or another preview with other options."""
    job = get_or_404(caller.jobs(), Message("preview"), id=job_id, kind=PREVIEW_KIND)
    new_bases = job.result["new_bases"] if job.result else []
    initial = {name: job.payload.get(name) for name in ("date_order", "encoding", "shared")}
    initial["base"] = job.base_id
    initial["name"] = job.payload["name"] or (new_bases[0] if len(new_bases) == 1 else None)
    form = PreviewForm(post_data(request), bases=caller.bases().order_by("name"), initial=initial)
    if form.is_valid():
        with form.catch_problems():
            destination = form.to_destination()
            base = caller.base(destination.base) if destination.base else None
            following = start_from_preview(caller, job, base, destination)
            return redirect("dashboard:preview" if destination.dry_run else "dashboard:job", following.id)
    context = {"job": results.job_for_display(job, caller), "form": form}
    return render(request, "dialogs/import_preview.html", context)


@action_view
def import_undo(request: HttpRequest, caller: Caller, job_id: UUID) -> HttpResponse:
    return redirect("dashboard:job", start_undo(caller, caller.job(job_id)).id)


@page_view
def import_rejected_rows(request: HttpRequest, caller: Caller, job_id: UUID) -> StreamingHttpResponse:
    return results.download_rejections(caller, caller.job(job_id))


class _ExportChoice(Input):
    base: Id | None = None
    format: ExportFormat = "json"
    filtered: bool = False


@page_view
def export_dialog(request: HttpRequest, caller: Caller) -> HttpResponse:
    """Offers the formats, for a base, all bases or a selection of memories."""
    choice = parse_query(request, _ExportChoice)
    context: dict[str, Any] = {"formats": _FORMATS, "chosen": choice.base}
    if choice.base and choice.filtered:
        base = caller.base(choice.base)
        selection = Selection.from_request(request.GET, base)
        given = {name: value for name, value in selection.params.items() if name != "all"}
        context |= {"base": base, "matching": selection.memories.count(), "filters": given}
    else:
        context["bases"] = annotate_counts(caller.bases()).order_by("name")
    return render(request, "dialogs/export.html", context)


@page_view
def export_download(request: HttpRequest, caller: Caller) -> StreamingHttpResponse:
    choice = parse_query(request, _ExportChoice)
    base = caller.base(choice.base) if choice.base else None
    filters = ExportFilters()
    if base and choice.filtered:
        filters = Selection.from_request(request.GET, base).to_export()
    return Export(caller, base, choice.format, filters).download()


@page_view
def base_download(request: HttpRequest, caller: Caller, base_id: UUID) -> StreamingHttpResponse:
    """Downloads a base's memories as JSON, for the link in the dialog that deletes it."""
    return Export(caller, caller.base(base_id), "json").download()
