"""A dialog is open while something else changes what it shows."""

from memorybase.accounts.models import AuditEntry
from tests.support.agent import ok
from tests.support.visitor import errors, fields_of, url, words


def strategies(base):
    return [(each.type, each.max_memories) for each in base.strategies.all()]


def test_saving_a_base_keeps_what_was_changed_elsewhere(visitor, api, base):
    form = visitor.form("edit-base", base.id)
    facts, likes, summaries = base.strategies.all()
    ok(api.post(f"bases/{base.id}/strategies/", {"type": "custom-prompt", "prompt": "Deliveries"}))
    ok(api.patch(f"bases/{base.id}/strategies/{facts.id}/", {"enabled": False}))
    api.delete(f"bases/{base.id}/strategies/{summaries.id}/")
    ok(api.patch(f"bases/{base.id}/", {"name": "Theirs", "config": {"max_memories": 4}}))

    typed = {"description": "Mine", f"{form['strategy'][0]}-max_memories": "7"}
    assert visitor.post(url("edit-base", base.id), form | typed).status_code == 204

    base.refresh_from_db()
    assert (base.name, base.description, base.max_memories) == ("Theirs", "Mine", 4)
    assert strategies(base) == [("facts", 7), (likes.type, 10), ("custom-prompt", 10)]
    assert not base.strategies.get(id=facts.id).enabled


def test_the_log_names_only_what_the_dialog_changed(visitor, base):
    visitor.submit("edit-base", base.id, description="Mine")

    assert AuditEntry.objects.get(action="base.update").detail == "description"


def test_a_field_that_both_changed_is_a_conflict_once(visitor, api, base):
    form = visitor.form("edit-base", base.id)
    ok(api.patch(f"bases/{base.id}/", {"name": "Theirs", "description": "Alike"}))

    refused = visitor.post(url("edit-base", base.id), form | {"name": "Mine", "description": "Alike"})
    base.refresh_from_db()
    assert (list(errors(refused)), base.name) == (["name"], "Theirs")

    visitor.post(url("edit-base", base.id), fields_of(refused))
    base.refresh_from_db()
    assert base.name == "Mine"


def test_a_strategy_that_one_removed_and_the_other_changed_is_a_conflict(visitor, api, base):
    form = visitor.form("edit-base", base.id)
    facts, likes, _ = base.strategies.all()
    api.delete(f"bases/{base.id}/strategies/{facts.id}/")
    ok(api.patch(f"bases/{base.id}/strategies/{likes.id}/", {"config": {"max_memories": 3}}))
    first, _, last = form["strategy"]

    typed = {"strategy": [first, last], f"{first}-max_memories": "7"}
    refused = visitor.post(url("edit-base", base.id), form | typed)
    assert "was removed elsewhere" in words(refused.text) and "was changed elsewhere" in words(refused.text)
    assert strategies(base) == [(likes.type, 3), ("summarization", 10)]

    visitor.post(url("edit-base", base.id), fields_of(refused))
    assert strategies(base) == [(likes.type, 3), ("summarization", 10), ("facts", 7)]


def test_saving_a_profile_keeps_what_was_changed_elsewhere(visitor, api, base):
    ok(api.put(f"bases/{base.id}/agents/bot/", {}))
    route = url("edit-agent", base.id, profile := base.agents.get().id)
    form = visitor.form("edit-agent", base.id, profile)
    ok(api.put(f"bases/{base.id}/agents/bot/", {"system_prompt": "A\r\nB", "transfer_policy": "none"}))

    assert list(errors(visitor.post(route, form | {"system_prompt": "Mine"}))) == ["system_prompt"]
    visitor.post(route, form | {"stm_window": "5"})
    saved = base.agents.get()
    assert (saved.system_prompt, saved.transfer_policy, saved.stm_window) == ("A\r\nB", "none", 5)


def test_a_memory_that_an_agent_reworded_is_not_overwritten_unseen(visitor, api, base):
    memory = api.remember(base, "Lives in Oslo")["id"]
    form = visitor.form("edit-memory", base.id, memory)
    ok(api.patch(f"bases/{base.id}/memories/{memory}/", {"content": "Lives in Bergen"}))

    refused = visitor.post(url("edit-memory", base.id, memory), form | {"content": "Lives in Oslo, Norway"})

    assert (list(errors(refused)), api.listed(base)) == (["content"], ["Lives in Bergen"])


def test_deleting_a_base_asks_again_if_it_has_grown(visitor, api, base, owner):
    api.remember(base, "One")
    form = visitor.form("delete-base", base.id)
    api.remember(base, "Two")

    again = visitor.post(url("delete-base", base.id), form)
    assert "More was written" in again.text and "2 memories" in again.text and owner.bases.exists()
    visitor.post(url("delete-base", base.id), fields_of(again))
    assert not owner.bases.exists()


def test_deleting_a_session_asks_again_if_it_has_grown(visitor, api, base):
    said = {"messages": [{"role": "user", "content": "Hello"}]}
    ok(api.post(f"bases/{base.id}/sessions/chat/messages/", said))
    form = visitor.form("delete-session", base.id, "chat")
    ok(api.post(f"bases/{base.id}/sessions/chat/messages/", said))

    again = visitor.post(url("delete-session", base.id, "chat"), form)
    assert "2 messages" in again.text and base.sessions.exists()
    visitor.post(url("delete-session", base.id, "chat"), fields_of(again))
    assert not base.sessions.exists()
