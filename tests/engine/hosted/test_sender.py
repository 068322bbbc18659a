"""What reaches mem0, in what order, and how often."""

import json
import random
import time
from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from memorybase.engine.hosted import remote, sender
from memorybase.engine.hosted.models import Link, Mirror
from tests.support.agent import ok
from tests.support.hosted import answer, come_back, drain, go_down, standing
from tools.mem0_server import EMPTY, HANG, LATE, RESET, Refusal
from tools.workload import Workload


def path(base, memory):
    return f"bases/{base.id}/memories/{memory['id']}/"


def test_a_write_an_edit_and_a_delete_go_to_mem0(api, base, mem0):
    memory = api.remember(base, "Ada owns a bicycle", metadata={"ticket": 7}, created_at="2020-01-01")
    drain()
    row = mem0.row("Ada owns a bicycle")
    assert (row["metadata"]["ticket"], row["created_at"]) == (7, "2020-01-01T00:00:00+00:00")

    ok(api.patch(path(base, memory), {"content": "Ada owns a parrot"}))
    drain()
    assert list(mem0.rows) == [mem0.row("Ada owns a parrot")["id"]] == [row["id"]]

    api.delete(path(base, memory))
    drain()
    assert mem0.texts() == []


def test_the_worker_sends_a_write_by_itself(api, base, mem0, worker):
    api.remember(base, "Ada prefers email")

    for _ in range(500):
        if not standing(api, base)["waiting"]:
            break
        time.sleep(0.02)

    assert mem0.texts() == ["Ada prefers email"]


def test_every_scope_that_is_sent_names_the_base(api, base, mem0, capture, reconcile):
    api.remember(base, "A note", user_id="*", agent_id="two words", metadata={"memorybase_id": "forged"})
    capture(base, "I work at Initech", user_id="ada lovelace")
    drain()
    api.search(base, "note", all_users=True)
    api.search(base, "note", user_id="*")
    reconcile(base)

    for call in mem0.made("add"):
        assert str(base.id) in call.body["app_id"] and str(base.id) in call.body["user_id"]
        assert not {"*", " "} & set(call.body["user_id"]) and "agent_id" not in call.body
    assert all(str(base.id) in json.dumps(c.body["filters"]) for c in mem0.made("search") + mem0.made("list"))
    assert mem0.row("A note")["metadata"]["memorybase_id"] != "forged"


def test_rows_of_others_are_ignored_when_mem0_does_not_filter(api, base, make_base, mem0, reconcile):
    other = make_base(engine="hosted", embedding="fast")
    api.remember(other, "Secret of another base", user_id="ada")
    api.remember(base, "Secret of Bob", user_id="bob")
    mem0.store("Secret of another application", user_id="ada")
    drain()
    mem0.obeys_filters = False

    assert api.found(base, "secret", user_id="ada") == []
    assert (reconcile(base), api.listed(base)) == ({}, ["Secret of Bob"])
    api.delete(f"bases/{base.id}/")
    drain()
    assert sorted(row["memory"] for row in mem0.rows.values()) == [
        "Secret of another application",
        "Secret of another base",
    ]


def test_writes_in_an_outage_are_found_at_once_and_sent_in_order(api, base, mem0):
    go_down(mem0)
    notes = [api.remember(base, f"Parcel note {number}") for number in range(30)]
    api.delete(path(base, notes.pop(3)))
    sender.send()

    down = answer(api, base, "Parcel note 29")
    assert (down["degraded"], down["results"][0]["id"]) == (True, notes[-1]["id"])
    assert (standing(api, base)["waiting"], standing(api, base)["fault"]["code"]) == (30, "mem0_unreachable")

    come_back(mem0)
    drain()
    assert mem0.texts() == [note["content"] for note in notes]
    assert standing(api, base)["fault"] is None
    assert not answer(api, base, "Parcel note 29")["degraded"]


@pytest.mark.parametrize("fault", [RESET, EMPTY, Refusal(503), Refusal(429)], ids=str)
def test_an_add_whose_reply_is_lost_is_made_once(api, base, mem0, fault):
    mem0.merges_repeats, mem0.faults["add"] = False, [fault]

    api.remember(base, "Ada prefers email")
    drain()

    assert mem0.texts() == api.found(base, "email") == ["Ada prefers email"]


@pytest.mark.parametrize("then", ["nothing", "edit", "delete"])
def test_an_add_is_looked_for_after_the_outage_that_took_its_reply(api, base, mem0, then):
    mem0.merges_repeats, mem0.faults["add"] = False, [RESET]
    go_down(mem0)
    memory = api.remember(base, "Ada prefers email")
    sender.send()
    assert mem0.texts() == ["Ada prefers email"]
    if then == "edit":
        ok(api.patch(path(base, memory), {"content": "Ada prefers post"}))
    if then == "delete":
        api.delete(path(base, memory))

    come_back(mem0)
    drain()

    assert (mem0.texts(), len(mem0.made("add"))) == (api.listed(base), 1)


def test_an_edit_whose_reply_was_lost_can_be_taken_back(api, base, mem0):
    memory = api.remember(base, "Ada owns a bicycle")
    drain()
    mem0.faults["update"] = [RESET]
    go_down(mem0)
    ok(api.patch(path(base, memory), {"content": "Ada owns a parrot"}))
    sender.send()

    ok(api.post(f"{path(base, memory)}restore/", {"version": 1}))
    come_back(mem0)
    drain()

    assert mem0.texts() == ["Ada owns a bicycle"]


def test_an_add_that_arrives_after_its_memory_was_deleted_never_comes_back(
    api, base, mem0, settings, reconcile
):
    settings.MEM0_TIMEOUT, mem0.faults["add"], mem0.hang_seconds = 0.5, [LATE], 60
    memory = api.remember(base, "Ada prefers email")
    drain()
    api.delete(path(base, memory))
    drain()
    mem0.woken.set()
    while not mem0.rows:
        time.sleep(0.01)

    assert api.found(base, "email") == []
    assert Mirror.objects.get().due_at < timezone.now() + timedelta(minutes=2)
    assert (reconcile(base), mem0.texts(), api.listed(base)) == ({"removed": 1}, [], [])


def test_a_hang_is_given_up_and_tried_again(api, base, mem0, settings):
    settings.MEM0_TIMEOUT, mem0.faults["add"] = 0.5, [HANG]

    api.remember(base, "Ada prefers email")
    drain()

    assert (mem0.texts(), len(mem0.made("add"))) == (["Ada prefers email"], 2)


def test_a_rejected_write_is_not_retried_holds_up_nothing_and_is_still_found(api, base, mem0, reconcile):
    mem0.faults["add"] = [Refusal(422)]
    api.remember_all(base, ["Ada prefers email", "Bob prefers post"])
    drain()
    drain()

    assert (mem0.texts(), len(mem0.made("add"))) == (["Bob prefers post"], 2)
    assert (standing(api, base)["rejected"], api.found(base, "email")[0]) == (1, "Ada prefers email")
    reconcile(base)
    assert (len(mem0.texts()), standing(api, base)["rejected"]) == (2, 0)


def test_text_that_mem0_holds_already_is_tied_to_that_copy(api, base, mem0):
    memory = api.remember(base, "Ada prefers email")
    drain()
    Link.objects.all().delete()
    mem0.row("Ada prefers email")["metadata"] = None

    ok(api.patch(path(base, memory), {"importance": 1}))
    drain()
    api.delete(path(base, memory))
    drain()

    assert mem0.texts() == []


def test_metadata_too_large_for_mem0_stays_here(api, base, mem0):
    api.remember(base, "Ada prefers email", metadata={"page": "x" * 10_000}, agent_id="sales")
    drain()

    sent = mem0.row("Ada prefers email")["metadata"]
    assert "page" not in sent and sent["memorybase"]["agent_id"] == "sales"
    assert len(api.search(base, "email")[0]["metadata"]["page"]) == 10_000


def test_a_sender_that_died_is_taken_over_but_a_live_one_is_not(api, base, mem0):
    api.remember(base, "Ada prefers email")

    with remote.hold_lease(base.id):
        sender.send()
        assert mem0.texts() == []
        with time_machine.travel(timezone.now() + timedelta(minutes=1)):
            sender.send()
        assert mem0.texts() == ["Ada prefers email"]


def test_a_base_deleted_in_an_outage_is_deleted_there_later(api, base, make_base, mem0):
    mem0.page_size = 2
    api.remember_all(base, [f"Note {number}" for number in range(5)])
    api.remember(make_base(engine="hosted", embedding="fast"), "Stays")
    drain()
    go_down(mem0)
    assert api.delete(f"bases/{base.id}/").status_code == 204
    sender.send()

    come_back(mem0)
    sender.send()

    assert mem0.texts() == ["Stays"]
    with time_machine.travel(timezone.now() + timedelta(minutes=11)):
        sender.send()
    assert not Mirror.objects.filter(base_id=base.id).exists()


def test_mixed_writes_through_failing_calls_and_an_outage_leave_both_sides_equal(api, base, mem0):
    work, chance, mem0.merges_repeats = Workload(1), random.Random(1), False
    faults = [Refusal(503), Refusal(429), RESET, EMPTY]

    def call(*request):
        response = api.request(*request)
        return response.content and ok(response)

    for number in range(200):
        share = 1 if 80 <= number < 120 else 0.3
        mem0.fault = lambda call, share=share: chance.choice(faults) if chance.random() < share else None
        work.step(call, base.id, number)
        if chance.random() < 0.5:
            sender.send()
    drain()

    assert (
        sorted(mem0.texts()) == sorted(api.listed(base, "page_size=1000")) == sorted(work.expected.values())
    )


@pytest.mark.parametrize("status", [413, 500])
def test_one_write_that_always_fails_holds_up_neither_its_base_nor_another(
    api, base, make_base, mem0, status
):
    mem0.fault = lambda call: Refusal(status) if call.name == "add" and "Odd" in str(call.body) else None
    api.remember_all(base, ["Odd", "Next", "Last"])
    api.remember(make_base(engine="hosted", embedding="fast"), "Elsewhere")

    drain()

    assert sorted(mem0.texts()) == ["Elsewhere", "Last", "Next"]
    assert (standing(api, base)["rejected"], api.found(base, "odd")[0]) == (1, "Odd")


def test_nothing_is_set_aside_while_every_write_fails(api, base, mem0):
    mem0.faults["add"] = [Refusal(413)] * 4
    api.remember_all(base, ["First", "Next", "Last"])

    drain()

    assert (len(mem0.texts()), standing(api, base)["rejected"]) == (3, 0)


@pytest.mark.parametrize("call", ["add", "update"])
def test_a_lost_reply_brings_the_next_reconciling_forward(api, base, mem0, call):
    mem0.faults[call] = [RESET]
    memory = api.remember(base, "Ada lives in Paris")
    drain()
    ok(api.patch(path(base, memory), {"content": "Ada lives in Tokyo"}))
    drain()

    assert Mirror.objects.get().due_at < timezone.now() + timedelta(minutes=2)


def test_a_lost_add_is_found_though_mem0_refuses_to_filter_on_metadata(api, base, mem0):
    mem0.merges_repeats, mem0.faults["add"] = False, [RESET]
    mem0.fault = lambda call: Refusal(400) if "metadata" in str(call.body.get("filters")) else None

    api.remember(base, "Ada prefers email")
    drain()

    assert (mem0.texts(), standing(api, base)["rejected"]) == (["Ada prefers email"], 0)


def test_a_shared_copy_loses_the_metadata_of_a_memory_that_is_deleted(api, base, mem0):
    first = api.remember(base, "Yes", type="turn", metadata={"secret": 1})
    second = api.remember(base, "Yes", type="turn", metadata={"user_id": "bob"})
    drain()

    api.delete(path(base, first))
    drain()

    sent = mem0.row("Yes")["metadata"]
    assert (sent["memorybase_id"], {"secret", "user_id"} & set(sent)) == (second["id"], set())
