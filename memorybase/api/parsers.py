"""Reads a request's query string, JSON body or form, within the limits on their size."""

import ast
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from django.core.files.uploadedfile import UploadedFile
from django.http import HttpRequest, QueryDict

from memorybase.core import fairness, limits
from memorybase.core.errors import Invalid, Problem, TooLarge
from memorybase.core.inputs import CHUNK_BYTES, limit_json_values
from memorybase.portability import uploads

LONGEST_LITERAL = 64 * limits.KIB


def _declared_length(request: HttpRequest) -> int:
    """Returns the Content-Length, or 0 if there is none to go by."""
    length = request.META.get("CONTENT_LENGTH", "")
    return int(length) if length.isdecimal() and "HTTP_TRANSFER_ENCODING" not in request.META else 0


def read_query(values: QueryDict) -> dict[str, Any]:
    """Returns the values of a query string or a form, and refuses a name that is repeated."""
    for name, given in values.lists():
        if len(given) > 1:
            raise Invalid.field(name, "Must be given only once.")
    return values.dict()


def check_body_size(size: int, most: int = limits.BODY_BYTES) -> None:
    if size > most:
        raise TooLarge(f"The body is over the limit of {most // limits.MIB} MiB. Send it in parts.")


def check_form_size(size: int) -> None:
    """Refuses a multipart form whose file must be over the limit for uploads."""
    # The allowance is for the form's own boundaries and fields.
    uploads.check_upload_size(size - 64 * limits.KIB)


def _read_chunks(request: HttpRequest) -> Iterator[bytes]:
    size = 0
    while chunk := request.read(CHUNK_BYTES):
        check_body_size(size := size + len(chunk))
        yield chunk


def read_body(request: HttpRequest) -> bytes:
    """Returns the body. It is read in parts, so that too many JSON values are refused before all are read."""
    check_body_size(_declared_length(request))
    return b"".join(limit_json_values(_read_chunks(request)))


def is_yaml(request: HttpRequest, data: bytes) -> bool:
    """Whether to read a body as YAML.

    curl calls any file a form, so a body that neither says JSON nor looks like it is taken for YAML.
    """
    kind = request.content_type or ""
    return "yaml" in kind or not ("json" in kind or data.lstrip().startswith(b"{"))


def _yield_between_objects(found: dict[str, Any]) -> dict[str, Any]:
    """Lets other threads run during `json.loads`, which otherwise holds the GIL until the body is parsed."""
    fairness.give_way()
    return found


def decode_json(data: bytes) -> object:
    """Parses a JSON body. An empty one is an empty object.

    NaN and lone surrogates pass here, so that validation can name the field that holds one.
    """
    try:
        return json.loads(data, object_hook=_yield_between_objects) if data else {}
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    except UnicodeDecodeError as error:
        cause = f"Byte {error.start} is not UTF-8"
    except RecursionError:
        cause = "It is nested too deeply"
    except ValueError:
        cause = "A number has too many digits"
    raise Problem(f"The body is not valid JSON. {cause}.", code="invalid_json")


def read_form(request: HttpRequest) -> dict[str, Any]:
    """Returns the fields of a multipart form, with its one file as `file`."""
    check_form_size(_declared_length(request))
    files = request.FILES.getlist("file")
    if len(files) != 1 or not isinstance(files[0], UploadedFile):
        raise Invalid.field("file", "Send one file, as the `file` field of a multipart form.")
    return {**read_query(request.POST), **request.FILES.dict()}


def parse_literal(text: str) -> Any:
    """Reads a JSON value that is written as JSON, or as Python writes it. Any other text is a ValueError.

    mem0's Python client puts objects into a URL in Python's notation, and some models do so in a tool call.
    """
    if len(text) <= LONGEST_LITERAL:
        for read in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return json.loads(json.dumps(read(text)))
    raise ValueError("Neither JSON nor a Python literal")
