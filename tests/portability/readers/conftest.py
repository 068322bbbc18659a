import json
from dataclasses import dataclass

import pytest

from memorybase.core.inputs import parse
from memorybase.portability.readers.base import Row, UnreadableFile
from memorybase.portability.readers.formats import open_file
from memorybase.portability.records import MemoryRecord
from tests.portability.readers.helpers import as_bytes


@dataclass
class Read:
    format: str
    title: str
    rows: list[Row]
    warnings: list[str]
    encoding: str | None

    @property
    def memories(self):
        return [row.fields for row in self.rows if row.fields and row.kind == "memory"]

    @property
    def faults(self):
        return [(row.position, row.error) for row in self.rows if row.error]

    def each(self, *names):
        """One value for each memory, or one tuple."""
        found = [tuple(memory.get(name) for name in names) for memory in self.memories]
        return found if len(names) > 1 else [value for (value,) in found]


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Reads bytes, text or JSON from a file with no telling name, and holds the reading to its promises."""
    path = tmp_path_factory.mktemp("readers") / "upload"

    def read(data, **options):
        path.write_bytes(as_bytes(data))
        reading = open_file(path, **options)
        result = Read(
            reading.format, reading.title, list(reading.rows()), list(reading.warnings), reading.encoding
        )
        assert (repr(list(reading.rows())), reading.warnings) == (repr(result.rows), result.warnings)
        json.dumps([row.raw for row in result.rows])
        for memory in result.memories:
            parse(MemoryRecord, memory)
        return result

    return read


@pytest.fixture
def refusal(read):
    def refusal(data, **options):
        with pytest.raises(UnreadableFile) as raised:
            read(data, **options)
        return raised.value

    return refusal
