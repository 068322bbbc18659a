"""The format of the server's log. Its lines carry the id of their request or job, and never users' text.

An error's message may quote whatever was being worked on, so an error is logged by its type and traceback.
"""

import copy
import logging
import sqlite3
import threading
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

import redis
from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db import InterfaceError, OperationalError
from kombu.exceptions import OperationalError as BrokerError

from memorybase.core import request_ids
from memorybase.core.errors import Problem

# Only these loggers' messages are shown. Other libraries put what they were given into theirs, as MCP's does
# with a request that it rejects.
_TRUSTED_LOGGERS = {"memorybase", "metrics", "strategies", "django", "axes", "celery", "kombu", "uvicorn"}
# Each of these loggers' messages ends with the request's path, which may hold a user's words.
_PATH_LOGGERS = {"django.request", "django.security.csrf"}
# The first line of these errors is about a service or a setting, and is safe to show.
_SERVICE_ERRORS = (
    *(OperationalError, InterfaceError, ImproperlyConfigured),
    *(redis.ConnectionError, redis.TimeoutError, BrokerError),
)


def explain_refused_host(record: logging.LogRecord) -> bool:
    """A log filter for a refused host. It names our setting in place of Django's, and drops the traceback."""
    record.msg = record.getMessage().replace(" ALLOWED_HOSTS", " MEMORYBASE_ALLOWED_HOSTS")
    record.args = record.exc_info = None
    return True


def has_traceback(record: logging.LogRecord) -> bool:
    """A log filter for Django's lines about failed requests. Those with no traceback only repeat ours."""
    return bool(record.exc_info)


def _safe_detail(error: BaseException) -> object:
    """Returns the part of an error that cannot hold users' text, such as its code, or None."""
    driver: Any = error.__cause__ or error
    if isinstance(error, Problem):
        return error.code
    if isinstance(driver, sqlite3.Error):
        return getattr(driver, "sqlite_errorname", None)
    if isinstance(error, _SERVICE_ERRORS):
        return str(error).strip().partition("\n")[0]
    return error.strerror if isinstance(error, OSError) else getattr(driver, "sqlstate", None)


def _safe_value(value: object) -> object:
    """Returns an error's type and safe detail in place of the error, and any other value as it is."""
    if not isinstance(value, BaseException):
        return value
    name = f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")
    return f"{name}: {detail}" if (detail := _safe_detail(value)) else name


def _tracebacks(error: BaseException | None, seen: set[int]) -> Iterator[str]:
    """Yields the traceback of an error and of each of its causes, the first cause first."""
    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    yield from _tracebacks(error.__cause__ or error.__context__, seen)
    for member in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
        yield from _tracebacks(member, seen)
    frames = "".join(traceback.format_tb(error.__traceback__))
    yield f"Traceback (most recent call last):\n{frames}{_safe_value(error)}"


def get_route(request: Any) -> str:
    """Returns the URL pattern that a request matched. It is logged in place of the path."""
    match = getattr(request, "resolver_match", None)
    return f"/{match.route}" if match else "(no route)"


def _safe_message(record: logging.LogRecord) -> str:
    """Returns a record's message without anything that may be users' text."""
    if record.name.partition(".")[0] not in _TRUSTED_LOGGERS:
        return f"A message from {record.pathname}:{record.lineno} is left out, as it may quote users' text."
    safe, arguments = copy.copy(record), record.args or ()
    if isinstance(arguments, Mapping):
        # Celery's report of a task that failed.
        safe.args = {**arguments, "exc": "the error below"} if "exc" in arguments else arguments
    else:
        safe.args = tuple(map(_safe_value, arguments))
        if record.name in _PATH_LOGGERS and arguments:
            safe.args = (*safe.args[:-1], get_route(getattr(record, "request", None)))
    safe.msg = _safe_value(record.msg)
    return safe.getMessage()


def _context() -> str:
    """Returns the label of the request or job that this thread is working on, if any."""
    if request_id := request_ids.current_request_id.get():
        return f" [request {request_id}]"
    if not apps.ready:
        return ""
    # The settings import this module, and no model can be imported that early.
    from memorybase.jobs.run import current_job

    return f" [job {job.id}]" if (job := current_job.get()) else ""


class Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        head = f"{self.formatTime(record)} {record.levelname} {record.name}{_context()}"
        error = record.exc_info[1] if record.exc_info else None
        return "\n".join([f"{head}: {_safe_message(record)}", *_tracebacks(error, set())])


def log_thread_error(report: threading.ExceptHookArgs) -> None:
    """Logs an error that ended a thread. Python's own hook would print the error's message."""
    if report.exc_type is not SystemExit:
        name = report.thread.name if report.thread else "unknown"
        logging.getLogger(__name__).error("The thread %s failed", name, exc_info=report.exc_value)
