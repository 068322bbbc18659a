"""The routes for export and import."""

from uuid import UUID

from django.http import StreamingHttpResponse

from memorybase.api.endpoint import Endpoint, Operation
from memorybase.api.schemas import File
from memorybase.erasure.people import require_archived_user
from memorybase.jobs.models import Job
from memorybase.memories.models import MemoryBase
from memorybase.memories.schemas import MemoryBody
from memorybase.portability.exports import CONTENT_TYPES, EXPORT_FORMATS, Export, ExportFormat
from memorybase.portability.imports import results
from memorybase.portability.imports.start import FileOptions, NewBaseOptions, start_import
from memorybase.portability.records import ExportFilters

_FORMAT_SUMMARIES = {
    "json": "the memories, as a JSON array",
    "jsonl": "the memories, as JSON Lines",
    "csv": "the memories, as CSV",
    "zip": "everything, as an archive",
}


class Upload(FileOptions):
    file: File


class NewBaseUpload(Upload, NewBaseOptions):
    pass


def _export_view(format: ExportFormat, name: str, source: str) -> type[Endpoint]:
    """Makes the view that exports in one format. `source` names what is exported, for the summary."""

    def get(self: Endpoint, query: ExportFilters, base: MemoryBase | None = None) -> StreamingHttpResponse:
        """It is one snapshot. With no filter, it has the memories of every state."""
        export = Export(self.caller, base, format, query)
        require_archived_user(export)
        return export.download()

    name += "" if format == "json" else format.capitalize()
    summary = f"Export from {source} {_FORMAT_SUMMARIES[format]}"
    download = None if format == "json" else CONTENT_TYPES[format]
    operation = Operation(summary, "manage", answers={200: list[MemoryBody]}, download=download)
    return type(name, (Endpoint,), {"get": operation(get), "tag": "files"})


EXPORT_VIEWS = {format: _export_view(format, "Export", "a base") for format in EXPORT_FORMATS}
EXPORT_ALL_VIEWS = {format: _export_view(format, "ExportAll", "all bases") for format in EXPORT_FORMATS}


class Import(Endpoint):
    @Operation("Import a file into a base", "manage")
    def post(self, base: MemoryBase, body: Upload) -> Job:
        """Memories that the base has already are counted as duplicates, and left as they are."""
        return start_import(self.caller, base, body.file.chunks(), body)


class ImportAsBase(Endpoint):
    @Operation("Import a file into a new base", "manage")
    def post(self, body: NewBaseUpload) -> Job:
        """An archive of several bases makes them all."""
        return start_import(self.caller, None, body.file.chunks(), body, filename=body.file.name)


class Rejected(Endpoint):
    @Operation(
        "Download the rows that an import rejected",
        "manage",
        answers={200: None},
        download=CONTENT_TYPES["jsonl"],
    )
    def get(self, job_id: UUID) -> StreamingHttpResponse:
        """JSON Lines of `number`, `position`, `cause` and `row`. Put the rows right, and import the file."""
        return results.download_rejections(self.caller, self.caller.job(job_id))
