"""`memorybase import` imports a file into a base, with or without a running server."""

import sys
import threading
from argparse import ArgumentParser
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, get_args

from django.db import connection
from django.utils import timezone
from tqdm import tqdm

from memorybase.accounts.caller import Caller
from memorybase.core import limits
from memorybase.core.errors import Conflict, Problem, Unavailable
from memorybase.core.inputs import parse
from memorybase.jobs import queue, worker
from memorybase.jobs.models import Job
from memorybase.portability.imports import results
from memorybase.portability.imports.start import FileOptions, NewBaseOptions, start_import
from memorybase.portability.readers.dates import DateOrder
from memorybase.site import startup
from memorybase.site.management.base import (
    BASE_HELP,
    MemorybaseCommand,
    add_account_option,
    find_account,
    find_base,
)

_THREAD = "import"


def _start_job(options: dict[str, Any]) -> Job:
    source, base = options["file"], None if options["new"] else find_base(options["base"])
    if base and options["account"]:
        raise Problem("--account goes with --new. Leave it out, and name the base by its UUID.")
    caller = Caller(base.account_id if base else find_account(options["account"]).id)
    name = None if base or options["base"] == "-" else options["base"]
    given = {option: options[option] for option in FileOptions.model_fields}
    chosen = parse(NewBaseOptions, given | {"name": name})
    try:
        with nullcontext(sys.stdin.buffer) if source == "-" else Path(source).open("rb") as file:
            chunks = iter(partial(file.read, limits.MIB), b"")
            return start_import(caller, base, chunks, chosen, filename="" if source == "-" else source)
    except OSError as error:
        raise Problem(f"Cannot read {source} ({error.strerror}). Check the path.") from error


def _run_to_end(job: Job) -> Job:
    """Shows the job's progress until it ends, and returns it.

    Whenever no worker has the job, it is run on a thread here, so that no server is needed. A server's worker
    may race for it, which is safe: only the one that claims the job works on it.
    """
    attempt = threading.Thread()
    with tqdm(unit=" rows", desc="Importing", disable=None, leave=False) as bar:
        while job.is_open:
            if job.state == Job.State.QUEUED and not attempt.is_alive():
                attempt = threading.Thread(target=worker.run_job, args=[str(job.id)], name=_THREAD)
                attempt.start()
            elif job.seen_at < timezone.now() - worker.STALE_AFTER:
                # Only now, since even an update of no rows takes SQLite's write lock.
                worker.reclaim_stale_jobs(Job.objects.filter(id=job.id))
            job = queue.wait(job, 0.2)
            bar.total = job.total
            bar.update(job.done - bar.n)
    return job


def _for_terminal(text: str) -> str:
    """Names options as flags, and escapes control characters, so that a file cannot steer the terminal."""
    text = text.replace("date_order", "--date-order").replace("its encoding", "its --encoding")
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


class Command(MemorybaseCommand):
    help = "Add the memories in a file to a base. Those that it already has are skipped."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("base", metavar="BASE", help=BASE_HELP)
        parser.add_argument(
            "file", metavar="FILE", help="a file of any known format, or - for standard input"
        )
        parser.add_argument(
            "--new", action="store_true", help="make a base named BASE, or with - named by the file"
        )
        add_account_option(parser, "--new")
        parser.add_argument("--dry-run", action="store_true", help="count and check the rows, and store none")
        parser.add_argument(
            "--shared", action="store_true", help="let every user see the rows that have no user"
        )
        parser.add_argument("--date-order", choices=get_args(DateOrder), help="how to read 03/04/2026")
        parser.add_argument(
            "--encoding", metavar="NAME", help="such as windows-1254; by default it is detected"
        )
        parser.add_argument("--rejected", metavar="FILE", type=Path, help="write the rejected rows there")

    def handle(self, **options: Any) -> None:
        startup.migrate_database()
        job = _start_job(options)
        try:
            job = results.job_for_display(_run_to_end(job), Caller(job.account_id))
        except KeyboardInterrupt:
            # It may have come in the middle of a query, after which PostgreSQL's connection takes no other.
            connection.close()
            with suppress(Conflict):
                queue.cancel(job)
            # It ends with its batch. Cut off by the exit, it would fail with a traceback.
            for attempt in [thread for thread in threading.enumerate() if thread.name == _THREAD]:
                attempt.join()
            again = "the same command, without --new," if options["new"] else "the same command"
            self.note(f"Stopped. The rows imported so far stay, and {again} adds the rest.")
            raise
        if job.state != Job.State.SUCCEEDED:
            raise Problem(_for_terminal(job.error["detail"]) if job.error else "The import was cancelled.")
        self._report(job.result, is_new=options["new"])
        if path := options["rejected"]:
            try:
                path.touch(mode=0o600)
                with path.open("wb") as file:
                    file.writelines(results.stream_rejections(job))
            except OSError as error:
                raise Unavailable(f"Cannot write {path} ({error.strerror}). Choose another file.") from error

    def _report(self, result: Any, *, is_new: bool) -> None:
        for error in result["errors"]:
            position = error["position"] or f"row {error['row']}"
            self.note(_for_terminal(f"{position[:1].upper()}{position[1:]}: {error['detail']}"))
        for warning in result["warnings"]:
            self.note(_for_terminal(warning))
        self.note(f"Read as: {', '.join(filter(None, [result['format_title'], result['encoding']]))}.")
        counts = "{imported:,} new, {duplicates:,} already there, {rejected:,} rejected".format_map(result)
        self.say(f"Dry run, nothing stored: {counts}." if result["dry_run"] else f"Imported: {counts}.")
        if result["others"]:
            self.say(f"Also {', '.join(f'{part}: {count:,}' for part, count in result['others'].items())}.")
        for base in result["bases"] if is_new else []:
            self.say(f"New base: {base}")
