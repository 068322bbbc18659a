"""On a hosted base too, a memory with no user reaches a user only if it is shared."""

from importlib import import_module

import pytest
from django.apps import apps

from memorybase.engine.hosted.models import Link
from memorybase.memories.models import Memory
from tests.support.agent import ok
from tests.support.hosted import drain


def owners(mem0):
    return {row["memory"]: row["user_id"].removeprefix(f"{row['app_id']}-") for row in mem0.rows.values()}


def test_unshared_memories_neither_show_in_a_users_search_nor_crowd_it(api, base, mem0):
    api.remember_all(base, [f"Green tea {number}" for number in range(35)])
    api.remember(base, "Tea is at four", shared=True)
    api.remember(base, "Ada drinks tea", user_id="ada")
    drain()

    assert api.found(base, "green tea", user_id="ada", threshold=0.1) == ["Tea is at four", "Ada drinks tea"]
    assert len(mem0.made("search")) == 1
    assert len(api.found(base, "tea", limit=100)) == 36


def test_sharing_a_memory_and_taking_that_back_move_its_copy(api, base, mem0, reconcile):
    path = f"bases/{base.id}/memories/{api.remember(base, 'Tea is at four')['id']}/"
    drain()

    for shared, owner in [(True, "shared"), (False, "no-user")]:
        ok(api.patch(path, {"shared": shared}))
        assert bool(api.found(base, "tea", user_id="ada")) == shared
        drain()
        assert bool(api.found(base, "tea", user_id="ada")) == shared and api.found(base, "tea")
        assert (list(owners(mem0).values()), len(mem0.rows), reconcile(base)) == ([owner], 1, {})


def test_an_upgrade_moves_the_copies_of_what_stopped_being_shared(api, base, mem0):
    api.remember(base, "Vera has a heart condition", shared=True)
    drain()
    Memory.objects.update(shared=False)
    Link.objects.update(shared=False)

    import_module("memorybase.engine.hosted.migrations.0002_unshared_copies").queue_unshared(apps, None)
    drain()

    assert owners(mem0) == {"Vera has a heart condition": "no-user"}
    assert (len(api.found(base, "heart")), api.found(base, "heart", user_id="ada")) == (1, [])


def test_a_copy_that_is_taken_back_is_shared_only_if_it_says_so(api, base, mem0, reconcile):
    api.remember_all(base, ["Tea is at four", "Vera takes tea for her heart"], shared=True)
    api.remember(base, "Somebody spilled tea")
    drain()
    del mem0.row("Vera takes tea for her heart")["metadata"]["memorybase"]["shared"]
    Link.objects.all().delete()
    Memory.objects.all().delete()

    assert reconcile(base) == {"added": 3}
    assert (api.found(base, "tea", user_id="ada"), len(api.found(base, "tea"))) == (["Tea is at four"], 3)


@pytest.mark.parametrize("whose", [{"user_id": "ada"}, {"shared": True}])
def test_mem0_extracts_under_an_owner_who_has_nobody_elses_text(api, base, mem0, capture, whose):
    for others in ({}, {"user_id": "bob"}):
        capture(base, "I have a heart condition", **others)
    drain()
    taken = {call.body["user_id"] for call in mem0.made("add")}

    (memory,) = capture(base, "I work at Initech", **whose)["memories"]

    assert mem0.made("add")[-1].body["user_id"] not in taken and memory["shared"] == ("shared" in whose)
    drain()
    assert api.found(base, "I", user_id="ada") == ["I work at Initech"]
