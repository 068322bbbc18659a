import gzip
import json

import pytest

from tests.portability.readers.helpers import briefly, lines, zipped

TWO = ["Likes tea", "Has a dog"]
OBJECTS = [{"text": text} for text in TWO]


@pytest.mark.parametrize(
    "data",
    [
        TWO,
        OBJECTS,
        {"memories": TWO, "exportedAt": "2026-01-01"},
        {"data": {"items": OBJECTS}},
        {"memories": {"m1": OBJECTS[0], "m2": OBJECTS[1]}},
        {"1": TWO[0], "2": TWO[1]},
        {"ada": OBJECTS[:1], "bob": OBJECTS[1:]},
        [{"Memory Text": f" {text}\0"} for text in TWO],
        [{"content": OBJECTS[0]}, {"content": [{"type": "text", **OBJECTS[1]}]}],
        "# Exported: today\nMemory\nLikes tea\nHas a dog\n",
        "```json\n" + json.dumps({"kinds": ["memories", "x"], "items": OBJECTS}, indent=2) + "\n```",
        lines(*TWO),
        "\n" + lines(*OBJECTS).replace("\n", "\r\n\r\n"),
        "".join(json.dumps(item, indent=2) for item in OBJECTS),
        f"Here you are:\n```json\n{json.dumps(OBJECTS, indent=2)}\n```\n",
        gzip.compress(lines(*OBJECTS).encode()),
        zipped({"notes/": "", "notes/a.txt": "\n".join(TWO), "__MACOSX/notes/._a.txt": b"\0"}),
        "Likes tea\nHas a dog",
        "Likes tea\r\rHas a dog\r",
        "What I know:\n\n1. Likes tea\n2) Has a dog\n",
        "Memories\n• Likes tea\n• Has a dog\n",
        "---\ntitle: Me\n---\nMe\n==\n<!-- draft\n-->\n* Likes\n  tea\n\n***\n\n**Pets**\n> Has a dog\n",
        "| Memory | User |\n|---|---|\n| Likes tea | |\n| Has a dog | |\n",
        "---\nname: me\ntype: user\n---\nLikes tea\nHas a dog\n",
        "Memory\nLikes tea\nHas a dog\n",
        "sep=,\nMemory\nLikes tea\nHas a dog\n",
        '"Memory"\n"Likes tea"\n"Has a dog"\n',
        "Sure:\n```\n## You\n[unknown] - Likes tea\nHas a dog\n```\nThat is all.\n",
        "# Site\n- Not this\n## Gemini Added Memories\n- Likes tea\n- Has a\n  dog\n## Later\n- Nor this\n",
    ],
    ids=briefly,
)
def test_two_memories_are_found_however_they_are_listed(read, data):
    assert read(data).each("content", "created_at") == [(text, None) for text in TWO]


@pytest.mark.parametrize(
    ("data", "texts"),
    [
        ({"name": "Ada", "age": 36, "note": "Shy", "gone": None}, ["name: Ada", "age: 36", "note: Shy"]),
        ({"preferences": {"drink": "tea"}, "city": "Oslo"}, ["preferences.drink: tea", "city: Oslo"]),
        ({"facts": TWO, "goals": ["Run far"]}, [*TWO, "goals: Run far"]),
        ({"drink": {"value": "tea", "timestamp": 5}}, ["drink: tea"]),
        ([{"key": "drink", "value": "tea"}], ["drink: tea"]),
        ("key,value\ndrink,tea\n", ["drink: tea"]),
        ("Name: Ada\ncity: Oslo\n", ["Name: Ada", "city: Oslo"]),
    ],
)
def test_a_value_is_kept_with_its_name(read, data, texts):
    assert read(data).each("content") == texts


def test_what_has_no_field_goes_into_the_metadata(read):
    row = {
        "text": "Sails",
        "type": "hobby",
        "importance": 8,
        "state": "Ohio",
        "note": "x",
        "gap": float("nan"),
    }

    result = read({"userId": 7, "app": "log", "memories": [{**row, "embedding": [0.5] * 1536}], "extra": [1]})

    assert result.memories == [
        {
            "content": "Sails",
            "user_id": "7",
            "metadata": {"type": "hobby", "importance": 8, "state": "Ohio", "note": "x", "app": "log"},
        }
    ]
    assert "vectors" in result.warnings[0] and result.warnings[1].endswith("left out: extra.")


@pytest.mark.parametrize(
    "said", [{"scope": {"user_id": "ada"}}, {"metadata": {"userId": "ada"}}, {"user": {"id": "ada"}}]
)
def test_a_user_inside_another_field_still_owns_the_memory(read, said):
    assert read([{"fact": "Sails", **said}]).each("user_id") == ["ada"]


def test_a_bad_row_has_its_position_and_cause_and_the_rest_is_read(read):
    rows = [{"text": "Good"}, 7, {"text": ""}, {"text": "x", "date": "soon"}, {"text": "x", "user": ["a"]}]

    result = read(lines(*rows) + "{oops}\n" + lines({"text": "x" * 3_000_000}, {"text": "Last"}))

    assert result.each("content") == ["Good", "Last"]
    causes = [
        "JSON object",
        "empty",
        "'soon' is not a date",
        "user: Must be",
        "not valid JSON",
        "longer than",
    ]
    for number, (cause, (position, fault)) in enumerate(zip(causes, result.faults, strict=True), start=2):
        assert position == f"line {number}" and cause in fault


def test_row_numbers_never_make_two_memories_one(read):
    ours, theirs = read([{"id": 1, "text": "Likes tea"}]), read([{"id": 1, "text": "Has a dog"}])
    repeated = read([{"id": "0" * 32, "text": text} for text in [*TWO, TWO[0]]])

    assert ours.rows[0].source_id != theirs.rows[0].source_id
    first, second, third = (row.source_id for row in repeated.rows)
    assert first == third != second


def test_a_date_before_a_line_is_its_time_and_other_brackets_are_text(read):
    result = read("[2026-03-14] - Paints - daily\n[urgent] Call back\n2026-03-15: Ran\n[3 May 2026] Swam\n")

    assert result.each("content", "created_at") == [
        ("Paints - daily", "2026-03-14T00:00:00Z"),
        ("[urgent] Call back", None),
        ("Ran", "2026-03-15T00:00:00Z"),
        ("Swam", "2026-05-03T00:00:00Z"),
    ]


def test_markdown_keeps_wrapped_paragraphs_whole_and_says_that_code_is_left_out(read):
    first, second = "The staging server is rebuilt every night from the main branch by", "Jenkins, at two."

    result = read(f"# Ops\n\n{first}\n{second}\n\n```\nmake deploy\n```\n- Ask first\n")

    assert result.each("content", "metadata") == [
        (f"{first} {second}", {"section": "Ops"}),
        ("Ask first", {"section": "Ops"}),
    ]
    assert result.warnings == ["Code blocks that were left out: 1."]


@pytest.mark.parametrize(
    "text",
    [
        "Likes tea, not coffee\nHas a dog, a beagle\nWorks nights, mostly\n",
        "She files by two things\nText, date\nLikes tea\nHas a dog\n",
        "Earns 3,000 a month\nWalks 9,000 steps\n",
        "喜欢喝茶，不喝咖啡\n" + "养狗" * 50 + "\n",
        "Notes, dates and people matter\nuse short words;\nreturn calls the same day\nlet her finish\n",
        "https://example.invalid/" + "a" * 60 + " is her blog\n",
    ],
)
def test_ordinary_lines_are_not_taken_for_a_table_or_for_code(read, text):
    assert read(text).each("content") == text.splitlines()
