"""The jobs of imports as they are shown, with the text that their rows only refer to."""

import copy
import json
import re
from collections.abc import Iterator
from typing import Any

from django.http import StreamingHttpResponse

from memorybase.accounts import audit
from memorybase.accounts.caller import Caller
from memorybase.accounts.models import Action, Permission
from memorybase.core.errors import NotFound
from memorybase.core.messages import Message
from memorybase.jobs.models import Job
from memorybase.portability.archive.parts import MEMORIES, PARTS
from memorybase.portability.exports import attachment_response
from memorybase.portability.imports import start, undo
from memorybase.portability.imports.excerpts import CAUSE_NOT_SHOWN, REJECTIONS_KEPT, is_outdated
from memorybase.portability.imports.start import require_job_layers
from memorybase.portability.models import Excerpt
from memorybase.privacy.user_text import classify_rows

QUOTING_KINDS = (start.IMPORT_KIND, start.PREVIEW_KIND, undo.UNDO_KIND)

_ROW_GONE = Message("This row is no longer kept.")
_WITHHELD = "The cause may quote the file, which this key may not read."
_QUOTING_FAILURES = ("unreadable_file", "unrecognised_file", "ambiguous_dates", "no_memories")
_PLAIN_POSITION = re.compile(r"(row|line) \d+")


def _plain_position(error: dict[str, Any]) -> dict[str, str]:
    """Any other position may hold a name from the file, such as that of a user's list."""
    return {"position": error["position"]} if _PLAIN_POSITION.fullmatch(error.get("position", "")) else {}


def without_quotes(job: Job) -> dict[str, Any]:
    """Its result, checkpoint and error as they are stored today. Earlier releases quoted the file there."""
    clean = {name: copy.copy(getattr(job, name)) for name in ("result", "checkpoint", "error")}
    if job.error and job.error["code"] in _QUOTING_FAILURES:
        clean["error"]["detail"] = CAUSE_NOT_SHOWN
    for report in filter(None, (clean["result"], clean["checkpoint"])):
        report.pop("preview", None)
        report.pop("first_differing", None)
        if "errors" in report:
            report["errors"] = [
                {"row": e["row"], "code": e["code"], **_plain_position(e)} for e in report["errors"]
            ]
        if "warnings" in report and "no_user" not in report:
            report["warnings"] = []
        if "reasons" in report:
            report["reasons"] = [
                reason
                if "row" in reason or reason["part"] in (MEMORIES.name, "bases")
                else reason | {"id": None}
                for reason in report["reasons"]
            ]
    return clean


def _may_read(caller: Caller, job: Job) -> bool:
    """A bound key reaches only the jobs of its own scope, and a `manage` key reads text of every class."""
    return caller.has_permission(Permission.MANAGE) and caller.layers >= start.caller_of_job(job).layers


def _row_errors(caller: Caller, job: Job) -> list[dict[str, Any]]:
    """Each error with what its rejected row says. An earlier release named that row by its position."""
    listed, lines = job.result["errors"], dict[object, dict[str, Any]]()
    for batch in list(job.rejections.order_by("id").values_list("id", flat=True)) if listed else ():
        for text in job.rejections.filter(id=batch).values_list("lines", flat=True):
            for line in map(json.loads, text.split("\n")[:-1]):
                lines.setdefault(line.get("number", line["position"]), line)
        # The errors are those of the first rows, so later batches have none of them.
        if len(lines) >= len(listed):
            break
    errors = []
    for error in listed:
        bare = {"row": error["row"], "code": error["code"], "position": ""}
        if not (line := lines.get(error.get("position", error["row"]))):
            errors.append(bare | {"detail": _ROW_GONE})
        elif _may_read(caller, job):
            fields = {"fields": line["fields"]} if "fields" in line else {}
            errors.append({**error, "position": line["position"], "detail": line["cause"], **fields})
        else:
            errors.append(bare | _plain_position(line) | {"detail": _WITHHELD})
    return errors


def _add_excerpts(caller: Caller, job: Job) -> None:
    kept: dict[str, list[Any]] = {role: [] for role in Excerpt.Role.values}
    for excerpt in job.excerpts.order_by("id") if _may_read(caller, job) else ():
        if not is_outdated(excerpt):
            kept[excerpt.role].append(excerpt.value)
    if job.error and kept[Excerpt.Role.FAILURE]:
        job.error = {**job.error, "detail": kept[Excerpt.Role.FAILURE][-1]}
    if job.result:
        warnings = [*kept[Excerpt.Role.WARNING], *job.result["warnings"]]
        job.result = {**job.result, "errors": _row_errors(caller, job), "warnings": warnings}
        if job.result["dry_run"]:
            job.result["preview"] = kept[Excerpt.Role.ROW]
        # Its class decides whether a page masks it, and whether reading it is logged.
        classify_rows([job])


def _add_kept_names(caller: Caller, job: Job) -> None:
    """Names each row that an undo kept, if that is still there."""
    reasons = [dict(reason) for reason in job.result["reasons"]]
    for reason in reasons:
        if "row" in reason:
            name = PARTS[reason["part"]].name_of(reason.pop("row"))
            reason["id"] = name if reason["part"] == MEMORIES.name or _may_read(caller, job) else None
    job.result = {**job.result, "reasons": reasons}


def job_for_display(job: Job, caller: Caller) -> Job:
    """A copy of the job, with all that the caller may still read in its result and error. Never save it.

    A job of another kind is given back as it is.
    """
    if job.kind not in QUOTING_KINDS or not (job.result or job.error):
        return job
    job = copy.copy(job)
    if not _may_read(caller, job):
        vars(job).update(without_quotes(job))
    if job.kind != undo.UNDO_KIND:
        _add_excerpts(caller, job)
    elif job.result:
        _add_kept_names(caller, job)
    return job


def stream_rejections(job: Job) -> Iterator[bytes]:
    # A query for each, so that a slow reader holds no cursor open.
    for batch in list(job.rejections.order_by("id").values_list("id", flat=True)):
        yield from (
            lines.encode() for lines in job.rejections.filter(id=batch).values_list("lines", flat=True)
        )


def download_rejections(caller: Caller, job: Job) -> StreamingHttpResponse:
    require_job_layers(caller, job)
    if not job.rejections.exists():
        raise NotFound(
            Message("The job has no rejected rows. They are kept for {days} days.", days=REJECTIONS_KEPT.days)
        )
    for action in (Action.EXPORT, Action.SEALED_READ):
        audit.record(action, job.base, account_id=job.account_id, job_id=job.id, detail="rejected rows")
    return attachment_response(stream_rejections(job), "rejected-rows", "jsonl")
