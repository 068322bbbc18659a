"""Repeating a POST, waiting for a job, the schema and the health check."""

import re
from datetime import timedelta

import time_machine
from django.contrib.staticfiles import finders
from django.core.management import call_command
from django.utils import timezone
from jsonschema import Draft202012Validator

from memorybase.api.models import Reply
from memorybase.api.tasks import prune_replies
from tests.agent import ok
from tests.api.test_access import OPERATIONS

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
    from memorybase.engine import warm_up

    warm_up()

    assert client.get("/healthz").json() == {"status": "ok"}
