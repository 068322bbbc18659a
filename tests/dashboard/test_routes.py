"""What holds for every route. The list comes from the URLconf, so a new route is tested at once."""

from django.test import Client
from django.views.defaults import server_error

from tests.dashboard.helpers import MARKUP
from tests.support.visitor import Visitor, url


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
