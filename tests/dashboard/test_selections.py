"""The dialogs that change many memories at once."""

import json

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from memorybase.dashboard.views import memories
from memorybase.jobs.worker import run_job
from memorybase.memories.bases import has_memories_hidden_from_users
from tests.support.agent import ok
from tests.support.traces import CARD
from tests.support.visitor import fields_of, url, words


@pytest.fixture
def confirm(visitor, base, monkeypatch):
    """Posts a dialog's form, and works on the job that it starts."""
    monkeypatch.setattr(memories, "_QUICK_SECONDS", 0)

    def confirm(action, form, **typed):
        response = visitor.post(url(f"{action}-many", base.id), form | typed)
        for job in base.jobs.filter(kind="bulk", state="queued"):
            run_job(job.id)
        return visitor.get(response.url) if response.status_code == 302 else response

    return confirm


def test_only_the_memories_that_were_counted_are_deleted(visitor, api, base, confirm):
    untagged = api.remember(base, "Untagged")["id"]
    api.remember_all(base, ["One", "Two"], tags=["old"])
    dialog = visitor.get(url("delete-many", base.id), {"all": "true", "tag": "old"})
    api.remember(base, "Later", tags=["old"])
    ok(api.patch(f"bases/{base.id}/memories/{untagged}/", {"tags": ["old"]}))

    result = confirm("delete", fields_of(dialog))

    assert "Delete 2 memories" in dialog.text and "It was changed meanwhile" in result.text
    assert api.listed(base) == ["Later", "Untagged"]


def test_what_expires_after_the_count_is_not_deleted(visitor, api, base, confirm):
    api.remember(base, "Gone", expires_at="2020-01-01T00:00:00Z")
    going = api.remember(base, "Going", expires_at="2999-01-01T00:00:00Z")["id"]
    form = visitor.form("delete-many", base.id, all="true", state="expired")
    base.memories.filter(id=going).update(expires_at=timezone.now())

    confirm("delete", form)

    assert [memory.content for memory in base.memories.all()] == ["Going"]


def test_a_ticked_memory_that_has_gone_does_not_hold_up_the_rest(visitor, api, base, confirm):
    ids = [memory["id"] for memory in api.remember_all(base, ["One", "Two"])]
    form = visitor.form("archive-many", base.id, ids=ids)
    api.delete(f"bases/{base.id}/memories/{ids[0]}/")

    confirm("archive", form)

    assert api.listed(base, "state=archived") == ["Two"]


def test_an_export_has_the_memories_that_were_counted(visitor, api, base):
    api.remember(base, "One", user_id="ada")
    form = visitor.form("export", base=base.id, filtered="true", user_id="ada")
    api.remember(base, "Later", user_id="ada")

    exported = json.loads(visitor.get(url("export-file"), form | {"format": "json"}).getvalue())

    assert [memory["content"] for memory in exported] == ["One"]


def test_a_move_into_a_base_that_redacts_is_previewed(visitor, api, base, make_base, confirm):
    other = make_base("Other", sensitive_data="redact")
    api.remember_all(base, [f"Pays with {CARD}", "Likes tea"])

    waiting = confirm("move", visitor.form("move-many", base.id, all="true"), to_base=other.id)
    preview = confirm("move", fields_of(waiting))
    assert "1 memory would be redacted for good" in words(preview.text) and "Loses a" in preview.text
    assert (CARD in preview.text, api.listed(other), base.jobs.count()) == (False, [], 1)
    assert "Move and redact" not in confirm("move", fields_of(preview), back="true").text

    confirm("move", fields_of(preview), previewed=f"{other.id} redact")
    assert (api.listed(base), api.listed(other)) == ([], ["Likes tea", "Pays with [CARD]"])


def test_a_preview_of_one_setting_does_not_stand_for_another(visitor, api, base, make_base, confirm):
    other = make_base("Other", sensitive_data="block")
    api.remember(base, f"Pays with {CARD}")
    waiting = confirm("move", visitor.form("move-many", base.id, all="true"), to_base=other.id)
    preview = confirm("move", fields_of(waiting))
    assert "blocks confidential text" in preview.text
    ok(api.patch(f"bases/{other.id}/", {"sensitive_data": "redact"}))

    again = confirm("move", fields_of(preview), previewed=f"{other.id} block")

    assert "Nothing has moved yet" in again.text and api.listed(base) == [f"Pays with {CARD}"]


def test_a_move_says_first_what_the_other_bases_retention_would_delete(
    visitor, api, base, make_base, confirm
):
    other = make_base("Other", retention={"max_age": 365 * 86_400})
    _, new = api.remember_all(base, [{"content": "Old", "created_at": "2020-01-01T00:00:00Z"}, "New"])

    waiting = confirm("move", visitor.form("move-many", base.id, all="true"), to_base=other.id)
    assert "1 memory is past that base’s retention" in confirm("move", fields_of(waiting)).text
    assert api.listed(other) == []

    confirm("move", visitor.form("move-many", base.id, ids=new["id"]), to_base=other.id)
    assert api.listed(other) == ["New"]


def test_the_log_calls_a_move_a_move(visitor, api, base, make_base, confirm):
    other = make_base("Other")
    api.remember_all(base, ["One", "Two"], user_id="ada")
    form = visitor.form("move-many", base.id, all="true")

    confirm("move", form, to_base=other.id, user_fate="named", to_user_id="bo\xa0")

    assert api.listed(other, "user_id=bo") == ["Two", "One"]
    left, arrived = (words(visitor.read("audit", base=each.id, door="job")) for each in (base, other))
    assert "Moved memories (2) to the base “Other”, to another user" in left
    assert f"Moved memories (2) from the base “{base.name}”" in arrived
    assert "Entries 1" in left and "Entries 1" in arrived


def test_a_base_says_when_its_users_cannot_see_some_memories(visitor, api, base, confirm):
    def says_so():
        return ['id="unshared"' in visitor.read(route, base.id) for route in ("base", "base-status")]

    api.remember(base, "Opens at nine")
    assert says_so() == [False, False]
    api.remember(base, "Likes tea", user_id="ada")
    assert says_so() == [True, True]

    confirm("share", visitor.form("share-many", base.id, all="true", sharing="unshared"))

    assert says_so() == [False, False]
    assert api.found(base, "Opens at nine", user_id="ada", limit=1) == ["Opens at nine"]


@pytest.mark.only_on("sqlite")
def test_that_check_reads_only_the_rows_that_would_answer_it(api, base):
    api.remember(base, "Likes tea", user_id="ada")
    with CaptureQueriesContext(connection) as queries:
        has_memories_hidden_from_users(base)

    with connection.cursor() as cursor:
        users, unshared = (
            str(cursor.execute(f"EXPLAIN QUERY PLAN {q['sql']}").fetchall()) for q in list(queries)
        )
    assert "memory_by_user (base_id=? AND user_id>?)" in users and "memory_unshared" in unshared
