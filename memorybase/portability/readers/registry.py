"""Where the readers of other products' JSON register. Each module in `products` is one of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from memorybase.portability.readers.base import ReadContext, Row
from memorybase.portability.readers.fields import Item
from memorybase.portability.readers.json_stream import JsonDocument

S = TypeVar("S", Item, JsonDocument)
Read = Callable[[S, str, ReadContext], Iterator[Row]]


@dataclass(frozen=True)
class Reader(Generic[S]):
    """`read` takes what `recognises` accepted, and its position in the file."""

    format: str
    title: str
    recognises: Callable[[S], bool]
    read: Read[S]


class Readers(Generic[S]):
    def __init__(self) -> None:
        self._readers: list[Reader[S]] = []

    def register(self, name: str, title: str, *, when: Callable[[S], bool]) -> Callable[[Read[S]], Read[S]]:
        def add(read: Read[S]) -> Read[S]:
            self._readers.append(Reader(name, title, when, read))
            return read

        return add

    def of(self, subject: S) -> Reader[S] | None:
        for reader in self._readers:
            if reader.recognises(subject):
                return reader
        return None


# For a product whose objects can each be read alone, wherever a file lists them.
items: Readers[Item] = Readers()
# For a product whose file must be read as a whole.
documents: Readers[JsonDocument] = Readers()
