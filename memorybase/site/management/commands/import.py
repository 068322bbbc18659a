import sys
import threading
from argparse import ArgumentParser
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from memorybase import limits
from memorybase.access.caller import Caller
from memorybase.bases.models import MemoryBase
from memorybase.errors import Conflict, Problem
from memorybase.jobs import queue, worker
from memorybase.jobs.models import Job
from memorybase.site import database
from memorybase.site.management.arguments import BASE_HELP, find_base
from memorybase.site.management.base import MemorybaseCommand
from memorybase.transfer.importing import start_import


def _start(base: MemoryBase, source: str, *, dry_run: bool) -> Job:
    try:
        with nullcontext(sys.stdin.buffer) if source == "-" else Path(source).open("rb") as file:
            chunks = iter(partial(file.read, limits.MIB), b"")
            return start_import(Caller(base.account_id), base, chunks, filename=source, dry_run=dry_run)
    except OSError as error:
        raise Problem(f"Cannot read {source} ({error.strerror}). Check the path.") from error


def _follow(job: Job) -> Job:
    """Runs the job here whenever no worker has it, so that no server is needed."""
    attempt = threading.Thread()
    with tqdm(unit=" rows", desc="Importing", delay=1, disable=None) as bar:
        while job.is_open:
            if job.state == Job.State.QUEUED and not attempt.is_alive():
                attempt = threading.Thread(target=worker.work_on, args=[str(job.id)])
                attempt.start()
            job = queue.wait(job, 0.2)
            bar.total = job.total
            bar.update(job.done - bar.n)
    return job


class Command(MemorybaseCommand):
    help = "Add the memories in a file to a base. Those that it already has are skipped."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("base", metavar="BASE", help=BASE_HELP)
        parser.add_argument("file", metavar="FILE", help="a JSON array of memories, or - for standard input")
        parser.add_argument("--dry-run", action="store_true", help="count and check the rows, and store none")

    def handle(self, **options: Any) -> None:
        database.migrate()
        job = _start(find_base(options["base"]), options["file"], dry_run=options["dry_run"])
        try:
            job = _follow(job)
        except KeyboardInterrupt:
            with suppress(Conflict):
                queue.cancel(job)
            self.note("Stopped. The rows imported so far stay, and the same command adds the rest.")
            raise
        if job.state != Job.State.SUCCEEDED:
            raise Problem(job.error["detail"] if job.error else "The import was cancelled.")
        self._report(job.result)

    def _report(self, result: Any) -> None:
        for error in result["errors"]:
            self.note(f"Row {error['row']}: {error['detail']}")
        for warning in result["warnings"]:
            self.note(warning)
        counts = "{imported:,} new, {duplicates:,} already there, {rejected:,} rejected".format_map(result)
        self.say(f"Dry run, nothing stored: {counts}." if result["dry_run"] else f"Imported: {counts}.")
