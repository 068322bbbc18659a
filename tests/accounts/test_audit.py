from datetime import timedelta

import time_machine
from django.db import OperationalError
from django.test import Client
from django.utils import timezone

from memorybase.accounts import audit
from memorybase.accounts.models import AuditEntry
from memorybase.erasure.upkeep import run_server_upkeep
from tests.support.agent import PASSWORD, Agent, ok
from tests.support.mem0_clients import Wire
from tests.support.traces import CARD, answer, fill, finish


def log(api, filters=""):
    """Oldest first."""
    return ok(api.get(f"audit/?page_size=1000&{filters}"))["results"][::-1]


def actions(api, filters=""):
    return [entry["action"] for entry in log(api, filters)]


def test_it_says_who_did_what_and_when(api, base):
    route, began = f"bases/{base.id}/", timezone.now()
    key = ok(api.post("keys/", {"name": "Support bot", "permission": "write", "base": str(base.id)}))
    bot = Agent(key["key"])
    memory = bot.remember(base, "Ada likes tea", user_id="ada")
    bot.patch(f"{route}memories/{memory['id']}/", {"importance": 1})
    api.export(base.id)
    Wire(bot).send("DELETE", f"/v1/memories/{memory['id']}/")
    api.patch(route, {"status": "inactive", "name": "Renamed"})
    api.delete(f"keys/{key['id']}/")
    api.delete(route)

    assert actions(api, f"base={base.id}") == [
        *("base.create", "key.create", "memory.create", "memory.update", "export", "memory.delete"),
        *("base.update", "key.revoke", "base.delete"),
    ]
    by_bot = log(api, f"key={key['id']}")
    assert (
        by_bot
        == log(api, f"target={memory['id']}")
        == log(api, "user_id=ada")
        == log(api, "actor=Support bot")
    )
    assert [(entry["door"], entry["address"]) for entry in by_bot[1:]] == [
        ("api", "127.0.0.1"),
        ("mem0", "127.0.0.1"),
    ]
    assert log(api, "category=setting")[-1]["detail"] == "name, status=inactive"
    assert actions(api, f"until={began:%Y-%m-%dT%H:%M:%S.%f}") == ["key.create", "base.create"]


def test_a_jobs_writes_name_the_job_that_a_key_started(api, base):
    said = [{"role": "user", "content": "I work at the harbour."}]
    job = api.post(f"bases/{base.id}/capture/", {"messages": said, "user_id": "ada"})
    finish(api, job)

    entries = log(api, f"target={job.json()['id']}")

    assert [(entry["action"], entry["door"]) for entry in entries] == [
        ("capture", "api"),
        ("memory.create", "job"),
    ]


def test_each_answer_with_encrypted_text_is_logged_and_the_log_holds_no_text(api, base):
    routes = fill(api, base, CARD, user="lovelace")

    for route in [*routes, ("GET", f"bases/{base.id}/person.json?user_id=lovelace", None)]:
        before = len(log(api, "action=sealed.read"))
        assert CARD in answer(api, *route)
        assert len(log(api, "action=sealed.read")) > before, route

    stored = str(
        list(
            AuditEntry.objects.values_list(
                *(f.name for f in AuditEntry._meta.fields if f.name != "session_id")
            )
        )
    )
    assert not any(text in stored for text in (CARD, "harbour", "billing", "lovelace"))


def test_an_answer_with_no_encrypted_text_is_no_read(api, base):
    memory = api.remember(base, CARD, user_id="bo")
    for route in fill(api, base, "quince jelly"):
        if not route[1].endswith(("memories/", "export.json")):
            answer(api, *route)
    assert log(api, "category=read") == []

    api.search(base, CARD, user_id="bo")

    assert [entry["targets"] for entry in log(api, "category=read")] == [[memory["id"]]]


def test_encrypted_text_is_not_shown_if_its_read_cannot_be_logged(api, base, monkeypatch):
    api.remember(base, CARD)

    def full(entry):
        raise OperationalError("database or disk is full")

    monkeypatch.setattr(audit, "_insert", full)

    listing, write = (
        api.get(f"bases/{base.id}/memories/"),
        api.post(f"bases/{base.id}/memories/", {"content": "New"}),
    )
    assert (listing.status_code, write.status_code) == (503, 503) and base.memories.count() == 1


def test_any_failure_to_log_a_read_is_answered_as_json_without_the_text(api, base, monkeypatch):
    api.remember(base, CARD)
    monkeypatch.setattr(audit, "_insert", lambda entry: 1 / 0)

    listing = api.get(f"bases/{base.id}/memories/")

    assert (listing.status_code, listing.json()["code"]) == (500, "internal_error")
    assert CARD not in listing.text


def test_refused_access_is_logged_but_a_flood_of_it_is_not(api, base, make_agent, outsider):
    route, stranger = f"bases/{base.id}/memories/", make_agent(account=outsider)
    make_agent("read").post(route, {"content": "No"})
    stranger.get(route)
    api.get(f"{route}{base.id}/")
    for _ in range(30):
        Agent("mb_unknown").get(route)

    forbidden, *unknown = log(api, "category=refused")

    assert forbidden["detail"] == "403 forbidden: POST /api/v1/bases/<id:base_id>/memories/"
    assert [entry["detail"][:3] for entry in unknown] == ["401"] * 20
    assert [entry["detail"][:3] for entry in log(stranger, "category=refused")] == ["404"]


def test_signing_in_is_logged_without_what_was_typed_as_an_unknown_name(api, owner):
    for username, password in [("owner", "wrong"), (PASSWORD, "x"), ("owner", PASSWORD)]:
        Client().post("/login/", {"username": username, "password": password})
    Client(enforce_csrf_checks=True).post("/login/", {"username": "owner", "password": PASSWORD})

    assert [(entry["actor"], entry["detail"].partition(":")[0]) for entry in log(api, "door=dashboard")] == [
        *(("owner", "401 sign_in_failed"), (None, "401 sign_in_failed"), ("owner", ""), (None, "403 csrf"))
    ]


def test_a_key_reads_only_the_log_that_it_manages(api, base, make_base, make_agent, outsider):
    other = make_base("Sales")

    assert {entry["base"] for entry in log(make_agent(base=str(other.id)))} == {str(other.id)}
    assert actions(make_agent(account=outsider)) == ["key.create"]
    assert [key.get("audit/").status_code for key in (make_agent("write"), make_agent(user_id="ada"))] == [
        403,
        403,
    ]


def test_it_has_its_own_retention(api, base, settings):
    settings.AUDIT_DAYS = 90
    for days, left in [(89, 2), (91, 0)]:
        with time_machine.travel(timezone.now() + timedelta(days=days)):
            run_server_upkeep(scheduled=True)
        assert len(log(api)) == left


def test_mcp_is_logged_and_redacted_as_rest_is(served):
    def call(key, tool, **arguments):
        body = {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "tools/call",
            "params": {"name": tool, "arguments": arguments},
        }
        headers = {"Authorization": f"Bearer {key}", "Accept": "application/json, text/event-stream"}
        return served.http.post(f"{served.url}/mcp", json=body, headers=headers).text

    writer, barred = served.key(), served.key("read", max_sensitivity="restricted")
    call(writer, "save_memory", content=f"The card is {CARD}")

    assert CARD in call(writer, "get_context", query="What is my card number?")
    assert not any("card is" in call(barred, tool) for tool in ("get_context", "list_memories"))
    call(barred, "save_memory", content="No")
    entries = served.call("GET", f"audit/?door=mcp&base={served.id}")["results"]
    assert [entry["action"] for entry in entries] == ["refused", "sealed.read", "memory.create"]
