"""Exports all that a base holds of one user, and answers for a user or an agent that it does not know."""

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
from memorybase.core.messages import Message, joined
from memorybase.core.spool import Spool
from memorybase.erasure.tables import has_data
from memorybase.memories.models import Memory, MemoryBase
from memorybase.memories.schemas import format_time
from memorybase.portability.archive.parts import AGENTS, PARTS
from memorybase.portability.exports import Export, attachment_response, audit_export
from memorybase.portability.records import ExportFilters, Selection, json_line
from memorybase.sessions.models import Session

# In looking for ids like a mistyped one: how many are read, compared closely and suggested.
_MAX_READ = 100_000
_MAX_COMPARED = 200
_MAX_SUGGESTED = 3
_MIN_LIKENESS = 0.6
# A slip adds or drops only a few characters.
_LENGTH_SLACK = 4

_Rows = Iterator[dict[str, Any]]


class Person(Input):
    user_id: Label


def export_person(caller: Caller, base: MemoryBase, person: Person) -> StreamingHttpResponse:
    """Returns a download of all that the base holds of a user, as one JSON document for them to read."""
    caller.require_layers(*ALL_LAYERS)
    scope = caller.apply_key_scope(ScopedInput(user_id=person.user_id))
    if not has_data(base, scope):
        raise NoSuchPerson(caller, base, scope)
    selection = Selection(caller, base, ExportFilters(**scope.model_dump()))
    deferred.flush()
    audit_export(selection, "all of one user's data")
    return attachment_response(Spool(partial(_write_document, selection)), "personal-data", "json")


def _query_rows(selection: Selection) -> _Rows:
    queries = selection.base.queries.filter(selection.owned()).order_by("id")
    for query in queries.exclude(message__expires_at__lte=timezone.now()).iterator():
        yield {
            "query": query.text,
            "filters": (query.options or {}).get("filters"),
            "agent_id": query.agent_id,
            "created_at": format_time(query.created_at),
        }


def _capture_rows(selection: Selection) -> _Rows:
    """Yields the user's capture jobs. One that has not succeeded still holds its conversation."""
    jobs = selection.base.jobs.filter(selection.owned(), kind=start.KIND).order_by("created_at")
    for job in jobs.iterator(10):
        yield {
            "id": str(job.id),
            "state": job.state,
            "created_at": format_time(job.created_at),
            "finished_at": format_time(job.finished_at),
            "request": job.payload or None,
            "result": serialize_result(job, selection.caller),
        }


def _sections(selection: Selection) -> Iterator[tuple[str, _Rows]]:
    for name, part in PARTS.items():
        if part is not AGENTS:
            yield name, (row.fields for row in part.dump(selection))
    yield "queries", _query_rows(selection)
    yield "captures", _capture_rows(selection)


def _write_document(selection: Selection, file: IO[bytes]) -> None:
    """Writes the JSON a row at a time, so that a large export is never all in memory."""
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


def require_archived_user(export: Export) -> None:
    """Refuses to make an archive of one user whom the base does not know.

    Such an archive is how a user is moved, so an empty one must not pass for all that they had.
    """
    if export.base and export.format == "zip" and export.filters.user_id and not export.caller.user_id:
        scope = ScopedInput(user_id=export.filters.user_id, agent_id=export.caller.agent_id)
        if not has_data(export.base, scope):
            raise NoSuchPerson(export.caller, export.base, scope)


class NoSuchPerson(NotFound):
    """The base has nothing of this user or agent.

    `field` is the id that seems mistyped, and `near` are ids like it that the caller may know of. `cause` is
    the detail without those suggestions.
    """

    def __init__(self, caller: Caller, base: MemoryBase, scope: ScopedInput) -> None:
        user_id = scope.user_id
        if not user_id:
            self.field, self.cause = "agent_id", Message("No such agent in this base.")
        elif scope.agent_id and user_id in _similar_ids(caller, base, "user_id", user_id):
            self.field = "agent_id"
            self.cause = Message("This user has nothing with that agent in this base.")
        else:
            self.field, self.cause = "user_id", Message("No such user in this base.")
        typed = getattr(scope, self.field)
        self.near = [each for each in _similar_ids(caller, base, self.field, typed) if each != typed]
        detail = self.cause
        if self.near:
            ids = ", ".join(f"“{each}”" for each in self.near)
            detail = joined([self.cause, Message("Did you mean {ids}?", ids=ids)])
        super().__init__(detail, code="no_such_user" if self.field == "user_id" else "no_such_agent")


def _similar_ids(caller: Caller, base: MemoryBase, field: str, typed: str) -> list[str]:
    """Returns the base's ids that are like the typed one, best first, from rows that the caller may see."""
    tables = (Memory.objects.filter(caller.readable_q), Session.objects.all())
    ids = chain.from_iterable(
        rows.filter(base=base, **caller.scope)
        .alias(length=Length(field))
        .filter(length__gte=len(typed.strip()) - _LENGTH_SLACK, length__lte=len(typed) + _LENGTH_SLACK)
        .values_list(field, flat=True)
        .distinct()[:_MAX_READ]
        for rows in tables
    )
    wanted = typed.strip().casefold()

    def shared_ends(candidate: str) -> int:
        pair = [wanted, candidate.strip().casefold()]
        return len(commonprefix(pair)) + len(commonprefix([text[::-1] for text in pair]))  # noqa: RUF071

    # difflib is too slow for every id of a large base, and a slip leaves the two ends as they were.
    likeness = {
        each: difflib.SequenceMatcher(None, wanted, each.strip().casefold()).ratio()
        for each in heapq.nlargest(_MAX_COMPARED, sorted(set(ids)), key=shared_ends)
    }
    ranked = sorted(likeness, key=lambda each: (each != typed, -likeness[each]))
    return [each for each in ranked[:_MAX_SUGGESTED] if likeness[each] >= _MIN_LIKENESS]
