"""An import's first pass. It reads the file to its end, so that a bad file changes nothing.

The import job. Each batch commits with the checkpoint, so a job that was cut off resumes exactly.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Max

from memorybase.core import limits
from memorybase.core.errors import Forbidden, Invalid, Problem
from memorybase.core.messages import Message
from memorybase.jobs.run import JobRun, handler
from memorybase.memories.bases import BaseRequest, create_base
from memorybase.memories.changes import ErasedScopes
from memorybase.memories.models import Memory, MemoryBase
from memorybase.memories.throttle import JobThrottle
from memorybase.memories.writer import writing
from memorybase.portability import uploads
from memorybase.portability.archive.base import Loader
from memorybase.portability.archive.parts import PARTS
from memorybase.portability.archive.vectors import reuse_or_embed
from memorybase.portability.imports import excerpts, pull
from memorybase.portability.imports.report import ImportReport, RetentionForecast
from memorybase.portability.imports.rows import MEMORIES_PART, FileEntry, ImportContext, ImportRow, Verdict
from memorybase.portability.imports.source import ImportSource, open_import_source
from memorybase.portability.imports.start import IMPORT_KIND, PREVIEW_KIND, caller_of_job
from memorybase.portability.models import Excerpt
from memorybase.portability.readers.base import UnreadableFile
from memorybase.privacy.policy import require_no_stricter_handling
from memorybase.privacy.redaction import redact
from memorybase.privacy.sensitivity import ALL_KINDS

_REST_EVERY = 200
_REPORT_EVERY = 10_000


class _FirstValidRow:
    """Looks for one row that could be imported."""

    def __init__(self, run: JobRun) -> None:
        landing = ImportContext(run.job, caller_of_job(run.job), MemoryBase(), dry_run=True, older=0)
        self._loaders = {name: part.loader(landing) for name, part in PARTS.items()}
        self.passed = False
        self.first_fault = ""

    def try_row(self, entry: FileEntry) -> None:
        try:
            self._loaders[entry.part].check(entry.sound())
        except (Invalid, Forbidden) as problem:
            fault = Message(
                " The first fault is at {position}: {value}",
                position=entry.position,
                value=entry.fault or problem.detail,
            )
            self.first_fault = self.first_fault or fault
        else:
            self.passed = True


def _count_rows(run: JobRun, source: ImportSource) -> int:
    """Returns the number of rows."""
    if source.base_count > 1 and run.job.base_id:
        raise UnreadableFile(
            Message(
                "The archive holds {base_count} bases. Import it as new bases, not into one.",
                base_count=source.base_count,
            ),
            code="several_bases",
        )
    trial, pace, total = _FirstValidRow(run), JobThrottle(), 0
    for index in range(source.base_count):
        # A base's settings are worth restoring, even if it was empty.
        trial.passed |= source.settings(index) is not None and not run.job.base_id
        for entry in source.entries(index):
            total += 1
            if not trial.passed:
                trial.try_row(entry)
            if total % _REST_EVERY == 0:
                pace.rest()
            if total % _REPORT_EVERY == 0:
                run.progress(0, total)
    if not trial.passed:
        raise UnreadableFile(
            Message("The file holds no memories.{first_fault}", first_fault=trial.first_fault),
            code="no_memories",
        )
    return total


# A batch ends at whichever of these it meets first.
_ROWS, _ROWS_WHEN_CROWDED = 500, 100
_TEXT_TO_EMBED = 32 * limits.KIB
_BYTES = 4 * limits.MIB


@dataclass
class _Batch:
    """Rows of one part. `numbers` has the place of each arrival in the file."""

    part: str
    arrivals: list[ImportRow] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    rejected: list[str] = field(default_factory=list)
    to_embed: int = 0
    size: int = 0

    def is_full(self, pace: JobThrottle) -> bool:
        most = _ROWS_WHEN_CROWDED if pace.searches_active else _ROWS
        rows = len(self.arrivals) + len(self.rejected)
        return rows >= most or self.to_embed >= _TEXT_TO_EMBED or self.size >= _BYTES

    @property
    def new(self) -> list[ImportRow]:
        return [arrival for arrival in self.arrivals if arrival.verdict is Verdict.NEW]


class _BaseImporter:
    """Fills one base. `made_by` is the profile of the vectors that its rows carry."""

    def __init__(
        self,
        run: JobRun,
        tally: ImportReport,
        landing: ImportContext,
        forecast: RetentionForecast,
        made_by: str | None,
    ) -> None:
        self._run, self._tally, self._landing, self._made_by = run, tally, landing, made_by
        self._loaders: dict[str, Loader] = {name: part.loader(landing) for name, part in PARTS.items()}
        self._forecast, self._pace = forecast, JobThrottle()
        self._previewed = excerpts.PreviewLinker(run.job, landing.base.sensitive_data)

    def fill(self, entries: Iterator[FileEntry], number: int) -> int:
        """`number` is that of the file's last row before these. Returns that of the last of them."""
        batch = None
        for entry in entries:
            number += 1
            if number <= self._tally.done:
                self._loaders[entry.part].replay(entry)
                self._tally.locate(entry, number)
                continue
            if batch and (batch.part != entry.part or batch.is_full(self._pace)):
                self._take(batch)
                batch = None
            batch = batch or _Batch(entry.part)
            self._tally.done = number
            self._check(batch, entry)
        if batch:
            self._take(batch)
        if not self._landing.dry_run:
            for loader in self._loaders.values():
                loader.finish()
        return number

    def _check(self, batch: _Batch, entry: FileEntry) -> None:
        try:
            arrival = self._loaders[entry.part].check(entry.sound())
        except (Invalid, Forbidden) as problem:
            batch.rejected.append(self._tally.reject(entry, problem, self._tally.done))
            batch.size += len(batch.rejected[-1])
        else:
            batch.arrivals.append(arrival)
            batch.numbers.append(self._tally.done)
            batch.size += entry.size + len(entry.frame)
            carried = entry.frame and self._made_by == self._landing.base.active_embedding
            batch.to_embed += 0 if carried else len(arrival.text)

    def _take(self, batch: _Batch) -> None:
        loader, base = self._loaders[batch.part], self._landing.base
        revision = base.revision
        # Known rows are dropped before the slow embedding.
        loader.sift(batch.arrivals)
        if self._landing.dry_run:
            with transaction.atomic():
                self._record(batch)
        else:
            carried = {arrival.text: arrival.entry.frame for arrival in batch.new if arrival.text}
            with writing(base, list(carried), ready=reuse_or_embed(base, carried, self._made_by)) as writer:
                # Only a write to memories moves the revision.
                if writer.base.revision != revision or batch.part != MEMORIES_PART:
                    loader.sift(batch.new)
                require_no_stricter_handling(base.sensitive_data, writer.base.sensitive_data)
                self._leave_out_erased(batch)
                loader.insert(writer, batch.new)
                if batch.part == MEMORIES_PART:
                    self._previewed.tie_to([arrival.row for arrival in batch.new])
                self._record(batch)
        self._pace.rest()

    def _leave_out_erased(self, batch: _Batch) -> None:
        """A row with a parent has no scope of its own, and is left out with that."""
        fence = ErasedScopes(self._landing.base.id, since=self._run.job.created_at)
        for arrival in batch.new:
            if hasattr(arrival.row, "user_id") and fence.covers(arrival.row):
                arrival.verdict = Verdict.ERASED

    def _record(self, batch: _Batch) -> None:
        tally, dry_run = self._tally, self._landing.dry_run
        for arrival, number in zip(batch.arrivals, batch.numbers, strict=True):
            if isinstance(arrival.verdict, Problem):
                batch.rejected.append(tally.reject(arrival.entry, arrival.verdict, number))
            else:
                is_new = arrival.verdict is Verdict.NEW
                tally.count(arrival, number, self._forecast.fate_of(arrival) if is_new else None)
            if dry_run:
                tally.show(arrival)
        self._run.progress(tally.done, tally.total, checkpoint=None if dry_run else tally.checkpoint())
        if (lines := "".join(batch.rejected)) and excerpts.may_quote_file(self._run.job):
            excerpts.save_rejections(self._run.job, lines, self._landing.base.sensitive_data)


def _base_name(run: JobRun, source: ImportSource, index: int) -> str:
    payload, settings = run.job.payload, source.settings(index)
    chosen = payload["name"] if source.base_count == 1 else None
    return chosen or (settings and settings.request.name) or payload.get("stem") or "Imported memories"


def _create_base(run: JobRun, source: ImportSource, index: int) -> MemoryBase:
    account_id, name = run.job.account_id, _base_name(run, source, index)
    settings = source.settings(index)
    return settings.create(account_id, name) if settings else create_base(account_id, BaseRequest(name=name))


def _start_or_resume(run: JobRun, source: ImportSource) -> ImportReport:
    job = run.job
    if job.checkpoint:
        # One from before archives has no list of bases.
        return ImportReport(**{"bases": [str(job.base_id)], **job.checkpoint})
    tally = ImportReport(_count_rows(run, source), older=Memory.objects.aggregate(row=Max("row"))["row"] or 0)
    with transaction.atomic():
        job.rejections.all().delete()
        run.progress(0, tally.total)
        if job.base_id:
            tally.bases = [str(job.base_id)]
        elif not job.payload["dry_run"]:
            tally.bases = [str(_create_base(run, source, index).id) for index in range(source.base_count)]
            job.payload["made"] = tally.bases
            # A job goes with its base, so one that made several belongs to none.
            only = tally.bases[0] if len(tally.bases) == 1 else None
            run.update(base_id=only, payload=job.payload, checkpoint=tally.checkpoint())
    return tally


def _import_bases(run: JobRun, source: ImportSource, tally: ImportReport) -> list[str]:
    """Returns the warnings about the bases' settings."""
    job, caller, number, warnings = run.job, caller_of_job(run.job), 0, list[str]()
    for index in range(source.base_count):
        base = caller.base(UUID(tally.bases[index])) if tally.bases else MemoryBase()
        landing = ImportContext(
            job, caller, base, job.payload["dry_run"], tally.older, list(base.strategies.all())
        )
        if settings := source.settings(index):
            landing.twins = settings.strategies_in(base)
            warnings += settings.warnings(base if tally.bases and "made" not in job.payload else None)
        if settings and not tally.bases:
            # A dry run has made no base, so the archive's own settings and strategies stand for it.
            base, landing.strategies = settings.unsaved()
        forecast = RetentionForecast(
            base, {strategy.id: strategy.retention for strategy in landing.strategies}
        )
        made_by = settings.past.active_embedding if settings else None
        number = _BaseImporter(run, tally, landing, forecast, made_by).fill(source.entries(index), number)
    return warnings


def _result(run: JobRun, source: ImportSource, tally: ImportReport) -> dict[str, Any]:
    result = {
        "base": next(iter(tally.bases), None),
        "bases": tally.bases,
        "format": source.format,
        "format_title": source.title,
        "encoding": source.encoding,
        "dry_run": run.job.payload["dry_run"],
        "imported": tally.imported,
        "duplicates": tally.duplicates,
        "rejected": tally.rejected,
        "no_user": tally.no_user,
        "shared": tally.shared,
        "retention": tally.due,
        "others": tally.others,
        "errors": tally.errors,
        "warnings": list(tally.warnings()),
    }
    if run.job.payload["dry_run"]:
        names = [] if tally.bases else [_base_name(run, source, index) for index in range(source.base_count)]
        result["new_bases"] = names
    return result


@handler(IMPORT_KIND, long=True)
@handler(PREVIEW_KIND, long=True)
def run_import(run: JobRun) -> None:
    job = run.job
    path = uploads.upload_path(job.payload["upload"])
    if job.payload.get("pull") and not (job.checkpoint or path.is_file()):
        pull.fetch_project(run)
    if not path.is_file():
        raise UnreadableFile(
            Message("The uploaded file is no longer kept. Import it again."), code="upload_gone"
        )
    job.excerpts.all().delete()
    try:
        with open_import_source(path, job.payload.get("date_order"), job.payload.get("encoding")) as source:
            tally = _start_or_resume(run, source)
            of_settings = _import_bases(run, source, tally)
            warnings = [*source.warnings(), *of_settings, *tally.quoting_warnings()]
            result = _result(run, source, tally)
    except UnreadableFile as problem:
        with transaction.atomic():
            run.update()
            excerpts.save_excerpt(job, Excerpt.Role.FAILURE, redact(problem.detail, ALL_KINDS))
        raise UnreadableFile(excerpts.CAUSE_NOT_SHOWN, code=problem.code) from None
    with transaction.atomic():
        # Only a preview needs the file's name again, which may be a person's.
        run.succeed(result, keep=job.payload if job.kind == PREVIEW_KIND else {**job.payload, "stem": ""})
        for warning in warnings:
            excerpts.save_excerpt(job, Excerpt.Role.WARNING, warning)
        for shown, memory in tally.preview:
            excerpts.save_preview_row(job, shown, memory)
    if job.kind != PREVIEW_KIND:
        path.unlink(missing_ok=True)
