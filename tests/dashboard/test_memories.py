import pytest

from memorybase.dashboard.templatetags.dashboard import segments
from tests.agent import ok
from tests.dashboard.visitor import errors, url

AWKWARD = {
    "content": "\n  indented\r\nsecond\nthird  ",
    "category": " two\nlines",
    "tags": ["a, b", " padded ", "two\nlines"],
    "metadata": {"big": 2**70, "text": "中\r\n"},
    "importance": 0.123456789012,
    "expires_at": "2999-01-01T10:00:07.123456Z",
}


@pytest.fixture
def memory(api, base):
    return api.remember(base, **AWKWARD)["id"]


@pytest.fixture
def stored(api, base, memory):
    return lambda: {name: ok(api.get(f"bases/{base.id}/memories/{memory}/"))[name] for name in AWKWARD}


def test_saving_an_untouched_form_makes_no_version(visitor, base, memory, stored):
    assert visitor.submit("edit-memory", base.id, memory).status_code == 204
    assert (stored(), base.memories.get().version) == (AWKWARD, 1)


def test_adding_to_a_field_keeps_the_rest_of_it(visitor, base, memory, stored):
    form = visitor.form("edit-memory", base.id, memory)
    typed = {"content": form["content"][0] + "!", "tags": form["tags"][0] + "\r\nnew"}
    visitor.submit("edit-memory", base.id, memory, **typed)

    assert stored() == AWKWARD | {"content": AWKWARD["content"] + "!", "tags": [*AWKWARD["tags"], "new"]}


def test_an_edit_keeps_what_an_agent_changed_meanwhile(visitor, api, base, memory, stored):
    form = visitor.form("edit-memory", base.id, memory)
    ok(api.patch(f"bases/{base.id}/memories/{memory}/", {"content": "Newer"}))
    visitor.post(url("edit-memory", base.id, memory), form | {"importance": "1"})

    assert stored() == AWKWARD | {"content": "Newer", "importance": 1}


@pytest.mark.parametrize(
    ("name", "value"),
    [("content", "a\0"), ("metadata", "[" * 9999), ("metadata", '{"a": NaN}'), ("expires_at", "soon")],
    ids=["nul", "deep", "nan", "time"],
)
def test_bad_input_is_shown_by_its_field(visitor, base, name, value):
    response = visitor.submit("add-memory", base.id, **{"content": "Fine", name: value})

    assert list(errors(response)) == [name]
    assert not base.memories.exists()


def test_memories_are_added_filtered_paged_and_deleted(visitor, api, base):
    visitor.submit("add-memory", base.id, content="The oldest", user_id="ada")
    api.remember_all(base, [f"Note {number}" for number in range(20)])

    assert "The oldest" not in visitor.read("base", base.id)
    assert "The oldest" in visitor.read("base", base.id, page=2)
    assert "The oldest" in visitor.read("base", base.id, user_id="ada")
    assert "No memory matches" in visitor.read("base", base.id, state="expired")
    visitor.submit("delete-memory", base.id, base.memories.get(user_id="ada").id)
    assert base.memories.count() == 20


def test_a_tried_search_keeps_to_its_scope_and_does_not_count(visitor, api, base):
    api.remember(base, "Ada likes green tea", user_id="ada")

    assert "green" in visitor.post(url("search", base.id), {"query": "tea", "user_id": "ada"}).text
    assert "no shared memory" in visitor.post(url("search", base.id), {"query": "tea"}).text
    assert ok(api.get("recall/"))["total_retrievals"] == 0


def test_the_bar_of_shares_copes_with_any_signal():
    bar = segments({"vector": 0.75, "date": 0, "novel": 0.25})
    assert [(part.name, part.start, part.width) for part in bar] == [("vector", 0, 75), ("novel", 75, 25)]
