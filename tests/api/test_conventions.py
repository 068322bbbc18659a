"""Repeating a POST, waiting for a job, the schema and the health check."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import time_machine
from django.apps import apps
from django.contrib.staticfiles import finders
from django.core.management import call_command
from django.db import connection
from django.utils import timezone
from jsonschema import Draft202012Validator

from memorybase.accounts.caller import Caller
from memorybase.api import idempotency
from memorybase.api.models import Reply
from memorybase.api.tasks import prune_replies
from memorybase.memories.models import MemoryBase
from metrics.models import Retrieval
from tests.api.helpers import OPERATIONS
from tests.support.agent import Agent, ok

ONCE = {"Idempotency-Key": "request-1"}
TURN = {"content": "Yes", "type": "turn"}


def test_a_repeated_post_is_done_once_for_a_day_and_for_one_key(api, base, make_agent):
    route = f"bases/{base.id}/memories/"
    first, second = api.post(route, TURN, ONCE), api.post(route, TURN, ONCE)

    assert (second.status_code, second.json()) == (201, first.json())
    assert api.post(route, {"content": "No"}, ONCE).json()["code"] == "idempotency_key_reused"
    assert api.listed(base) == ["Yes"]
    assert make_agent().post(route, TURN, ONCE).json()["id"] != first.json()["id"]
    with time_machine.travel(timezone.now() + timedelta(hours=25)):
        assert api.post(route, TURN, ONCE).json()["id"] != first.json()["id"]
        prune_replies()
    assert Reply.objects.count() == 1


def test_a_crash_before_the_answer_is_recorded_leaves_nothing_and_blocks_nothing(api, base, monkeypatch):
    posts = {
        f"bases/{base.id}/memories/": TURN,
        f"bases/{base.id}/capture/": {"messages": []},
        f"bases/{base.id}/strategies/": {"type": "facts"},
        f"bases/{base.id}/sessions/": {},
        f"bases/{base.id}/sessions/s/begin/": {"input": "Hello"},
        f"bases/{base.id}/sessions/s/end/": {},
        "bases/": {"name": "Another"},
        "keys/": {},
    }

    def rows():
        return [model.objects.count() for model in apps.get_models()]

    for route, body in posts.items():
        before = rows()
        with monkeypatch.context() as patch:
            patch.setattr(idempotency, "_record", lambda *_: 1 / 0)
            assert api.post(route, body, {"Idempotency-Key": route}).status_code == 500

        assert rows() == before, route
        ok(api.post(route, body, {"Idempotency-Key": route}))


def test_simultaneous_repeats_are_done_once(api, base):
    def write(_):
        try:
            return ok(Agent(api.key).post(f"bases/{base.id}/memories/", TURN, ONCE))["id"]
        finally:
            connection.close()

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(write, range(8)))) == 1
    assert api.listed(base) == ["Yes"]


def test_a_repeated_search_never_brings_back_a_deleted_memory(api, base):
    memory = api.remember(base, "Ada prefers email")
    assert ok(api.post(f"bases/{base.id}/search/", {"query": "email"}, ONCE))["results"]
    api.delete(f"bases/{base.id}/memories/{memory['id']}/")

    assert ok(api.post(f"bases/{base.id}/search/", {"query": "email"}, ONCE))["results"] == []


def test_a_request_whose_base_is_deleted_meanwhile_is_a_404(api, make_base, monkeypatch):
    find = Caller.base

    def find_then_delete(caller, base_id):
        found = find(caller, base_id)
        MemoryBase.objects.filter(id=base_id).delete()
        return found

    monkeypatch.setattr(Caller, "base", find_then_delete)
    for route, body in {"capture": {"messages": []}, "memories": TURN}.items():
        assert api.post(f"bases/{make_base().id}/{route}/", body, ONCE).status_code == 404
    # A search takes no lock, so it cannot tell. It finds nothing, and leaves no log.
    assert (api.search(make_base(), "Hello"), Retrieval.objects.count()) == ([], 0)


@pytest.mark.parametrize("route", ["profiles/", "templates/"])
def test_short_lists_are_paged_like_the_others(api, route):
    first = ok(api.get(f"{route}?page_size=2"))

    assert first["results"] + ok(api.client.get(first["next"]))["results"] == ok(api.get(route))["results"]


def test_an_id_may_be_in_capitals_and_a_wrong_host_is_told_in_json(api, base):
    assert ok(api.get(f"bases/{str(base.id).upper()}/"))["id"] == str(base.id)
    assert "ALLOWED_HOSTS" in api.request("GET", "bases/", headers={"Host": "other.test"}).json()["detail"]


def test_a_post_that_failed_can_be_repeated(api, base):
    api.patch(f"bases/{base.id}/", {"status": "inactive"})
    assert api.post(f"bases/{base.id}/memories/", TURN, ONCE).status_code == 409
    api.patch(f"bases/{base.id}/", {"status": "active"})

    assert api.post(f"bases/{base.id}/memories/", TURN, ONCE).status_code == 201


def test_repeating_the_making_of_a_key_never_stores_its_secret(api):
    first, second = ok(api.post("keys/", {}, ONCE)), ok(api.post("keys/", {}, ONCE))

    assert second == {**first, "key": None}
    assert first["key"] not in str(list(Reply.objects.values()))


def test_a_repeated_upload_gives_the_same_job_as_it_is_now(api, worker):
    first = api.upload("bases/import/", [TURN], headers=ONCE)
    second = api.upload("bases/import/?wait=30", [TURN], headers=ONCE)

    assert (first.status_code, second.status_code) == (202, 200)
    assert (second.json()["id"], second.json()["state"]) == (first.json()["id"], "succeeded")
    assert ok(api.get("bases/"))["count"] == 1


def test_a_job_that_outlasts_the_wait_answers_202_and_can_be_cancelled_and_retried(api, base):
    response = api.post(f"bases/{base.id}/capture/?wait=0.05", {"messages": []})
    job = f"jobs/{response.json()['id']}/"

    assert (response.status_code, response.json()["state"]) == (202, "queued")
    assert api.post(f"{job}retry/").status_code == 409
    assert ok(api.post(f"{job}cancel/"))["state"] == "cancelled"
    assert ok(api.get("jobs/?state=cancelled"))["count"] == 1
    assert ok(api.post(f"{job}retry/"))["state"] == ok(api.get(job))["state"] == "queued"


def test_the_schema_is_valid_and_has_every_route(client, db, tmp_path):
    call_command("spectacular", "--validate", "--fail-on-warn", file=tmp_path / "schema.yaml")
    paths = client.get("/api/v1/schema/", headers={"Accept": "application/json"}).json()["paths"]

    described = {(method.upper(), path) for path, methods in paths.items() for method in methods}
    described -= {(method, "/api/agents/{agent_id}/memory/ltm") for method in ("POST", "DELETE")}
    assert described == {(m, "/api/v1/" + re.sub(r"<\w+:(\w+)>", r"{\1}", route)) for m, route in OPERATIONS}


def test_answers_follow_the_schema(api, base, client):
    schema = client.get("/api/v1/schema/", headers={"Accept": "application/json"}).json()
    for method, route, body in [
        ("post", "bases/{base_id}/memories/", {"content": "Ada prefers email"}),
        ("post", "bases/{base_id}/search/", {"query": "email", "explain": True}),
        ("post", "bases/{base_id}/capture/", {"messages": []}),
        ("post", "keys/", {}),
        *[("get", route, None) for route in ("bases/", "bases/{base_id}/memories/", "recall/", "jobs/")],
    ]:
        response = api.request(method.upper(), route.format(base_id=base.id), body)
        described = schema["paths"][f"/api/v1/{route}"][method]["responses"][str(response.status_code)]

        Draft202012Validator({**schema, **described["content"]["application/json"]["schema"]}).validate(
            ok(response)
        )


def test_the_docs_page_loads_nothing_from_elsewhere(client, db):
    page = client.get("/api/v1/docs/").content.decode()

    assets = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert len(assets) >= 4
    assert all(
        asset.startswith("/api/v1/docs/") or finders.find(asset.removeprefix("/static/")) for asset in assets
    )


def test_health_needs_no_key(client, db):
    from memorybase.engine.adapter import warm_up

    warm_up()

    assert client.get("/healthz").json() == {"status": "ok"}
