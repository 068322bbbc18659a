"""Files that could be read wrongly with no word said."""

import pytest

from tests.portability.readers.helpers import zipped

NO_USER = "have no user"


def warned(result, words):
    return any(words in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("table", "texts"),
    [
        (
            "content,kind,source\nTea,preference,chat\nOslo,fact,user\nRuns,habit,chat\n",
            ["Tea", "Oslo", "Runs"],
        ),
        ("content,role\nHello,assistant\nNote,user\nBye,assistant\n", ["Hello", "Note", "Bye"]),
        ("Text,Kind,When\nTea,a,b\nfact,user,date\n", ["Tea", "fact"]),
        ("content,kind,\nTea,habit,\nOslo,fact,user\n", ["Tea", "Oslo"]),
        ("Full Name,note\nAda Byron,Likes tea\n", ["Likes tea"]),
    ],
)
def test_a_row_of_data_never_displaces_the_header(read, table, texts):
    assert read(table).each("content") == texts


@pytest.mark.parametrize(
    "table",
    [
        "Likes tea,ada,habit\nLives in Oslo,bob,fact\nRuns daily,bob,habit\n",
        "Likes tea,habit,chat\nLives in Oslo,fact,user\nRuns daily,habit,chat\n",
        "Lives in Oslo,bob,fact\nRuns daily,bob,habit\nLikes tea,ada,habit\n",
    ],
)
def test_a_table_with_no_header_is_refused(refusal, table):
    assert "none of its columns" in refusal(table).detail


def test_rows_of_several_cells_above_the_header_are_told_of(read):
    result = read("Notes,from March\nMemory,User,Tags\nNaps,ada,x\n")

    assert result.each("content") == ["Naps"] and warned(result, "Row 2 was taken for the header")


def test_a_stray_quote_rejects_its_row_alone(read):
    result = read('content,user_id\n"Likes tea,ada\nHas a cat,bob\nSaid "hi",carl\n"Two\nlines",dan\n')

    assert result.each("content", "user_id") == [
        ("Has a cat", "bob"),
        ('Said "hi"', "carl"),
        ("Two\nlines", "dan"),
    ]
    assert [position for position, _ in result.faults] == ["row 2"]


def test_quotes_around_part_of_a_cell_are_text(read):
    motto = '"Less is more" is her motto'

    assert read(f'content,tags\n{motto},"a, b"\n').each("content", "tags") == [(motto, ["a", "b"])]
    assert read(f"content\n{motto}, she says\nNaps\n").each("content") == [f"{motto}, she says", "Naps"]


def test_a_table_that_ends_in_the_middle_of_a_row_is_cut_off(read, refusal):
    table = "content,user_id\nLikes tea,ada\nHas a c"

    assert "cut off: row 3" in refusal(table).detail
    assert warned(read(table + "at\n"), "fewer cells")


def test_an_empty_list_does_not_hide_its_row(read):
    rows = [{"content": "ok"}, {"title": "Trip", "details": "Rome", "notes": []}, {"user": "a", "notes": []}]

    assert [position for position, _ in read(rows).faults] == ["row 2"]


def test_a_row_gives_its_date_tags_and_other_parts_with_its_list(read):
    row = {"user_id": "ada", "created_at": "2024-01-01", "tags": ["health"], "summary": "A nurse"}
    facts = ["Takes insulin", {"text": "Swims", "tags": ["sport"]}]

    result = read([{**row, "facts": facts, "preferences": ["Vegan food"], "car": {"seats": 2}}])

    assert result.each("content", "tags") == [
        ("Takes insulin", ["health"]),
        ("Swims", ["sport", "health"]),
        ("summary: A nurse", ["health"]),
        ("preferences: Vegan food", ["health"]),
    ]
    assert set(result.each("user_id", "created_at")) == {("ada", "2024-01-01T00:00:00Z")}
    assert warned(result, "left out: car.")


@pytest.mark.parametrize(
    ("data", "texts"),
    [
        (
            {"name": "Ada", "allergy": "nuts", "notes": ["Call her"]},
            ["Call her", "name: Ada", "allergy: nuts"],
        ),
        ({"name": "Ada", "allergy": "nuts", "notes": []}, ["name: Ada", "allergy: nuts"]),
        ({"name": "Ada", "text": "large", "city": "Oslo"}, ["name: Ada", "text: large", "city: Oslo"]),
        ({"age": 31, "height_cm": 170}, ["age: 31", "height_cm: 170"]),
        ({"text": "Naps", "user": "ada", "mood": "calm", "place": "home"}, ["Naps"]),
        ({"app": "diary", "version": 2, "notes": ["Naps"]}, ["Naps"]),
    ],
)
def test_a_flat_object_gives_all_its_facts(read, data, texts):
    assert read(data).each("content") == texts


def test_tags_beside_a_list_are_those_of_its_memories(read):
    for more in ({}, {"city": "Oslo"}):
        assert read({"tags": ["health"], "facts": ["Swims"], **more}).each("content", "tags")[0] == (
            "Swims",
            ["health"],
        )


def stored(*namespace):
    return [{"namespace": namespace, "key": "k", "value": {"text": "Naps"}}]


@pytest.mark.parametrize(
    "data",
    [
        {"users": {"ada": {"memories": ["Naps"]}}},
        {"users": {"ada": ["Naps"]}},
        [{"users": {"ada": [{"text": "Naps"}]}}],
        {"metadata": {"user_id": "ada"}, "memories": ["Naps"]},
        {"user": {"user_id": "ada"}, "memories": ["Naps"]},
        {"user": "ada", "memories": {"drink": "tea"}},
        {"user": "ada", "city": "Oslo", "notes": ["Naps"]},
        "Memory,User Email\nNaps,ada\n",
        stored("ada", "preferences"),
        stored("memories", "user", "ada"),
    ],
    ids=repr,
)
def test_an_owner_who_is_plainly_named_is_kept(read, data):
    result = read(data)

    assert set(result.each("user_id")) == {"ada"} and not warned(result, NO_USER)


def test_every_user_of_a_long_file_keeps_their_memories(read):
    users = {f"u{number}": {"memories": ["Naps " * 40]} for number in range(600)}

    assert read({"users": users}).each("user_id") == list(users)


@pytest.mark.parametrize(
    "data",
    [
        {"ada": [{"content": "Naps"}], "bob": [{"content": "Naps"}]},
        {"ada": ["Naps a lot"], "bob": ["Runs a lot"]},
        [{"name": "ada", "memories": ["Naps"]}],
        {"user": "ada", "drink": "tea"},
        "Memory,Patient\nNaps,ada\n",
        stored("acme", "ada"),
    ],
    ids=repr,
)
def test_an_owner_in_doubt_gets_a_warning(read, data):
    result = read(data)

    assert set(result.each("user_id")) == {None} and warned(result, NO_USER)


@pytest.mark.parametrize("value", [0, -1, "0", False, "never", "0001-01-01T00:00:00Z", 3600, 253402300799])
def test_a_number_that_is_no_time_never_expires_a_memory(read, value):
    result = read([{"text": "Naps", "expires": value}])

    assert result.memories == [{"content": "Naps", "metadata": {"expires": value}}]
    assert warned(result, "no dates") == (value in (3600, 253402300799))


@pytest.mark.parametrize(
    ("value", "time"),
    [(20240301, "00:00"), ("20240301093000", "09:30"), (20240301093000, "09:30"), ("202403010930", "09:30")],
)
def test_a_date_of_digits_alone_is_no_epoch_time(read, value, time):
    assert read([{"text": "Naps", "date": value}]).each("created_at") == [f"2024-03-01T{time}:00Z"]


def test_a_year_that_may_be_first_is_asked_about_or_told_of(read, refusal):
    table = "text,date\nx,24-03-15\n"

    assert refusal(table).code == refusal("text,date\nx,12-12-15\n").code == "ambiguous_dates"
    assert read(table, date_order="day-first").each("created_at") == ["2015-03-24T00:00:00Z"]
    assert read(table + "y,24-03-99\n").each("created_at")[0] == "2015-03-24T00:00:00Z"
    assert warned(read(table.replace("-", "/")), "Two-digit years")


@pytest.mark.parametrize(
    "text",
    [
        "**Allergic to peanuts**\n",
        "Likes tea\n*Never call after 9*\n**Allergic to peanuts**\n",
        "**Never call after 9.**\nLikes tea\n",
        "1984. A good year\n1985. A better one\n",
        "Ada prefers window seats on long flights and trains\n"
        "Bob is allergic to peanuts and always carries a pen\nCarl lives in Oslo.\n",
    ],
)
def test_each_line_of_notes_is_kept_as_written(read, text):
    assert read(text).each("content") == text.splitlines()


def test_a_bold_line_above_others_is_a_heading_and_says_so(read):
    result = read("**Pets**\n\nHas a dog\n")

    assert result.each("content", "metadata") == [("Has a dog", {"section": "Pets"})]
    assert warned(result, "taken for headings: 1")


def test_a_long_numbered_list_loses_all_its_numbers(read):
    assert set(read("".join(f"{number}. Naps\n" for number in range(1, 1100))).each("content")) == {"Naps"}


def test_what_the_user_said_in_an_interaction_is_no_user_id(read):
    said = {"date": "2024-01-02", "user": "Rain?", "agent": "No"}
    past = [{**said, "message": "hi"}, {**said, "summary": "Weather"}, {"asked": "x", "user_id": "bob"}]

    result = read(
        {"userId": "ada", "sessionId": "s1", "context": ["Hi"], "knowledge": {"pastInteractions": past}}
    )

    assert result.each("content", "user_id", "agent_id") == [
        ("user: Rain?; agent: No; message: hi", "ada", None),
        ("Weather", "ada", None),
        ("asked: x", "bob", None),
    ]
    assert result.memories[1]["metadata"] == {"user": "Rain?", "agent": "No"}


@pytest.mark.parametrize(
    "shape", ["id,content,date\n1,%s,2024-01-01\n", '[{"id": 1, "memory": "%s", "created_at": "2024-01-01"}]']
)
def test_a_row_number_and_a_day_never_make_two_memories_one(read, shape):
    first, second, again = (read(shape % text).rows[0].source_id for text in ("Naps", "Sails", "Naps"))

    assert first == again != second


def test_the_files_of_a_zip_that_are_not_read_are_named(read):
    result = read(zipped({"memories.json": ["Naps"], "more.csv": "content\nSails\n", "users.json": []}))

    assert result.each("content") == ["Naps"] and warned(result, "not read: more.csv.")


@pytest.mark.parametrize("space", ["\xa0", "\t", "\u3000"])
def test_a_heading_is_known_whatever_its_spaces(read, space):
    def spaced(heading):
        return heading.replace(" ", space)

    notes = f"- Not this\n{spaced('## Gemini Added Memories')}\n- Naps\n{spaced('## Later')}\n- Nor this\n"

    assert read(notes).each("content") == read(f"{spaced('My memories')}\nNaps\n").each("content") == ["Naps"]


@pytest.mark.parametrize("name", [None, "", " "])
def test_an_entity_with_no_name_gives_its_observations_alone(read, name):
    assert read([{"type": "entity", "name": name, "observations": ["Naps"]}]).memories == [
        {"content": "Naps"}
    ]
