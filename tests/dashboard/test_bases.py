from dataclasses import replace

from django.db import connection
from django.test.utils import CaptureQueriesContext

from memorybase.engine import embedding_profiles
from tests.support.visitor import errors, url


def test_the_dialog_changes_adds_and_removes_strategies(visitor, base):
    facts = base.strategies.first()
    form = visitor.form("edit-base", base.id)
    first = form["strategy"][0]
    new = {"type": "custom-prompt", "max_memories": "3", "similarity_threshold": "0.4"}
    form |= {"strategy": [first, "new"], f"{first}-max_memories": "7", "name": "Kept"}
    form |= {f"new-{name}": value for name, value in new.items()}

    refused = visitor.post(url("edit-base", base.id), form)
    assert list(errors(refused)) == ["new-prompt"]
    assert 'value="Kept"' in refused.text
    assert base.strategies.count() == 3

    visitor.post(url("edit-base", base.id), form | {"new-prompt": "Deliveries"})
    kept, added = base.strategies.all()
    assert (kept.id, kept.max_memories, kept.enabled) == (facts.id, 7, True)
    assert (added.prompt, added.similarity_threshold, added.enabled) == ("Deliveries", 0.4, False)


def test_bad_input_is_shown_by_its_field_and_stores_nothing(visitor, owner):
    response = visitor.submit("create-base", name=" ", embedding="none", similarity_threshold="nan")

    assert set(errors(response)) == {"name", "embedding", "similarity_threshold"}
    assert not owner.bases.exists()


def test_unreadable_memories_lead_to_re_embedding_that_can_be_retried(visitor, base, api):
    assert "Use multilingual" not in visitor.read("base", base.id)
    api.remember(base, "我喜欢喝绿茶，不喜欢咖啡。")
    assert "Use multilingual" in visitor.read("base", base.id)

    visitor.submit("edit-base", base.id, embedding="multilingual")
    assert "Re-embedding as multilingual." in visitor.read("base", base.id)
    base.jobs.update(state="failed", error={"code": "unavailable", "detail": "The download failed."})
    assert "The download failed." in visitor.read("base", base.id)
    visitor.post(url("retry-job", base.jobs.get().id))
    assert base.jobs.get().state == "queued"


def test_an_uncalibrated_profile_is_marked_beside_both_rates(visitor, base, monkeypatch):
    assert "uncalibrated" not in visitor.read("home")
    profiles = [replace(profile, calibrated=False) for profile in embedding_profiles.list_profiles()]
    monkeypatch.setattr(embedding_profiles, "list_profiles", lambda: profiles)

    assert "uncalibrated" in visitor.read("home")
    assert "uncalibrated" in visitor.read("base", base.id)


def test_a_key_for_the_whole_account_can_be_revoked(visitor, owner, api):
    revoke = url("revoke-key", owner.keys.get().id)
    assert revoke in visitor.read("keys")
    visitor.post(revoke)
    assert api.get("bases/").status_code == 401


def test_pages_make_no_more_queries_as_they_fill(visitor, base, make_base, make_agent, api):
    def queries():
        with CaptureQueriesContext(connection) as captured:
            for route in (["home"], ["base", base.id], ["keys"], ["export"]):
                visitor.read(*route)
        return len(captured)

    api.remember(base, "The first")
    before = queries()
    for number in range(3):
        make_base()
        make_agent(base=base.id)
        api.remember(base, f"Note {number}")
    assert queries() == before
