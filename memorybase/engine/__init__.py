"""The adapter over mem0. Nothing outside this package imports mem0."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    pass
