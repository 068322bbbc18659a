import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.browser import CHROMIUM, press, set_up, watched


@pytest.mark.skipif(not CHROMIUM, reason="It needs Chromium on the PATH")
def test_west_of_utc_the_preview_and_the_list_show_the_day_that_the_file_gave(server):
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(timezone_id="America/Los_Angeles", locale="en-US")
        with watched(page):
            set_up(page, server.setup_link)
            page.locator("#import").click()
            dialog = page.get_by_role("dialog")
            dialog.get_by_label("Or paste").fill(
                "content,date\nA day,2025-01-01\nA time,2025-01-01T03:00:00Z"
            )
            press(dialog, "Preview")
            expect(dialog.locator("#first-rows time")).to_have_text(["Jan 1, 2025", "Dec 31, 2024"])
            press(dialog, "Import")
            dialog.get_by_role("link", name="Open the base").click()

            for content, day in {"A day": "Jan 1, 2025", "A time": "Dec 31, 2024"}.items():
                expect(page.locator("li", has_text=content).locator("time")).to_have_text(day)
