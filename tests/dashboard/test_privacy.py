"""The Privacy tab, and what the other dialogs must keep of its settings."""

import json
import re
from datetime import timedelta

import pytest
from django.utils import timezone

from memorybase.accounts.models import AuditEntry
from memorybase.jobs.worker import run_job
from tests.support.agent import ok
from tests.support.visitor import errors, fields_of, url, words

DAY = 86_400
RETAINING = {
    "retention": {"max_age": 400 * DAY + 1, "max_versions": 3},
    "retention_by_sensitivity": {"confidential": {"archive_after": 5_400}},
    "keep_expired": True,
    "strategies": [{"type": "facts", "retention": {"compress_after": 365 * DAY}}, {"type": "summarization"}],
}


def retention_of(base):
    base.refresh_from_db()
    of_strategies = [strategy.retention for strategy in base.strategies.all()]
    return base.retention, base.retention_by_sensitivity, base.keep_expired, of_strategies


def proof(preview):
    return re.search(r'name="previewed" value="(\w+)"', preview.text)[1]


def save(visitor, route, base, **typed):
    """Gives the words of the preview."""
    preview = visitor.submit(route, base.id, **typed)
    assert visitor.submit(route, base.id, **typed, previewed=proof(preview)).status_code == 204
    return words(preview.text)


def finished(visitor, base, kind):
    job = base.jobs.get(kind=kind)
    run_job(job.id)
    return words(visitor.read("job", job.id))


def test_sensitive_data_is_saved_only_as_it_was_previewed(visitor, base, api):
    api.remember_all(base, ["Write to ada@example.com", "Ada likes tea"])
    sealing = visitor.submit("edit-handling", base.id, sensitive_data="encrypt-all")
    assert "1 memory will be encrypted" in words(sealing.text)
    visitor.submit("edit-handling", base.id, sensitive_data="redact", previewed=proof(sealing))
    visitor.submit("edit-base", base.id, sensitive_data="redact")
    base.refresh_from_db()
    assert base.sensitive_data == "encrypt"

    shown = save(visitor, "edit-handling", base, sensitive_data="redact")
    assert "1 memory will be redacted for good" in shown
    assert "Loses an email address" in shown
    for route in ("base", "privacy"):
        assert "Applying redact to what is stored." in visitor.read(route, base.id)
    assert "Redacted 1" in finished(visitor, base, "protect")
    assert "Applying redact" not in visitor.read("privacy", base.id)
    assert "Write to [EMAIL]" in visitor.read("base", base.id)


def test_a_protect_job_that_failed_says_so_and_is_retried(visitor, base):
    save(visitor, "edit-handling", base, sensitive_data="encrypt-all")
    base.jobs.update(state="failed", error={"code": "unavailable", "detail": "The disk is full."})

    for route in ("base", "privacy"):
        page = visitor.read(route, base.id)
        assert "The disk is full." in page
        assert url("retry-job", base.jobs.get().id) in page


def test_retention_is_previewed_saved_run_and_reported_and_an_archived_memory_restored(visitor, base, api):
    api.remember_all(base, ["Ancient", "Old", "New"])
    for memory, days in zip(base.memories.order_by("row"), [400, 40, 0], strict=True):
        base.memories.filter(id=memory.id).update(created_at=timezone.now() - timedelta(days=days))
    facts = base.strategies.first()
    typed = {"base-max_age": "1", "base-max_age_unit": "year", "internal-archive_after": "30"}
    typed |= {f"{facts.id}-compress_after": "1.5", f"{facts.id}-compress_after_unit": "hour"}

    shown = save(visitor, "edit-retention", base, **typed)
    assert "Deleted for good: 1 old memory" in shown
    assert "Archived: 1 memory" in shown
    assert retention_of(base) == (
        {"max_age": 365 * DAY},
        {"internal": {"archive_after": 30 * DAY}},
        False,
        [{"compress_after": 5_400}, {}, {}],
    )
    assert base.memories.live().count() == 3

    visitor.post(url("run-upkeep", base.id))
    assert "Deleted 1 old memory Archived 1 memory Saved" in finished(visitor, base, "upkeep")
    tab = words(visitor.read("privacy", base.id))
    assert ("Compress after 90 minutes" in tab, "Deleted 1 old memory" in tab) == (True, True)
    assert "1 archived" in visitor.read("base", base.id)
    restore = url("bring-back", base.id, base.memories.get(state="archived").id)
    assert restore in visitor.read("base", base.id, state="archived")
    visitor.post(restore)
    assert sorted(api.listed(base)) == ["New", "Old"]


def test_untouched_dialogs_and_copies_keep_every_rule(visitor, make_base, owner):
    base = make_base(sensitive_data="block", **RETAINING)
    before = retention_of(base)

    save(visitor, "edit-retention", base)
    assert retention_of(base) == before
    assert not AuditEntry.objects.filter(action="base.update").exists()
    assert visitor.submit("edit-base", base.id, name="Renamed").status_code == 204
    assert retention_of(base) == before

    visitor.post(url("create-base"), visitor.form("create-base", start=base.id) | {"name": "Copy"})
    copy = owner.bases.get(name="Copy")
    assert (copy.sensitive_data, retention_of(copy)) == ("block", before)


def test_a_strategy_added_while_the_dialog_is_open_keeps_its_retention(visitor, base, api):
    form = visitor.form("edit-retention", base.id) | {f"{base.strategies.first().id}-max_versions": "2"}
    ok(api.post(f"bases/{base.id}/strategies/", {"type": "facts", "retention": {"max_age": 7}}))
    path = url("edit-retention", base.id)
    visitor.post(path, form | {"previewed": proof(visitor.post(path, form))})

    assert retention_of(base)[3] == [{"max_versions": 2}, {}, {}, {"max_age": 7}]


@pytest.mark.parametrize("typed", ["0", "soon", "1e999", "4000"])
def test_a_bad_duration_is_shown_by_its_field(visitor, base, typed):
    names = ["base-max_age", "restricted-archive_after", f"{base.strategies.last().id}-compress_after"]
    response = visitor.submit("edit-retention", base.id, **dict.fromkeys(names, typed))

    assert set(errors(response)) == set(names)


def test_a_new_base_takes_the_choice_and_a_template_does_not_undo_it(visitor, owner):
    form = visitor.form("create-base", start="customer-support", sensitive_data="redact")
    visitor.post(url("create-base"), form | {"name": "Support"})

    assert owner.bases.get().sensitive_data == "redact"


def test_a_person_is_exported_and_erased_after_a_confirmation(visitor, base, api, make_agent):
    api.remember_all(base, ["Likes tea", "Write to ada@example.com"], user_id="ada")
    api.remember(base, "Likes coffee", user_id="ben")
    exported = json.loads(visitor.post(url("export-person", base.id), {"user_id": "ada"}).getvalue())
    assert [memory["content"] for memory in exported["memories"]] == ["Likes tea", "Write to ada@example.com"]

    assert list(errors(visitor.submit("erase", base.id, confirmed="true"))) == ["user_id"]
    make_agent("read", user_id="ada")
    asked = words(visitor.submit("erase", base.id, user_id="ada ").text)
    assert all(
        said in asked for said in ("2 memories", "1 API key bound to them", "final", "Earlier backups")
    )
    assert not base.jobs.exists()

    visitor.submit("erase", base.id, user_id="ada", confirmed="true")
    assert "removed for good: 2 memories 2 vectors 1 API key" in finished(visitor, base, "erase")
    assert api.listed(base) == ["Likes coffee"]
    assert "Receipt" in visitor.read("privacy", base.id)


def test_memories_show_their_class_and_recalls_and_are_filtered_by_class(visitor, base, api):
    api.remember_all(base, ["Ada likes green tea", "Write to ada@example.com"])
    api.search(base, "Ada likes green tea", limit=1)

    assert "Recalled once" in visitor.read("base", base.id, sensitivity="internal")
    confidential = visitor.read("base", base.id, sensitivity="confidential")
    assert ('class="badge confidential"' in confidential, "green tea" in confidential) == (True, False)


def test_a_key_is_barred_from_a_class_unless_it_manages(visitor, owner):
    refused = visitor.submit("create-key", permission="manage", max_sensitivity="internal")
    assert list(errors(refused)) == ["max_sensitivity"]

    visitor.submit("create-key", max_sensitivity="restricted")
    assert owner.keys.get().max_sensitivity == "restricted"
    assert "Reads up to restricted" in visitor.read("keys")


def test_a_mistyped_id_is_no_such_user_and_a_near_one_can_be_chosen(visitor, base, api):
    api.remember(base, "Likes tea", user_id="lovelace")

    export = visitor.post(url("export-person", base.id), {"user_id": "lovlace"})
    refused = visitor.submit("erase", base.id, user_id="lovlace", confirmed="true")

    assert export.status_code == 404 and "No such user" in export.text and 'value="lovelace"' in export.text
    assert errors(refused) == {"user_id": "No such user in this base."} and not base.jobs.exists()
    assert 'name="near-user_id" value="lovelace"' in refused.text
    chosen = visitor.submit("erase", base.id, user_id="lovlace", **{"near-user_id": "lovelace"})
    assert "1 memory" in chosen.text and fields_of(chosen)["user_id"] == ["lovelace"]

    anyway = visitor.submit("erase", base.id, user_id="lovlace", missing_ok="true")
    visitor.post(url("erase", base.id), fields_of(anyway) | {"confirmed": "true"})
    assert "held nothing under that id" in finished(visitor, base, "erase")
    assert "Nothing to erase" in visitor.read("privacy", base.id)


def test_erasing_and_redacting_ask_again_if_more_was_written_meanwhile(visitor, base, api):
    api.remember(base, "Write to ada@example.com", user_id="ada")
    erasing = visitor.submit("erase", base.id, user_id="ada")
    redacting = visitor.submit("edit-handling", base.id, sensitive_data="redact")
    api.remember(base, "Write to bo@example.com", user_id="ada")

    again = [
        visitor.post(url("erase", base.id), fields_of(erasing) | {"confirmed": "true"}),
        visitor.post(url("edit-handling", base.id), fields_of(redacting) | {"previewed": proof(redacting)}),
    ]

    assert all("More was written" in each.text and "2 memories" in each.text for each in again)
    assert not base.jobs.exists()


def test_retention_keeps_what_another_tab_changed(visitor, base, api):
    path, form = url("edit-retention", base.id), visitor.form("edit-retention", base.id)
    ok(api.patch(f"bases/{base.id}/", {"retention": {"max_age": 7}, "keep_expired": True}))

    preview = visitor.post(path, form | {"base-max_versions": "2"})
    visitor.post(path, fields_of(preview) | {"previewed": proof(preview)})

    assert retention_of(base)[:3] == ({"max_age": 7, "max_versions": 2}, {}, True)
