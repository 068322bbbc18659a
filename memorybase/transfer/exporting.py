"""Writes memories out as they are read, so that an export of any size takes little memory."""

import json
from collections.abc import Iterator

from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header
from django.utils.text import slugify

from memorybase.bases.models import Memory, MemoryBase
from memorybase.bases.shapes import describe_memory
from memorybase.engine import engine_for

_CHUNK = 64 * 1024


def export_json(base: MemoryBase, memories: QuerySet[Memory]) -> Iterator[bytes]:
    """A JSON array in UTF-8, indented, in the order that the memories were written."""
    chunk, separator = bytearray(b"["), b"\n"
    for memory in engine_for(base).export(memories):
        text = json.dumps(describe_memory(memory), ensure_ascii=False, indent=2)
        chunk += separator + ("  " + text.replace("\n", "\n  ")).encode()
        separator = b",\n"
        if len(chunk) >= _CHUNK:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk + b"\n]\n")


def download(base: MemoryBase, memories: QuerySet[Memory]) -> StreamingHttpResponse:
    response = StreamingHttpResponse(export_json(base, memories), content_type="application/json")
    filename = f"{slugify(base.name, allow_unicode=True)[:60] or 'memories'}.json"
    response["Content-Disposition"] = content_disposition_header(True, filename) or ""
    return response
