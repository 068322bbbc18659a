"""A failure that the operator can put right ends the process with one line, and no traceback.

Spares the garbage collector what is loaded once and kept for good.
"""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from django.core.exceptions import ImproperlyConfigured

from memorybase.core.errors import Problem


@contextmanager
def exit_on_operator_error() -> Iterator[None]:
    try:
        yield
    except (ImproperlyConfigured, Problem) as error:
        sys.exit(str(error))


@contextmanager
def freeze_loaded_objects() -> Iterator[None]:
    """Otherwise each full collection walks every module, and holds up all requests meanwhile."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
