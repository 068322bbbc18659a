from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from memorybase.engine.hosted import sender
from memorybase.engine.hosted.models import Link
from memorybase.engine.hosted.tasks import reconcile_due
from memorybase.jobs import worker
from memorybase.memories.models import Memory
from tests.support.agent import ok
from tests.support.hosted import answer, drain, go_down, run_job, standing
from tests.support.visitor import Visitor, url, words
from tools.mem0_server import Refusal

NOTES = [f"Note {number}" for number in range(7)]


@pytest.fixture
def notes(api, base, mem0):
    mem0.page_size = 3
    stored = api.remember_all(base, NOTES, user_id="ada l/ovelace", agent_id="sales", tags=["old"])
    drain()
    return {memory["content"]: f"bases/{base.id}/memories/{memory['id']}/" for memory in stored}


def test_sides_that_agree_are_left_alone(api, base, mem0, notes, reconcile):
    before = len(mem0.calls)

    assert reconcile(base) == {}
    assert [call.name for call in mem0.calls[before:]] == ["ping", "list", "list", "list"]
    assert standing(api, base)["reconciled_at"]


def test_rows_missing_there_are_sent_again_and_none_is_deleted_here(api, base, mem0, notes, reconcile):
    mem0.rows.clear()

    assert reconcile(base) == {"resent": 7}
    assert mem0.texts() == api.listed(base, "order=oldest") == NOTES


def test_a_row_that_a_listing_skips_is_not_doubled(base, mem0, notes, reconcile):
    mem0.merges_repeats, listed = False, mem0._found
    mem0._found = lambda call: listed(call)[1:]

    reconcile(base)

    assert mem0.texts() == NOTES


def test_an_edit_made_there_becomes_a_version_here(api, base, mem0, notes, reconcile):
    mem0.row("Note 4")["memory"] = "Corrected there"

    assert reconcile(base) == {"updated": 1}
    history = ok(api.get(f"{notes['Note 4']}history/"))["results"]
    assert [version["content"] for version in history] == ["Note 4", "Corrected there"]
    assert api.found(base, "corrected", all_users=True) == ["Corrected there"]


@pytest.mark.parametrize("there", ["Note 4", "\0"])
def test_an_old_or_unusable_text_there_never_undoes_an_edit(api, base, mem0, notes, reconcile, there):
    ok(api.patch(notes["Note 4"], {"content": "Edited here"}))
    drain()
    mem0.row("Edited here")["memory"] = there

    assert reconcile(base) == {"resent": 1}
    assert mem0.row("Edited here") and ok(api.get(notes["Note 4"]))["version"] == 2


def test_a_deleted_memory_never_comes_back(api, base, mem0, notes, reconcile):
    row = mem0.row("Note 4")
    api.delete(notes["Note 4"])
    assert "Note 4" not in api.found(base, "Note 4", all_users=True)
    assert reconcile(base) == {}
    mem0.rows |= {row["id"]: {**row, "metadata": None}, "copy": {**row, "id": "copy"}}

    assert "Note 4" not in api.found(base, "Note 4", all_users=True)
    assert reconcile(base) == {"removed": 2}
    assert "Note 4" not in mem0.texts() + api.listed(base)


def test_a_mirror_that_lost_rows_takes_them_back_whole(api, base, mem0, notes, reconcile):
    before = ok(api.get(notes["Note 4"]))
    lost = Memory.objects.filter(id=before["id"])
    Link.objects.filter(row__in=lost.values("row")).delete()
    lost.delete()

    assert reconcile(base) == {"added": 1}

    after = ok(api.get(notes["Note 4"]))
    assert all(after[name] == before[name] for name in ("content", "user_id", "agent_id", "tags", "metadata"))
    assert mem0.texts() == NOTES


def test_a_row_that_cannot_be_placed_stays_there(api, base, mem0, notes, reconcile):
    app = mem0.row("Note 0")["app_id"]
    mem0.store("Whose is this?", app_id=app, user_id=f"{app}-digest-0123")
    mem0.store("Added by hand", app_id=app, user_id=f"{app}-shared")
    mem0.store("Outdated, and added by hand", app_id=app, user_id=f"{app}-shared", replaced_by="another")

    assert reconcile(base) == {"added": 1, "left_alone": 2}
    assert (len(mem0.texts()), api.found(base, "hand")) == (10, ["Added by hand"])


def test_a_listing_that_breaks_off_changes_nothing(api, base, mem0, notes):
    mem0.fault = lambda call: Refusal(503) if call.query.get("page") == "2" else None

    job = run_job(api, f"bases/{base.id}/reconcile/")

    assert (job["error"]["code"], standing(api, base)["waiting"]) == ("mem0_unreachable", 0)
    assert mem0.texts() == api.listed(base, "order=oldest") == NOTES


def test_a_key_of_another_project_changes_nothing_until_the_base_is_moved(
    api, base, mem0, notes, reconcile, owner
):
    mem0.project, mem0.rows = "project-two", {}

    assert run_job(api, f"bases/{base.id}/reconcile/")["error"]["code"] == "mem0_other_project"
    api.remember(base, "Note 7")
    sender.send()
    assert (mem0.texts(), len(api.listed(base))) == ([], 8)
    assert answer(api, base, "note")["degraded"]
    assert "Move the base" in Visitor(owner).read("base", base.id)

    reconcile(base, move=True)
    assert (sorted(mem0.texts()), standing(api, base)["fault"]) == ([*NOTES, "Note 7"], None)


def test_only_an_administrator_moves_a_base(mem0, make_base, make_agent, outsider):
    base = make_base(account=outsider, engine="hosted", embedding="fast")

    assert make_agent(account=outsider).post(f"bases/{base.id}/reconcile/", {"move": True}).status_code == 403
    assert Visitor(outsider).post(url("move-base", base.id)).status_code == 403


def test_beat_reconciles_a_base_when_it_is_due_and_mem0_is_up(api, base, mem0, notes):
    jobs = base.jobs.filter(kind="reconcile")
    reconcile_due()
    assert not jobs.exists()

    with time_machine.travel(timezone.now() + timedelta(hours=7)):
        reconcile_due()
        worker.run_job(jobs.get().id)
        reconcile_due()
    assert jobs.get().state == "succeeded"

    go_down(mem0)
    api.search(base, "note")
    with time_machine.travel(timezone.now() + timedelta(days=1)):
        reconcile_due()
    assert jobs.count() == 1


def test_the_button_reconciles_and_the_page_says_what_changed(base, mem0, notes, owner):
    del mem0.rows[mem0.row("Note 2")["id"]]

    Visitor(owner).post(url("reconcile", base.id))
    worker.run_job(base.jobs.get(kind="reconcile").id)

    assert "6 checked. 1 sent again." in words(Visitor(owner).read("base", base.id))


def test_a_local_base_has_nothing_to_reconcile(api, make_base):
    assert api.post(f"bases/{make_base().id}/reconcile/").json()["code"] == "not_hosted"


def test_an_export_has_what_mem0_has_and_in_an_outage_what_the_mirror_has(api, base, mem0, notes):
    mem0.row("Note 4")["memory"] = "Corrected there"
    exported = api.export(base.id)
    assert exported[4]["content"] == "Corrected there"

    go_down(mem0)

    assert api.export(base.id) == exported
