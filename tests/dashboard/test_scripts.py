"""Parts of forms that only work with their scripts, in Chromium."""

from datetime import datetime

import pytest
from playwright.sync_api import expect

from memorybase.accounts.models import AuditEntry
from memorybase.dashboard.views import memories
from tests.support.browser import CHROMIUM, press, sign_in, watched
from tests.support.traces import CARD
from tests.support.visitor import url

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium must be on the PATH")

IN_SHANGHAI = ["03-30T23:59:59", "03-31T00:00:00", "03-31T09:30:40", "03-31T23:59:59.9995", "04-01T00:00:00"]


def test_a_date_is_the_viewers_whole_day(owner, browse):
    for moment in IN_SHANGHAI:
        at = datetime.fromisoformat(f"2020-{moment}+08:00")
        AuditEntry.objects.create(account=owner, action="export", door="api", at=at, detail=moment)
    page = browse()
    listed = page.locator(".entry bdi.muted")

    with watched(page):
        sign_in(page)
        page.goto(f"{url('audit')}?until=2020-03-30")
        expect(listed).to_have_text(IN_SHANGHAI[:1])

        page.get_by_label("Since", exact=True).fill("2020-03-31")
        page.get_by_label("Until", exact=True).fill("2020-03-31")
        page.click("#apply-filters")
        expect(listed).to_have_text(IN_SHANGHAI[3:0:-1])
        expect(page.get_by_label("Until", exact=True)).to_have_value("2020-03-31")
        expect(page.get_by_label("Until: time of day")).to_have_value("")

        page.get_by_label("Until: time of day").fill("09:30")
        page.click("#apply-filters")
        expect(listed).to_have_text(IN_SHANGHAI[2:0:-1])
        expect(page.get_by_label("Until: time of day")).to_have_value("09:30")


def test_a_slow_preview_appears_when_it_is_done(api, base, make_base, worker, browse, monkeypatch):
    monkeypatch.setattr(memories, "_QUICK_SECONDS", 0)
    make_base("Vault", sensitive_data="redact")
    api.remember(base, f"Pays with {CARD}")
    page = browse()

    with watched(page):
        sign_in(page)
        page.goto(url("base", base.id))
        page.check("#tick-page")
        press(page, "Move")
        page.select_option("#id_to_base", label="Vault")
        press(page.get_by_role("dialog"), "Move")
        press(page, "Move and redact")
        page.get_by_text("1 memory was redacted.").wait_for()
