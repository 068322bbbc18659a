import io
from datetime import datetime

import openpyxl
import pytest

from tests.portability.readers.helpers import briefly
from tests.portability.readers.samples import CLEAN

EXPECTED = [
    ('Café, then "work"\nat nine', "007", ["a", "b"], "2026-01-31T00:00:00Z"),
    ("Naps", "zoë", None, None),
]


def separated_by(separator):
    return CLEAN.replace(", ", "\0").replace(",", separator).replace("\0", ", ")


@pytest.mark.parametrize(
    "data",
    [
        *(CLEAN.encode(name) for name in ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32-le"]),
        *(separated_by(separator) for separator in [";", "\t", "|", ", "]),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + separated_by(";"),
        "Memories,,,\nExported by:,Ada,Date:,today\n,,,\n" + CLEAN,
        CLEAN.replace("Memory,User ID,Tags,Created At", " MEMORY ,userId,tags ,created_at"),
        CLEAN.replace("\nNaps", "\n\n  \n,,,\nMemory,User ID,Tags,Created At\nNaps") + ",,,",
        f"```csv\n{CLEAN}```\n",
    ],
    ids=briefly,
)
def test_a_table_reads_the_same_however_it_was_saved(read, data):
    result = read(data)

    assert result.each("content", "user_id", "tags", "created_at") == EXPECTED
    assert (result.faults, result.warnings) == ([], [])


WESTERN = [
    "Café",
    "São João é ótimo",
    "Größe",
    "It’s “fine” – 5 €",
    "Año señor",
    "informação",
    "Über",
]
CHINESE = [
    "喜欢",
    "她住在杭州，养猫。",
    "用Python写代码",
    "周六去爬山 Zoë",
    "孫悟空喜歡吃桃子",
]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [(text, "cp1252") for text in WESTERN]
    + [(text, encoding) for text in CHINESE for encoding in ("gb18030", "utf-16-le")],
)
@pytest.mark.parametrize("shape", ['["{}"]', "content\r\n{}\r\n"])
def test_the_encoding_of_a_very_short_file_is_told(read, text, encoding, shape):
    assert read(shape.format(text).encode(encoding)).each("content") == [text]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Она любит зелёный чай и по утрам гуляет с собакой в парке", "windows-1251"),
        ("彼女は毎朝緑茶を飲んでから、犬と公園を散歩します", "cp932"),
        ("그녀는 매일 아침 녹차를 마시고 강아지와 공원을 산책합니다", "cp949"),
        ("Elle préfère le thé à la crème", "mac-roman"),
        ("Ayşe İstanbul'da yaşıyor", "windows-1254"),
        ("Pije černý čaj", "windows-1250"),
        ("Mieszka w Łodzi i lubi żurek", "windows-1250"),
        ("Wohnt in Köln", "windows-1252"),
    ],
)
def test_an_encoding_other_than_unicode_is_read_and_named_in_a_warning(read, text, encoding):
    result = read(f"content,user_id\r\n{text},ada\r\n".encode(encoding))

    assert (result.each("content"), result.encoding) == ([text], encoding)
    assert f"was read as {encoding}" in result.warnings[0]


@pytest.mark.parametrize("encoding", ["utf-8", "windows-1250"])
def test_the_first_accent_may_come_late(read, encoding):
    result = read((("Plain line " * 100 + "\n") * 400 + "Pije černý čaj a bydlí v Plzni").encode(encoding))

    assert (result.each("content")[-1], result.encoding) == ("Pije černý čaj a bydlí v Plzni", encoding)


@pytest.mark.parametrize("text", ["Types ~{<:Ky2;S{#,~} and +ADw-b+AD4-", 'Writes <meta charset="koi8-r"> é'])
def test_what_a_utf8_file_says_does_not_change_its_encoding(read, text):
    assert read([text]).each("content") == [text]


def test_a_named_encoding_is_used_where_a_file_is_too_short_to_tell(read):
    result = read("content\n茶\n".encode("gb18030"), encoding="gb18030")

    assert (result.each("content"), result.warnings) == (["茶"], [])


def test_bytes_that_are_not_of_the_encoding_fail_the_file_and_their_line_is_named(refusal):
    line, foreign = "她住在杭州，养猫。\n".encode(), b"Caf\xe9 au lait\n"

    assert "Line 2 is not utf-8" in refusal(line + foreign, encoding="utf-8").detail
    assert "Line 9001 is not utf-8" in refusal(line * 9000 + foreign).detail
    assert refusal(line, encoding="utf-16").code == "wrong_encoding"


@pytest.mark.parametrize(
    ("spelling", "time"),
    [
        *(
            (day, "00:00:00")
            for day in ["31/01/2026", "1/31/26", "31.01.2026", "2026/1/31", "20260131", "46053"]
        ),
        *(
            (day, "00:00:00")
            for day in ["31-Jan-26", "January 31st, 2026", "31. Januar 2026", "2026年1月31日"]
        ),
        ("31 de enero de 2026", "00:00:00"),
        ("46053.75", "18:00:00"),
        ("1769860800", "12:00:00"),
        ("1769860800250", "12:00:00.250000"),
        ("1/31/2026 12:05 AM", "00:05:00"),
        ("Jan 31, 2026 at 3 pm EST", "20:00:00"),
        ("2026/1/31 下午3:04:05", "15:04:05"),
        ("2026-01-31 09:30:00 UTC", "09:30:00"),
        ("2026-01-31t09:30:00z", "09:30:00"),
        ("2026-01-31 09:30:00 +0530", "04:00:00"),
        ("Sat, 31 Jan 2026 09:30:00 GMT", "09:30:00"),
        ("Sat Jan 31 2026 09:30:00 GMT+0100 (Central European Standard Time)", "08:30:00"),
        ("Sat Jan 31 09:30:00 2026", "09:30:00"),
    ],
)
def test_a_date_is_read_however_it_is_spelled(read, spelling, time):
    assert read(f'text,date\nx,"{spelling}"\n').each("created_at") == [f"2026-01-31T{time}Z"]


@pytest.mark.parametrize("spelling", ["31/02/2026", "March 2026", "2026", "1/31/2026 9:00 IST", "2026-13-01"])
def test_a_date_is_never_made_up(read, spelling):
    assert spelling in read(f"text,date\nx,{spelling}\n").faults[0][1]


def test_an_ambiguous_date_asks_unless_the_file_or_the_option_settles_it(read, refusal):
    table = "text,date\nx,04/04/2026\ny,03/04/2026\n"

    problem = refusal(table)

    assert problem.code == "ambiguous_dates"
    assert all(part in problem.detail for part in ("row 3", "03/04/2026", "date_order"))
    assert read(table, date_order="month-first").each("created_at")[1] == "2026-03-04T00:00:00Z"
    assert read(table + "z,25/04/2026\n").each("created_at")[1] == "2026-04-03T00:00:00Z"
    assert refusal(table + "z,25/04/2026\nw,04/25/2026\n").code == "ambiguous_dates"


def test_a_dotted_date_is_day_first_and_says_so(read):
    result = read("text;date;time\nx;03.04.2026;14:30\n")

    assert result.each("created_at") == ["2026-04-03T14:30:00Z"] and "day.month.year" in result.warnings[0]


def test_an_unquoted_separator_rejects_its_row_unless_there_is_one_column(read):
    assert read("text,user\nTea, not coffee,ada\nNaps,bob\n").faults[0][0] == "row 2"
    assert read("text\nTea, not coffee\nNaps\n").each("content") == ["Tea, not coffee", "Naps"]


def test_a_workbook_is_read_sheet_by_sheet(read):
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    for row in [
        ["Notes"],
        [],
        ["Memory", "User", "Date"],
        ["Naps", 42, datetime.fromisoformat("2026-03-04")],
    ]:
        workbook.active.append(row)
    workbook.create_sheet("Prices").append(["sku", "price"])
    workbook.save(file)

    result = read(file.getvalue())

    assert result.each("content", "user_id", "created_at") == [("Naps", "42", "2026-03-04T00:00:00Z")]
    assert result.rows[0].position == "row 4 of Sheet" and "Prices" in result.warnings[0]
