"""Files that wait in the data folder for their import job."""

import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from django.conf import settings

from memorybase import limits
from memorybase.errors import TooLarge, Unavailable

KEPT_SECONDS = 24 * 3600
_ARRIVING_SECONDS = 300


def path_of(name: str) -> Path:
    return Path(settings.UPLOAD_DIR) / name


def check_size(size: int) -> None:
    if size > limits.UPLOAD_BYTES:
        raise TooLarge(f"The file is over the limit of {limits.UPLOAD_BYTES // limits.GIB} GiB. Split it.")


def keep(chunks: Iterable[bytes]) -> str:
    """Returns the name that the file is kept under."""
    path = path_of(uuid.uuid4().hex)
    try:
        path.touch(mode=0o600)
        with path.open("wb") as file:
            for chunk in chunks:
                check_size(file.tell() + len(chunk))
                file.write(chunk)
    except TooLarge:
        path.unlink()
        raise
    except OSError as error:
        path.unlink(missing_ok=True)
        raise Unavailable(f"The file could not be saved in the data folder: {error.strerror}.") from error
    return path.name


def prune(*, in_use: set[str], retriable: set[str]) -> None:
    """A stopped import's file stays for a day. One with no job is being received, or lost its base."""
    for path in Path(settings.UPLOAD_DIR).iterdir():
        kept = KEPT_SECONDS if path.name in retriable else _ARRIVING_SECONDS
        with suppress(FileNotFoundError):
            if path.name not in in_use and path.stat().st_mtime < time.time() - kept:
                path.unlink()
