"""Who reaches which memories through mem0's routes, and when they may be changed."""

import json

import pytest

from tests.support.agent import ok
from tests.support.llm_server import facts

pytestmark = pytest.mark.usefixtures("worker")

ADA = {"user_id": "ada"}
VERA = "My name is Vera and I have a heart condition."
CARD = "4111 1111 1111 1111"


@pytest.mark.parametrize("infer", [True, False])
def test_an_add_with_no_user_reaches_no_user(api, base, wire, make_wire, infer):
    added = wire.add(VERA, agent_id="bot", user_id=None, infer=infer)
    ada, path = make_wire(**ADA), f"/v1/memories/{added['results'][0]['id']}/"

    assert "no user's search finds" in added["warnings"][-1]
    assert wire.found("heart condition", {"agent_id": "bot"})
    assert api.found(base, "heart condition", **ADA) == wire.found("heart condition", ADA) == []
    for filters in (None, {"agent_id": "bot"}, {"shared": False}, {"NOT": [ADA]}):
        assert ada.found("heart condition", filters) == ada.listed(filters) == []
    for method, route in [("GET", path), ("GET", f"{path}history/"), ("DELETE", path)]:
        assert ada.send(method, route).status_code == 404
    assert ada.send("GET", f"/v1/event/{added['event_id']}/").status_code == 404
    assert ok(ada.delete_all(agent_id="bot"))["count"] == 0


@pytest.mark.parametrize("infer", [True, False])
def test_an_add_can_share_and_a_filter_can_ask_for_what_is_shared(api, base, wire, make_wire, infer):
    office = "The office is in Oslo"
    added = wire.add(office, shared=True, infer=infer)
    wire.store("Ada lives in Oslo", **ADA)
    wire.store("Bob lives in Oslo", user_id="bob")

    assert added["results"][0]["shared"] and "warnings" not in added
    assert api.found(base, "office", user_id="eve") == [office]
    assert wire.listed({"shared": True}) == [office] and wire.listed(ADA) == ["Ada lives in Oslo"]
    assert sorted(wire.found("Oslo", {"OR": [ADA, {"shared": True}]})) == ["Ada lives in Oslo", office]
    assert sorted(make_wire(**ADA).found("Oslo", None)) == ["Ada lives in Oslo", office]
    assert wire.delete_all(filters=json.dumps({"shared": True})).status_code == 403


def test_a_users_memory_cannot_be_shared(wire, make_wire):
    assert wire.try_add("Hello", shared=True, **ADA).json()["fields"].keys() == {"shared"}
    assert make_wire(**ADA).try_add("Hello", shared=True).status_code == 403


def test_an_llm_extracting_for_a_user_sees_nobody_elses_text(wire, llm):
    for whose in ({"agent_id": "bot"}, {"agent_id": "bot", "user_id": "bob"}):
        wire.store(VERA, **whose)
    llm.script = [facts("User has a heart condition")]

    wire.add("I have a heart condition too", agent_id="bot", **ADA)

    assert llm.extractions and not any("Vera" in call.prompt for call in llm.extractions)


def test_in_a_base_that_is_switched_off_only_a_manage_key_changes_anything(api, base, wire, manager):
    memory_id = wire.store("I live in Oslo", run_id="r", **ADA)
    named = {"memory_id": memory_id}
    ok(api.patch(f"bases/{base.id}/", {"status": "inactive"}))
    changes = [
        ("PUT", f"/v1/memories/{memory_id}/", {"text": "I live in Bergen"}),
        ("PUT", "/v1/batch/", {"memories": [{**named, "text": "I live in Bodø"}]}),
        ("POST", "/v1/feedback/", {**named, "feedback": "POSITIVE"}),
        ("DELETE", "/v1/batch/", {"memories": [named]}),
        ("DELETE", "/v1/memories/?user_id=ada", None),
        ("DELETE", "/v1/memories/?run_id=r", None),
        ("DELETE", "/v2/entities/user/ada/", None),
    ]

    for change in [*changes, ("DELETE", f"/v1/memories/{memory_id}/", None)]:
        refused = wire.send(*change)
        assert (refused.status_code, refused.json()["code"]) == (409, "base_inactive"), change
    assert wire.listed(ADA) == ["I live in Oslo"]
    for change in changes:
        ok(manager.send(*change))


def test_what_a_key_may_not_read_is_in_no_count_or_list_of_entities(wire, make_wire):
    wire.store(f"My card is {CARD}", **ADA)
    limited = make_wire(max_sensitivity="internal")
    guess = json.dumps({**ADA, "text": {"contains": "4111"}})

    assert limited.get("/v1/entities/")["results"] == []
    assert ok(limited.delete_all(filters=guess))["count"] == 0


def everything_served(wire, event_id, memory_ids):
    paths = ["/v1/events/", f"/v1/event/{event_id}/", "/v1/entities/", "/v1/memories/?user_id=ada"]
    paths += [f"/v1/memories/{memory_id}/{more}" for memory_id in memory_ids for more in ("", "history/")]
    return " ".join(wire.send("GET", path).text for path in paths)


@pytest.mark.parametrize("how", ["delete", "redact", "erase", "limited key"])
def test_events_and_history_serve_no_text_that_is_gone_or_barred(api, base, wire, make_wire, how):
    added = wire.add("I live in Oslo. My email is vera.q@example.com.", **ADA)
    ids = {result["memory"]: result["id"] for result in added["results"]}
    secret = next(memory_id for text, memory_id in ids.items() if "vera.q" in text)
    ok(wire.send("PUT", f"/v1/memories/{secret}/", {"text": "Her email is vera.q@example.com."}))
    assert len(ids) == 2 and "vera.q" in everything_served(wire, added["event_id"], ids.values())

    if how == "delete":
        ok(wire.send("DELETE", f"/v1/memories/{secret}/"))
    elif how == "limited key":
        wire = make_wire(max_sensitivity="internal")
    else:
        redact = api.patch, f"bases/{base.id}/", {"sensitive_data": "redact"}
        send, *request = redact if how == "redact" else (api.post, f"bases/{base.id}/erase/", ADA)
        ok(send(*request))
        # An erasure deletes the capture's job, which has ended already.
        for job in base.jobs.exclude(kind="capture"):
            ok(api.get(f"jobs/{job.id}/?wait=30"))

    assert "vera.q" not in everything_served(wire, added["event_id"], ids.values())
