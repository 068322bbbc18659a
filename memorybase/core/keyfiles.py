"""Secrets in files that only their owner can read, and that a crash never leaves half written."""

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
def _using(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ImproperlyConfigured(
            f"Cannot use the secret {path} ({error.strerror}). Run as the user who owns the data folder."
        ) from error


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def create(path: Path, text: str) -> None:
    """A file that is there already stays as it is."""
    with _using(path), tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
        draft.write(text)
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, path)
        sync_folder(path.parent)


def move(source: Path, target: Path) -> None:
    with _using(target):
        source.replace(target)
        sync_folder(target.parent)


def read(path: Path) -> str | None:
    """An editor may have added a byte-order mark or a line end."""
    with _using(path), suppress(FileNotFoundError):
        return path.read_text("utf-8-sig", errors="replace").strip()
    return None


def read_or_create(path: Path) -> str:
    """Reads the secret at `path`, making it first if need be. Processes that start together agree on it."""
    if not path.exists():
        create(path, generate_secret())
    if text := read(path):
        return text
    raise ImproperlyConfigured(f"Cannot use the secret {path} (it is empty). Delete it to get a new one.")
