"""Streams an export of the database as it was at one moment, however slowly the client downloads it."""

import io
import tempfile
import threading
from collections.abc import Callable
from typing import IO, Any, Self

from django.conf import settings

from memorybase.core import limits, outages
from memorybase.core.errors import Unavailable
from memorybase.core.messages import Message
from memorybase.core.transactions import read_snapshot

_CHUNK = 256 * limits.KIB


def scratch_file(buffering: int = -1) -> IO[bytes]:
    """Opens a temporary file in the data folder. It has no name, so not even a crash leaves it behind."""
    return tempfile.TemporaryFile(buffering=buffering, dir=settings.UPLOAD_DIR)


class _Abandoned(Exception):
    """Stops the producer once the reader has closed the spool."""


class _CallbackWriter(io.RawIOBase):
    def __init__(self, callback: Callable[[Any], int]) -> None:
        self._callback = callback

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return self._callback(data)


class Spool:
    """Iterates over the bytes that `produce` writes from a snapshot of the database, as they come.

    `produce` runs on a thread of its own and writes to a scratch file, which the reader follows. So a slow
    reader never keeps the snapshot open, which matters because the database's log grows for as long as one
    is. The two threads share the file and its position, so each seeks and then reads or writes while it holds
    `_changed`.

    The constructor returns once the first bytes have been written, and so once the snapshot has been taken.
    An error of the producer is raised in the reader. `close` stops the producer at its next write.
    """

    def __init__(self, produce: Callable[[IO[bytes]], None]) -> None:
        self._file = scratch_file(buffering=0)
        self._changed = threading.Condition()
        self._written = self._read = 0
        self._ended = False
        self._error: Exception | None = None
        threading.Thread(target=self._run, args=[produce], name="export", daemon=True).start()
        with self._changed:
            self._wait()

    def _run(self, produce: Callable[[IO[bytes]], None]) -> None:
        try:
            with read_snapshot(), io.BufferedWriter(_CallbackWriter(self._append), _CHUNK) as output:
                produce(output)
        except OSError as error:
            detail = Message(
                "The export could not be written in the data folder: {error}.", error=error.strerror
            )
            self._error = outages.as_unavailable(error) or Unavailable(detail)
        except Exception as error:  # noqa: BLE001 - the reader raises it
            self._error = error
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify()

    def _append(self, data: Any) -> int:
        with self._changed:
            if self._file.closed:
                raise _Abandoned
            self._file.seek(self._written)
            count = self._file.write(data)
            self._written += count
            self._changed.notify()
            return count

    def _wait(self) -> None:
        """Waits, holding `_changed`, until there is something to read or the producer has ended."""
        self._changed.wait_for(lambda: self._ended or self._read < self._written)
        if self._error:
            self._file.close()
            raise self._error

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> bytes:
        with self._changed:
            self._wait()
            if self._file.closed or self._read == self._written:
                self._file.close()
                raise StopIteration
            self._file.seek(self._read)
            chunk = self._file.read(_CHUNK)
            self._read += len(chunk)
            return chunk

    def close(self) -> None:
        with self._changed:
            self._file.close()
