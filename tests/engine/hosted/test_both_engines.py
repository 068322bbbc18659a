"""One set of promises, kept by the local engine and by the hosted one, before and after writes are sent."""

from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from memorybase.jobs import worker
from tests.support.agent import ok
from tests.support.conversations import said, texts
from tests.support.hosted import drain, go_down, run_job


@pytest.fixture(params=["local", "hosted", "hosted, unsent", "hosted, down"])
def mode(request):
    return request.param


@pytest.fixture
def new_base(mode, mem0, make_base):
    if mode == "hosted, down":
        go_down(mem0)

    def make(**fields):
        fields = {"embedding": "fast", "strategies": [{"type": "facts"}], **fields}
        return make_base(engine=mode.partition(",")[0], **fields)

    return make


@pytest.fixture
def base(new_base):
    return new_base()


@pytest.fixture
def found(api, mode):
    def search(base, query, **fields):
        if mode == "hosted":
            drain()
        return api.found(base, query, **fields)

    return search


def test_a_memory_is_found_as_it_was_written(api, base, found):
    fields = {"user_id": "ada", "tags": ["drinks"], "metadata": {"user_id": "bob"}, "session_id": "s1"}
    stored = api.remember(base, "  Ada drinks 绿茶 tea\r\n", created_at="2020-02-03T04:05:06.789Z", **fields)

    assert found(base, "tea", user_id="ada") == [stored["content"]]
    (hit,) = api.search(base, "tea", user_id="ada")
    assert (stored | {"recall_count": 1, "last_recalled_at": hit["last_recalled_at"]}).items() <= hit.items()


def test_a_search_never_crosses_into_another_base(api, base, new_base, found):
    api.remember(base, "Ada prefers email", user_id="ada")
    api.remember_all(new_base(), ["Ada prefers email", "Ada prefers phone calls"], user_id="ada")

    assert found(base, "Ada prefers", all_users=True) == ["Ada prefers email"]


@pytest.mark.parametrize(
    ("scope", "visible"),
    [
        ({}, {"shared", "nobody"}),
        ({"user_id": "ada"}, {"shared", "ada", "sales", "support"}),
        ({"user_id": "ada", "agent_id": "sales"}, {"shared", "ada", "sales"}),
        ({"user_id": "*"}, {"shared", "star"}),
        ({"user_id": "名" * 255}, {"shared", "long"}),
        ({"all_users": True}, {"shared", "ada", "sales", "support", "star", "long", "nobody"}),
    ],
)
def test_scope_decides_what_is_seen(api, base, found, scope, visible):
    scopes = {
        "shared": {"shared": True},
        "nobody": {},
        "ada": {"user_id": "ada"},
        "sales": {"user_id": "ada", "agent_id": "sales"},
        "support": {"user_id": "ada", "agent_id": "support"},
        "star": {"user_id": "*"},
        "long": {"user_id": "名" * 255},
    }
    api.remember_all(base, [{"content": f"Parcel note {name}", **ids} for name, ids in scopes.items()])

    assert {text.split()[-1] for text in found(base, "parcel note", **scope)} == visible


def test_filters_apply_before_the_cut(api, base, found):
    api.remember_all(base, [f"Parcel delivery number {number}" for number in range(40)])
    api.remember(base, "One parcel came", tags=["wanted"])

    assert found(base, "parcel delivery", limit=1, filters={"tag": "wanted"}) == ["One parcel came"]


def test_an_edit_a_restore_and_a_delete_show_in_the_next_search(api, base, found):
    one = f"bases/{base.id}/memories/{api.remember(base, 'Ada owns a bicycle')['id']}/"
    assert found(base, "Ada owns") == ["Ada owns a bicycle"]

    ok(api.patch(one, {"content": "Ada owns a parrot"}))
    assert found(base, "Ada owns") == ["Ada owns a parrot"]
    ok(api.post(f"{one}restore/", {"version": 1}))
    assert found(base, "Ada owns") == ["Ada owns a bicycle"]
    api.delete(one)
    assert found(base, "Ada owns", threshold=0) == []


def test_the_same_text_twice_is_two_memories_that_go_one_at_a_time(api, base, found):
    first, _ = api.remember_all(base, [{"content": "Parcel lost", "agent_id": name} for name in "ab"])
    assert found(base, "parcel lost") == ["Parcel lost"] * 2

    api.delete(f"bases/{base.id}/memories/{first['id']}/")

    assert (found(base, "parcel lost"), found(base, "parcel lost", agent_id="a")) == (["Parcel lost"], [])


def test_an_expired_memory_stays_out(api, base, found):
    soon = timezone.now() + timedelta(hours=1)
    api.remember(base, "Ada is on leave", expires_at=soon.isoformat())
    assert found(base, "on leave")

    with time_machine.travel(soon):
        assert api.found(base, "on leave") == []


def test_a_newer_fact_supersedes_the_older(base, found, capture):
    capture(base, said("I live in Berlin", day=1), user_id="ada")
    assert len(found(base, "Berlin Lisbon", user_id="ada")) == 1

    result = capture(base, said("I moved to Lisbon", day=2), user_id="ada")

    assert len(result["superseded"]) == 1
    assert found(base, "Berlin Lisbon", user_id="ada", threshold=0) == texts(result["memories"])


def test_a_strategys_limit_governs_its_memories(new_base, found, capture):
    base = new_base(strategies=[{"type": "facts", "config": {"max_memories": 1}}])
    capture(base, "Order 4417 arrived broken", "Order 9120 arrived late")

    assert (len(found(base, "order arrived")), len(found(base, "order arrived", limit=5))) == (1, 2)


def test_a_session_leaves_memories_for_the_next_one(api, base, found):
    first, second = (f"bases/{base.id}/sessions/{name}/" for name in ("first", "second"))
    ok(api.post(f"{first}messages/", {"user_id": "ada", "messages": [said("I work at Initech")]}))
    assert run_job(api, f"{first}end/")["state"] == "succeeded"
    assert found(base, "work Initech", user_id="ada")

    ok(api.post(f"{second}messages/", {"user_id": "ada", "messages": [said("Where do I work at?")]}))

    assert "Initech" in ok(api.post(f"{second}context/"))["messages"][0]["content"]


def test_export_and_import_give_the_same_memories(api, base, new_base, found):
    api.remember_all(base, ["Ada prefers email", "Bob prefers post"], tags=["contact"])
    exported, other = api.export(base.id), new_base()

    worker.run_job(ok(api.upload(f"bases/{other.id}/import/", exported))["id"])

    assert api.export(other.id) == exported
    assert found(other, "post")[0] == "Bob prefers post"


def test_searches_count_toward_the_recall_rate(api, base, found, mode):
    api.remember(base, "Ada is allergic to peanuts")
    found(base, "allergic to peanuts")
    found(base, "quarterly tax deadline")

    rate = ok(api.get(f"bases/{base.id}/recall/"))

    assert (rate["recall_rate"], rate["mem0_scores"]) == (50, mode != "local")


def test_a_moved_memory_is_found_only_where_it_went(api, base, new_base, found):
    other, route = new_base(name="Other"), f"bases/{base.id}/memories/bulk/"
    ids = [api.remember(base, "Likes green tea", user_id="ada", agent_id="helper")["id"]]
    assert found(base, "green tea", user_id="ada") == ["Likes green tea"]

    for to in ({"agent_id": None}, {"user_id": "bo"}):
        worker.run_job(ok(api.post(route, {"action": "move", "ids": ids, "to": to}))["id"])
        user = to.get("user_id", "ada")
        assert found(base, "green tea", user_id=user, agent_id="sales") == ["Likes green tea"]
    assert found(base, "green tea", user_id="ada") == []
    worker.run_job(ok(api.post(route, {"action": "move", "ids": ids, "to": {"base": str(other.id)}}))["id"])

    assert [found(each, "green tea", user_id="bo") for each in (base, other)] == [[], ["Likes green tea"]]
