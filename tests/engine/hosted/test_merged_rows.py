"""What mem0 does to rows by itself: it merges, supersedes and synthesizes them."""

from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from memorybase.engine.hosted import sender
from memorybase.engine.hosted.models import Link
from memorybase.engine.hosted.tasks import reconcile_due
from memorybase.jobs import worker
from memorybase.memories.models import Memory
from tests.support.agent import ok
from tests.support.hosted import drain, run_job

FIRST, SECOND = "Ada pays Bob", "Bob pays Ada"


@pytest.fixture
def write_both(api, base, mem0):
    def write():
        stored = api.remember_all(base, [FIRST, SECOND], user_id="ada")
        drain()
        assert mem0.row(SECOND)["lifecycle_state"] == "merged"
        return [f"bases/{base.id}/memories/{memory['id']}/" for memory in stored]

    return write


@pytest.mark.parametrize("answer", ["itself", "canonical", "nothing"])
def test_a_merged_memory_is_found_and_goes_with_its_memory(api, base, mem0, write_both, reconcile, answer):
    mem0.answers_a_merge_with = answer
    _, second = write_both()

    assert api.found(base, "pays", user_id="ada") == [FIRST, SECOND]
    assert reconcile(base) == {}
    api.delete(second)
    drain()
    assert mem0.texts() == [FIRST]


def test_a_merged_memory_outlives_the_one_that_it_went_into(api, base, mem0, write_both):
    api.delete(write_both()[0])
    drain()

    assert api.found(base, "pays", user_id="ada") == mem0.texts() == [SECOND]


def test_merged_and_synthesized_rows_go_with_their_base(api, base, mem0, write_both):
    write_both()
    synthesize(mem0)

    api.delete(f"bases/{base.id}/")
    sender.send()

    assert mem0.texts() == []


def synthesize(mem0):
    ids = {name: mem0.row(FIRST)[name] for name in ("app_id", "user_id")}
    mem0.store("Ada pays her debts", synthesized=True, **ids)


def test_merged_and_synthesized_rows_go_with_their_user(api, base, mem0, write_both):
    write_both()
    synthesize(mem0)

    assert run_job(api, f"bases/{base.id}/erase/", {"user_id": "ada"})["state"] == "succeeded"

    assert mem0.texts() == []


def test_they_also_go_when_a_users_memories_are_cleared(base, mem0, write_both, make_agent):
    write_both()
    synthesize(mem0)

    ok(make_agent(base=str(base.id)).client.delete("/v1/memories/?user_id=ada"))
    drain()
    with time_machine.travel(timezone.now() + timedelta(minutes=2)):
        reconcile_due()
        worker.run_job(base.jobs.get(kind="reconcile").id)

    assert mem0.texts() == []


def test_a_synthesized_row_is_never_shown_and_is_removed(api, base, mem0, write_both, reconcile):
    write_both()
    synthesize(mem0)

    assert api.found(base, "pays", user_id="ada") == [FIRST, SECOND]
    assert reconcile(base) == {"removed": 1}


def test_a_mirror_that_lost_a_merged_memory_takes_it_back(api, base, write_both, reconcile):
    write_both()
    Link.objects.all().delete()
    Memory.objects.all().delete()

    assert reconcile(base) == {"added": 2}
    assert api.found(base, "pays", user_id="ada") == [FIRST, SECOND]


def test_what_mem0_supersedes_stays_as_it_is_here(api, base, mem0, reconcile):
    mem0.supersedes = lambda new, old: True
    api.remember_all(base, ["I live in Oslo", "I live in Bergen"], user_id="ada")
    drain()

    assert mem0.row("I live in Oslo")["lifecycle_state"] == "superseded"
    assert (len(api.found(base, "live", user_id="ada")), reconcile(base)) == (2, {})


def test_a_row_that_is_merged_in_a_capture_is_kept_or_deleted_like_any_other(api, base, mem0, capture):
    mem0.merges = lambda new, old: "cello" in new
    mem0.extract = lambda call: ["User works at Initech", "User plays the cello"]

    result = capture(base, "I work at Initech and play the cello", user_id="ada")
    drain()

    assert api.found(base, "cello", user_id="ada") == ["User plays the cello"]
    for memory in result["memories"]:
        assert api.delete(f"bases/{base.id}/memories/{memory['id']}/").status_code == 204
    drain()
    assert mem0.texts() == [] and ok(api.get(f"bases/{base.id}/memories/"))["results"] == []
