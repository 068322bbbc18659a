"""Keys, limits, paging, and what is answered where nothing is offered."""

import random
import uuid

from django.test import Client

from tests.support.agent import ok
from tests.support.mem0_clients import Wire, texts

ADA = {"user_id": "ada"}


def routes(base, memory_id):
    """Each with the permission that it needs, and a body that it takes."""
    project = f"/api/v1/orgs/organizations/memorybase/projects/{base.id}/"
    add, named = {"messages": "Tea", "infer": False, **ADA}, {"memory_id": memory_id}
    return [
        *(("read", "GET", path, None) for path in ["/v1/ping/", "/v1/events/", "/v1/entities/", project]),
        *(("read", "GET", f"/v1/memories/{end}", None) for end in ["?user_id=ada", f"{memory_id}/history/"]),
        ("read", "GET", f"/v1/memories/{memory_id}/", None),
        *(("read", "POST", f"/v{n}/memories/search/", {"query": "tea", "filters": ADA}) for n in "123"),
        *(("read", "POST", f"/v{n}/memories/", {"filters": ADA}) for n in "23"),
        ("manage", "PATCH", project, {"custom_instructions": "Food"}),
        ("write", "POST", "/v3/memories/add/", add),
        ("write", "POST", "/v1/memories/", add),
        ("write", "POST", "/v1/feedback/", {**named, "feedback": "POSITIVE"}),
        ("write", "PUT", f"/v1/memories/{memory_id}/", {"text": "Tea"}),
        ("write", "PUT", "/v1/batch/", {"memories": [{**named, "text": "Tea"}]}),
        ("write", "DELETE", "/v1/batch/", {"memories": []}),
        ("write", "DELETE", f"/v1/memories/{memory_id}/", None),
        ("write", "DELETE", "/v1/memories/?user_id=ada", None),
        *(("write", "DELETE", f"/v{n}/entities/user/ada/", None) for n in "12"),
    ]


def test_every_route_checks_the_key_and_answers_200_with_json(wire, make_wire, api, base):
    keys = {permission: make_wire(permission) for permission in ("read", "write", "manage")}
    refused = {"read": [], "write": [keys["read"]], "manage": [keys["write"]]}
    strangers = [Wire(api), make_wire("manage", layers=["contextual"])]
    for permission, method, path, body in routes(base, wire.store("Tea", **ADA)):
        assert Client().generic(method, path).status_code == 401, path
        for other in [*refused[permission], *strangers]:
            assert other.send(method, path, body).status_code == 403, (method, path)
        response = keys[permission].send(method, path, body)
        assert response.status_code == 200 and response.json(), (method, path)


def test_no_value_in_any_field_fails_the_server(manager, base):
    odd = [None, True, -1, 10**30, 1e308, "", "*", "\0", "\ud800", "9999-12-31", "0001-01-01", "²", [], {}]
    odd += [[None], [[]], {"\ud800": 1}, {"in": [{}]}, {"AND": [None]}, {"metadata": {"a": {"lt": 10**400}}}]
    names = ["messages", "filters", "user_id", "metadata", "timestamp", "expiration_date", "categories"]
    names += ["fields", "page", "top_k", "start_date", "keywords", "memories", "memory_id", "text", "\ud800"]
    chance = random.Random(8)
    for _, method, path, body in routes(base, manager.store("Tea", metadata={"a": 1.5}, **ADA)):
        for name in names if body else ["\ud800"]:
            for value in chance.sample(odd, 3):
                assert manager.send(method, path, {**(body or {}), name: value}).status_code < 500
    for name in ["user_id", "created_at", "expiration_date", "text", "categories", "memory_ids", "metadata"]:
        for value in odd:
            for given in (value, {chance.choice(["in", "gt", "ne", "icontains"]): value}):
                assert manager.try_list({"AND": [ADA, {name: given}]}).status_code < 500


def test_a_memory_of_another_base_does_not_exist(wire, make_wire, make_base):
    memory_id = make_wire(base=make_base("Sales", embedding="fast")).store("Tea", **ADA)
    for method in ("GET", "PUT", "DELETE"):
        body = {"text": "x"} if method == "PUT" else None
        assert wire.send(method, f"/v1/memories/{memory_id}/", body).status_code == 404


def test_a_route_that_is_not_offered_says_so_in_json(wire, base):
    project = f"/api/v1/orgs/organizations/memorybase/projects/{base.id}/"
    for method, path in [
        ("POST", "/v1/exports/"),
        ("POST", "/v1/summary/"),
        ("GET", "/v2/entities/user/ada/profile/"),
        ("POST", "/v2/profiles/jobs/"),
        ("GET", f"/api/v1/webhooks/projects/{base.id}/"),
        ("POST", "/api/v1/orgs/organizations/memorybase/projects/"),
        ("GET", f"{project}members/"),
        ("DELETE", project),
        ("POST", "/api/v1/auth/email_code/"),
        ("PUT", "/v3"),
    ]:
        response = wire.send(method, path)
        assert (response.status_code, response.json()["code"]) == (404, "not_offered"), path
    assert wire.send("GET", "/v3/memories/add/").json()["code"] == "method_not_allowed"
    assert wire.send("GET", f"/v1/event/{uuid.uuid4()}/").json()["code"] == "not_found"
    assert "ALLOWED_HOSTS" in wire.client.get("/v1/ping/", headers={"Host": "other.test"}).json()["detail"]


def test_an_option_that_cannot_be_honoured_is_refused_unless_it_is_off(wire):
    for name, value in [("enable_graph", True), ("custom_categories", [{"a": "b"}]), ("colour", "red")]:
        assert list(wire.try_add("Tea", infer=False, **ADA, **{name: value}).json()["fields"]) == [name]
    for name, value in [("show_expired", True), ("filter_memories", True), ("fields", ["colour"])]:
        assert list(wire.try_search("Tea", ADA, **{name: value}).json()["fields"]) == [name]
    assert wire.listed(ADA) == []

    wire.store("Tea", enable_graph=False, immutable=False, colour=None, **ADA)
    [hit] = ok(wire.try_search("Tea", ADA, show_expired=False, fields=["memory", "score"]))["results"]
    assert set(hit) == {"id", "memory", "score"}


def test_pages_hold_every_memory_once_and_newest_first(wire):
    notes = [f"Note {n}" for n in range(120)]
    wire.add(notes, infer=False, **ADA)

    first = ok(wire.try_list(ADA))
    second = ok(wire.send("POST", first["next"], {"filters": ADA}))

    assert (first["count"], len(first["results"]), second["next"]) == (120, 100, None)
    assert texts(first) + texts(second) == notes[::-1]
    assert wire.listed(ADA, page=3) == []
    assert len(ok(wire.send("POST", "/v2/memories/", {"filters": ADA}))) == 120


def test_searches_count_toward_recall_and_an_inactive_base_refuses_agents(wire, api, base):
    wire.store("Ada drinks green tea", **ADA)
    wire.found("What does Ada drink?", ADA)
    wire.found("What does Bob drink?", {"user_id": "bob"})
    recall = ok(api.get(f"bases/{base.id}/recall/"))
    assert (recall["total_retrievals"], recall["successful_retrievals"]) == (2, 1)

    ok(api.patch(f"bases/{base.id}/", {"status": "inactive"}))
    assert wire.try_search("tea", ADA).status_code == wire.try_add("Tea", **ADA).status_code == 409
    assert wire.listed(ADA) == ["Ada drinks green tea"]


def test_the_rate_limit_is_the_keys_own_through_every_door(wire, settings):
    settings.RATE_LIMIT = (2, 10**9)
    wire.get("/v1/ping/")
    wire.get("/api/v1/bases/")
    response = wire.send("GET", "/v1/ping/")
    assert response.status_code == 429 and int(response["Retry-After"]) > 0
