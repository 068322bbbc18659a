"""Lets a door add rows of its own to a verb's transaction, which begins only after the verb's slow work."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from django.db import transaction

_begin: ContextVar[Callable[[], None] | None] = ContextVar("begin", default=None)


@contextmanager
def atomic() -> Iterator[None]:
    """`transaction.atomic`, for a verb that a caller may repeat. Inside `together`, its commit waits."""
    if begin := _begin.get():
        _begin.set(None)
        begin()
    with transaction.atomic():
        yield


@contextmanager
def together(first: Callable[[], None]) -> Iterator[None]:
    """One transaction, from the block's first `atomic` to its end. It opens by calling `first`."""
    with ExitStack() as stack:

        def begin() -> None:
            stack.enter_context(transaction.atomic())
            first()

        stack.callback(_begin.reset, _begin.set(begin))
        yield
