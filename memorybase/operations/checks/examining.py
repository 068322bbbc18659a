"""Runs the checks, for `memorybase doctor` and the System page alike. None of them writes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from django.core.exceptions import ImproperlyConfigured
from django.db import Error, connection

from memorybase.errors import Problem
from memorybase.operations import schema
from memorybase.operations.checks import engines, processes, rows, storage
from memorybase.operations.checks.findings import Finding, Level


@dataclass(frozen=True)
class _Check:
    """`run` gives None where the check does not apply."""

    name: str
    run: Callable[[], Finding | None]
    needs_database: bool = True


def _checks(*, thorough: bool) -> list[_Check]:
    quick = [
        _Check("Worker", processes.worker),
        _Check("Beat", processes.beat),
        _Check("Redis", processes.broker, needs_database=False),
        _Check("Models", partial(engines.models, thorough=thorough), needs_database=False),
        _Check("LLM", partial(engines.language_model, thorough=thorough), needs_database=False),
        _Check("Hosted mem0", partial(engines.mem0, thorough=thorough)),
        _Check("Encryption key", storage.encryption_key),
        _Check("Disk", storage.disk, needs_database=False),
        _Check("Snapshots", storage.old_copies, needs_database=False),
        _Check("Upkeep", processes.upkeep),
    ]
    slow = [
        _Check("Counts", rows.stored_counts),
        _Check("Vectors", rows.vectors),
    ]
    if connection.vendor == "sqlite":
        slow.append(_Check("Database file", storage.database_file))
    return quick + slow if thorough else quick


def _outcome(check: _Check) -> Finding | None:
    """One check's failure must not hide the others."""
    try:
        return check.run()
    except Error as error:
        return Finding(Level.FAULT, f"The database failed ({schema.cause_of(error)}).", schema.remedy())
    except (Problem, ImproperlyConfigured, OSError) as error:
        return Finding(Level.FAULT, str(error))


def examine(*, thorough: bool) -> Iterator[tuple[str, Finding]]:
    """With `thorough`, it also reads every memory's row, and calls the models, the LLM and mem0's service."""
    database = storage.database()
    yield "Database", database
    for check in _checks(thorough=thorough):
        if check.needs_database and database.level == Level.FAULT:
            yield check.name, Finding(Level.SKIPPED, "It needs the database.")
        elif finding := _outcome(check):
            yield check.name, finding
