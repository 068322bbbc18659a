"""The job that imports a file, or previews it.

It reads the file twice. The first pass only counts the rows, so that a file which is bad at its end changes
nothing. The second validates and stores them in batches. Each batch commits together with the job's
checkpoint, so a job that was cut off resumes exactly where it was.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Max

from memorybase.core import limits
from memorybase.core.errors import Forbidden, Invalid, Problem
from memorybase.core.messages import Message, joined
from memorybase.jobs.models import Job
from memorybase.jobs.run import JobRun
from memorybase.memories.bases import BaseRequest, create_base
from memorybase.memories.changes import ErasedScopes
from memorybase.memories.models import Memory, MemoryBase
from memorybase.memories.throttle import JobThrottle
from memorybase.memories.writer import writing
from memorybase.portability import uploads
from memorybase.portability.archive.parts import PARTS
from memorybase.portability.archive.vectors import reuse_or_embed
from memorybase.portability.imports import excerpts
from memorybase.portability.imports.report import ImportReport, RetentionForecast
from memorybase.portability.imports.rows import MEMORIES_PART, FileEntry, ImportContext, ImportRow, Verdict
from memorybase.portability.imports.source import ImportSource, fetch_mem0_project, open_import_source
from memorybase.portability.imports.start import PREVIEW_KIND, caller_of_job
from memorybase.portability.models import Excerpt
from memorybase.portability.readers.base import UnreadableFile
from memorybase.privacy.policy import require_no_stricter_handling
from memorybase.privacy.redaction import redact
from memorybase.privacy.sensitivity import ALL_KINDS

# A batch ends at whichever of these limits it meets first. It is smaller while searches want the processor.
_BATCH_ROWS, _BATCH_ROWS_DURING_SEARCHES = 500, 100
_BATCH_TEXT_TO_EMBED = 32 * limits.KIB
_BATCH_BYTES = 4 * limits.MIB
# The first pass rests, and reports its progress, after so many rows.
_REST_EVERY, _REPORT_EVERY = 200, 10_000


def run_import(run: JobRun) -> None:
    """Runs an import or a preview. A pull first fetches its file."""
    job = run.job
    path = uploads.upload_path(job.payload["upload"])
    if job.payload.get("pull") and not (job.checkpoint or path.is_file()):
        fetch_mem0_project(run)
    if not path.is_file():
        detail = Message("The uploaded file is no longer kept. Import it again.")
        raise UnreadableFile(detail, code="upload_gone")
    job.excerpts.all().delete()
    try:
        with open_import_source(path, job.payload.get("date_order"), job.payload.get("encoding")) as source:
            report = _start_or_resume(run, source)
            settings_warnings = _import_bases(run, source, report)
            warnings = [*source.warnings(), *settings_warnings, *report.quoting_warnings()]
            result = _result(job, source, report)
    except UnreadableFile as problem:
        # The cause may quote the file, so it becomes an excerpt, and the job's error a sentence of our own.
        with transaction.atomic():
            run.update()
            excerpts.save_excerpt(job, Excerpt.Role.FAILURE, redact(problem.detail, ALL_KINDS))
        raise UnreadableFile(excerpts.CAUSE_NOT_SHOWN, code=problem.code) from None
    with transaction.atomic():
        # Only a preview needs the file's name again, which may be a person's.
        run.succeed(result, keep=job.payload if job.kind == PREVIEW_KIND else {**job.payload, "stem": ""})
        for warning in warnings:
            excerpts.save_excerpt(job, Excerpt.Role.WARNING, warning)
        for shown, memory in report.preview:
            excerpts.save_preview_row(job, shown, memory)
    if job.kind != PREVIEW_KIND:
        path.unlink(missing_ok=True)


def _start_or_resume(run: JobRun, source: ImportSource) -> ImportReport:
    """Returns the checkpoint's report. With none, it makes the first pass and creates the new bases."""
    job = run.job
    if job.checkpoint:
        return ImportReport(**job.checkpoint)
    total = _count_rows(run, source)
    report = ImportReport(total, older=Memory.objects.aggregate(row=Max("row"))["row"] or 0)
    with transaction.atomic():
        job.rejections.all().delete()
        run.progress(0, report.total)
        if job.base_id:
            report.bases = [str(job.base_id)]
        elif not job.payload["dry_run"]:
            for index in range(source.base_count):
                name = _base_name(job, source, index)
                if settings := source.settings(index):
                    base = settings.create(job.account_id, name)
                else:
                    base = create_base(job.account_id, BaseRequest(name=name))
                report.bases.append(str(base.id))
            job.payload["made"] = report.bases
            # A job is deleted with its base, so one that made several belongs to none.
            base_id = report.bases[0] if len(report.bases) == 1 else None
            run.update(base_id=base_id, payload=job.payload, checkpoint=report.checkpoint())
    return report


def _count_rows(run: JobRun, source: ImportSource) -> int:
    """The first pass. Returns the number of rows, and raises unless at least one could be imported."""
    if source.base_count > 1 and run.job.base_id:
        detail = Message(
            "The archive holds {count} bases. Import it as new bases, not into one.", count=source.base_count
        )
        raise UnreadableFile(detail, code="several_bases")
    context = ImportContext(run.job, caller_of_job(run.job), MemoryBase(), dry_run=True, last_old_row=0)
    loaders = {name: part.loader(context) for name, part in PARTS.items()}
    throttle = JobThrottle()
    total, has_valid_row, first_error = 0, False, ""
    for index in range(source.base_count):
        # A base's settings are worth restoring, even if it was empty.
        if source.settings(index) is not None and not run.job.base_id:
            has_valid_row = True
        for entry in source.entries(index):
            total += 1
            if not has_valid_row:
                try:
                    entry.require_readable()
                    loaders[entry.part].validate(entry)
                    has_valid_row = True
                except (Invalid, Forbidden) as problem:
                    cause = entry.error or problem.detail
                    first_error = first_error or Message(
                        "The first fault is at {position}: {cause}", position=entry.position, cause=cause
                    )
            if total % _REST_EVERY == 0:
                throttle.rest()
            if total % _REPORT_EVERY == 0:
                run.progress(0, total)
    if not has_valid_row:
        detail = joined([Message("The file holds no memories."), first_error])
        raise UnreadableFile(detail, code="no_memories")
    return total


def _base_name(job: Job, source: ImportSource, index: int) -> str:
    """Names a new base: as the request asked, or else as the archive or the file is named."""
    settings = source.settings(index)
    chosen = job.payload["name"] if source.base_count == 1 else None
    return chosen or (settings and settings.request.name) or job.payload.get("stem") or "Imported memories"


def _import_bases(run: JobRun, source: ImportSource, report: ImportReport) -> list[str]:
    """The second pass. Returns the warnings about the bases' settings."""
    job, caller = run.job, caller_of_job(run.job)
    number = 0
    warnings: list[str] = []
    for index in range(source.base_count):
        base = caller.base(UUID(report.bases[index])) if report.bases else MemoryBase()
        strategies = list(base.strategies.all())
        context = ImportContext(job, caller, base, job.payload["dry_run"], report.older, strategies)
        vectors_profile = None
        if settings := source.settings(index):
            context.strategy_map = settings.match_strategies(base)
            vectors_profile = settings.history.active_embedding
            warnings += settings.warnings(base if report.bases and "made" not in job.payload else None)
            if not report.bases:
                # A dry run has made no base, so the archive's own settings and strategies stand for it.
                base, context.strategies = settings.unsaved()
        forecast = RetentionForecast(base, {each.id: each.retention for each in context.strategies})
        importer = _BaseImporter(run, report, context, forecast, vectors_profile)
        number = importer.import_entries(source.entries(index), number)
    return warnings


def _result(job: Job, source: ImportSource, report: ImportReport) -> dict[str, Any]:
    result = {
        "base": next(iter(report.bases), None),
        "bases": report.bases,
        "format": source.format,
        "format_title": source.title,
        "encoding": source.encoding,
        "dry_run": job.payload["dry_run"],
        "imported": report.imported,
        "duplicates": report.duplicates,
        "rejected": report.rejected,
        "no_user": report.no_user,
        "shared": report.shared,
        "retention": report.due,
        "others": report.others,
        "errors": report.errors,
        "warnings": list(report.warnings()),
    }
    if job.payload["dry_run"]:
        names = [] if report.bases else [_base_name(job, source, index) for index in range(source.base_count)]
        result["new_bases"] = names
    return result


@dataclass
class _Batch:
    """Rows of one part that are stored together. `numbers` has each row's number in the file."""

    part: str
    rows: list[ImportRow] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    rejected_lines: list[str] = field(default_factory=list)
    text_to_embed: int = 0
    size: int = 0

    def is_full(self, throttle: JobThrottle) -> bool:
        max_rows = _BATCH_ROWS_DURING_SEARCHES if throttle.searches_active else _BATCH_ROWS
        rows = len(self.rows) + len(self.rejected_lines)
        return rows >= max_rows or self.text_to_embed >= _BATCH_TEXT_TO_EMBED or self.size >= _BATCH_BYTES

    @property
    def new_rows(self) -> list[ImportRow]:
        return [row for row in self.rows if row.verdict is Verdict.NEW]


@dataclass
class _BaseImporter:
    """Imports the rows of one base. `vectors_profile` made the vectors that they bring, if any."""

    run: JobRun
    report: ImportReport
    context: ImportContext
    forecast: RetentionForecast
    vectors_profile: str | None

    def __post_init__(self) -> None:
        self._loaders = {name: part.loader(self.context) for name, part in PARTS.items()}
        self._throttle = JobThrottle()
        self._previews = excerpts.PreviewLinker(self.run.job, self.context.base.sensitive_data)

    def import_entries(self, entries: Iterator[FileEntry], number: int) -> int:
        """Imports the rows that follow row `number` of the file. Returns the number of the last of them."""
        batch = None
        for entry in entries:
            number += 1
            if number <= self.report.done:
                self._loaders[entry.part].replay(entry)
                self.report.note_position(entry, number)
                continue
            if batch and (batch.part != entry.part or batch.is_full(self._throttle)):
                self._store(batch)
                batch = None
            batch = batch or _Batch(entry.part)
            self.report.done = number
            self._add(batch, entry, number)
        if batch:
            self._store(batch)
        if not self.context.dry_run:
            for part in PARTS.values():
                part.finish(self.context)
        return number

    def _add(self, batch: _Batch, entry: FileEntry, number: int) -> None:
        """Validates a row, and adds it to the batch's rows or to its rejected ones."""
        try:
            entry.require_readable()
            row = self._loaders[entry.part].validate(entry)
        except (Invalid, Forbidden) as problem:
            line = self.report.reject(entry, problem, number)
            batch.rejected_lines.append(line)
            batch.size += len(line)
            return
        batch.rows.append(row)
        batch.numbers.append(number)
        batch.size += entry.size + len(entry.frame)
        if not entry.frame or self.vectors_profile != self.context.base.active_embedding:
            batch.text_to_embed += len(row.text)

    def _store(self, batch: _Batch) -> None:
        """Stores the batch's new rows and the checkpoint in one transaction. A dry run only counts them.

        Embedding is slow, so it is done before the base's lock is taken, and duplicates are dropped before
        that. Meanwhile another writer may add the same row, make the base's handling of sensitive data
        stricter, or erase someone. So all three are checked again under the lock, which each of them needs.
        """
        loader, base = self._loaders[batch.part], self.context.base
        revision = base.revision
        loader.mark_duplicates(batch.rows)
        if self.context.dry_run:
            with transaction.atomic():
                self._record(batch)
        else:
            frames = {row.text: row.entry.frame for row in batch.new_rows if row.text}
            vectors = reuse_or_embed(base, frames, self.vectors_profile)
            with writing(base, list(frames), ready=vectors) as writer:
                # Only a write to memories moves the revision, so other parts are always checked again.
                if writer.base.revision != revision or batch.part != MEMORIES_PART:
                    loader.mark_duplicates(batch.new_rows)
                require_no_stricter_handling(base.sensitive_data, writer.base.sensitive_data)
                erased = ErasedScopes(base.id, since=self.run.job.created_at)
                for row in batch.new_rows:
                    # A row with no scope of its own is left out with its parent.
                    if hasattr(row.instance, "user_id") and erased.covers(row.instance):
                        row.verdict = Verdict.ERASED
                loader.insert(writer, batch.new_rows)
                if batch.part == MEMORIES_PART:
                    self._previews.link([row.instance for row in batch.new_rows])
                self._record(batch)
        self._throttle.rest()

    def _record(self, batch: _Batch) -> None:
        """Counts the batch in the report, and saves the job's progress and the rejected rows."""
        report, dry_run = self.report, self.context.dry_run
        for row, number in zip(batch.rows, batch.numbers, strict=True):
            if isinstance(row.verdict, Problem):
                batch.rejected_lines.append(report.reject(row.entry, row.verdict, number))
            else:
                due_action = self.forecast.due_action(row) if row.verdict is Verdict.NEW else None
                report.count(row, number, due_action)
            if dry_run:
                report.add_to_preview(row)
        self.run.progress(report.done, report.total, checkpoint=None if dry_run else report.checkpoint())
        lines = "".join(batch.rejected_lines)
        if lines and excerpts.may_quote_file(self.run.job):
            excerpts.save_rejections(self.run.job, lines, self.context.base.sensitive_data)
