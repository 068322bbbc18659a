"""Reads the database as it was at one moment, however slowly the result is taken."""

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
    """It has no name, so not even a crash leaves it behind."""
    return tempfile.TemporaryFile(buffering=buffering, dir=settings.UPLOAD_DIR)


class _Abandoned(Exception):
    pass


class _Inlet(io.RawIOBase):
    def __init__(self, take: Callable[[Any], int]) -> None:
        self._take = take

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return self._take(data)


class Spool:
    """The bytes that `produce` writes from a snapshot, as they come.

    They pass through a file, so a slow reader never keeps the snapshot open: the database's log grows for as
    long as one is. It returns once the snapshot has been taken. `close` stops the work.
    """

    def __init__(self, produce: Callable[[IO[bytes]], None]) -> None:
        self._file = scratch_file(buffering=0)
        self._news = threading.Condition()
        self._written = self._read = 0
        self._ended = False
        self._failure: Exception | None = None
        threading.Thread(target=self._run, args=[produce], name="export", daemon=True).start()
        with self._news:
            self._wait()

    def _run(self, produce: Callable[[IO[bytes]], None]) -> None:
        try:
            with read_snapshot(), io.BufferedWriter(_Inlet(self._take), _CHUNK) as inlet:
                produce(inlet)
        except OSError as error:
            detail = Message(
                "The export could not be written in the data folder: {strerror}.", strerror=error.strerror
            )
            self._failure = outages.as_unavailable(error) or Unavailable(detail)
        except Exception as error:  # noqa: BLE001 - the reader raises it
            self._failure = error
        finally:
            with self._news:
                self._ended = True
                self._news.notify()

    def _take(self, data: Any) -> int:
        with self._news:
            if self._file.closed:
                raise _Abandoned
            self._file.seek(self._written)
            count = self._file.write(data)
            self._written += count
            self._news.notify()
            return count

    def _wait(self) -> None:
        self._news.wait_for(lambda: self._ended or self._read < self._written)
        if self._failure:
            self._file.close()
            raise self._failure

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> bytes:
        with self._news:
            self._wait()
            if self._file.closed or self._read == self._written:
                self._file.close()
                raise StopIteration
            self._file.seek(self._read)
            chunk = self._file.read(_CHUNK)
            self._read += len(chunk)
            return chunk

    def close(self) -> None:
        with self._news:
            self._file.close()
