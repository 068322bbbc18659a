"""Where a command's output goes."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from memorybase import keyfiles


@contextmanager
def _whole(path: Path) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".memorybase-") as folder:
        draft = Path(folder) / "draft"
        draft.touch(mode=0o600)
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        keyfiles.move(draft, path)


@contextmanager
def writing_to(target: str) -> Iterator[IO[bytes]]:
    """`-` is standard output. A file has its old content until all of the new is on disk."""
    path = Path(target)
    if target == "-" or (path.exists() and not path.is_file()):
        # A pipe or a device is written to, never replaced.
        with os.fdopen(os.dup(sys.stdout.fileno()), "wb") if target == "-" else path.open("wb") as stream:
            yield stream
    else:
        with _whole(path.resolve()) as file:
            yield file
