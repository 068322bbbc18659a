"""Bad input gets a 4xx that names its cause, and stores nothing."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from memorybase.core import limits
from memorybase.jobs.models import Job
from memorybase.memories.models import Memory
from tests.support.agent import ok


def nested(levels):
    return {"a": nested(levels - 1)} if levels else 1


BAD_MEMORIES = [
    *[("content", value) for value in (None, 5, ["text"], "", " \n", "a\0b", "a\ud800b", "x" * 32_001)],
    *[("importance", value) for value in ("0.5", True, 1.1, -0.1, float("nan"), float("inf"), 10**400)],
    *[("user_id", value) for value in ("", 7, "x" * 256, "a\0", "\udc00", {"in": ["bob"]})],
    *[("tags", value) for value in ("tea", ["t"] * 51)],
    *[("metadata", value) for value in ([], {"a": float("nan")}, {"a\0": 1}, {"a": ["\ud800"]}, nested(17))],
    ("metadata", {"a": "é" * 8200}),
    *[
        ("created_at", value)
        for value in (
            "yesterday",
            1700000000,
            "0001-01-01T00:00:00+09:00",
            "2024-02-30",
            "0002-01-01T00:00+09:00",
        )
    ],
    ("type", "opinion"),
    ("colour", "red"),
]


def test_a_bad_field_is_named_alone_or_in_a_batch(api, base):
    route = f"bases/{base.id}/memories/"
    for field, value in BAD_MEMORIES:
        draft = {"content": "Fine", field: value}

        alone, batched = api.post(route, draft), api.post(route, {"memories": [{"content": "Good"}, draft]})

        assert (alone.status_code, list(alone.json()["fields"])) == (400, [field]), value
        assert (batched.status_code, list(batched.json()["fields"])) == (400, [f"memories.1.{field}"]), value
    assert not Memory.objects.exists()


def test_input_right_at_the_limits_is_taken(api, base):
    memory = api.remember(base, "word " * 6400, tags=["t" * 255] * 50, metadata=nested(16), user_id="u" * 255)

    assert api.found(base, "word " * 1600, user_id="u" * 255, limit=1000) == [memory["content"]]


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("search/", {}, "query"),
        ("search/", {"query": "x" * 8001}, "query"),
        ("search/", {"query": "a", "limit": 1001}, "limit"),
        ("search/", {"query": "a", "limit": 0}, "limit"),
        ("search/", {"query": "a", "threshold": float("nan")}, "threshold"),
        ("search/", {"query": "a", "user_id": "ada", "all_users": True}, "all_users"),
        ("search/", {"query": "a", "filters": {"AND": [{"user_id": "bob"}]}}, "filters.AND"),
        ("search/", {"query": "a", "filters": {"state": "gone"}}, "filters.state.0"),
        ("search/", {"query": "a", "layers": ["contextual"]}, "session_id"),
        ("search/", [], "body"),
        ("memories/", {"memories": [{"content": "a"}] * 1001}, "memories"),
        ("memories/?colour=red", {"content": "a"}, "colour"),
        ("capture/", {"messages": "Hello"}, "messages"),
        ("capture/", {"messages": [{"role": "user", "content": "x" * 256_001}]}, "messages.0.content"),
        (
            "capture/",
            {"messages": [{"role": "user", "content": [{"type": "text", "text": "\0"}]}]},
            "messages.0.content",
        ),
        ("capture/", {"messages": [{"content": "Hello"}]}, "messages.0.role"),
        ("capture/?wait=61", {"messages": []}, "wait"),
        ("capture/?wait=nan", {"messages": []}, "wait"),
        ("strategies/", {"type": "facts", "config": {"max_memories": 0}}, "config.max_memories"),
        ("import/", {}, "file"),
    ],
)
def test_a_bad_request_names_its_field(api, base, route, body, field):
    response = api.post(f"bases/{base.id}/{route}", body)

    assert (response.status_code, list(response.json()["fields"])) == (400, [field])
    assert not Job.objects.exists() and not base.retrievals.exists()


def test_a_bad_filter_is_named(api, base):
    bad = [
        "colour=red",
        "user_id=",
        "user_id=%00",
        "tag=a&tag=b",
        "page_size=1001",
        "cursor=zzz",
        "strategy=1",
    ]
    for query in [*bad, "since=soon", "min_importance=nan", "state=gone"]:
        response = api.get(f"bases/{base.id}/memories/?{query}")

        assert (response.status_code, list(response.json()["fields"])) == (400, [query.split("=")[0]])


def test_a_nul_in_a_path_is_refused_at_every_door(make_agent, owner, base):
    client, root = make_agent(base=str(base.id)).client, f"/api/v1/bases/{base.id}"
    ok(client.post(f"{root}/sessions/", {"id": "s"}, "application/json"))
    paths = [
        f"{root}/sessions/a%00b/",
        f"{root}/sessions/a%00b/messages/",
        f"{root}/sessions/s/storage/a%00b/",
        f"{root}/agents/a%00b/",
        "/api/agents/a%00b/memory/ltm",
        "/v2/entities/user/a%00b/",
    ]

    for path in paths:
        for method in ("GET", "POST", "PUT", "DELETE"):
            response = client.generic(method, path)
            assert response.status_code == 400, (method, path)
            assert "NUL" in response.json()["detail"]

    client.force_login(owner, "django.contrib.auth.backends.ModelBackend")
    page = client.get(f"/bases/{base.id}/sessions/a%00b/")
    assert (page.status_code, page["Content-Type"]) == (400, "text/html; charset=utf-8")


def test_a_body_that_is_not_json_is_refused(api, base):
    for body in [b'{"content": "cut', b'{"content": "\xff"}', b"[" * 100_000, b"1" * 5000]:
        response = api.post(f"bases/{base.id}/memories/", body)

        assert (response.status_code, response.json()["code"]) == (400, "invalid_json")


def test_a_body_past_the_limit_is_refused(api, base):
    response = api.post(f"bases/{base.id}/memories/", b" " * (limits.BODY_BYTES + 1))

    assert response.status_code == 413
    assert "16 MiB" in response.json()["detail"]


def test_a_wrong_route_or_method_is_answered_in_json(api, base):
    assert api.get("nothing/").json()["code"] == api.get("bases/not-an-id/").json()["code"] == "not_found"
    assert "slash" in api.post(f"bases/{base.id}/search", {"query": "a"}).json()["detail"]
    assert api.request("PUT", "bases/").json()["code"] == "method_not_allowed"


ANY_TEXT = st.text(st.characters() | st.sampled_from("\0\ud800\udfff"), max_size=8)
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | ANY_TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(ANY_TEXT, inner, max_size=3),
    max_leaves=6,
)
VALID = {
    "memories/": {"content": "Fine"},
    "search/": {"query": "Fine"},
    "capture/": {"messages": []},
    "strategies/": {"type": "facts"},
}
NAMES = (
    "content query messages memories metadata filters tags type user_id key config prompt expires_at limit"
)


@settings(max_examples=300, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(list(VALID)), st.sampled_from(NAMES.split()) | ANY_TEXT, ANY_JSON)
def test_no_json_makes_the_server_fail(api, base, route, name, value):
    response = api.post(f"bases/{base.id}/{route}", {**VALID[route], name: value})

    assert response.status_code in (200, 201, 202, 400)
    json.loads(response.content, parse_constant=pytest.fail)
    ok(api.get(f"bases/{base.id}/memories/"))
