"""Shows the jobs of imports and undos, with the quotations that are stored apart from them.

`excerpts` says why they are stored apart. The first release kept them in the job itself, so they are taken
out of its jobs for a caller who may not read them.
"""

import copy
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
from memorybase.portability.archive.parts import PARTS
from memorybase.portability.exports import attachment_response
from memorybase.portability.imports import start, undo
from memorybase.portability.imports.excerpts import CAUSE_NOT_SHOWN, REJECTIONS_KEPT, is_outdated
from memorybase.portability.imports.rows import MEMORIES_PART
from memorybase.portability.models import Excerpt, Rejections
from memorybase.privacy.user_text import classify_rows

QUOTING_KINDS = (start.IMPORT_KIND, start.PREVIEW_KIND, undo.UNDO_KIND)

_ROW_GONE = Message("This row is no longer kept.")
_WITHHELD = Message("The cause may quote the file, which this key may not read.")
_QUOTING_FAILURES = ("unreadable_file", "unrecognised_file", "ambiguous_dates", "no_memories")
_PLAIN_POSITION = re.compile(r"(row|line) \d+")


def _plain_position(error: dict[str, Any]) -> dict[str, str]:
    """Returns the error's position if it is just a number. Any other may hold a name from the file."""
    return {"position": error["position"]} if _PLAIN_POSITION.fullmatch(error.get("position", "")) else {}


def without_quotes(job: Job) -> dict[str, Any]:
    """Returns the job's result, checkpoint and error without what the first release quoted in them."""
    clean = {name: copy.deepcopy(getattr(job, name)) for name in ("result", "checkpoint", "error")}
    if job.error and job.error["code"] in _QUOTING_FAILURES:
        clean["error"]["detail"] = CAUSE_NOT_SHOWN
    for report in filter(None, (clean["result"], clean["checkpoint"])):
        report.pop("preview", None)
        report.pop("first_differing", None)
        if "errors" in report:
            report["errors"] = [
                {"row": error["row"], "code": error["code"], **_plain_position(error)}
                for error in report["errors"]
            ]
        # Only a result of the first release has no `no_user`, and its warnings may quote.
        if "warnings" in report and "no_user" not in report:
            report["warnings"] = []
        for reason in report.get("reasons", ()):
            if "row" not in reason and reason["part"] not in (MEMORIES_PART, "bases"):
                reason["id"] = None
    return clean


def _may_read(caller: Caller, job: Job) -> bool:
    """Whether the caller may read what the job quotes.

    A bound key reaches only the jobs of its own scope, and a `manage` key reads text of any sensitivity.
    """
    return caller.has_permission(Permission.MANAGE) and caller.layers >= start.caller_of_job(job).layers


def _row_errors(caller: Caller, job: Job) -> list[dict[str, Any]]:
    """Returns the result's errors, each with the position and the cause from its rejected row."""
    listed = job.result["errors"]
    if not listed:
        return []
    # An error names its row by number. The first release named it by position.
    lines: dict[object, dict[str, Any]] = {}
    for batch in _rejected_batches(job):
        for parsed in map(Rejections.parse_line, batch):
            lines.setdefault(parsed.get("number", parsed["position"]), parsed)
        # The errors are those of the first rows, so later batches have none of them.
        if len(lines) >= len(listed):
            break
    errors = []
    for error in listed:
        bare = {"row": error["row"], "code": error["code"], "position": ""}
        line = lines.get(error.get("position", error["row"]))
        if not line:
            errors.append(bare | {"detail": _ROW_GONE})
        elif _may_read(caller, job):
            fields = {"fields": line["fields"]} if "fields" in line else {}
            errors.append({**error, "position": line["position"], "detail": line["cause"], **fields})
        else:
            errors.append(bare | _plain_position(line) | {"detail": _WITHHELD})
    return errors


def _rejected_batches(job: Job) -> Iterator[list[str]]:
    """Yields the stored lines of each batch, by a query each, so that a slow reader holds no cursor."""
    for batch_id in list(job.rejections.order_by("id").values_list("id", flat=True)):
        for text in job.rejections.filter(id=batch_id).values_list("lines", flat=True):
            yield text.split("\n")[:-1]


def _add_excerpts(caller: Caller, job: Job) -> None:
    """Puts an import's quotations into its result and error, if the caller may read them."""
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
        # Its sensitivity decides whether a page masks it, and whether reading it is logged.
        classify_rows([job])


def job_for_display(job: Job, caller: Caller) -> Job:
    """Returns a copy of the job with all that the caller may still read. Never save the copy.

    A job of another kind is returned as it is.
    """
    if job.kind not in QUOTING_KINDS or not (job.result or job.error):
        return job
    job = copy.copy(job)
    if not _may_read(caller, job):
        vars(job).update(without_quotes(job))
    if job.kind != undo.UNDO_KIND:
        _add_excerpts(caller, job)
    elif job.result:
        # An undo names each row that it kept, if the row is still there.
        reasons = [dict(reason) for reason in job.result["reasons"]]
        for reason in reasons:
            if "row" in reason:
                name = PARTS[reason["part"]].name_of(reason.pop("row"))
                reason["id"] = name if reason["part"] == MEMORIES_PART or _may_read(caller, job) else None
        job.result = {**job.result, "reasons": reasons}
    return job


def stream_rejections(job: Job) -> Iterator[bytes]:
    """Yields the job's rejected rows as JSON Lines."""
    for batch in _rejected_batches(job):
        yield "".join(Rejections.as_downloaded(line) + "\n" for line in batch).encode()


def download_rejections(caller: Caller, job: Job) -> StreamingHttpResponse:
    start.require_job_layers(caller, job)
    if not job.rejections.exists():
        days = REJECTIONS_KEPT.days
        raise NotFound(Message("The job has no rejected rows. They are kept for {days} days.", days=days))
    for action in (Action.EXPORT, Action.SEALED_READ):
        audit.record(action, job.base, account_id=job.account_id, job_id=job.id, detail="rejected rows")
    return attachment_response(stream_rejections(job), "rejected-rows", "jsonl")
