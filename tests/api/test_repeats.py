"""Writing or editing what a scope holds already loses nothing, and makes no second copy."""

from datetime import timedelta

import pytest
import time_machine
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from memorybase.memories import edit
from tests.support.agent import ok
from tests.support.traces import finish

TEXT = "I am allergic to peanuts."


def state(api, base, way):
    if way == "write":
        return api.remember(base, TEXT)
    body = {"messages": [{"role": "user", "content": TEXT}]}
    return finish(api, api.post(f"bases/{base.id}/capture/", body))


@pytest.mark.parametrize("way", ["write", "capture"])
def test_a_fact_outlives_the_keyed_memory_that_said_the_same(api, base, way):
    api.remember(base, TEXT, key="note")
    api.remember(base, TEXT, key="passing", expires_at=(timezone.now() + timedelta(hours=1)).isoformat())
    state(api, base, way)

    api.remember(base, "Call back on Monday.", key="note")

    with time_machine.travel(timezone.now() + timedelta(hours=2)):
        assert set(api.listed(base)) == {TEXT, "Call back on Monday."}


def test_a_repeat_adds_its_tags_and_metadata_and_reports_each_clash(api, base):
    first = api.remember(base, TEXT, tags=["food"], metadata={"from": "chat"}, type="user-preference")
    more = {"tags": ["health", "food"], "metadata": {"from": "form", "page": 2}, "category": "allergy"}

    response = api.post(f"bases/{base.id}/memories/", {"content": TEXT, "type": "fact", **more})

    repeat = response.json()
    assert (response.status_code, repeat["id"], repeat["version"]) == (200, first["id"], 2)
    assert (repeat["tags"], repeat["metadata"]) == (["food", "health"], {"from": "chat", "page": 2})
    assert (repeat["type"], repeat["category"]) == ("user-preference", "allergy")
    assert ["another type" in repeat["warnings"][0], "metadata.from" in repeat["warnings"][1]] == [True, True]
    assert api.listed(base, "tag=health") == [TEXT]
    plain = api.remember(base, TEXT)
    assert (plain["version"], "warnings" in plain) == (2, False)


def test_a_repeat_says_so_if_its_tags_do_not_fit(api, base):
    first = api.remember(base, TEXT, tags=[str(number) for number in range(50)])

    repeat = api.remember(base, TEXT, tags=["one more"], metadata={"page": 2})

    assert (repeat["tags"], repeat["metadata"]) == (first["tags"], {"page": 2})
    assert repeat["warnings"] == ["The same content is stored already, and has no room for more tags."]


def test_a_capture_that_restates_a_fact_adds_its_tags_and_metadata(api, base):
    first = api.remember(base, TEXT, tags=["food"], metadata={"from": "chat"})
    body = {"messages": [{"role": "user", "content": TEXT}], "tags": ["health"], "metadata": {"page": 2}}

    finish(api, api.post(f"bases/{base.id}/capture/", body))

    stored = ok(api.get(f"bases/{base.id}/memories/{first['id']}/"))
    assert (stored["tags"], stored["metadata"]) == (["food", "health"], {"from": "chat", "page": 2})


def test_rewriting_one_key_many_times_in_a_batch_saves_the_memory_once(api, base):
    api.remember(base, "Step 0", key="step")
    steps = [f"Step {number}" for number in range(1, 201)]

    with CaptureQueriesContext(connection) as queries:
        results = api.remember_all(base, steps, key="step")

    assert [(each["content"], each["version"]) for each in results] == [
        (s, n) for n, s in enumerate(steps, 2)
    ]
    history = ok(api.get(f"bases/{base.id}/memories/{results[0]['id']}/history/?page_size=1000"))["results"]
    assert [version["content"] for version in history] == ["Step 0", *steps]
    assert api.found(base, "Step 200") == ["Step 200"]
    assert len(queries) < 40


def test_an_edit_or_a_restore_cannot_make_the_repeat_that_a_write_would_not(api, base):
    route = f"bases/{base.id}/memories/"
    one = f"{route}{api.remember(base, TEXT)['id']}/"
    ok(api.patch(one, {"content": "I like tea."}))
    twin = api.remember(base, TEXT)
    api.remember(base, "I like coffee.", user_id="bob")

    for refused in (api.patch(one, {"content": TEXT}), api.post(f"{one}restore/", {"version": 1})):
        assert (refused.status_code, refused.json()["code"]) == (409, "duplicate")
        assert twin["id"] in refused.json()["detail"]
    assert ok(api.patch(one, {"content": "I like coffee."}))["version"] == 3


def test_a_restore_keeps_an_edit_that_came_after_it_read_the_memory(api, base):
    memory = api.remember(base, TEXT)
    read_by_the_restore = base.memories.get()
    ok(api.patch(f"bases/{base.id}/memories/{memory['id']}/", {"content": "I like tea.", "tags": ["new"]}))

    restored = edit.restore_version(base, read_by_the_restore, None)

    assert (restored.content, restored.tags) == ("I like tea.", ["new"])


def test_an_imported_fact_outlives_the_expiring_memory_that_said_the_same(api, base):
    api.remember(base, TEXT, expires_at=(timezone.now() + timedelta(hours=1)).isoformat())

    first, second = (finish(api, api.upload(f"bases/{base.id}/import/", [TEXT, TEXT])) for _ in range(2))

    assert (first["imported"], second["imported"]) == (1, 0)
    with time_machine.travel(timezone.now() + timedelta(hours=2)):
        assert api.listed(base) == [TEXT]


def test_an_import_counts_the_duplicates_whose_labels_it_did_not_add(api, base):
    api.remember(base, TEXT, tags=["food"], user_id="ada")
    rows = [{"content": TEXT, "user_id": "ada", "tags": tags} for tags in (["food"], ["health"], [])]

    result = finish(api, api.upload(f"bases/{base.id}/import/", rows))

    (warning,) = result["warnings"]
    assert (result["duplicates"], "lacks: 1." in warning) == (3, True)


def test_an_expiry_that_has_passed_is_said_plainly(api, base):
    written = api.remember(base, TEXT, expires_at="2020-01-01T00:00:00Z")
    one = f"bases/{base.id}/memories/{written['id']}/"

    renewed = ok(api.patch(one, {"expires_at": None}))
    restored = ok(api.post(f"{one}restore/", {"version": 1}))

    assert (
        written["warnings"]
        == restored["warnings"]
        == ["Its expires_at has passed, so no search or list shows it."]
    )
    assert "warnings" not in renewed
