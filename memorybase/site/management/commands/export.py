import os
import sys
import tempfile
from argparse import ArgumentParser
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from memorybase.access.caller import Caller
from memorybase.errors import Unavailable
from memorybase.site import database
from memorybase.site.management.arguments import BASE_HELP, find_base
from memorybase.site.management.base import MemorybaseCommand
from memorybase.transfer.exporting import export_json


def _write_whole(path: Path, chunks: Iterable[bytes]) -> None:
    """The file has its old content until all of the new is on disk."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".memorybase-") as folder:
        draft = Path(folder) / "export"
        draft.touch(mode=0o600)
        with draft.open("wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def _write(target: str, chunks: Iterable[bytes]) -> None:
    path = Path(target)
    if target == "-" or (path.exists() and not path.is_file()):
        # A pipe or a device is written to, never replaced.
        with os.fdopen(os.dup(sys.stdout.fileno()), "wb") if target == "-" else path.open("wb") as stream:
            stream.writelines(chunks)
    else:
        _write_whole(path.resolve(), chunks)


class Command(MemorybaseCommand):
    help = "Write a base's memories to a file. It is a JSON array of the memories of every state."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("base", metavar="BASE", help=BASE_HELP)
        parser.add_argument("file", metavar="FILE", help="the file to write, or - for standard output")

    def handle(self, **options: Any) -> None:
        database.migrate()
        base, target = find_base(options["base"]), options["file"]
        memories = Caller(base.account_id).memories(base)
        try:
            _write(target, export_json(base, memories))
        except BrokenPipeError:
            # The reader, such as `head`, has all that it wants.
            sys.exit(1)
        except OSError as error:
            raise Unavailable(f"Cannot write {target} ({error.strerror}). Choose another file.") from error
        if target != "-":
            self.note(f"Exported {memories.count():,} memories to {target}.")
