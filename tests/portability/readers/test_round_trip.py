import csv
import io
import json
from datetime import UTC

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from memorybase.core.inputs import parse
from memorybase.memories.schemas import MemoryBody, format_time
from memorybase.portability.exports import WRITERS
from memorybase.portability.readers.json_stream import JsonCursor
from memorybase.portability.readers.names import OWN_FIELDS
from memorybase.portability.records import MemoryRecord

seeded = settings(max_examples=80, derandomize=True, deadline=None, phases=[Phase.generate])

AWKWARD = [
    *"=+-@＝'\",;\t\r\n [{|\\\ufeff\u2028\x85\x1a",
    "\r\n",
    "```\n",
    "null",
    "content",
    "00",
    "茶",
    "🙂",
]
PIECES = st.sampled_from(AWKWARD) | st.characters(min_codepoint=1, codec="utf-8")
TEXT = st.lists(PIECES, max_size=8).map("".join)
FILLED = TEXT.filter(str.strip)
LABEL = st.none() | FILLED
TIME = (
    st.datetimes()
    .filter(lambda time: 1 < time.year < 9999)
    .map(lambda time: format_time(time.replace(tzinfo=UTC)))
)
ID = st.uuids().map(str)
VALUE = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=4,
)
OBJECT = st.dictionaries(TEXT, VALUE, max_size=3)
MEMORY = st.fixed_dictionaries(
    {
        **dict.fromkeys(["user_id", "agent_id", "session_id", "category", "key", "sensitivity"], LABEL),
        **dict.fromkeys(["created_at", "updated_at"], TIME),
        **dict.fromkeys(["expires_at", "confirmed_at"], st.none() | TIME),
        **dict.fromkeys(["strategy", "superseded_by"], st.none() | ID),
        "id": ID,
        "content": FILLED,
        "tags": st.lists(FILLED, max_size=3),
        "type": st.sampled_from(["fact", "turn"]),
        "state": st.sampled_from(["active", "archived"]),
        "importance": st.floats(0, 1),
        "metadata": OBJECT,
        "source": st.fixed_dictionaries(
            {"kind": FILLED, "messages": st.none() | st.lists(OBJECT, max_size=1)}
        ),
        "version": st.integers(1, 9),
        "confirmations": st.integers(0, 9),
    }
)
PLAIN = {
    "content": "Likes tea",
    "source": {"kind": "api"},
    "version": 1,
    "confirmations": 0,
    "state": "active",
}


def written(name, rows):
    return "".join(WRITERS[name](iter(rows))).encode()


def records(rows):
    """Field by field, and as JSON, in which 1 is neither 1.0 nor true."""
    return [
        (name, json.dumps(value))
        for row in rows
        for name, value in parse(MemoryRecord, row).model_dump(mode="json").items()
    ]


def test_a_csv_export_has_a_column_for_every_field():
    assert set(OWN_FIELDS) == set(MemoryBody.__annotations__) | {"secrets"}


@seeded
@given(st.lists(MEMORY, min_size=1, max_size=3))
def test_every_field_comes_back_exactly(read, rows):
    for name in WRITERS:
        assert records(read(written(name, rows)).memories) == records(rows)


@pytest.mark.parametrize("name", WRITERS)
def test_the_largest_memory_comes_back_and_its_base_is_ignored(read, name):
    source = {"kind": "capture", "messages": [{"content": "y" * 16_000}] * 20}
    row = {**PLAIN, "content": '"\n' * 16_000, "metadata": {"a": "z" * 16_000}, "source": source}

    for count in (1, 2):
        result = read(written(name, [{**row, "base": "another"}] * count))

        assert (result.format, records(result.memories)) == (name, records([row] * count))


@seeded
@given(st.lists(MEMORY, min_size=1, max_size=2))
def test_no_cell_is_a_formula_whichever_separator_the_spreadsheet_expects(rows):
    text = written("csv", rows).decode("utf-8-sig")

    for separator in ",;\t":
        cells = [
            cell for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator) for cell in row
        ]
        assert not [cell for cell in cells if cell.lstrip(" ").startswith(tuple("=+-@"))]


def test_a_csv_export_that_a_spreadsheet_saved_again_reads_the_same(read):
    rows = [{**PLAIN, "content": " =1;é", "importance": 0.25, "created_at": "2026-01-31T09:30:00Z"}]
    header, cells = csv.reader(io.StringIO(written("csv", rows).decode("utf-8-sig")))
    respelled = {"0.25": "0,25", "2026-01-31T09:30:00Z": "31.01.2026 09:30"}
    saved = io.StringIO()
    csv.writer(saved, delimiter=";").writerows([map(str.upper, header), map(respelled.get, cells, cells)])

    assert records(read(saved.getvalue().encode("cp1252")).memories) == records(rows)


@pytest.mark.parametrize("name", WRITERS)
def test_an_export_that_is_cut_inside_a_row_is_refused(refusal, name):
    data = written(name, [PLAIN, PLAIN])
    second = data.rindex(b"Likes tea")

    for end in range(second, len(data.rstrip(b'\r\n,"0')) - 1):
        assert "cut off" in refusal(data[:end]).detail


@seeded
@given(st.lists(VALUE), st.text(), st.integers(1, 9), st.sampled_from([None, 1]))
def test_json_is_read_the_same_wherever_the_reads_break(values, string, size, indent):
    def cursor_on(value):
        text = json.dumps(value, indent=indent)
        return JsonCursor(text[at : at + size] for at in range(0, len(text), size))

    cursor = cursor_on(values)

    assert [cursor.value() for _ in cursor.children()] == values
    assert "".join(cursor_on(string).string()) == string
