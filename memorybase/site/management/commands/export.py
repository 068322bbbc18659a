"""`memorybase export` writes a base, or all of an account's bases, to a file."""

import sys
from argparse import ArgumentParser
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from memorybase.accounts.caller import Caller
from memorybase.core.errors import Problem, Unavailable
from memorybase.core.inputs import parse
from memorybase.erasure.people import require_archived_user
from memorybase.portability.exports import EXPORT_FORMATS, Export, ExportFormat
from memorybase.portability.records import ExportFilters
from memorybase.site import startup
from memorybase.site.management.base import (
    BASE_HELP,
    MemorybaseCommand,
    add_account_option,
    find_account,
    find_base,
    open_output,
)


def _build_export(options: dict[str, Any]) -> Export:
    has_base = options["base"] is not None
    if has_base == options["all"] or (has_base and options["account"]):
        raise Problem("Give either BASE, or --all and perhaps --account.")
    base = None if options["all"] else find_base(options["base"])
    caller = Caller(base.account_id if base else find_account(options["account"]).id)
    given = {}
    for pair in options["filter"]:
        name, _, value = pair.partition("=")
        given[name] = value
    filters = parse(ExportFilters, given, from_text=True)
    suffix = Path(options["file"]).suffix.lower().replace(".ndjson", ".jsonl")
    by_suffix: ExportFormat = next((name for name in EXPORT_FORMATS if suffix == f".{name}"), "json")
    export = Export(caller, base, options["format"] or by_suffix, filters)
    require_archived_user(export)
    return export


class Command(MemorybaseCommand):
    help = "Write a base to a file. It is JSON, JSON Lines or CSV of its memories, or a zip of everything."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("base", metavar="BASE", nargs="?", help=BASE_HELP)
        parser.add_argument("file", metavar="FILE", help="the file to write, or - for standard output")
        parser.add_argument("--all", action="store_true", help="in place of BASE, all of an account's bases")
        add_account_option(parser, "--all")
        parser.add_argument(
            "--format", choices=EXPORT_FORMATS, help="by default the ending of FILE, or else json"
        )
        parser.add_argument(
            "--filter",
            metavar="NAME=VALUE",
            action="append",
            default=[],
            help=f"may be repeated; the names are {', '.join(ExportFilters.model_fields)}",
        )

    def handle(self, **options: Any) -> None:
        startup.migrate_database()
        export, target = _build_export(options), options["file"]
        total = sum(selection.memories.count() for selection in export.selections())
        # On a terminal that shows the export itself, a bar would be in the way. None hides it off a terminal.
        hidden = True if target == "-" and sys.stdout.isatty() else None
        bar = tqdm(total=total, unit=" memories", desc="Exporting", disable=hidden, leave=False)
        written = 0

        def tick() -> None:
            # A hidden bar does not count.
            nonlocal written
            written += 1
            bar.update()

        try:
            with bar, closing(replace(export, tick=tick).chunks()) as chunks, open_output(target) as file:
                file.writelines(chunks)
        except BrokenPipeError:
            # The reader, such as `head`, has all that it wants.
            sys.exit(1)
        except OSError as error:
            raise Unavailable(f"Cannot write {target} ({error.strerror}). Choose another file.") from error
        if target != "-":
            self.note(f"Exported {written:,} memories to {target}.")
