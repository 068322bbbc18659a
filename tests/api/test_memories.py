from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import time_machine
from django.db import connection
from django.utils import timezone

from memorybase.memories.models import Embedding, MemoryVersion
from tests.support.agent import Agent, ok


@pytest.fixture
def route(base):
    return f"bases/{base.id}/memories/"


def test_a_memory_is_stored_as_written(api, route):
    fields = {
        "content": "  Ada <b>prefers</b>\r\n绿茶 🍵 ",
        "type": "user-preference",
        "category": "drinks",
        "tags": ["tea", "a,b"],
        "importance": 0.9,
        "metadata": {"data": 1, "hash": [None, {"x": 2.5}], "user_id": "bob", "big": 2**70},
        "user_id": "ada lovelace",
        "agent_id": "*",
        "session_id": "s/1",
        "key": "drink",
        "expires_at": "2999-01-01T00:00:00Z",
        "created_at": "2020-02-03T04:05:06.789000Z",
    }

    response = api.post(route, fields)

    assert response.status_code == 201
    stored = ok(api.get(f"{route}{response.json()['id']}/"))
    assert stored == response.json()
    assert {name: stored[name] for name in fields} == fields


def test_times_come_back_in_utc(api, base):
    assert (
        api.remember(base, "Dated", created_at="2024-01-01T09:00:00+09:00")["created_at"]
        == "2024-01-01T00:00:00Z"
    )


def test_the_same_content_is_one_memory_only_within_its_exact_scope_and_base(api, base, route, make_base):
    first = api.remember(base, "Prefers email", user_id="ada")

    again = api.post(route, {"content": "Prefers email", "user_id": "ada", "session_id": "later"})

    assert (again.status_code, again.json()) == (200, first)
    for scope in [{}, {"user_id": "bob"}, {"user_id": "ada", "agent_id": "sales"}, {"agent_id": "ada"}]:
        assert api.post(route, {"content": "Prefers email", **scope}).status_code == 201
    assert api.remember(make_base("Sales"), "Prefers email", user_id="ada")["id"] != first["id"]


def test_turns_may_repeat(api, base):
    api.remember_all(base, ["Yes", "Yes"], type="turn", session_id="s")
    api.remember(base, "Yes", type="turn", session_id="s")

    assert api.listed(base) == ["Yes"] * 3


def test_simultaneous_requests_store_a_fact_once(api, base, route):
    def write(_):
        try:
            return Agent(api.key).post(route, {"content": "Ada prefers email"}).status_code
        finally:
            connection.close()

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(write, range(8))) == [200] * 7 + [201]
    assert api.listed(base) == ["Ada prefers email"]


def test_an_expired_fact_leaves_lists_and_is_stored_again(api, base, route):
    soon = timezone.now() + timedelta(hours=1)
    api.remember(base, "Ada is on leave", expires_at=soon.isoformat())

    with time_machine.travel(soon):
        assert (api.listed(base), api.listed(base, "expired=true")) == ([], ["Ada is on leave"])
        assert ok(api.get(f"bases/{base.id}/"))["memory_count"] == 0
        assert api.post(route, {"content": "Ada is on leave"}).status_code == 201


def test_a_key_makes_a_new_version_within_its_scope(api, base, route):
    first = api.remember(base, "Lives in Berlin", key="home", user_id="ada")

    second = api.post(route, {"content": "Lives in Lisbon", "key": "home", "user_id": "ada"})

    assert (second.status_code, second.json()["id"], second.json()["version"]) == (200, first["id"], 2)
    assert api.found(base, "where does she live", user_id="ada", threshold=0) == ["Lives in Lisbon"]
    assert api.post(route, {"content": "Lives in Lisbon", "key": "home", "user_id": "bob"}).status_code == 201
    assert api.post(route, {"content": "Lives in Lisbon", "key": "work", "user_id": "ada"}).status_code == 201


def test_a_batch_acts_like_its_writes_one_after_another(api, base):
    home = {"key": "home"}
    batch = ["Tea", {"content": "Berlin", **home}, "Tea", {"content": "Lisbon", **home}, "Berlin", "Lisbon"]

    results = api.remember_all(base, batch)

    ids = [memory["id"] for memory in results]
    assert [memory["content"] for memory in results] == ["Tea", "Berlin", "Tea", "Lisbon", "Berlin", "Lisbon"]
    assert [ids.index(found) for found in ids] == [0, 1, 0, 1, 4, 5]
    assert api.listed(base, "order=oldest") == ["Tea", "Lisbon", "Berlin", "Lisbon"]


def test_an_edit_makes_a_version_that_can_be_restored(api, base, route):
    one = f"{route}{api.remember(base, 'Ada owns a bicycle', tags=['travel'])['id']}/"

    edited = ok(api.patch(one, {"content": "Ada owns a parrot"}))
    assert (edited["version"], edited["tags"]) == (2, ["travel"])
    assert ok(api.patch(one, {"content": "Ada owns a parrot"})) == edited
    assert api.search(base, "pet bird")[0]["score"] > 0.5

    restored = ok(api.post(f"{one}restore/", {"version": 1}))
    assert (restored["version"], api.found(base, "bicycle")) == (3, ["Ada owns a bicycle"])
    first_page = ok(api.get(f"{one}history/?page_size=2"))
    versions = first_page["results"] + ok(api.client.get(first_page["next"]))["results"]
    assert [(v["version"], v["content"].split()[-1]) for v in versions] == [
        (1, "bicycle"),
        (2, "parrot"),
        (3, "bicycle"),
    ]
    assert list(api.post(f"{one}restore/", {"version": 9}).json()["fields"]) == ["version"]


def test_an_edit_never_changes_the_owner(api, base, route):
    one = f"{route}{api.remember(base, 'Prefers email', user_id='ada')['id']}/"

    assert ok(api.patch(one, {"metadata": {"user_id": "bob"}}))["user_id"] == "ada"
    assert list(api.patch(one, {"user_id": "bob"}).json()["fields"]) == ["user_id"]
    assert api.found(base, "email", user_id="bob") == []


def test_deleting_removes_the_versions_and_vectors_too(api, base, route):
    one = f"{route}{api.remember(base, 'Ada prefers email')['id']}/"
    ok(api.patch(one, {"importance": 1}))
    assert api.found(base, "email")

    assert api.delete(one).status_code == 204

    assert (api.get(one).status_code, api.found(base, "email", threshold=0)) == (404, [])
    assert not MemoryVersion.objects.exists() and not Embedding.objects.exists()


@pytest.mark.parametrize(
    "filters",
    [
        "user_id=ada",
        "agent_id=sales",
        "session_id=s1",
        "type=summary",
        "category=food",
        "tag=tea",
        "key=drink",
        "min_importance=0.8",
        "until=2021-01-01",
        "since=2020-01-01T00:00:00Z&until=2020-01-01T00:00:00Z",
    ],
)
def test_list_filters_match_exactly(api, base, filters):
    fields = {"user_id": "ada", "agent_id": "sales", "session_id": "s1", "category": "food", "key": "drink"}
    api.remember(
        base, "Wanted", type="summary", tags=["tea"], importance=0.8, created_at="2020-01-01", **fields
    )
    api.remember(
        base, "Alike", tags=["teapot", "Tea"], **{name: value.upper() for name, value in fields.items()}
    )
    api.remember(base, "Shared", metadata={"tea": "tea"})

    assert api.listed(base, filters) == ["Wanted"]


def test_paging_neither_repeats_nor_skips_during_writes(api, base, route):
    api.remember_all(base, [f"Note {number}" for number in range(7)])

    page, seen = ok(api.get(f"{route}?page_size=3")), []
    assert page["count"] == 7
    while seen.extend(memory["content"] for memory in page["results"]) or page["next"]:
        api.remember(base, f"Written after {len(seen)}")
        api.delete(f"{route}{page['results'][-1]['id']}/")
        page = ok(api.client.get(page["next"]))

    assert seen == [f"Note {number}" for number in reversed(range(7))]


def test_a_bare_date_as_until_takes_in_that_whole_day(api, base):
    times = ["2026-03-31T00:00:00Z", "2026-03-31T23:59:59.5Z", "2026-04-01T00:00:00Z"]
    api.remember_all(base, [{"content": f"Tea at {time}", "created_at": time} for time in times])
    day, exported = {f"Tea at {time}" for time in times[:2]}, f"bases/{base.id}/export.jsonl?until=2026-03-31"

    assert set(api.listed(base, "since=2026-03-31&until=2026-03-31")) == day
    assert set(api.found(base, "tea", threshold=0, filters={"until": "2026-03-31"})) == day
    assert len(api.get(exported).getvalue().splitlines()) == 2
    assert api.listed(base, "until=2026-03-31T00:00:00Z") == [f"Tea at {times[0]}"]
    assert (
        ok(api.get(f"audit/?until={timezone.now():%Y-%m-%d}"))["count"] == ok(api.get("audit/"))["count"] > 0
    )
