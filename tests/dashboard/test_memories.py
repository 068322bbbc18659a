import re
from html import unescape

import pytest

from memorybase.dashboard.templatetags.dashboard import score_segments
from tests.support.agent import ok
from tests.support.timelines import store_timeline
from tests.support.visitor import errors, url, words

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
    assert "no memory without a user" in visitor.post(url("search", base.id), {"query": "tea"}).text
    assert ok(api.get("recall/"))["total_retrievals"] == 0


def test_a_refused_duplicate_leaves_the_memory_as_it_was(visitor, api, base):
    api.remember(base, "Likes tea", expires_at="2999-01-01T00:00:00Z")
    before = list(base.memories.values())

    refused = visitor.submit("add-memory", base.id, content="Likes tea", tags="new", shared="on")

    assert "has this memory already" in refused.text
    assert list(base.memories.values()) == before


def test_an_edit_that_makes_a_duplicate_is_refused(visitor, api, base):
    _, other = api.remember_all(base, ["Likes tea", "Likes coffee"])

    refused = visitor.submit("edit-memory", base.id, other["id"], content="Likes tea")

    assert "has this content already" in refused.text
    assert api.listed(base) == ["Likes coffee", "Likes tea"]


def test_a_passed_expiry_is_said_plainly(visitor, api, base):
    past = "2020-01-01T00:00:00Z"
    refused = visitor.submit("add-memory", base.id, content="Late", expires_at=past)
    assert "This time has passed" in errors(refused)["expires_at"] and not base.memories.exists()

    memory = api.remember(base, "Likes tea")["id"]
    answers = [visitor.submit("edit-memory", base.id, memory, expires_at=past)]
    answers.append(visitor.post(url("bring-back", base.id, memory)))
    answers.append(visitor.submit("edit-memory", base.id, memory, expires_at=""))
    assert "expiry has passed" in visitor.read("history", base.id, memory)
    answers.append(visitor.post(url("restore", base.id, memory), {"version": 2}))

    messages = [answer["HX-Trigger"] for answer in answers]
    assert ["expiry has passed" in message for message in messages] == [True, True, False, True]
    assert "find it again" not in messages[1]


@pytest.mark.parametrize("padded", ["ada ", "\xa0ada\u200b", "\ufeff\tada\u3000\u200e"])
def test_ids_are_trimmed(visitor, api, base, owner, padded):
    visitor.submit("add-memory", base.id, content="Likes tea", user_id=padded, agent_id=padded)
    visitor.submit("create-agent", base.id, agent_id=padded)
    visitor.submit("create-base-key", base.id, user_id=padded)

    assert list(base.memories.values_list("user_id", "agent_id")) == [("ada", "ada")]
    assert (base.agents.get().agent_id, base.keys.get().user_id) == ("ada", "ada")
    assert "Likes tea" in visitor.read("base", base.id, user_id=padded)
    assert "Likes tea" in visitor.post(url("search", base.id), {"query": "tea", "user_id": padded}).text
    assert "<strong>Stored memories" in visitor.read("audit", user_id=padded)


def test_an_id_that_really_has_spaces_is_reached_by_its_link(visitor, api, base):
    users = ["ada", "ada ", '"ada "', '"ada"', "\u200bada"]
    for number, user in enumerate(users):
        api.remember(base, f"Note {number}", user_id=user)

    links = re.findall(r'href="([^"]*user_id=[^"]*)#', visitor.read("scopes", base.id))
    pages = [visitor.get(unescape(link)).text for link in links]
    assert sorted(re.findall(r"Note (\d)", page) for page in pages) == [[str(n)] for n in range(len(users))]

    everything = visitor.form("delete-many", base.id, all="true", user_id='"ada "')
    assert everything["user_id"] == ['"ada "']


def test_a_memory_is_shared_only_by_its_switch(visitor, api, base):
    refused = visitor.submit("add-memory", base.id, content="Hers", user_id="ada", shared="on")
    assert list(errors(refused)) == ["shared"]
    visitor.submit("add-memory", base.id, content="Opens at nine", shared="on")
    visitor.submit("add-memory", base.id, content="A stray note")

    def rows(**filters):
        return re.findall(
            r"(nine|note) Fact (Shared|No user)", words(visitor.read("base", base.id, **filters))
        )

    assert rows() == rows(sharing="either") == [("note", "No user"), ("nine", "Shared")]
    assert (rows(sharing="shared"), rows(sharing="unshared")) == ([("nine", "Shared")], [("note", "No user")])
    listed = words(visitor.read("scopes", base.id))
    assert "Shared with every user 1" in listed and "No user, and not shared 1" in listed

    shared, stray = base.memories.order_by("row")
    visitor.submit("edit-memory", base.id, shared.id, shared=[])
    visitor.submit("edit-memory", base.id, stray.id, shared="on")
    assert rows() == [("note", "Shared"), ("nine", "No user")]


def test_the_bar_of_shares_copes_with_any_signal():
    bar = score_segments({"vector": 0.75, "date": 0, "novel": 0.25})
    assert [(part.name, part.start, part.width) for part in bar] == [("vector", 0, 75), ("novel", 75, 25)]


def test_a_memory_is_pinned_filtered_and_unpinned(visitor, base, memory):
    unpin = url("unpin", base.id, memory)
    assert unpin not in visitor.read("base", base.id)

    visitor.post(url("pin", base.id, memory))
    assert unpin in visitor.read("base", base.id, pinned="true")
    assert unpin not in visitor.read("base", base.id, pinned="false")

    visitor.post(unpin)
    assert not base.memories.get().pinned


def test_an_outdated_memory_links_to_the_later_one(visitor, api, base):
    _, later = store_timeline(api, base, "I drink tea.", "Only water these days.", link="outdated_by")

    page = visitor.read("base", base.id)

    assert "Outdated" in words(page) and "May be replaced by Only water these days." in words(page)
    assert page.count(url("history", base.id, later)) == 2


@pytest.mark.parametrize("looking_back", [{"as_of": "2020-12-31T10:00:00.000Z"}, {"state": "superseded"}])
def test_a_search_can_look_back(visitor, api, base, looking_back):
    old, new = store_timeline(api, base, "I live in Berlin.", "I live in Lisbon.")

    page = visitor.post(
        url("search", base.id), {"query": "Where do I live?", "user_id": "ada", **looking_back}
    )

    assert f"hit-edit-{old}" in page.text and f"hit-edit-{new}" not in page.text
