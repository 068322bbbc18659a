"""A failure that the operator can put right ends the process with one line, and no traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from django.core.exceptions import ImproperlyConfigured

from memorybase.errors import Problem


@contextmanager
def one_line_failures() -> Iterator[None]:
    try:
        yield
    except (ImproperlyConfigured, Problem) as error:
        sys.exit(str(error))
