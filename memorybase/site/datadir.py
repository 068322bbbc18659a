"""The data folder, and the database's file."""

import tempfile
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured


def prepare(folder: Path) -> Path:
    folder = folder.expanduser().absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / "uploads").mkdir(mode=0o700, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ImproperlyConfigured(
            f"Cannot write to the data folder {folder} ({error.strerror}). "
            "Fix its permissions, or set MEMORYBASE_DATA_DIR to a writable folder."
        ) from error
    return folder


def private_database(path: Path) -> None:
    """SQLite would make the file readable by all. Its journal takes the mode of the file."""
    try:
        if not path.exists():
            path.touch(mode=0o600)
    except OSError as error:
        raise ImproperlyConfigured(
            f"Cannot make the database {path} ({error.strerror}). Point DATABASE_URL at a writable folder."
        ) from error
