import json
import random
import threading
from datetime import timedelta

import pytest
import time_machine
from django.db import connection
from django.utils import timezone

from memorybase.accounts.models import ApiKey
from memorybase.erasure.protection import user_text_models
from memorybase.erasure.upkeep import run_server_upkeep, sweep
from memorybase.jobs.worker import run_job
from memorybase.memories import changes
from memorybase.memories.models import Erasure, Memory, MemoryBase
from memorybase.privacy import vacuum
from memorybase.search import index
from memorybase.search.index import index_cache
from tests.support import hosted
from tests.support.agent import ok
from tests.support.hosted import come_back, drain, go_down
from tests.support.llm_server import facts
from tests.support.mem0_clients import Wire
from tests.support.remote import until
from tests.support.traces import answer, change_handling, fill, finish, is_stored

ON_SQLITE = connection.vendor == "sqlite"


def is_anywhere(text):
    """In the bytes, or sealed in any row."""
    return is_stored(text) or any(text in str(list(model.objects.values())) for model in user_text_models())


def erase(api, base, **whom):
    return finish(api, api.post(f"bases/{base.id}/erase/", whom))


def test_erasing_a_user_leaves_nothing_of_theirs_and_all_of_everyone_elses(api, base, make_base, make_agent):
    other = make_base("Sales", embedding="fast")
    kept = [*fill(api, base, "rhubarb", user="bo"), *fill(api, other, "rhubarb", user="bo")]
    api.remember(base, "A shared note")
    fill(api, base, "quince jelly", user="lovelace")
    Wire(make_agent(base=str(base.id))).store("More quince jelly", user_id="lovelace")
    rows = [
        {"content": text, "user_id": user, "created_at": "some day"}
        for text, user in [("quince jelly", "lovelace"), ("x", "bo")]
    ]
    rows.append({"content": "Imported quince jelly", "user_id": "lovelace"})
    job = api.upload(f"bases/{base.id}/import/", rows)
    finish(api, job)
    finish(api, api.upload(f"bases/{base.id}/import/", rows[2:], dry_run="true"))
    api.post(f"jobs/{ok(api.upload(f'bases/{base.id}/import/', rows))['id']}/cancel/")
    theirs = len(api.listed(base, "user_id=lovelace"))

    receipt = erase(api, base, user_id="lovelace")

    assert (
        not is_anywhere("quince jelly")
        and not is_anywhere("lovelace")
        and not changes.bases_with_wrong_counts()
    )
    assert receipt.pop("scrubbed") == ON_SQLITE == (receipt.pop("warnings") == [])
    assert receipt == {
        "memories": theirs,
        "versions": 1,
        "vectors": theirs + 7,
        "sessions": 1,
        "messages": 7,
        "working_memory": 7,
        "queries": 1,
        "questions": 0,
        "jobs": 2,
        "replies": 6,
        "hosted_copies": 0,
        "keys": 0,
        "uploads": 1,
        "rejected_rows": 1,
    }
    assert all("rhubarb" in answer(api, *route) for route in kept) and "A shared note" in api.listed(base)
    assert '"bo"' in answer(api, "GET", f"jobs/{job.json()['id']}/rejected/", None)
    assert "erase" in [entry["action"] for entry in ok(api.get("audit/?user_id=lovelace"))["results"]]


def test_erasing_an_agent_takes_its_part_of_every_user(api, base):
    kept = fill(api, base, "rhubarb", agent="other")
    for user in ("ada", "bo"):
        fill(api, base, "quince jelly", user=user)

    assert erase(api, base, agent_id="helper")["sessions"] == 2

    assert not is_anywhere("quince jelly") and all("rhubarb" in answer(api, *route) for route in kept)


@pytest.mark.only_on("sqlite")
def test_no_stale_copy_stays_in_a_page_that_was_split(api, base):
    """`secure_delete` and a checkpoint alone leave some, when rows have grown and moved."""
    chance = random.Random(7)
    api.remember_all(base, [{"content": f"Note {n}", "user_id": f"user{n % 2}"} for n in range(600)])
    for memory in chance.sample(list(Memory.objects.all()), 600):
        memory.content = f"{'quince' if memory.user_id == 'user0' else 'pear'} " * chance.randint(1, 60)
        memory.save()

    erase(api, base, user_id="user0")

    assert not is_stored("quince")


@pytest.mark.only_on("sqlite")
def test_a_file_too_large_to_rewrite_at_once_is_said_to_be_and_is_left_to_upkeep(api, base, monkeypatch):
    api.remember(base, "quince jelly", user_id="ada")
    for name in ("MAX_BYTES_IN_JOB", "SMALL_DATABASE_BYTES"):
        monkeypatch.setattr(vacuum, name, 0)

    receipt = erase(api, base, user_id="ada")

    assert not receipt["scrubbed"] and "Upkeep" in receipt["warnings"][0]
    run_server_upkeep(scheduled=True)
    assert list(Erasure.objects.values_list("scrubbed", flat=True)) == [True]


def test_a_capture_in_flight_cannot_bring_the_user_back(api, base, llm):
    asked, erased = threading.Event(), threading.Event()
    llm.script = [lambda call: (asked.set(), erased.wait(60), facts("Ada makes quince jelly"))[-1]]
    body = {"messages": [{"role": "user", "content": "I make quince jelly."}], "user_id": "ada"}
    running, queued = (ok(api.post(f"bases/{base.id}/capture/", body))["id"] for _ in range(2))
    worker = threading.Thread(target=lambda: (run_job(running), connection.close()))
    worker.start()
    assert asked.wait(60)

    erase(api, base, user_id="ada")
    erased.set()
    worker.join()
    run_job(queued)

    assert not is_anywhere("quince jelly")


def test_an_unfinished_job_that_names_the_user_goes_and_moves_nothing_to_them(api, base):
    def start(route, **body):
        return ok(api.post(f"bases/{base.id}/{route}/", body))["id"]

    api.remember(base, "I make rhubarb pie", user_id="guest")
    moving = start("memories/bulk", action="move", filters={"user_id": "guest"}, to={"user_id": "lovelace"})
    tagging = start("memories/bulk", action="tag", tags=["jam"], filters={"user_id": "lovelace"})
    for stopped in (tagging, start("erase", user_id="lovelace")):
        ok(api.post(f"jobs/{stopped}/cancel/"))
    others = [
        start("memories/bulk", action="tag", tags=["pie"], filters={"user_id": "guest"}),
        start("erase", user_id="bo", missing_ok=True),
    ]
    ok(api.post(f"jobs/{others[1]}/cancel/"))

    assert erase(api, base, user_id="lovelace", agent_id="helper", missing_ok=True)["jobs"] == 0
    assert erase(api, base, user_id="lovelace")["jobs"] == 3
    run_job(moving)

    assert not is_anywhere("lovelace") and api.listed(base, "user_id=guest") == ["I make rhubarb pie"]
    assert [ok(api.get(f"jobs/{job}/"))["state"] for job in others] == ["queued", "cancelled"]


def test_an_import_from_before_and_a_repeated_request_cannot_either_but_a_new_write_can(api, base):
    route, note, once = (
        f"bases/{base.id}/",
        {"content": "quince jelly", "user_id": "ada"},
        {"Idempotency-Key": "1"},
    )
    ok(api.post(f"{route}memories/", note, once))
    waiting = api.upload(f"{route}import/", [note, {"content": "rhubarb", "user_id": "bo"}])

    erase(api, base, user_id="ada")

    assert "erased" in finish(api, waiting)["warnings"][0]
    assert api.post(f"{route}memories/", note, once).status_code == 410
    assert api.listed(base) == ["rhubarb"]
    assert finish(api, api.upload(f"{route}import/", [note]))["imported"] == 1


def test_another_process_drops_the_users_index_without_being_asked_anything(api, base, monkeypatch):
    for user in ("ada", "bo"):
        api.remember(base, "quince jelly", user_id=user)
        api.search(base, "jelly", user_id=user)
    api.search(base, "jelly", all_users=True)

    def cached():
        return {
            "everyone" if part.everyone else part.user_id
            for part in list(index_cache._segments)
            if part.base_id == base.id
        }

    monkeypatch.setattr("memorybase.erasure.erase.evict_erased", lambda erasure: None)
    erase(api, base, user_id="ada")
    assert cached() == {"ada", "bo", None, "everyone"}

    with index.watch_erasures():
        until(lambda: cached() == {"bo", None})


def test_the_hosted_copies_go_too_even_those_that_were_added_there(api, mem0, make_base):
    base = make_base(engine="hosted", embedding="fast")
    api.remember_all(
        base, [{"content": "quince jelly", "user_id": "ada"}, {"content": "rhubarb", "user_id": "bo"}]
    )
    drain()
    row = mem0.row("quince jelly")
    mem0.store("More quince jelly", user_id=row["user_id"], app_id=row["app_id"])

    assert erase(api, base, user_id="ada")["hosted_copies"] == 1

    assert mem0.texts() == api.listed(base) == ["rhubarb"]


def test_in_an_outage_the_receipt_says_so_and_the_copies_go_afterwards(api, mem0, make_base):
    base = make_base(engine="hosted", embedding="fast")
    api.remember(base, "quince jelly", user_id="ada")
    drain()
    go_down(mem0)

    assert "as soon as it can be reached" in erase(api, base, user_id="ada")["warnings"][0]
    come_back(mem0)
    drain()
    hosted.run_job(api, f"bases/{base.id}/reconcile/")
    assert mem0.texts() == api.listed(base) == []


def test_deleting_a_base_is_as_thorough(api, base):
    fill(api, base, "quince jelly", user="lovelace")
    api.upload(f"bases/{base.id}/import/", [{"content": "quince jelly"}])

    assert api.delete(f"bases/{base.id}/").status_code == 204
    sweep()

    assert not is_anywhere("quince jelly") and not is_anywhere("lovelace") and not MemoryBase.objects.exists()


@pytest.mark.parametrize("path", ["/api/agents/helper/memory/ltm", "/v1/memories/?agent_id=helper"])
def test_clearing_an_agents_long_term_memory_is_as_thorough_and_leaves_its_sessions(
    api, base, make_agent, path
):
    agent, route = make_agent("write", base=str(base.id)), f"bases/{base.id}/"
    note = json.dumps({"content": "quince jelly"})
    agent.client.post(
        "/api/agents/helper/memory/ltm", note, "application/json", headers={"Idempotency-Key": "1"}
    )
    said = {"messages": [{"role": "user", "content": "I love quince jelly."}], "agent_id": "helper"}
    finish(api, api.post(f"{route}capture/", said))
    queued = ok(api.post(f"{route}capture/", said))
    api.search(base, "quince jelly", agent_id="helper")
    ok(api.post(f"{route}sessions/s/begin/", {"input": "rhubarb", "agent_id": "helper"}))

    assert agent.client.delete(path).status_code in (200, 204)
    run_job(queued["id"])
    sweep()

    assert not is_anywhere("quince jelly") and is_anywhere("rhubarb")


def test_who_may_erase_whom(api, base, make_agent, outsider):
    route, own = f"bases/{base.id}/erase/", make_agent(user_id="ada")
    api.remember_all(base, [{"content": "Tea", "user_id": user} for user in ("ada", "bo")])
    keys = [make_agent("write"), own, make_agent(layers=["persistent"]), make_agent(account=outsider)]

    assert [key.post(route, {"user_id": "bo"}).status_code for key in keys] == [403, 403, 403, 404]
    assert [api.post(route, body).status_code for body in ({}, {"user_id": ""})] == [400, 400]
    assert erase(api, base, user_id="*", missing_ok=True)["memories"] == 0
    assert erase(own, base, user_id="ada")["memories"] == 1


def test_all_of_one_persons_data_can_be_exported_and_nobody_elses(api, base):
    fill(api, base, "rhubarb", user="bo")
    api.remember(base, "Shared rhubarb")
    fill(api, base, "quince jelly")

    text = answer(api, "GET", f"bases/{base.id}/person.json?user_id=ada", None)

    assert {name for name, rows in json.loads(text).items() if "quince jelly" in str(rows)} == {
        *("memories", "versions", "sessions", "messages", "actions", "storage", "interactions", "habits"),
        *("queries", "captures"),
    }
    assert "rhubarb" not in text


def test_a_rejected_row_goes_however_it_spells_the_id(api, base):
    lines = b'{"content": "Tea"}\n{"content": "Pears"}\n{"content": "quince jelly", "user_id": "Jos\\u00e9"\n'
    assert finish(api, api.upload(f"bases/{base.id}/import/", lines, "rows.jsonl"))["rejected"] == 1

    assert erase(api, base, user_id="José")["rejected_rows"] == 1


def test_a_persons_keys_are_revoked_and_counted_and_their_id_is_listed_nowhere(api, base, make_agent):
    bound = {"base": str(base.id), "user_id": "lovelace", "name": "For lovelace"}
    theirs = [
        make_agent(**bound),
        make_agent("read", **bound, agent_id="helper"),
        make_agent(user_id="lovelace"),
    ]
    others = [make_agent(user_id="bo"), make_agent(agent_id="helper")]
    theirs[0].remember(base, "Tea")
    finish(theirs[0], theirs[0].upload(f"bases/{base.id}/import/", [{"content": "Pears"}]))

    assert erase(api, base, agent_id="helper", missing_ok=True)["keys"] == 0
    receipt = erase(api, base, user_id="lovelace")

    assert (receipt["keys"], receipt["jobs"]) == (3, 1)
    assert [key.get("bases/").status_code for key in [*theirs, *others]] == [401, 401, 401, 200, 200]
    assert not any("lovelace" in api.get(path).text for path in ("keys/", "jobs/", "audit/"))
    assert not is_anywhere("lovelace")


def test_a_key_for_all_bases_goes_with_the_persons_last_base(api, base, make_base, make_agent):
    other, key = make_base("Sales", embedding="fast"), make_agent(user_id="ada")
    for each in (base, other):
        key.remember(each, "Tea")

    first = erase(key, base, user_id="ada")
    assert first["keys"] == 0 and "was not revoked" in first["warnings"][0]
    assert erase(make_agent(base=str(other.id)), other, user_id="ada")["keys"] == 0
    assert key.get("bases/").status_code == 200

    assert erase(api, other, user_id="ada")["keys"] == 1 and key.get("bases/").status_code == 401


def test_a_key_that_erases_its_own_user_can_read_the_receipt_and_nothing_else(api, base, make_agent):
    own = make_agent(base=str(base.id), user_id="lovelace", name="For lovelace")
    own.remember(base, "Tea")

    receipt = erase(own, base, user_id="lovelace")

    assert (receipt["memories"], receipt["keys"]) == (1, 1)
    (job,) = ok(own.get("jobs/"))["results"]
    refused = [own.get("bases/"), own.post(f"bases/{base.id}/search/", {"query": "Tea"})]
    refused += [own.post(f"jobs/{job['id']}/retry/"), own.client.get("/v1/ping/")]
    assert [response.status_code for response in refused] == [401] * 4
    assert ok(api.get("keys/"))["count"] == 1 and not is_anywhere("lovelace")
    with time_machine.travel(timezone.now() + timedelta(hours=25)):
        sweep()
    assert ApiKey.objects.count() == 1 and own.get("jobs/").status_code == 401


def test_a_mistyped_id_is_no_such_user_with_the_ids_near_it(api, base):
    api.remember_all(base, [{"content": "Tea", "user_id": user} for user in ("lovelace", "babbage")])
    ok(api.post(f"bases/{base.id}/sessions/", {"id": "s", "user_id": "Lovelace2", "agent_id": "helper"}))
    route = f"bases/{base.id}/"

    for response in (
        api.post(f"{route}erase/", {"user_id": "lovelcae"}),
        api.get(f"{route}person.json?user_id=lovelcae"),
    ):
        assert (response.status_code, response.json()["code"]) == (404, "no_such_user")
        assert response.json()["detail"] == "No such user in this base. Did you mean “lovelace”, “Lovelace2”?"
    assert "“helper”" in api.post(f"{route}erase/", {"agent_id": "helpr"}).json()["detail"]
    both = api.post(f"{route}erase/", {"user_id": "Lovelace2", "agent_id": "helpr"}).json()
    assert both["code"] == "no_such_agent" and "“helper”" in both["detail"]
    assert not base.jobs.exists()


def test_erasing_twice_succeeds_and_so_does_an_unknown_id_with_missing_ok(api, base):
    api.remember(base, "Tea", user_id="ada")

    receipts = [erase(api, base, user_id="ada") for _ in range(2)]
    receipts.append(erase(api, base, user_id="never-seen", missing_ok=True))

    assert [receipt["memories"] for receipt in receipts] == [1, 0, 0]


def test_near_ids_are_only_those_that_the_key_could_list(api, base, make_agent):
    api.remember(base, "Tea", user_id="user-17", agent_id="sales")
    api.remember(base, "Tea", user_id="user-18", agent_id="helper")
    route = f"bases/{base.id}/person.json?user_id=user-19"

    assert make_agent(user_id="user-19").get(route).json()["detail"] == "No such user in this base."
    assert make_agent(agent_id="helper").get(route).json()["detail"].endswith("Did you mean “user-18”?")


@pytest.fixture
def rewrites(monkeypatch):
    """Grows by one with each real VACUUM."""
    made, rewrite = [], vacuum._rewrite
    monkeypatch.setattr(vacuum, "_rewrite", lambda: (made.append(1), rewrite())[1])
    return made


@pytest.mark.only_on("sqlite")
def test_no_request_rewrites_the_database_and_one_rewrite_serves_them_all(
    api, base, make_base, make_agent, rewrites
):
    key = make_agent("write", base=str(base.id), user_id="ada")
    for _ in range(3):
        key.remember(base, "quince jelly", agent_id="helper")
        assert key.client.delete("/api/agents/helper/memory/ltm").status_code == 204
        assert api.delete(f"bases/{make_base('Brief', embedding='fast').id}/").status_code == 204
        assert not is_stored("quince jelly")
    assert not rewrites

    sweep()
    assert len(rewrites) == 1 and not vacuum.unscrubbed_erasures().exists()
    key.remember(base, "quince jelly", agent_id="helper")
    key.client.delete("/api/agents/helper/memory/ltm")
    sweep()
    assert len(rewrites) == 1
    with time_machine.travel(timezone.now() + timedelta(minutes=15)):
        sweep()
    assert len(rewrites) == 2


@pytest.mark.only_on("sqlite")
def test_jobs_share_a_few_rewrites_an_hour_and_a_receipt_says_when_it_got_none(api, base, rewrites):
    receipts = []
    for _ in range(4):
        api.remember(base, "quince jelly", user_id="ada")
        receipts.append(erase(api, base, user_id="ada"))
    finish(api, api.post(f"bases/{base.id}/upkeep/"))
    receipts.append(change_handling(api, base, "redact"))

    assert len(rewrites) == 3 and not is_stored("quince jelly")
    assert [receipt["scrubbed"] for receipt in receipts] == [True, True, True, False, False]
    assert "within 15 minutes" in receipts[3]["warnings"][0]


@pytest.mark.only_on("sqlite")
def test_a_deleted_memory_leaves_the_log_at_the_next_sweep(api, base):
    api.delete(f"bases/{base.id}/memories/{api.remember(base, 'quince jelly')['id']}/")
    assert is_stored("quince jelly")

    sweep()

    assert not is_stored("quince jelly")


def test_a_receipt_says_so_if_their_memories_came_from_a_session_that_has_no_user(api, base):
    ok(api.post(f"bases/{base.id}/sessions/", {"id": "guest"}))
    api.remember(base, "Olek takes insulin", user_id="olek", session_id="guest")

    receipt = finish(api, api.post(f"bases/{base.id}/erase/", {"user_id": "olek"}))

    assert any("a session that has no user" in warning for warning in receipt["warnings"])


def test_an_archive_of_a_mistyped_user_is_refused_with_the_ids_like_it(api, base):
    api.remember(base, "Ada likes tea", user_id="ada")

    refused = api.get(f"bases/{base.id}/export.zip?user_id=adda")

    assert (refused.status_code, refused.json()["code"]) == (404, "no_such_user")
    assert "“ada”" in refused.json()["detail"]
    assert api.get(f"bases/{base.id}/export.zip?user_id=ada").status_code == 200
