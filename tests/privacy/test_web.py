"""What a browser is told, and what `check --deploy` says."""

import pytest
from django.test import Client

from tests.support.agent import PASSWORD


def sign_in(**options):
    client = Client()
    client.get("/login/", **options)
    response = client.post("/login/", {"username": "owner", "password": PASSWORD}, **options)
    assert response.status_code == 302
    return response


@pytest.mark.parametrize("secure", [True, False])
def test_cookies_are_secure_wherever_a_browser_would_keep_them(owner, secure):
    cookies = sign_in(secure=secure).cookies

    assert {name: bool(cookie["secure"]) for name, cookie in cookies.items()} == {
        "memorybase_session": secure,
        "memorybase_csrf": secure,
    }
    assert cookies["memorybase_session"]["httponly"]


def test_pages_allow_nothing_inline_and_nothing_from_elsewhere(owner):
    policy = Client().get("/login/")["Content-Security-Policy"]

    assert {"default-src 'self'", "object-src 'none'", "frame-ancestors 'none'"} <= set(policy.split("; "))
    assert "unsafe" not in policy


def test_with_https_required_only_the_health_check_is_answered_without_it(owner, settings):
    settings.SECURE_SSL_REDIRECT = True

    assert Client().get("/login/")["Location"] == "https://testserver/login/"
    assert Client().get("/healthz").status_code == 200


@pytest.mark.parametrize(
    ("env", "said"),
    [
        (
            {"MEMORYBASE_ALLOWED_HOSTS": "memory.example.org", "MEMORYBASE_HTTPS": "true"},
            "no issues (0 silenced)",
        ),
        ({"MEMORYBASE_ALLOWED_HOSTS": "memory.example.org"}, "security.W008"),
    ],
)
def test_the_deployment_check_is_clean_with_https_and_warns_of_a_public_name_without(make_server, env, said):
    done = make_server(env=env).run("check", "--deploy")

    assert said in done.stdout + done.stderr
