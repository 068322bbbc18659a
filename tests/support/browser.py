"""What the tests in Chromium share."""

import shutil
from contextlib import contextmanager

from tests.support.agent import PASSWORD
from tests.support.visitor import url

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


def sign_in(page):
    page.goto(url("login"))
    page.wait_for_selector("input:focus")
    page.keyboard.type("owner")
    page.keyboard.press("Tab")
    page.keyboard.type(f"{PASSWORD}\n")
    page.wait_for_selector(".sidebar")
    page.wait_for_load_state()


@contextmanager
def watched(page):
    """Fails afterwards if the console had an error."""
    errors = []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    yield
    # htmx logs both for a refresh that a newer one, or the next page, cut short. A real failure logs more.
    assert [error for error in errors if not error.startswith(("htmx:sendAbort", "htmx:afterRequest"))] == []


def press(scope, name):
    button = scope.get_by_role("button", name=name, exact=True)
    button.wait_for()
    # A button of a page that has just arrived does nothing until the page's scripts have run.
    button.page.wait_for_load_state()
    button.click()


def set_up(page, link):
    page.goto(link)
    for name, value in {"username": "ada", "password": PASSWORD, "repeated": PASSWORD}.items():
        page.fill(f"[name={name}]", value)
    press(page, "Create account")
