"""Reads and writes secrets in files that only their owner can read, and that are never half written."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured


def generate_secret() -> str:
    return secrets.token_urlsafe(48)


@contextmanager
def _reporting_errors(path: Path) -> Iterator[None]:
    """Turns an error of the file system into advice for the operator."""
    try:
        yield
    except OSError as error:
        raise ImproperlyConfigured(
            f"Cannot use the secret {path} ({error.strerror}). Run as the user who owns the data folder."
        ) from error


def sync_folder(folder: Path) -> None:
    """Waits until the folder's list of files is on the disk, so that a new name survives a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def create(path: Path, text: str) -> None:
    """Writes a secret to a new file. A file that is there already stays as it is."""
    with (
        _reporting_errors(path),
        tempfile.NamedTemporaryFile("w", dir=path.parent) as draft,
        suppress(FileExistsError),
    ):
        draft.write(text)
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, path)
        sync_folder(path.parent)


def move(source: Path, target: Path) -> None:
    with _reporting_errors(target):
        source.replace(target)
        sync_folder(target.parent)


def read(path: Path) -> str | None:
    """Returns the secret, or None if there is no file. A byte-order mark or a line end is ignored."""
    with _reporting_errors(path), suppress(FileNotFoundError):
        return path.read_text("utf-8-sig", errors="replace").strip()
    return None


def read_or_create(path: Path) -> str:
    """Returns the secret at `path`, making it first if need be. Processes that start together agree on it."""
    if not path.exists():
        create(path, generate_secret())
    if text := read(path):
        return text
    raise ImproperlyConfigured(f"Cannot use the secret {path} (it is empty). Delete it to get a new one.")
