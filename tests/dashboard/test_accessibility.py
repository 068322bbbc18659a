"""Every page and dialog in Chromium: axe-core, the console and the phone's width. Then the keyboard alone.

Each is seen in one of the eight looks. With EVERY_LOOK=true it is seen in all of them.
"""

import os
from itertools import product
from pathlib import Path

import pytest
from playwright.sync_api import expect

from memorybase.accounts import accounts
from memorybase.accounts.models import Account
from tests.dashboard.tour import Stop
from tests.support.browser import CHROMIUM, sign_in, watched
from tests.support.visitor import url

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
AXE = CACHE / "memorybase/axe-core/node_modules/axe-core/axe.min.js"
LOOKS = list(product(["en", "zh-hans"], ["light", "dark"], [1280, 375]))

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium must be on the PATH")

OPEN = """([path, values]) => {
    document.getElementById("dialog").replaceChildren();
    return htmx.ajax(values ? "POST" : "GET", path, { source: "#main", target: "#dialog", values });
}"""
SIDEWAYS = """() => [document.documentElement, ...document.querySelectorAll("dialog, dialog .content")]
    .filter((box) => box.scrollWidth > box.clientWidth).map((box) => `${box.tagName} scrolls sideways`)"""
FINDINGS = """async () => {
    for (const folded of document.querySelectorAll("details")) folded.open = true;
    const options = { preload: false, resultTypes: ["violations"] };
    const { violations } = await axe.run(document.querySelector("dialog[open]") ?? document, options);
    return violations.filter(({ impact }) => ["serious", "critical"].includes(impact))
        .map(({ id, nodes }) => `${id}: ${nodes[0].html.slice(0, 200)} ${nodes[0].failureSummary}`);
}"""


def visit(page, stop):
    if stop.is_dialog:
        page.evaluate(OPEN, [stop.path, stop.posted])
        page.wait_for_selector("dialog[open] .sheet")
    else:
        page.goto(stop.path)
        page.wait_for_selector("[aria-busy]", state="detached")


def tour(page, route):
    """Yields at each stop. Dialogs open over a page that is quick to load, and stays while the look does."""
    for turn, (language, theme, width) in enumerate(LOOKS):
        chosen = {"memorybase_language": language, "memorybase_theme": theme}
        page.context.add_cookies(
            [
                {"name": name, "value": value, "domain": "localhost", "path": "/"}
                for name, value in chosen.items()
            ]
        )
        page.set_viewport_size({"width": width, "height": 800})
        # A step of three, so that neighbours differ in more than their width.
        share = route if os.environ.get("EVERY_LOOK") else route[turn * 3 % len(LOOKS) :: len(LOOKS)]
        for are_dialogs in (False, True):
            due = [stop for stop in share if stop.is_dialog == are_dialogs]
            if due and are_dialogs:
                page.goto(url("keys"))
            for stop in due:
                visit(page, stop)
                yield f"{stop.name} {language} {theme} {width}"


def findings(page, route):
    found = {}
    for name in tour(page, route):
        if not page.evaluate("'axe' in window"):
            page.evaluate(AXE.read_text(encoding="utf-8"))
        faults = page.evaluate(FINDINGS)
        # Measuring is cheap, so each is also measured at the phone's width.
        size = page.viewport_size
        page.set_viewport_size(size | {"width": 375})
        found[name] = faults + page.evaluate(SIDEWAYS)
        page.set_viewport_size(size)
    return {name: faults for name, faults in found.items() if faults}


needs_axe = pytest.mark.skipif(not AXE.exists(), reason="axe-core is not installed. Run .ci/axe-core.")


@needs_axe
def test_no_page_or_dialog_has_a_serious_fault(stops, browse):
    page = browse()
    with watched(page):
        found = findings(page, [Stop("login", url("login"), False)])
        page.context.clear_cookies()
        sign_in(page)
        found |= findings(page, stops)
    found |= findings(page, [Stop("missing", "/nowhere/", False)])
    assert not found, str(found)


@needs_axe
def test_nor_has_the_set_up_page(browse):
    assert not Account.objects.exists()
    route = [
        Stop("setup", url("setup", accounts.create_setup_token()), False),
        Stop("no-account", url("login"), False),
    ]
    page = browse()
    with watched(page):
        assert findings(page, route) == {}


def tab_to(page, selector):
    page.wait_for_selector(selector, state="attached")
    for _ in range(80):
        if page.evaluate("(selector) => document.activeElement.matches(selector)", selector):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"Tab does not reach {selector}.")


def press(page, selector, key="Enter"):
    tab_to(page, selector)
    page.keyboard.press(key)


def fill_dialog(page, text):
    page.wait_for_selector("dialog[open] :focus")
    page.keyboard.type(text)
    press(page, "dialog .primary")
    page.wait_for_selector("dialog[open]", state="detached")


def test_the_keyboard_alone_makes_a_base_finds_a_memory_and_changes_the_look(owner, browse):
    page = browse()
    with watched(page):
        sign_in(page)
        press(page, ".skip")
        press(page, "#create")
        fill_dialog(page, "Support")
        expect(page.locator("#create")).to_be_focused()
        with page.expect_navigation():
            press(page, ".base-card h3 a")
        press(page, "#add-memory")
        fill_dialog(page, "Ada prefers email.")
        press(page, ".row .tick", "Space")
        press(page, "#tag-many")
        page.wait_for_selector("dialog[open] :focus")
        page.keyboard.press("Escape")
        expect(page.locator("#tag-many")).to_be_focused()
        tab_to(page, "#search-query")
        page.keyboard.type("What does Ada prefer?\n")
        expect(page.locator("#hits")).to_contain_text("Ada prefers email.", timeout=30_000)

        line = "Chart.getChart('recall-chart').getDatasetMeta(0).dataset.options.borderColor"
        light = page.evaluate(line)
        with page.expect_response(f"**{url('appearance')}"):
            press(page, "[name=theme][value=dark]")
        assert page.evaluate(line) != light
        with page.expect_navigation():
            press(page, "[name=language][value=zh-hans]")
        expect(page.locator("html")).to_have_attribute("data-theme", "dark")
        expect(page.locator("#memories time").first).to_have_text("刚刚")
        assert "年" in page.locator("#memories time").first.get_attribute("title")
