"""Keeps uploaded files in the data folder, encrypted, until their import job has read them."""

import os
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.files.uploadedfile import UploadedFile
from django.core.files.uploadhandler import FileUploadHandler
from django.db.models import QuerySet

from memorybase.core import keyfiles, limits, outages
from memorybase.core.errors import TooLarge, Unavailable
from memorybase.core.messages import Message
from memorybase.core.spool import scratch_file
from memorybase.jobs.models import Job
from memorybase.privacy.encryption import encrypt_chunks

KEPT_SECONDS = 24 * 3600
_ARRIVING_SECONDS = 300


def upload_path(name: str) -> Path:
    return Path(settings.UPLOAD_DIR) / name


def check_upload_size(size: int) -> None:
    if size > limits.UPLOAD_BYTES:
        limit = limits.UPLOAD_BYTES // limits.GIB
        raise TooLarge(Message("The file is over the limit of {limit} GiB. Split it.", limit=limit))


def _within_limit(chunks: Iterable[bytes]) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        size += len(chunk)
        check_upload_size(size)
        yield chunk


def save_upload(chunks: Iterable[bytes]) -> str:
    """Encrypts a file into the upload folder, and returns the name that it is kept under."""
    path = upload_path(uuid.uuid4().hex)
    try:
        path.touch(mode=0o600)
        with path.open("wb") as file:
            file.writelines(encrypt_chunks(_within_limit(chunks)))
            # Its job is about to be acknowledged, and must not outlive it in a power cut.
            file.flush()
            os.fsync(file.fileno())
        keyfiles.sync_folder(path.parent)
    except TooLarge:
        path.unlink()
        raise
    except OSError as error:
        path.unlink(missing_ok=True)
        detail = Message("The file could not be saved in the data folder: {cause}.", cause=error.strerror)
        raise outages.as_unavailable(error) or Unavailable(detail) from error
    return path.name


class UnnamedFileUploadHandler(FileUploadHandler):
    """Receives an upload into a file that has no name.

    Django's own handler gives a large upload a name in the folder, where a crash would leave it unencrypted.
    """

    def new_file(self, *arguments: Any, **options: Any) -> None:
        super().new_file(*arguments, **options)
        self.file = scratch_file()

    def receive_data_chunk(self, raw_data: bytes, start: int) -> None:
        self.file.write(raw_data)

    def file_complete(self, file_size: int) -> "UploadedFile[bytes]":
        self.file.seek(0)
        return UploadedFile(self.file, self.file_name, self.content_type, file_size, self.charset)


def discard_uploads(jobs: QuerySet[Job]) -> int:
    """Deletes the files of those jobs, and returns how many there were."""
    names = [job.payload.get("upload") for job in jobs.only("payload")]
    paths = [path for name in names if name and (path := upload_path(name)).exists()]
    for path in paths:
        path.unlink(missing_ok=True)
    return len(paths)


def prune_upload_files(*, in_use: set[str], retriable: set[str]) -> None:
    """Deletes the files that no job needs.

    The file of a stopped import stays for a day, so that it can be retried. One with no job stays for a few
    minutes: it is still being received, or its base was deleted.
    """
    for path in Path(settings.UPLOAD_DIR).iterdir():
        kept = KEPT_SECONDS if path.name in retriable else _ARRIVING_SECONDS
        with suppress(FileNotFoundError):
            if path.name not in in_use and path.stat().st_mtime < time.time() - kept:
                path.unlink()
