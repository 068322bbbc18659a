"""What to say of a user or an agent that a base does not know.

All that a base holds of one user, as one JSON document that they can read.
"""

import difflib
import heapq
from collections.abc import Iterator
from functools import partial
from itertools import chain
from os.path import commonprefix
from typing import IO, Any

from django.db.models.functions import Length
from django.http import StreamingHttpResponse
from django.utils import timezone

from memorybase.accounts.caller import ALL_LAYERS, Caller
from memorybase.capture import start
from memorybase.capture.results import serialize_result
from memorybase.core import deferred
from memorybase.core.errors import NotFound
from memorybase.core.inputs import Input, Label, ScopedInput
from memorybase.core.messages import Message
from memorybase.core.spool import Spool
from memorybase.erasure.tables import has_data
from memorybase.memories.models import Memory, MemoryBase
from memorybase.memories.schemas import format_time
from memorybase.portability.archive.parts import AGENTS, PARTS
from memorybase.portability.exports import Export, attachment_response, audit_export
from memorybase.portability.records import ExportFilters, Selection, json_line
from memorybase.sessions.models import Session

_SUGGESTED, _COMPARED = 3, 200
_MOST_LOOKED_AT = 100_000
# A slip adds or drops only a few characters.
_SLACK = 4


class NoSuchPerson(NotFound):
    """`field` is the id that seems mistyped, and `near` are ids like it that the caller may know of."""

    def __init__(self, caller: Caller, base: MemoryBase, whom: ScopedInput) -> None:
        self.field, self.near = "user_id" if whom.user_id else "agent_id", list[str]()
        if (
            whom.user_id
            and whom.agent_id
            and whom.user_id in _similar_ids(caller, base, "user_id", whom.user_id)
        ):
            self.field, detail = "agent_id", Message("This user has nothing with that agent in this base.")
        else:
            detail = (
                Message("No such user in this base.")
                if whom.user_id
                else Message("No such agent in this base.")
            )
        typed = getattr(whom, self.field)
        self.near = [each for each in _similar_ids(caller, base, self.field, typed) if each != typed]
        self.cause = detail
        if self.near:
            detail += Message(" Did you mean {value}?", value=", ".join(f"“{each}”" for each in self.near))
        super().__init__(detail, code="no_such_user" if self.field == "user_id" else "no_such_agent")


def _similar_ids(caller: Caller, base: MemoryBase, field: str, typed: str) -> list[str]:
    """The likeliest first. They come only from rows within the key's own user and agent."""
    tables = (Memory.objects.filter(caller.readable_q), Session.objects.all())
    ids = chain.from_iterable(
        rows.filter(base=base, **caller.scope)
        .alias(length=Length(field))
        .filter(length__gte=len(typed.strip()) - _SLACK, length__lte=len(typed) + _SLACK)
        .values_list(field, flat=True)
        .distinct()[:_MOST_LOOKED_AT]
        for rows in tables
    )
    wanted = typed.strip().casefold()

    def shared_ends(candidate: str) -> int:
        pair = [wanted, candidate.strip().casefold()]
        return len(commonprefix(pair)) + len(commonprefix([text[::-1] for text in pair]))  # noqa: RUF071

    # difflib is too slow for every id of a large base, and a slip leaves the two ends as they were.
    likeness = {
        each: difflib.SequenceMatcher(None, wanted, each.strip().casefold()).ratio()
        for each in heapq.nlargest(_COMPARED, sorted(set(ids)), key=shared_ends)
    }
    ranked = sorted(likeness, key=lambda each: (each != typed, -likeness[each]))
    return [each for each in ranked[:_SUGGESTED] if likeness[each] >= 0.6]


Rows = Iterator[dict[str, Any]]


class Person(Input):
    user_id: Label


def _queries(selection: Selection) -> Rows:
    queries = selection.base.queries.filter(selection.owned()).exclude(
        message__expires_at__lte=timezone.now()
    )
    for query in queries.order_by("id").iterator():
        yield {
            "query": query.text,
            "filters": (query.options or {}).get("filters"),
            "agent_id": query.agent_id,
            "created_at": format_time(query.created_at),
        }


def _captures(selection: Selection) -> Rows:
    """One that has not succeeded still holds its conversation."""
    jobs = selection.base.jobs.filter(selection.owned(), kind=start.KIND).order_by("created_at")
    for job in jobs.iterator(10):
        times = {"created_at": format_time(job.created_at), "finished_at": format_time(job.finished_at)}
        yield {
            "id": str(job.id),
            "state": job.state,
            **times,
            "request": job.payload or None,
            "result": serialize_result(job, selection.caller),
        }


def _sections(selection: Selection) -> Iterator[tuple[str, Rows]]:
    for name, part in PARTS.items():
        if part is not AGENTS:
            yield name, (row.fields for row in part.dump(selection))
    yield "queries", _queries(selection)
    yield "captures", _captures(selection)


def _write(selection: Selection, file: IO[bytes]) -> None:
    about = {
        "user_id": selection.filters.user_id,
        "base": selection.base.name,
        "exported_at": format_time(timezone.now()),
    }
    file.write(json_line(about).removesuffix("}").encode())
    for name, rows in _sections(selection):
        file.write(f',\n"{name}": ['.encode())
        for position, row in enumerate(rows):
            file.write(f"{',' if position else ''}\n  {json_line(row)}".encode())
        file.write(b"\n]")
    file.write(b"}\n")


def require_person(caller: Caller, base: MemoryBase, whom: ScopedInput) -> None:
    if not has_data(base, whom):
        raise NoSuchPerson(caller, base, whom)


def require_archived_user(export: Export) -> None:
    """An archive of one user is how they are moved, so an empty one must not pass for all that they had."""
    if export.base and export.format == "zip" and export.filters.user_id and not export.caller.user_id:
        whom = ScopedInput(user_id=export.filters.user_id, agent_id=export.caller.agent_id)
        require_person(export.caller, export.base, whom)


def export_person(caller: Caller, base: MemoryBase, person: Person) -> StreamingHttpResponse:
    caller.require_layers(*ALL_LAYERS)
    whom = caller.apply_key_scope(ScopedInput(user_id=person.user_id))
    require_person(caller, base, whom)
    selection = Selection(caller, base, ExportFilters(**whom.model_dump()))
    deferred.flush()
    audit_export(selection, "all of one user's data")
    return attachment_response(Spool(partial(_write, selection)), "personal-data", "json")
