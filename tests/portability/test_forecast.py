from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from tests.portability.helpers import exported, imported, worked
from tests.support.agent import ok

YEAR = 365 * 24 * 3600


def test_rows_that_retention_has_made_due_are_counted_before_and_after_the_import(api, make_base):
    base = make_base(embedding="fast", retention={"max_age": YEAR})
    data = b"content,date,expires\nOld,2023-05-01,\nOlder,2023-01-01,\nOver,,2024-01-01\nNew,,\n"

    for result in (imported(api, data, base, dry_run="true"), imported(api, data, base)):
        assert result["retention"] == {"deleted": 2, "expired": 1}
        assert "retention allows, which the next upkeep deletes: 2." in result["warnings"][-1]


@pytest.mark.parametrize(
    ("settings", "of_strategy", "figure"),
    [
        ({"retention": {"max_age": YEAR}}, {"max_age": 9 * YEAR}, "sessions_deleted"),
        ({"retention": {"archive_after": YEAR, "max_versions": 1}}, {"max_age": YEAR}, "versions_deleted"),
        ({"retention_by_sensitivity": {"internal": {"max_age": YEAR}}}, {}, "messages_deleted"),
        ({"retention_by_sensitivity": {"confidential": {"max_age": YEAR}}}, {}, "versions_deleted"),
    ],
)
def test_the_figures_are_those_of_the_next_upkeep(api, full, settings, of_strategy, figure):
    path = f"bases/{full.id}/"
    api.remember_all(full, ["Write to ada@example.com", "Write to her"], key="mail")
    api.remember(full, "Write to bob@example.com")
    ok(api.put(f"{path}sessions/of-bob/storage/code/", {"value": 1, "scope": "agent", "ttl": 60}))
    full.sessions.filter(id="of-ada").update(state="idle")
    full.strategies.update(retention=of_strategy)
    ok(api.patch(path, settings))

    with time_machine.travel(timezone.now() + timedelta(days=400)):
        tagged = api.remember(full, "Written lately", created_at="2023-01-01T00:00:00Z")
        ok(api.patch(f"{path}memories/{tagged['id']}/", {"tags": ["seen"]}))
        data = exported(api, full.id)
        dry, real = imported(api, data, dry_run="true"), imported(api, data)
        done = worked(api, api.post(f"bases/{real['base']}/upkeep/"))["result"]

    assert dry["retention"] == real["retention"] and real["retention"][figure]
    assert real["retention"] == {name: count for name, count in done.items() if count and "bytes" not in name}
