"""The store, against a real server."""

import math
import socket
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
import time_machine
from langgraph.store.base import GetOp, InvalidNamespaceError, PutOp

from memorybase.langgraph import MemorybaseStore, StoreError
from tests.langgraph.helpers import USERS, keys
from tests.support.served import Served

DOCS = ("docs",)
ADA, BOB = ("memories", "ada"), ("memories", "bob")


def nested(depth):
    return {"in": nested(depth - 1)} if depth else {}


VALUES = [
    {},
    {"z": 1, "a": 1.0, "big": 10**30, "tiny": 1e-300, "no": None, "yes": True, "zero": -0.0},
    {"odd": [math.nan, math.inf], "text": ' 你好 😀 \0 \ud800 "\\ \r\n'},
    {"pair": (1, (2, [3])), "by_number": {1: "one", (2, 3): None}, "$tuple": [1], "$pairs": {"$tuple": 2}},
    {"blank": " "},
    nested(60),
    {"text": "A long document. " * 1_800},
    {"text": "长" * 20_000},
]


@pytest.mark.parametrize("index", [None, False, ["text"]])
def test_a_value_comes_back_exactly_as_it_was_put(quick, index):
    quick.batch([PutOp(DOCS, str(number), value, index) for number, value in enumerate(VALUES)])

    assert repr([quick.get(DOCS, str(number)).value for number in range(len(VALUES))]) == repr(VALUES)
    assert repr([item.value for item in quick.search(DOCS)]) == repr(VALUES)


def test_similar_names_stay_apart(store):
    long = "n" * 300
    names = [(("a", "b"), "c"), (("a",), "b.c"), (("a",), "c"), (("ab",), "c"), (("A",), "c"), (("a ",), "c")]
    names += [
        (("a/b",), "c"),
        (("*",), "c"),
        (("a",), ""),
        (("a",), long),
        ((long, "1"), "c"),
        (("名",), "%&"),
    ]
    for number, (namespace, key) in enumerate(names):
        store.put(namespace, key, {"text": "The same text", "number": number}, index=["text"])

    assert [store.get(*name).value["number"] for name in names] == list(range(len(names)))
    for prefix in {namespace[:1] for namespace, _ in names}:
        under = {name for name in names if name[0][:1] == prefix}
        for query in (None, "the same text"):
            assert {(item.namespace, item.key) for item in store.search(prefix, query=query)} == under


def test_a_put_replaces_the_value_and_a_delete_removes_its_memory(store, served):
    store.put(DOCS, "a", {"text": "First", "old": 1})
    first = store.get(DOCS, "a")
    store.put(DOCS, "a", {"text": "Second"})
    second = store.get(DOCS, "a")

    assert (second.value, served.contents()) == ({"text": "Second"}, ["Second"])
    assert first.created_at == first.updated_at == second.created_at < second.updated_at
    store.delete(DOCS, "a")
    store.delete(DOCS, "a")
    assert (store.get(DOCS, "a"), served.memories(), store.list_namespaces()) == (None, [], [])


def test_a_search_goes_by_meaning_and_pages_through_filtered_items(store):
    texts = {"pet": "I have a golden retriever", "food": "I love sushi", "home": "I live in Oslo"}
    for stars, (key, text) in enumerate(texts.items()):
        store.put(DOCS, key, {"text": text, "stars": stars})

    ranked = store.search(DOCS, query="What dog do I own?")

    assert keys(ranked)[0] == "pet" and 1 >= ranked[0].score > ranked[1].score >= ranked[2].score >= 0
    assert keys(store.search(DOCS, query="What dog do I own?", offset=1, limit=1)) == keys(ranked)[1:2]
    assert keys(store.search((), query="Japanese food", filter={"stars": {"$gt": 0}})) == ["food", "home"]
    assert keys(store.search(DOCS, query="sushi " * 5_000, limit=1)) == ["food"]


def test_only_the_indexed_fields_are_searched(make_store, served):
    store = make_store(index={"fields": ["title"]})
    store.put(DOCS, "hidden", {"title": "Volcanoes of Iceland"}, index=False)
    store.put(DOCS, "untitled", {"body": "Volcanoes of Iceland"})
    store.put(DOCS, "title", {"title": "Baking bread", "body": "Volcanoes of Iceland"})
    store.put(DOCS, "parts", {"parts": [{"text": "Tides"}, {"text": "Volcanoes"}]}, index=["parts[*].text"])

    found = store.search(DOCS, query="volcanoes")

    assert keys(found) == ["parts", "title", "hidden", "untitled"]
    assert [item.score is None for item in found] == [False, False, True, True]
    assert served.contents() == ["docs/hidden", "docs/untitled", "Baking bread", "Tides\nVolcanoes"]


def test_an_order_filter_passes_over_what_it_cannot_compare(store):
    for key, due in {"early": "2026-01-05", "late": "2026-03-01", "none": None, "list": [1]}.items():
        store.put(DOCS, key, {"due": due})

    assert keys(store.search(DOCS, filter={"due": {"$gte": "2026-02-01"}})) == ["late"]
    with pytest.raises(ValueError, match=r"\$near"):
        store.search(("empty",), filter={"due": {"$near": 1}})


def test_more_items_than_a_page_or_a_search_holds_are_all_reached(quick):
    quick.batch([PutOp(("many", str(n % 3)), str(n), {"text": "tea", "n": n}) for n in range(1_020)])

    assert keys(quick.search((), offset=1_018)) == ["1018", "1019"]
    assert len(set(keys(quick.search((), query="tea", limit=2_000)))) == 1_020
    assert sorted(keys(quick.search((), query="tea", filter={"n": {"$gt": 1_017}}))) == ["1018", "1019"]


@pytest.mark.parametrize("users", [(), USERS])
def test_one_users_namespace_never_shows_in_anothers_or_in_their_searches(make_store, served, users):
    store = make_store(users=users)
    served.rest("POST", "memories/", {"content": "The office serves tea", "tags": ["langgraph.memories.bob"]})
    store.put(ADA, "drink", {"text": "Ada drinks tea"})
    store.put(("settings",), "drink", {"text": "Default tea"})
    store.put(BOB, "drink", {"text": "Bob drinks tea"})

    for query in (None, "Ada drinks tea"):
        assert [item.value for item in store.search(BOB, query=query)] == [{"text": "Bob drinks tea"}]
        assert {item.namespace for item in store.search(("memories",), query=query)} == {ADA, BOB}
    assert store.list_namespaces() == [ADA, BOB, ("settings",)]
    by_rest = served.rest("POST", "search/", {"query": "tea", "user_id": "bob", "threshold": 0})["results"]
    assert {hit["content"] for hit in by_rest} - {"The office serves tea"} == (
        {"Bob drinks tea"} if users else set()
    )


@pytest.mark.parametrize("name", ["user_id", "agent_id"])
def test_a_bound_key_has_a_store_of_its_own(make_store, served, name):
    stores = [make_store(served.key(**bound), users=USERS) for bound in ({}, {name: "ada"}, {name: "bob"})]
    for number, store in enumerate(stores):
        assert store.get(DOCS, "a") is None
        store.put(DOCS, "a", {"text": "tea", "number": number})

    for number, store in enumerate(stores):
        found = [store.get(DOCS, "a"), *store.search(()), *store.search((), query="tea")]
        assert [item.value["number"] for item in found] == [number] * 3
    stores[1].delete(DOCS, "a")
    assert [store.get(DOCS, "a") is None for store in stores] == [False, True, False]


def test_a_key_bound_to_a_user_is_refused_another_users_namespace(make_store, served):
    make_store(users=USERS).batch([PutOp(ADA, "a", {"text": "tea"}), PutOp(BOB, "b", {"text": "tea"})])
    ada = make_store(served.key(user_id="ada"), users=USERS)

    assert keys(ada.search(("memories",), query="tea")) == ["a"] and ada.list_namespaces() == [ADA]
    for call in (lambda: ada.get(BOB, "b"), lambda: ada.search(BOB), lambda: ada.put(BOB, "b", {})):
        with pytest.raises(StoreError, match="bound to another user_id"):
            call()


def ago(minutes):
    """The store's clock. The server's stays as it is."""
    return time_machine.travel(datetime.now(UTC) - timedelta(minutes=minutes))


def test_an_item_is_hidden_when_its_time_is_up_and_then_swept(make_store, served):
    store = make_store(ttl={"default_ttl": 10})
    with ago(12):
        for key in ("swept", "deleted"):
            store.put(("old",), key, {"text": "tea"})
        store.put(DOCS, "for ever", {"text": "tea"}, ttl=None)
        store.put(DOCS, "longer", {"text": "tea"}, ttl=60)

    assert store.get(("old",), "swept") is None and store.list_namespaces() == [DOCS]
    assert sorted(keys(store.search((), query="tea"))) == ["for ever", "longer"]
    store.delete(("old",), "deleted")
    assert (store.sweep_ttl(), served.memories("expired=true")) == (1, [])
    with ago(12):
        store.put(("old",), "swept", {})
    make_store(ttl={"sweep_interval_minutes": 5}).put(DOCS, "new", {})
    assert served.memories("expired=true") == []


@pytest.mark.parametrize(
    "read", [lambda s, **o: s.get(DOCS, "a", **o), lambda s, **o: s.search(DOCS, **o)[0]]
)
def test_a_read_renews_the_time_to_live(store, make_store, served, read):
    def minutes_left():
        return (datetime.fromisoformat(served.memories()[0]["expires_at"]) - datetime.now(UTC)).seconds / 60

    with ago(50):
        store.put(DOCS, "a", {"text": "tea"}, ttl=60)
    before = read(store, refresh_ttl=False)
    read(make_store(served.key("read")))
    assert minutes_left() < 17

    assert read(store) == read(store) == before
    assert minutes_left() > 60 and served.memories()[0]["version"] == 2


def test_a_batch_reads_first_and_stores_nothing_if_one_put_is_bad(store, served):
    puts = [PutOp(DOCS, "a", {"n": 1}), PutOp(DOCS, "a", {"n": 2})]
    for bad, error, cause in [
        (PutOp(DOCS, "b", {"text": "x" * 32_000}), ValueError, "limit is 32,000"),
        (PutOp(DOCS, "b", {"set": {1}}), TypeError, "not JSON serializable"),
        (PutOp(DOCS, "b", {}, ttl=0), ValueError, "ttl"),
        (PutOp(("a.b",), "b", {}), InvalidNamespaceError, "periods"),
        (PutOp(("a",) * 50, "b", {}), InvalidNamespaceError, "49 labels"),
    ]:
        with pytest.raises(error, match=cause):
            store.batch([*puts, bad])
    assert served.memories() == []

    assert store.batch([*puts, GetOp(DOCS, "a")]) == [None] * 3
    assert store.get(DOCS, "a").value == {"n": 2}


def test_a_failure_is_raised_with_its_cause_and_never_looks_like_an_empty_store(make_store, served):
    served.call("POST", "bases/", {"name": "Another"})
    assert make_store(served.manage_key, base=served.id).search(()) == []
    served.rest("PATCH", "", {"status": "inactive"})
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        down = MemorybaseStore(f"http://127.0.0.1:{silent.getsockname()[1]}", "mb_key")
        for store, status, cause in [
            (make_store("mb_wrong"), 401, "unknown or revoked"),
            (make_store(served.manage_key), 400, "Give base="),
            (make_store(), 409, "inactive"),
            (MemorybaseStore(f"{served.url}/elsewhere", "mb_key"), 503, "Check the address"),
            (down, 503, "memorybase serve"),
        ]:
            with store, pytest.raises(StoreError, match=cause) as raised:
                store.search((), query="tea")
            assert raised.value.status == status


@pytest.mark.parametrize(
    "options",
    [{"users": ("memories",)}, {"users": "*"}, {"index": {"dims": 3}}, {"base": "Support"}],
    ids=str,
)
def test_a_setting_that_cannot_work_is_refused_by_name(make_store, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        make_store(**options)


def test_it_waits_out_the_rate_limit(make_server):
    server = make_server(env={"MEMORYBASE_RATE_LIMIT": "4/s"}).start()
    with MemorybaseStore(server.url, Served(server, server.create_key()).key()) as store:
        for number in range(8):
            store.put(DOCS, str(number), {})

        assert len(store.search(DOCS)) == 8


def test_it_imports_neither_django_nor_mem0(served, no_tracing):
    code = (
        "import sys; from memorybase.langgraph import MemorybaseStore\n"
        "store = MemorybaseStore(*sys.argv[1:]); store.put(('a',), 'b', {'text': 'tea'})\n"
        "assert store.search(('a',), query='tea')[0].score\n"
        "assert not {'django', 'mem0', 'celery', 'onnxruntime'} & set(sys.modules)"
    )

    subprocess.run([sys.executable, "-c", code, served.url, served.key()], check=True)


def test_without_langgraph_the_error_names_the_extra():
    code = "import sys; sys.modules['langgraph'] = None; import memorybase.langgraph"

    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)

    assert "Install Memorybase with its `langgraph` extra" in result.stderr


def test_a_base_that_is_switched_off_can_be_read_and_not_changed(served, make_store):
    store = make_store()
    store.put(("notes",), "a", {"text": "Oslo"}, ttl=60)
    [memory] = served.memories()
    soon = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()
    served.rest("PATCH", f"memories/{memory['id']}/", {"expires_at": soon})
    served.rest("PATCH", "", {"status": "inactive"})

    for change in (lambda: store.put(("notes",), "a", {}), lambda: store.delete(("notes",), "a")):
        with pytest.raises(StoreError) as refused:
            change()
        assert (refused.value.status, refused.value.code) == (409, "base_inactive")
    assert store.get(("notes",), "a", refresh_ttl=True).value == {"text": "Oslo"}
    make_store(served.key("manage")).delete(("notes",), "a")
    assert served.memories() == []


def test_no_item_is_shared_or_without_a_user(served, make_store):
    store = make_store(users=USERS)
    store.put(("settings",), "a", {"text": "The heart clinic opens at nine"})
    served.rest("POST", "memories/", {"content": "The heart clinic is in Oslo", "shared": True})

    for whose in ({}, {"user_id": "ada"}):
        found = served.rest("POST", "search/", {"query": "heart clinic", **whose})["results"]
        assert [memory["content"] for memory in found] == ["The heart clinic is in Oslo"]
    assert keys(store.search((), query="heart clinic")) == ["a"]
