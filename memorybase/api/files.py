from typing import Annotated, Any

from django.http import StreamingHttpResponse
from pydantic import Field, WithJsonSchema

from memorybase.api.endpoint import STARTS_JOB, Endpoint, Operation
from memorybase.bases.models import MemoryBase
from memorybase.bases.shapes import MemoryBody
from memorybase.inputs import Input, Label
from memorybase.jobs.models import Job
from memorybase.transfer.exporting import download
from memorybase.transfer.importing import start_import


class Upload(Input):
    file: Annotated[Any, WithJsonSchema({"type": "string", "format": "binary"})]
    dry_run: bool = Field(False, description="Count what would be imported, and store nothing.")


class NewBaseUpload(Upload):
    name: Label | None = Field(None, description="The new base's name. By default, the file's.")


class Export(Endpoint):
    @Operation("Export the memories of every state, as a JSON array", "manage", {200: list[MemoryBody]})
    def get(self, base: MemoryBase) -> StreamingHttpResponse:
        return download(base, self.caller.memories(base))


class Import(Endpoint):
    @Operation("Import an export into a base", "manage", STARTS_JOB, body=Upload)
    def post(self, base: MemoryBase, body: Upload) -> Job:
        """Memories that the base has already are counted as duplicates, and left as they are."""
        return start_import(self.caller, base, body.file.chunks(), dry_run=body.dry_run)


class ImportAsBase(Endpoint):
    @Operation("Import an export into a new base", "manage", STARTS_JOB, body=NewBaseUpload)
    def post(self, body: NewBaseUpload) -> Job:
        chunks, filename = body.file.chunks(), body.file.name
        return start_import(
            self.caller, None, chunks, filename=filename, name=body.name, dry_run=body.dry_run
        )
