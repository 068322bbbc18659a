"""What holds for every route. The list comes from the URLconf, so a new route is tested at once."""

import json
from urllib.parse import quote

import pytest
from django.test import Client
from django.urls import reverse
from django.views.defaults import server_error

from memorybase.access.caller import Caller
from memorybase.access.models import ApiKey
from memorybase.dashboard.urls import urlpatterns
from memorybase.jobs.models import Job
from memorybase.jobs.worker import work_on
from memorybase.memories.models import Review
from memorybase.transfer.importing import PREVIEW, Options, start_import
from tests.agent import ok
from tests.dashboard.visitor import Visitor, url
from tests.privacy.traces import finish

PUBLIC = {"appearance", "login", "logout", "setup"}
PRIVATE = [route for route in urlpatterns if route.name not in PUBLIC]
MARKUP = "<img src=x onerror=owned>"


def fill_session(api, base):
    path, scope = f"bases/{base.id}/sessions/chat/", {"user_id": MARKUP, "agent_id": MARKUP}
    ok(api.put(f"bases/{base.id}/agents/{quote(MARKUP)}/", {"system_prompt": MARKUP}))
    ok(api.post(f"{path}begin/", {"input": MARKUP, **scope}))
    context = {"topic": MARKUP, "entities": [MARKUP]}
    ok(api.post(f"{path}messages/", {"messages": [{"role": "user", "name": MARKUP, "context": context}]}))
    ok(api.post(f"{path}tool/", {"tool": MARKUP, "params": {MARKUP: MARKUP}, "result": MARKUP}))
    lists = {"plan_steps": [MARKUP, MARKUP], "reasoning": [MARKUP]}
    ok(api.patch(f"{path}working/", {"variables": {MARKUP: MARKUP}, "scratchpad": MARKUP, **lists}))
    ok(api.post(f"{path}finish/", {"result": MARKUP}))


@pytest.fixture
def paths(owner, make_base, make_agent, api):
    """Every private route, aimed at rows of the owner's that have markup in every text."""
    base = make_base(MARKUP, description=MARKUP, strategies=[{"type": "custom-prompt", "prompt": MARKUP}])
    texts = dict.fromkeys(["user_id", "agent_id", "session_id", "category", "key"], MARKUP)
    memory = api.remember(base, MARKUP, tags=[MARKUP], metadata={MARKUP: MARKUP}, **texts)
    make_agent(name=MARKUP, base=base.id, user_id=MARKUP)
    api.remember(base, f"{MARKUP} again")
    said = {"role": MARKUP, "name": MARKUP, "content": MARKUP}
    source = {
        "kind": MARKUP,
        "extractor": "llm",
        "model": MARKUP,
        "strategy_type": MARKUP,
        "messages": [said],
    }
    base.memories.update(source=source)
    old, new = base.memories.order_by("row")
    review = Review.objects.create(base=base, old=old, new=new, reason=MARKUP)
    fill_session(api, base)
    job = Job.objects.create(
        account=owner,
        base=base,
        kind="capture",
        state="failed",
        error={"detail": MARKUP},
        payload={"dry_run": False},
    )
    base.sessions.update(transfer_job=job)
    ids = {"base_id": base.id, "memory_id": memory["id"], "job_id": job.id, "account_id": owner.id}
    ids["key_id"] = ApiKey.objects.get(base=base).id
    ids |= {"review_id": review.id, "session_id": "chat", "profile_id": base.agents.get().id}
    ids["retrieval_id"] = ok(api.post(f"bases/{base.id}/search/", {"query": MARKUP, "user_id": MARKUP}))[
        "retrieval_id"
    ]
    feedback = {"retrieval_id": ids["retrieval_id"], "helpful": False, "expected": [MARKUP]}
    ids["question_id"] = ok(api.post(f"bases/{base.id}/feedback/", feedback))["question"]
    ids["evaluation_id"] = finish(api, api.post(f"bases/{base.id}/evaluate/", {}))["id"]
    preview = start_import(
        Caller(owner.id), base, [json.dumps([MARKUP, 7]).encode()], Options(), kind=PREVIEW
    )
    work_on(preview.id)

    def path_of(route):
        given = ids | ({"job_id": preview.id} if route.name in ("preview", "rejected") else {})
        query = {"all": "true", "tag": MARKUP} if route.name.endswith("-many") else {}
        query |= {"limit": 1, "threshold": 0} if route.name == "apply-run" else {}
        named = {name: given[name] for name in route.pattern.converters}
        return reverse(f"dashboard:{route.name}", kwargs=named, query=query)

    return {route: path_of(route) for route in PRIVATE}


def answers(client, path, typed=MARKUP):
    responses = [
        client.get(path),
        client.post(path, {"query": typed, "user_id": typed, "decision": "keep-new"}),
    ]
    allowed = [response for response in responses if response.status_code != 405]
    assert allowed, path
    return allowed


def test_every_route_sends_the_signed_out_to_the_login_page(paths):
    for path in paths.values():
        for response in answers(Client(), path):
            assert response.url.startswith(url("login")), path


def test_an_expired_session_in_an_htmx_request_leaves_for_the_login_page(paths):
    client = Client(headers={"HX-Request": "true", "HX-Current-URL": "http://testserver/keys/"})
    for path in paths.values():
        for response in answers(client, path):
            assert (response["HX-Redirect"], response.content) == ("/login/?next=%2Fkeys%2F", b""), path


def test_no_route_lets_an_outsider_see_or_change_anything(paths, outsider, owner):
    for route, path in paths.items():
        for response in answers(Visitor(outsider), path, "eve"):
            assert b"owned" not in response.getvalue(), path
            if path.startswith("/accounts/"):
                assert response.status_code == 403, path
            elif route.pattern.converters:
                assert response.status_code == 404, path
    assert (owner.bases.get().memories.count(), owner.keys.count(), owner.jobs.get(kind="capture").state) == (
        2,
        2,
        "failed",
    )
    base = owner.bases.get()
    assert (base.sessions.get().state, base.agents.count(), base.reviews.get().decision) == (
        "active",
        1,
        None,
    )


def test_markup_is_shown_as_text_everywhere(paths, visitor):
    escaped = set()
    for route, path in paths.items():
        response = answers(visitor, path)[0] if route.name == "search" else visitor.get(path)
        assert response.status_code in (200, 405), path
        if not response.streaming:
            assert MARKUP not in response.text, path
            escaped |= {route.name} if "&lt;img src=x onerror=owned&gt;" in response.text else set()
    assert escaped >= {"home", "base", "search", "history", "edit-memory", "keys", "job", "preview"}
    assert escaped >= {"review", "captures", "trial", "sessions", "session", "prompt", "agents", "edit-agent"}
    assert escaped >= {"insight", "base-insight", "misses", "add-missing", "questions", "scopes", "compare"}


def test_markup_in_a_captures_result_is_shown_as_text(visitor, facts_base, run_capture):
    job = run_capture(facts_base, f"I work at {MARKUP} in Berlin.", f"What is {MARKUP}?")
    for route in ("job", "trial"):
        shown = visitor.read(route, job["id"])
        assert (MARKUP in shown, "onerror=owned&gt;" in shown) == (False, True)


def test_no_post_is_taken_without_a_csrf_token(paths, owner):
    client = Client(enforce_csrf_checks=True)
    client.force_login(owner)
    for path in paths.values():
        response = client.post(path)
        assert (response.status_code, "The form is out of date" in response.text) == (403, True), path


def test_error_pages_say_what_happened(client, rf, db):
    assert "Something went wrong" in server_error(rf.get("/")).text
    assert "There is no such page" in client.get("/nowhere/").text
    assert "MEMORYBASE_ALLOWED_HOSTS" in client.get("/login/", headers={"Host": "unlisted.test"}).text
