"""The whole path, in Chromium, against the real server."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.browser import CHROMIUM, press, set_up, watched

SAMPLE = "Ada prefers email to phone calls."
MARKUP = "<img src=x onerror=alert(1)> 你好"

pytestmark = pytest.mark.skipif(
    not (CHROMIUM and shutil.which("curl")), reason="It needs Chromium and curl on the PATH"
)


@pytest.fixture
def page(server):
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(timezone_id="Asia/Shanghai")
        with watched(page):
            yield page


def run_snippets(scope, example="memories", expected=SAMPLE, **env):
    """Pastes each into its interpreter, as an agent's author would."""
    for language, interpreter in {"curl": ["sh"], "Python": [sys.executable, "-S"]}.items():
        code = scope.locator(f"[data-example={example}] [data-language={language}]").text_content()
        ran = subprocess.run(interpreter, input=code, env=os.environ | env, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        assert expected in ran.stdout


def create_a_base(page):
    press(page, "Create your first base")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Name").fill("Support")
    press(dialog, "Add strategy")
    prompt = dialog.get_by_role("textbox", name="Prompt")
    expect(prompt).to_be_visible()
    press(dialog, "Create base")
    expect(prompt).to_have_attribute("aria-invalid", "true")
    expect(prompt).to_be_focused()
    prompt.fill("Deliveries")
    dialog.get_by_label("Remove strategy").first.click()
    press(dialog, "Create base")
    page.get_by_role("link", name="Support").click()
    expect(page.locator("#strategies li")).to_contain_text(
        ["User preferences", "Summarization", "Deliveries"]
    )


def connect_an_agent(page):
    press(page, "Make a key")
    dialog = page.get_by_role("dialog")
    press(dialog, "Make key")
    secret = dialog.locator("#secret").text_content()
    run_snippets(dialog)
    press(dialog, "Done")
    expect(page.locator("#keys")).to_contain_text(secret[:9])
    assert secret not in page.content()
    run_snippets(page.locator("#connect"), MEMORYBASE_KEY=secret)
    expect(page.locator("#recall")).to_contain_text("4 of 4 searches")
    points = page.evaluate("Chart.getChart('recall-chart').data.datasets[0].data")
    assert (points[:9], set(points) - {None}) == ([None] * 9, {100})


def connect_a_reader_of_one_user(page):
    press(page, "Make a key")
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("radio", name="Read").check()
    dialog.get_by_label("User").fill("ada")
    press(dialog, "Make key")
    run_snippets(dialog)
    press(dialog, "Done")
    expect(page.locator("#keys li")).to_have_count(2)


def edit_and_restore(page):
    dialog, memories = page.get_by_role("dialog"), page.locator("#memories")
    press(memories, "Edit memory")
    dialog.get_by_label("Content").fill(MARKUP)
    dialog.get_by_label("Expires").fill("2999-01-01T08:00")
    press(dialog, "Save")
    expect(memories).to_contain_text(MARKUP)
    expect(memories.locator("[datetime='2999-01-01T00:00:00Z']")).to_be_visible()
    expect(memories.get_by_label("Edit memory")).to_be_focused()
    press(memories, "History of memory")
    press(dialog, "Restore version 1")
    expect(memories).to_contain_text(SAMPLE)


def search_and_filter(page):
    page.fill("#search-query", "Does Ada like email?")
    page.fill("#search-user_id", "ada")
    press(page, "Search")
    expect(page.locator("#hits .shares")).to_contain_text("vector")
    page.click(".filters summary")
    page.fill("#filter-user_id", "ben")
    press(page, "Apply")
    expect(page.locator("#memories")).to_contain_text("No memory matches")


def export_and_import(page, folder):
    page.get_by_role("link", name="All bases").click()
    dialog = page.get_by_role("dialog")
    press(page, "Export")
    dialog.get_by_label("Base", exact=True).select_option(label="Support (1 active)")
    dialog.get_by_role("radio", name="JSON The memories").check()
    with page.expect_download() as download:
        dialog.get_by_role("link", name="Download").click()
    exported = json.loads(download.value.path().read_text(encoding="utf-8"))
    assert [(memory["content"], memory["version"]) for memory in exported] == [(SAMPLE, 3)]
    page.keyboard.press("Escape")
    (folder / "Copy.json").write_text(json.dumps([*exported, {"content": ""}]))
    press(page, "Import")
    dialog.get_by_label("File").set_input_files(folder / "Copy.json")
    expect(dialog.locator("#problems")).to_contain_text("Row 2")
    press(dialog, "Import")
    expect(dialog).to_contain_text("Import succeeded")
    page.keyboard.press("Escape")
    expect(page.locator(".base-card h3")).to_have_text(["Copy", "Support"])
    expect(page.locator("#total .figure")).to_have_text("2")


def drop_a_file_and_undo(page):
    dialog = page.get_by_role("dialog")
    dragged = page.evaluate_handle(
        """() => {
            const dragged = new DataTransfer();
            dragged.items.add(new File(["content,date\\nLikes tea,03/04/2026"], "Sheet.csv"));
            return dragged;
        }"""
    )
    page.dispatch_event("main", "drop", {"dataTransfer": dragged})
    dialog.get_by_role("button", name="Day first").click()
    expect(dialog.locator("#first-rows time")).to_have_attribute("datetime", "2026-04-03T00:00:00Z")
    dialog.get_by_label("Import into").select_option(label="Copy")
    expect(dialog.get_by_label("Import into").locator("[selected]")).to_have_text("Copy")
    press(dialog, "Import")
    page.once("dialog", lambda question: question.accept())
    press(dialog, "Undo the import")
    expect(dialog.locator(".facts div").first).to_have_text("Memories removed1")
    page.keyboard.press("Escape")
    expect(page.locator("#main")).to_contain_text("Import undone")


def switch_off_and_delete(page):
    page.get_by_role("switch", name="Active: Copy").click()
    expect(page.locator("#active .figure")).to_have_text("1 of 2")
    press(page, "Delete Support")
    expect(page.get_by_role("dialog")).to_contain_text("1 memory")
    press(page, "Delete base")
    expect(page.locator(".base-card h3")).to_have_text(["Copy"])


def test_a_newcomer_goes_from_the_set_up_link_to_a_charted_agent_and_back(page, server, tmp_path):
    set_up(page, server.setup_link)
    create_a_base(page)
    connect_an_agent(page)
    connect_a_reader_of_one_user(page)
    edit_and_restore(page)
    search_and_filter(page)
    export_and_import(page, tmp_path)
    drop_a_file_and_undo(page)
    switch_off_and_delete(page)

    page.context.clear_cookies()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def start_from_a_template_and_try_it(page):
    press(page, "Create your first base")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Name").fill("Support")
    dialog.get_by_label("Start from").select_option("customer-support")
    dialog.get_by_role("textbox", name="Prompt").fill("Gardening")
    dialog.get_by_text("Try these strategies").click()
    dialog.get_by_label("Conversation").fill("User: Hello! I prefer short answers.")
    press(dialog, "Try")
    expect(dialog.locator(".outcomes li")).to_contain_text(["I prefer short answers", "Skipped"])
    press(dialog, "Create base")
    page.get_by_role("link", name="Support").click()
    expect(page.locator("#strategies")).to_contain_text("Gardening")


def run_sessions_and_review(page, server):
    dialog = page.get_by_role("dialog")
    press(page, "Make a key")
    press(dialog, "Make key")
    secret = dialog.locator("#secret").text_content()
    run_snippets(dialog, "session", "succeeded")
    press(dialog, "Done")
    base = page.url.replace(server.url, f"{server.url}/api/v1")
    key = {"Authorization": f"Bearer {secret}"}
    # A change to a pinned memory waits for review.
    listed = page.request.get(f"{base}memories/?user_id=ada", headers=key).json()["results"]
    [home] = [memory["id"] for memory in listed if memory["content"] == "I live in Lisbon."]
    assert page.request.patch(f"{base}memories/{home}/", data={"pinned": True}, headers=key).ok
    said = {"user_id": "ada", "messages": [{"role": "user", "content": "I moved to Berlin."}]}
    assert page.request.post(f"{base}sessions/next/messages/", data=said, headers=key).ok

    page.click("#tab-sessions")
    page.get_by_role("link", name="next").click()
    press(page, "Show the prompt")
    dialog.get_by_label("Query").fill("Do I live in Lisbon?")
    press(dialog, "Rebuild")
    expect(dialog.get_by_label("Query")).to_have_attribute("value", "Do I live in Lisbon?")
    expect(dialog.locator(".prompt")).to_contain_text("I live in Lisbon.")
    page.keyboard.press("Escape")
    press(page, "End")
    press(dialog, "End session")
    expect(page.locator("#left .memory")).to_contain_text("I moved to Berlin.")

    page.click(".crumb")
    page.get_by_role("link", name="Review 1 waiting").click()
    press(page, "Keep new")
    expect(page.locator("#tab-review")).to_have_text("Review")
    page.click("#tab-memories")
    page.get_by_role("link", name="1 superseded").click()
    press(page, "Bring back")
    expect(page.locator("#memories")).to_contain_text("No memory matches")


def test_strategies_are_tried_and_sessions_are_followed_into_long_term_memory(page, server):
    set_up(page, server.setup_link)
    start_from_a_template_and_try_it(page)
    run_sessions_and_review(page, server)

    page.click("#tab-agents")
    press(page, "Load YAML")
    file = {"name": "bot.yaml", "mimeType": "text/yaml", "buffer": b"memory: {agent_id: bot, stm_window: 7}"}
    page.get_by_label("File", exact=True).set_input_files(file)
    press(page, "Load profile")
    expect(page.locator("#agents")).to_contain_text("Window of 7")


def reveal_by_keyboard(page):
    dialog, memories = page.get_by_role("dialog"), page.locator("#memories")
    press(page, "Add memory")
    dialog.get_by_label("Content").fill("Write to ada@example.com")
    press(dialog, "Add memory")
    masked = memories.get_by_role("button", name="Confidential · Show")
    masked.wait_for()
    assert "ada@example.com" not in page.content()
    masked.press("Enter")
    expect(memories.locator(".revealed")).to_have_text("Write to ada@example.com")
    expect(memories.locator(".revealed")).to_be_focused()


def preview_then_redact(page):
    dialog = page.get_by_role("dialog")
    page.click("#tab-privacy")
    press(page, "Change the setting for sensitive data")
    dialog.get_by_role("radio", name="redact").check()
    press(dialog, "Preview")
    expect(dialog).to_contain_text("1 memory will be redacted for good")
    press(dialog, "Back")
    expect(dialog.get_by_role("radio", name="redact")).to_be_checked()
    press(dialog, "Preview")
    press(dialog, "Confidential · Show")
    expect(dialog.locator("#samples")).to_contain_text("Write to [EMAIL]")
    press(dialog, "Save and redact")
    expect(page.locator("#handling .facts dd")).to_have_text(["0", "0", "1"])


def test_encrypted_text_is_revealed_and_a_setting_is_previewed_before_it_is_saved(page, server):
    set_up(page, server.setup_link)
    press(page, "Create your first base")
    page.get_by_role("dialog").get_by_label("Name").fill("Support")
    press(page.get_by_role("dialog"), "Create base")
    page.get_by_role("link", name="Support").click()
    reveal_by_keyboard(page)
    preview_then_redact(page)

    page.get_by_role("link", name="Open the log").click()
    expect(page.locator("#audit .entry", has_text="Read encrypted text")).to_have_count(2)
