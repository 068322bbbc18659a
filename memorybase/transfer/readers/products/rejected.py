"""The rejected rows of an import, to be imported again once they are corrected."""

from collections.abc import Iterator

from memorybase.transfer.readers import registry
from memorybase.transfer.readers.document import parse_line
from memorybase.transfer.readers.dumped_session import CONTENTS
from memorybase.transfer.readers.fields import Item
from memorybase.transfer.readers.listings import item_rows
from memorybase.transfer.readers.passes import Pass
from memorybase.transfer.readers.reading import Row


def _is_rejected(item: Item) -> bool:
    return "row" in item and "cause" in item and "position" in item


@registry.items.register("rejected", "Rejected rows of an import", when=_is_rejected)
def read(item: Item, position: str, this: Pass) -> Iterator[Row]:
    row = item["row"]
    if isinstance(row, dict) and row.keys() >= CONTENTS:
        yield Row(position, row, kind="session", fields=row)
    elif isinstance(row, dict) and "more cells" in row:
        yield Row(position, row, fault='Move what is under "more cells" to its fields, and remove that name.')
    else:
        # Only a line that was no JSON is kept as a string.
        yield from item_rows(parse_line(row) if isinstance(row, str) else row, position, this)
