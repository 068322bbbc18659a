"""Splits an iterable into lists. `itertools.batched` needs Python 3.12, and gives tuples."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def batches(items: Iterable[T], size: int = 500) -> Iterator[list[T]]:
    """Yields lists of up to `size` items. The default is a number of ids that any database takes at once."""
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch
