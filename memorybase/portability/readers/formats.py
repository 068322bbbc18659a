"""Reads the memories of a file, whatever wrote it. The format is told from the content."""

from pathlib import Path

from memorybase.core.messages import Message
from memorybase.portability.readers import json_lists, products, spreadsheets, text
from memorybase.portability.readers.base import ParsedFile, RowReader, UnreadableFile, build_parsed_file
from memorybase.portability.readers.dates import DateOrder
from memorybase.portability.readers.json_stream import join_json_parts, open_json, open_json_strings
from memorybase.portability.readers.source import TextSource, open_text_sources, unread_members, zip_members

products.load()


def _structured_reader(source: TextSource) -> tuple[str, str, RowReader] | None:
    if document := open_json(source):
        return json_lists.json_reader(document)
    if table := spreadsheets.csv_reader(source):
        return table
    return json_lists.json_reader(document) if (document := open_json_strings(source)) else None


def _choose_reader(sources: list[TextSource]) -> tuple[str, str, RowReader]:
    if len(sources) > 1:
        return json_lists.json_reader(join_json_parts(sources))
    source = sources[0]
    if not source.head:
        raise UnreadableFile(Message("The file is empty."))
    fenced = text.only_code_block(source)
    return _structured_reader(source) or (fenced and _structured_reader(fenced)) or text.text_reader(source)


def open_file(path: Path, *, date_order: DateOrder | None = None, encoding: str | None = None) -> ParsedFile:
    members = zip_members(path)
    if members and spreadsheets.WORKBOOK_MEMBER in members:
        return build_parsed_file(*spreadsheets.workbook_reader(path), order=date_order, known_warnings=[])
    sources = open_text_sources(path, members, encoding)
    names = sorted({source.encoding for source in sources})
    warnings = [
        Message(
            "The file is not UTF-8, and was read as {name}. If its letters look wrong, name its encoding.",
            name=name,
        )
        for name in names
        if not (encoding or name.startswith("utf"))
    ]
    if members and (others := unread_members(members)):
        listed = ", ".join(name[:60] for name in others[:5]) + (" and more" if others[5:] else "")
        warnings.append(
            Message(
                "The archive's other files were not read: {listed}. Import each that holds memories.",
                listed=listed,
            )
        )
    reading = build_parsed_file(*_choose_reader(sources), order=date_order, known_warnings=warnings)
    reading.encoding = ", ".join(names)
    return reading
