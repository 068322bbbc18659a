"""Each process's index follows the database."""

import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from memorybase.memories import changes
from memorybase.search import preload, query, segment
from memorybase.search.index import IndexCache
from tests.support.agent import ok


@pytest.fixture
def base(make_base):
    return make_base(embedding="fast")


@pytest.fixture
def index(monkeypatch):
    monkeypatch.setattr(query, "index_cache", fresh := IndexCache())
    return fresh


@pytest.fixture
def loaded(monkeypatch):
    """The texts that were put into any segment."""
    texts, add = [], segment.Segment.add
    monkeypatch.setattr(
        segment.Segment,
        "add",
        lambda self, entries: (texts.extend(e.text for e in entries), add(self, entries)),
    )
    return texts


def test_a_write_shows_in_the_next_search_without_a_rebuild(api, base, index, loaded):
    first, second, *_ = api.remember_all(base, [f"Note {number}" for number in range(30)])
    api.search(base, "note")
    loaded.clear()

    api.remember(base, "A walrus")
    api.remember(base, "A walrus of Bob's", user_id="bob")
    ok(api.patch(f"bases/{base.id}/memories/{first['id']}/", {"content": "Another walrus"}))
    api.delete(f"bases/{base.id}/memories/{second['id']}/")
    found = api.found(base, "walrus", threshold=0, limit=100)

    assert set(found[:2]) == set(loaded) == {"A walrus", "Another walrus"}
    assert (len(found), len(loaded)) == (30, 2)


def test_a_users_search_loads_no_other_users_memories(api, base, index, loaded):
    api.remember_all(base, [{"content": name, "user_id": name} for name in ("ada", "bob")])
    api.remember_all(base, [{"content": "shared", "shared": True}, "nobody's"])

    api.search(base, "anything", user_id="ada")

    assert sorted(loaded) == ["ada", "shared"]


def test_the_cache_stays_within_its_bytes_and_drops_the_least_recently_used(
    api, base, index, loaded, settings
):
    api.remember_all(base, [{"content": f"Tea for {user}", "user_id": user} for user in "abc"])
    for user in "ab":
        api.search(base, "tea", user_id=user)
    settings.INDEX_CACHE_BYTES = index.nbytes
    loaded.clear()

    for user in "acab":
        assert api.found(base, "tea", user_id=user) == [f"Tea for {user}"]
        assert index.nbytes <= settings.INDEX_CACHE_BYTES

    assert loaded == ["Tea for c", "Tea for b"]


def test_a_scope_larger_than_the_cache_is_still_searched(api, base, index, settings):
    settings.INDEX_CACHE_BYTES = 1
    api.remember(base, "Green tea")

    assert (api.found(base, "tea"), index.nbytes) == (["Green tea"], 0)


def test_an_index_that_fell_behind_the_pruned_log_is_loaded_afresh(api, base, index, monkeypatch):
    monkeypatch.setattr(changes, "MAX_CHANGES_BEHIND", 2)
    api.remember(base, "Note 0")
    api.search(base, "note")
    api.remember_all(base, [f"Note {number}" for number in range(1, 9)])

    changes.prune_log()

    assert base.changes.count() == 4
    assert len(api.found(base, "note", threshold=0)) == 9


@pytest.mark.only_on("sqlite")
def test_one_users_searches_and_writes_never_read_through_the_whole_base(api, base, index, make_agent):
    api.remember(base, "Green tea", user_id="ada")
    ada = make_agent(user_id="ada")

    with CaptureQueriesContext(connection) as queries:
        ada.search(base, "tea")
        ada.remember(base, "Black tea", key="tea")
        ada.search(base, "tea", filters={"type": "fact"})
        api.listed(base, "user_id=ada")

    reads = [query["sql"] for query in queries if 'FROM "bases_memory"' in query["sql"]]
    plans = [str(connection.cursor().execute(f"EXPLAIN QUERY PLAN {sql}").fetchall()) for sql in reads]
    assert len(plans) > 5
    # The second is the unique index by which the writer reads its new rows back.
    narrow = r"(user_id|rowid|key)=\?|\(id=\? AND base_id=\?\)"
    assert [plan for plan in plans if not re.search(narrow, plan)] == []


def test_a_start_loads_the_scopes_that_were_searched_and_logs_nothing(api, base, loaded, monkeypatch):
    monkeypatch.setattr(preload, "_MIN_MEMORIES", 2)
    api.remember_all(base, [{"content": name, "user_id": name} for name in ("ada", "bob")])
    api.search(base, "anything", user_id="ada")
    monkeypatch.setattr(query, "index_cache", IndexCache())
    loaded.clear()

    preload.preload_recent_scopes()

    assert loaded == ["ada"]
    assert api.found(base, "ada", user_id="ada") == loaded == ["ada"]
    assert ok(api.get("recall/"))["total_retrievals"] == 2
