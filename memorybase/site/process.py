"""Two context managers for starting a process. They work before the settings have been read."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from django.core.exceptions import ImproperlyConfigured

from memorybase.core.errors import Problem


@contextmanager
def exit_on_operator_error() -> Iterator[None]:
    """Ends the process with one line and no traceback, on an error that the operator can put right."""
    try:
        yield
    except (ImproperlyConfigured, Problem) as error:
        sys.exit(str(error))


@contextmanager
def freeze_loaded_objects() -> Iterator[None]:
    """Hides all that exists by the end of the block from the garbage collector.

    It is for modules and models, which are kept for good. Otherwise each full collection would walk them
    all, and hold up every request meanwhile.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
