"""Memories that are written directly are weighed afterwards, and `outdated_by` lasts while it holds."""

import time
from importlib import import_module

import pytest
from django.apps import apps

from memorybase.capture.direct_writes import unflag_outlived, weigh_pending
from memorybase.capture.models import PendingWrite
from memorybase.jobs.models import Job
from memorybase.jobs.worker import run_job
from tests.capture.helpers import flags, open_pairs
from tests.support.agent import ok

BERLIN, LISBON, OSLO = "I live in Berlin.", "I moved to Lisbon.", "I moved to Oslo."


@pytest.fixture
def pair(api, base):
    written = api.remember_all(base, [BERLIN, LISBON], user_id="ada")
    weigh_pending()
    assert flags(base) == {BERLIN: LISBON}
    return written


def path(base, memory):
    return f"bases/{base.id}/memories/{memory['id']}/"


def bulk(api, base, action, *memories, **more):
    body = {"action": action, "ids": [memory["id"] for memory in memories], **more}
    run_job(ok(api.post(f"bases/{base.id}/memories/bulk/", body))["id"])


def test_a_worker_flags_the_older_memory_and_supersedes_nothing(api, base, worker):
    api.remember(base, "The API runs on Python 3.11.")
    api.remember(base, "The API runs on Python 3.13.")

    deadline = time.monotonic() + 120
    while PendingWrite.objects.exists() and time.monotonic() < deadline:
        time.sleep(0.05)

    assert flags(base) == open_pairs(api, base)
    assert flags(base) == {"The API runs on Python 3.11.": "The API runs on Python 3.13."}
    assert len(api.listed(base)) == 2 and not Job.objects.exists()


def test_a_backlog_is_weighed_to_its_end_and_each_user_apart(api, base):
    users = [f"user{number}" for number in range(20)]
    api.remember_all(
        base, [{"content": text, "user_id": user} for text in (BERLIN, LISBON) for user in users]
    )
    api.remember(base, BERLIN, user_id="stays")

    weigh_pending()

    later = dict(base.memories.filter(content=LISBON).values_list("user_id", "id"))
    assert dict(base.memories.exclude(outdated_by=None).values_list("user_id", "outdated_by")) == later


def test_turns_and_imports_are_not_weighed(api, base):
    api.remember(base, BERLIN)
    weigh_pending()

    api.remember(base, LISBON, type="turn")
    run_job(ok(api.upload(f"bases/{base.id}/import/", [{"content": OSLO}]))["id"])

    assert len(api.listed(base)) == 3 and not PendingWrite.objects.exists()


def test_an_edit_is_weighed_by_its_new_words(api, base):
    tea, _ = api.remember_all(base, ["I like tea.", BERLIN])
    weigh_pending()
    assert flags(base) == {}

    ok(api.patch(path(base, tea), {"content": LISBON}))
    weigh_pending()

    assert flags(base) == {BERLIN: LISBON}


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("change", ["delete", "reword", "archive", "move"])
def test_a_flag_ends_when_either_memory_changes(api, base, pair, side, change):
    if change == "reword":
        ok(api.patch(path(base, pair[side]), {"content": "I like tea."}))
    else:
        bulk(api, base, change, pair[side], **({"to": {"user_id": "bob"}} if change == "move" else {}))

    assert flags(base) == open_pairs(api, base) == {}


def test_a_pair_that_moves_together_keeps_its_flag(api, base, pair):
    bulk(api, base, "move", *pair, to={"user_id": "bob"})

    assert flags(base) == open_pairs(api, base) == {BERLIN: LISBON}


@pytest.mark.parametrize(("side", "after"), [(0, {}), (1, {BERLIN: LISBON})])
def test_a_restored_memory_counts_as_the_later_one(api, base, pair, side, after):
    bulk(api, base, "archive", pair[side])

    bulk(api, base, "restore", pair[side])

    assert flags(base) == open_pairs(api, base) == after


def test_writing_the_older_memory_again_ends_its_flag(api, base, pair):
    api.remember(base, BERLIN, user_id="ada")
    weigh_pending()

    assert BERLIN not in flags(base) and flags(base) == open_pairs(api, base)


def test_a_decision_passes_a_flag_to_the_memory_that_was_kept(api, base, pair):
    oslo = base.memories.get(id=api.remember(base, OSLO, user_id="ada")["id"])
    review = base.reviews.create(old=base.memories.get(id=pair[1]["id"]), new=oslo)

    ok(api.post(f"bases/{base.id}/review/{review.id}/", {"decision": "keep-new"}))

    assert flags(base) == open_pairs(api, base) == {BERLIN: OSLO}


def test_a_flag_ends_when_the_later_memory_expires(api, base, pair):
    ok(api.patch(path(base, pair[1]), {"expires_at": "2020-01-01T00:00:00Z"}))

    unflag_outlived()

    assert flags(base) == {}


def test_an_upgrade_flags_the_pairs_that_wait_in_review(base, pair):
    base.memories.update(outdated_by=None)

    import_module("memorybase.capture.migrations.0006_pending_writes").flag_open_reviews(apps, None)

    assert flags(base) == {BERLIN: LISBON}
