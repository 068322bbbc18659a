"""Updates, batches, feedback and every way to delete."""

import uuid

import pytest

from tests.support.agent import ok

ADA, ANYONE = {"user_id": "ada"}, {"OR": [{"user_id": "*"}, {"agent_id": "*"}]}
ALL = ["Ada likes tea", "Bob likes coffee", "The shop opens at nine"]


@pytest.fixture
def ids(wire):
    owners = [
        {**ADA, "run_id": "r", "metadata": {"a": 1, "b": 2}},
        {"user_id": "bob"},
        {"agent_id": "bot", "shared": True},
    ]
    return [wire.store(text, **owner) for text, owner in zip(ALL, owners, strict=True)]


def test_an_update_merges_metadata_keeps_the_owner_and_makes_history(wire, ids):
    path = f"/v1/memories/{ids[0]}/"
    change = {"text": "Ada likes cocoa", "metadata": {"user_id": "bob", "b": None}, "timestamp": 0}
    memory = ok(wire.send("PUT", path, {**change, "expiration_date": "2999-01-01"}))

    assert (memory["user_id"], memory["metadata"]) == ("ada", {"a": 1, "user_id": "bob"})
    assert (memory["created_at"], memory["expiration_date"]) == ("1970-01-01T00:00:00Z", "2999-01-01")
    assert wire.found("cocoa", ADA) == ["Ada likes cocoa"]
    assert ok(wire.send("PUT", path, {"expiration_date": None}))["expiration_date"] is None
    assert [(h["event"], h["old_memory"], h["new_memory"]) for h in wire.get(f"{path}history/")][:2] == [
        ("ADD", None, "Ada likes tea"),
        ("UPDATE", "Ada likes tea", "Ada likes cocoa"),
    ]
    for refused in ({}, {"text": ""}, {"user_id": "bob", "text": "x"}):
        assert wire.send("PUT", path, refused).status_code == 400


def test_a_batch_changes_all_or_none(wire, ids):
    def batch(method, *items):
        return wire.send(method, "/v1/batch/", {"memories": items})

    first, missing = {"memory_id": ids[1]}, {"memory_id": str(uuid.uuid4())}
    ok(batch("PUT", {"memory_id": ids[0], "metadata": {"long": "x" * 9_000}}))
    too_much = {"memory_id": ids[0], "metadata": {"longer": "x" * 9_000}}

    assert batch("PUT", {**first, "text": "New"}, too_much).status_code == 400
    assert "memories.1" in batch("PUT", {**first, "text": "New"}, {**missing, "text": "New"}).json()["detail"]
    assert batch("DELETE", first, missing).status_code == 404
    assert batch("DELETE", first, {"memory_id": ""}).status_code == 400
    assert batch("DELETE", *[first] * 1_001).status_code == 400
    assert wire.listed(ANYONE) == ALL


def test_a_memory_keeps_its_latest_feedback(wire, ids):
    def give(**fields):
        return wire.send("POST", "/v1/feedback/", {"memory_id": ids[0], **fields})

    ok(give(feedback="POSITIVE"))
    ok(give(feedback="NEGATIVE", feedback_reason="Out of date"))
    assert give(feedback="MEH").status_code == 400
    memory = wire.get(f"/v1/memories/{ids[0]}/")
    assert (memory["feedback"], memory["feedback_reason"]) == ("NEGATIVE", "Out of date")
    assert ok(give(feedback=None))["feedback"] is None
    ok(wire.send("DELETE", f"/v1/memories/{ids[0]}/"))


@pytest.mark.parametrize("path", ["/v1/memories/?user_id=ada", "/v2/entities/user/ada/"])
def test_clearing_a_user_takes_all_of_theirs_and_nothing_else(wire, ids, base, path, monkeypatch):
    monkeypatch.setattr("memorybase.memories.edit._DELETE_BATCH", 100)
    wire.add([f"Note {n}" for n in range(150)], infer=False, **ADA)
    wire.store("Expired", expiration_date="2020-01-01", **ADA)

    reply = ok(wire.send("DELETE", path))

    assert (reply["count"], wire.get(f"/v1/event/{reply['event_id']}/")["status"]) == (152, "SUCCEEDED")
    assert sorted(memory.content for memory in base.memories.all()) == ALL[1:]
    assert wire.found("Note", ADA, threshold=0) == []


def test_an_empty_missing_or_unreadable_id_deletes_nothing(manager, make_wire, ids):
    for path in [
        "/v1/memories/",
        "/v1/memories",
        "/v1/memories/?source=CLI&org_id=a&project_id=b",
        "/v1/memories/?user_id=",
        "/v1/memories/?user_id=%20",
        "/v1/memories/?user_id=&run_id=r",
        "/v1/memories/?user_id=ada&user_id=bob",
        "/v1/memories/?user_id=ada&topic=tea",
        "/v1/memories/?metadata={'a': 1}",
        "/v1/memories/?filters={}",
        "/v1/memories/?filters={'user_id': None}",
        "/v1/memories/?filters={'user_id': ''}",
        "/v1/memories/?filters={'user_id': {1, 2}}",
        "/v1/memories/?filters={'NOT': {'user_id': 'eve'}}",
        "/v1/memories/?filters=[object Object]",
        "/v1/memories/?user_id=ada&metadata=[object Object]",
        "/v1/memories//",
        "/v1/memories//?user_id=ada",
        "/v1/memories/undefined/",
        "/v1/entities/",
        "/v2/entities/user/",
        "/v2/entities/user//",
        "/v2/entities///",
    ]:
        for wire in (manager, make_wire(**ADA)):
            assert wire.send("DELETE", path).status_code in (400, 404, 405), path
    assert ok(manager.send("DELETE", "/v2/entities/user/*/"))["count"] == 0
    assert manager.listed(ANYONE) == ALL


def test_delete_all_reads_a_filter_as_python_writes_it(wire, ids):
    wire.store("Ada likes jazz", metadata={"old": True}, **ADA)
    assert ok(wire.delete_all(metadata={"old": True}, **ADA))["count"] == 1
    assert ok(wire.delete_all(filters={"OR": [{"user_id": "bob"}, {"agent_id": "bot"}]}))["count"] == 2
    assert wire.listed(ANYONE) == ["Ada likes tea"]


def test_only_a_key_that_manages_deletes_for_everyone(wire, manager, api, base, ids):
    api.remember(base, "Nobody's")
    stars = dict.fromkeys(["user_id", "agent_id", "app_id", "run_id"], "*")
    for query in ({"user_id": "*"}, stars, {"filters": {"OR": [ADA, {"keywords": "e"}]}}):
        assert wire.delete_all(**query).status_code == 403

    assert ok(manager.delete_all(user_id="*"))["count"] == 2
    assert ok(manager.delete_all(**stars))["count"] == 2


def test_a_bound_key_changes_only_its_own(wire, make_wire, ids):
    ada = make_wire(**ADA)
    for memory_id, status in [(ids[1], 404), (ids[2], 403)]:
        assert ada.send("PUT", f"/v1/memories/{memory_id}/", {"text": "x"}).status_code == status
        assert ada.send("DELETE", f"/v1/memories/{memory_id}/").status_code == status
        assert (
            ada.send("DELETE", "/v1/batch/", {"memories": [{"memory_id": memory_id}]}).status_code == status
        )
    assert ada.delete_all(user_id="bob").status_code == 403
    assert ada.send("DELETE", "/v2/entities/user/bob/").status_code == 403
    assert [entity["name"] for entity in ada.get("/v1/entities/")["results"][1:]] == ["ada", "r"]

    ok(ada.send("DELETE", "/v2/entities/agent/bot/"))
    ok(ada.delete_all(user_id="*"))
    assert wire.listed(ANYONE) == ALL[1:]


def test_entities_are_counted_and_paged(manager, ids):
    first = manager.get("/v1/entities/", page_size=3)
    second = ok(manager.client.get(first["next"]))

    named = [(each["type"], each["name"]) for each in first["results"][1:] + second["results"]]
    assert named == [("user", "ada"), ("user", "bob"), ("agent", "bot"), ("run", "r")]
    assert (first["count"], first["total_users"], first["total_apps"], second["next"]) == (4, 2, 0, None)
