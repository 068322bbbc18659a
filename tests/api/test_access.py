"""Keys, and what each may reach."""

import re
from datetime import timedelta

import pytest
import time_machine
from django.test import Client
from django.utils import timezone

from memorybase.accounts.models import ApiKey
from tests.api.helpers import OPERATIONS
from tests.support.agent import Agent, ok
from tests.support.traces import finish

WITH_IDS = [(method, route) for method, route in OPERATIONS if "<" in route]
APPENDS = ("messages/", "begin/", "tool/", "finish/")
BODIES = {
    "restore/": {"version": 1},
    "review_id>/": {"decision": "keep-both"},
    "search/": {"query": "secret"},
    "key>/": {"value": 1},
}


@pytest.fixture
def ids(api, base):
    """One of each of the owner's objects, by the name that routes give its id."""
    session = f"bases/{base.id}/sessions/owners-session/"
    ok(api.post(f"{session}begin/", {"input": "The owner's secret task"}))
    ok(api.put(f"{session}storage/owners-item/", {"value": 1}))
    old, new = (base.memories.get(id=m["id"]) for m in api.remember_all(base, ["I am 30", "I am 31"]))
    question = ok(api.post(f"bases/{base.id}/questions/", {"query": "Whose?", "expected": ["Mine"]}))
    return {
        "question_id": question["id"],
        "evaluation_id": finish(api, api.post(f"bases/{base.id}/evaluate/", {}))["id"],
        "review_id": base.reviews.create(old=old, new=new).id,
        "base_id": base.id,
        "session_id": "owners-session",
        "agent_id": "owners-agent",
        "key": "owners-item",
        "memory_id": api.remember(base, "The owner's secret recipe")["id"],
        "strategy_id": base.strategies.first().id,
        "key_id": ok(api.post("keys/", {"name": "The owner's key"}))["id"],
        "job_id": ok(api.post(f"bases/{base.id}/capture/", {"messages": []}))["id"],
    }


def call(agent, method, route, ids):
    path = re.sub(r"<\w+:(\w+)>", lambda found: str(ids[found[1]]), route)
    body = next((body for end, body in BODIES.items() if route.endswith(end)), {})
    path += "?tool=search" if route.endswith("suggestion/") else ""
    return agent.request(method, path, body if method != "GET" else None)


def test_every_route_needs_a_key(ids):
    answers = {(m, route): call(Agent("mb_wrong"), m, route, ids).status_code for m, route in OPERATIONS}

    assert answers == dict.fromkeys(OPERATIONS, 401)


def test_every_route_hides_an_account_from_an_outsider(api, base, ids, outsider, make_agent):
    stranger = make_agent(account=outsider)
    before = api.export(base.id)

    answers = {(m, route): call(stranger, m, route, ids).status_code for m, route in WITH_IDS}

    assert answers == dict.fromkeys(WITH_IDS, 404)
    assert api.export(base.id) == before


def test_an_outsider_cannot_reach_a_row_through_a_base_of_their_own(ids, outsider, make_base, make_agent):
    stranger, ids = make_agent(account=outsider), {**ids, "base_id": make_base(account=outsider).id}
    # An agent's id names no row, and has a profile in every base.
    nested = [
        (method, route) for method, route in WITH_IDS if route.count("<") > 1 and "agents/" not in route
    ]
    # An append would start a session of that name in the outsider's own base.
    reading = [(method, route) for method, route in nested if not route.endswith(APPENDS) or method == "GET"]

    assert {call(stranger, method, route, ids).status_code for method, route in reading} == {404}


def test_lists_show_an_outsider_nothing_of_ours(api, base, ids, outsider, make_agent):
    stranger = make_agent(account=outsider)
    api.search(base, "recipe")

    for method, route in set(OPERATIONS) - set(WITH_IDS):
        text = call(stranger, method, route, ids).getvalue().decode(errors="replace")
        assert not [found for found in ids.values() if str(found) in text], route
    assert ok(stranger.get("recall/"))["total_retrievals"] == 0
    assert stranger.post("keys/", {"base": str(base.id)}).status_code == 404


def test_a_key_bound_to_one_base_sees_no_other(ids, make_base, make_agent):
    bound = make_agent(base=str(make_base("Sales").id))

    assert {call(bound, method, route, ids).status_code for method, route in WITH_IDS} == {404}
    assert [base["name"] for base in ok(bound.get("bases/"))["results"]] == ["Sales"]
    assert bound.post("bases/", {"name": "Another"}).status_code == 403
    assert bound.upload("bases/import/", [{"content": "Anything"}]).status_code == 403


def test_a_read_key_can_only_look(ids, make_agent):
    reader = make_agent("read")

    allowed = {(m, route) for m, route in OPERATIONS if call(reader, m, route, ids).status_code != 403}

    assert {route.split("/")[-2] for method, route in allowed if method != "GET"} == {"search", "context"}
    assert not {("GET", "keys/"), ("GET", "bases/<id:base_id>/export.json")} & allowed


def test_a_write_key_cannot_manage(ids, make_agent):
    writer = make_agent("write")
    managed = [
        (method, route)
        for method, route in OPERATIONS
        if re.search(
            "keys/|export|import|undo|rejected|misses|questions|evaluate/|diagnose|bulk|configure", route
        )
        or (method != "GET" and re.search(r"strategies/|agents/|^bases/(<[^/]+/)?$", route))
    ]

    assert len(managed) == 36
    assert {call(writer, method, route, ids).status_code for method, route in managed} == {403}


def test_a_key_is_shown_once_and_stored_only_as_a_digest(api):
    made = ok(api.post("keys/", {"name": "Laptop", "permission": "write"}))

    assert Agent(made["key"]).get("bases/").status_code == 200
    assert made["key"] not in api.get("keys/").content.decode()
    assert made["key"] not in str(list(ApiKey.objects.values()))


def test_both_header_schemes_work(api):
    assert Client().get("/api/v1/bases/", headers={"Authorization": f"Token {api.key}"}).status_code == 200
    assert Client().get("/api/v1/bases/")["WWW-Authenticate"] == "Bearer"


def test_a_revoked_key_stops_at_once(api):
    made = ok(api.post("keys/", {}))
    assert Agent(made["key"]).get("bases/").status_code == 200

    assert api.delete(f"keys/{made['id']}/").status_code == 204

    assert Agent(made["key"]).get("bases/").status_code == 401


def test_a_key_expires(make_agent):
    soon = timezone.now() + timedelta(hours=1)
    agent = make_agent(expires_at=soon.isoformat())
    assert agent.get("bases/").status_code == 200

    with time_machine.travel(soon):
        assert "expired" in agent.get("bases/").json()["detail"]


def test_a_disabled_accounts_keys_stop(api, owner):
    owner.is_active = False
    owner.save()

    assert api.get("bases/").status_code == 401


@pytest.mark.parametrize("bound", ["base", "user_id", "agent_id", "expires_at"])
def test_no_key_makes_a_wider_key(api, base, make_agent, bound):
    value = {"base": str(base.id), "expires_at": "2999-01-01T00:00:00Z"}.get(bound, "ada")
    narrow = make_agent(**{bound: value})

    assert narrow.post("keys/", {}).status_code == 403
    assert narrow.post("keys/", {bound: value}).status_code == 201


@pytest.mark.parametrize("name", ["user_id", "agent_id"])
def test_a_bound_key_has_its_own_memories_and_reads_the_shared_ones(api, base, make_agent, name):
    shared = api.remember(base, "The office serves tea", shared=True)
    theirs = api.remember(base, "Bob drinks tea", **{name: "bob"})
    ada = make_agent(**{name: "ada"})
    memories = f"bases/{base.id}/memories/"

    assert ada.remember(base, "Ada drinks tea")[name] == "ada"
    visible = {"Ada drinks tea", "The office serves tea"}
    assert set(ada.found(base, "tea", threshold=0)) == set(ada.listed(base)) == visible
    assert {memory["content"] for memory in ada.export(base.id)} == visible
    assert ada.get(f"{memories}{theirs['id']}/").status_code == 404
    assert ada.get(f"{memories}{theirs['id']}/history/").status_code == 404
    for refused in [
        ada.patch(f"{memories}{shared['id']}/", {"content": "Changed"}),
        ada.post(f"{memories}{shared['id']}/restore/", {"version": 1}),
        ada.delete(f"{memories}{shared['id']}/"),
        ada.post(memories, {"content": "Forged", name: "bob"}),
        ada.post(memories, {"memories": [{"content": "Mine"}, {"content": "Forged", name: "bob"}]}),
        ada.post(f"bases/{base.id}/search/", {"query": "tea", name: "bob"}),
        ada.post(f"bases/{base.id}/capture/", {"messages": [], name: "bob"}),
        ada.get(f"{memories}?{name}=bob"),
        ada.patch(f"bases/{base.id}/", {"status": "inactive"}),
        ada.post(f"bases/{base.id}/strategies/", {"type": "facts"}),
        ada.delete(f"bases/{base.id}/"),
    ]:
        assert refused.status_code == 403
    assert len(api.listed(base)) == 3


def test_a_key_bound_to_a_user_sees_only_that_users_jobs_and_keys(api, base, make_agent):
    ada = make_agent(user_id="ada")
    api.post(f"bases/{base.id}/capture/", {"messages": [], "user_id": "bob"})
    own = ok(ada.post(f"bases/{base.id}/capture/", {"messages": []}))

    assert [job["id"] for job in ok(ada.get("jobs/"))["results"]] == [own["id"]]
    assert [key["user_id"] for key in ok(ada.get("keys/"))["results"]] == ["ada"]
    assert ada.post(f"bases/{base.id}/search/", {"query": "tea", "all_users": True}).status_code == 403


def test_each_key_has_its_own_rate_limit(api, make_agent, settings):
    settings.RATE_LIMIT = (2, 60)
    with time_machine.travel("2030-01-01T00:00:15Z", tick=False) as clock:
        answers = [api.get("bases/") for _ in range(3)]

        assert [answer.status_code for answer in answers] == [200, 200, 429]
        assert answers[2]["Retry-After"] == "45"
        assert make_agent().get("bases/").status_code == 200
        clock.shift(45)
        assert api.get("bases/").status_code == 200


def test_a_key_with_fewer_layers_cannot_revoke_a_wider_one(api, make_agent):
    narrow = make_agent(layers=["ephemeral"])
    wide, own = (ok(api.post("keys/", body))["id"] for body in ({}, {"layers": ["ephemeral"]}))

    assert [narrow.delete(f"keys/{key}/").status_code for key in (wide, own)] == [404, 204]


def test_in_an_inactive_base_a_write_key_changes_nothing_and_a_manage_key_may_edit(
    api, base, ids, make_agent
):
    writer = make_agent("write", base=base.id)
    ok(api.patch(f"bases/{base.id}/", {"status": "inactive"}))
    before = api.export(base.id)
    changing = [(method, route) for method, route in WITH_IDS if method != "GET"]

    answers = {(m, route): call(writer, m, route, ids).status_code for m, route in changing}

    assert {operation: status for operation, status in answers.items() if status < 400} == {}
    one = f"bases/{base.id}/memories/{ids['memory_id']}/"
    for refused in [
        writer.patch(one, {"content": "Changed"}),
        writer.delete(one),
        writer.delete(f"bases/{base.id}/sessions/{ids['session_id']}/"),
        writer.client.delete("/api/agents/owners-agent/memory/ltm"),
    ]:
        assert (refused.status_code, refused.json()["code"]) == (409, "base_inactive")
    assert api.export(base.id) == before
    assert (api.patch(one, {"content": "Changed"}).status_code, api.delete(one).status_code) == (200, 204)
