import re

from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.support.visitor import Visitor, errors, url


def listed(visitor, **filters):
    return re.findall(r"<strong>(.+?)</strong>", visitor.read("audit", **filters))


def test_the_log_is_newest_first_filtered_and_each_accounts_own(visitor, outsider, base, api):
    memory = api.remember(base, "Likes tea", user_id="ada", agent_id="bot")
    api.delete(f"bases/{base.id}/memories/{memory['id']}/")
    of_ada = ["Deleted memories", "Stored memories"]

    assert listed(visitor, base=base.id) == [*of_ada, "Created a base"]
    for filters in ({"user_id": "ada"}, {"agent_id": "bot"}, {"target": memory["id"]}, {"door": "api"}):
        assert listed(visitor, **filters) == of_ada
    assert listed(visitor, actor="Unnamed key", category="delete") == ["Deleted memories"]
    assert listed(visitor, action="base.create", since="2020-01-01T00:00:00Z") == ["Created a base"]
    assert listed(visitor, until="2020-01-01T00:00:00Z") == []
    assert set(errors(visitor.get(url("audit"), {"target": "x", "since": "then"}))) == {"target", "since"}
    assert listed(Visitor(outsider), base=base.id) == []


def test_a_deleted_base_still_reads_well(visitor, base, settings):
    settings.AUDIT_DAYS = 90
    visitor.post(url("delete-base", base.id))
    page = visitor.read("audit", base=base.id)

    assert listed(visitor, base=base.id) == ["Deleted a base", "Created a base"]
    assert page.count(f"Deleted base {str(base.id)[:8]}") == 3
    assert "kept for 90 days" in page


def test_the_page_makes_no_more_queries_as_it_fills(visitor, make_base, api):
    def queries():
        api.remember(make_base(), "Likes tea")
        with CaptureQueriesContext(connection) as captured:
            visitor.read("audit")
        return len(captured)

    assert queries() == queries() == queries()
