"""Encrypted text is in no page until it is clicked, and each click is in the audit log."""

import json
import re
from datetime import timedelta

import pytest
import time_machine
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse
from django.utils import timezone

from memorybase.accounts.caller import Caller
from memorybase.accounts.models import AuditEntry
from memorybase.capture.models import Review
from memorybase.dashboard import masking
from memorybase.jobs.worker import run_job
from memorybase.portability.imports.start import PREVIEW_KIND, Options, start_import
from memorybase.privacy import encryption, keys
from memorybase.site.urls import dashboard_patterns
from tests.support.agent import ok
from tests.support.traces import change_handling, finish
from tests.support.visitor import Visitor, url, words

EMAIL = "Ada's address is ada@example.com"
FORMS = {"edit-question", "edit-memory", "edit-agent"}
DOWNLOADS = {"download", "export-file", "rejected"}


def tokens(html):
    return re.findall(r'name="token" value="([^"]+)"', html)


def reveal(visitor, token):
    return visitor.post(url("reveal"), {"token": token})


def reads():
    return AuditEntry.objects.filter(action="sealed.read")


def places(html):
    return set(re.findall(r"hushhush([a-z]+)", html))


def fill_memories(api, base, secret):
    labels = {"tags": [secret("tag")], "metadata": {"note": secret("metadata")}}
    first = api.remember(base, secret("version"), user_id="ada", agent_id="bot", session_id="chat", **labels)
    ok(api.patch(f"bases/{base.id}/memories/{first['id']}/", {"content": secret("memory")}))
    api.remember_all(base, [secret("successor"), secret("superseded"), secret("archived")])
    memory, successor, superseded, archived = base.memories.order_by("row")
    said = [{"role": "user", "content": secret("quote")}]
    base.memories.filter(id=memory.id).update(source={"extractor": "built-in", "messages": said})
    base.memories.filter(id=superseded.id).update(state="superseded", superseded_by=successor.id)
    base.memories.filter(id=archived.id).update(state="archived")
    Review.objects.create(base=base, old=memory, new=successor, reason="They differ.")
    return memory


def fill_session(api, base, secret):
    path, scope = f"bases/{base.id}/sessions/chat/", {"user_id": "ada", "agent_id": "bot"}
    prompts = {"system_prompt": secret("prompt"), "reflection_prompt": secret("reflection")}
    ok(api.put(f"bases/{base.id}/agents/bot/", prompts))
    ok(api.post(f"{path}begin/", {"input": secret("earlier"), **scope}))
    ok(api.patch(f"{path}working/", {"plan_steps": ["One", "Two"]}))
    ok(
        api.post(
            f"{path}tool/", {"tool": "mail", "params": {"to": secret("params")}, "result": secret("result")}
        )
    )
    ok(api.post(f"{path}finish/", {"result": secret("answer")}))
    said = {"role": "user", "content": secret("message"), "context": {"topic": secret("topic")}}
    ok(api.post(f"{path}messages/", {"messages": [said]}))
    working = {name: secret(name.split("_")[0]) for name in ("current_task", "scratchpad")}
    working |= {"plan_steps": [secret("plan")], "reasoning": [secret("reasoning")]}
    working |= {name: {"to": secret(name.split("_")[0])} for name in ("variables", "partial_results")}
    ok(api.patch(f"{path}working/", working))
    ok(api.put(f"{path}storage/note/", {"value": secret("item"), "scope": "session"}))


def fill_jobs(owner, base, secret, run_capture):
    capture = run_capture(base, f"I work at {secret('captured')}", user_id="ben")
    rows = [secret("imported"), {"content": "Tea", "created_at": secret("rejected")}]
    preview = start_import(Caller(owner.id), base, [json.dumps(rows).encode()], Options(), kind=PREVIEW_KIND)
    run_job(preview.id)
    return capture["id"], preview.id


def fill_insight(api, base, secret):
    path = f"bases/{base.id}/"
    search = ok(api.post(f"{path}search/", {"query": secret("query"), "user_id": "nobody"}))["retrieval_id"]
    feedback = {"retrieval_id": search, "helpful": False, "expected": [secret("expected")]}
    question = ok(api.post(f"{path}feedback/", feedback))["question"]
    run_job(ok(api.post(f"{path}evaluate/", {}))["id"])
    return {"retrieval_id": search, "question_id": question, "evaluation_id": base.evaluations.get().id}


@pytest.mark.parametrize(("handling", "ending"), [("encrypt", "@example.com"), ("encrypt-all", "")])
def test_no_page_holds_encrypted_text_until_it_is_clicked(
    visitor, owner, make_base, api, run_capture, handling, ending
):
    def secret(place):
        return f"hushhush{place}{ending}"

    base = make_base(sensitive_data=handling, embedding="fast", strategies=[{"type": "facts"}])
    memory = fill_memories(api, base, secret)
    fill_session(api, base, secret)
    capture_id, preview_id = fill_jobs(owner, base, secret, run_capture)
    ids = {"base_id": base.id, "memory_id": memory.id, "session_id": "chat", "job_id": capture_id}
    ids |= {"profile_id": base.agents.get().id, "key_id": owner.keys.get().id, "account_id": owner.id}
    ids |= {"review_id": base.reviews.first().id, "token": "none"}
    ids |= fill_insight(api, base, secret)
    reads().delete()

    pages = {}
    for route in dashboard_patterns:
        if route.name not in FORMS | DOWNLOADS:
            given = ids | ({"job_id": preview_id} if route.name == "preview" else {})
            path = reverse(f"dashboard:{route.name}", kwargs={n: given[n] for n in route.pattern.converters})
            pages[route.name] = visitor.get(path).text
    for state in ("superseded", "archived"):
        pages[state] = visitor.read("base", base.id, state=state)
    found = visitor.post(url("search", base.id), {"query": secret("memory"), "all_users": "on"}).text
    pages["search"] = found[found.index('id="hits"') :]
    pages["samples"] = visitor.submit("edit-handling", base.id, sensitive_data="redact").text

    assert {name: places(html) for name, html in pages.items() if places(html)} == {}
    assert not reads().exists()
    shown = {
        name: places("".join(reveal(visitor, token).text for token in tokens(html)))
        for name, html in pages.items()
    }
    assert reads().count() == sum(len(tokens(html)) for html in pages.values())
    for name, expected in {
        "base": "memory tag quote successor captured",
        "superseded": "superseded successor",
        "archived": "archived",
        "misses": "query",
        "questions": "query expected",
        "search": "memory",
        "history": "version memory tag metadata quote",
        "delete-memory": "memory",
        "review": "memory successor quote",
        "session": "earlier params result answer message topic current scratchpad plan reasoning variables "
        "partial item memory",
        "prompt": "prompt message scratchpad",
        "agents": "prompt",
        "captures": "captured",
        "job": "captured",
        "trial": "captured",
        "preview": "imported",
    }.items():
        assert shown[name] >= set(expected.split()), name


def test_plain_text_shows_at_once_though_its_source_is_encrypted(visitor, base, api):
    api.remember(base, "Ada likes tea")
    base.memories.update(source={"extractor": "llm", "messages": [{"role": "user", "content": EMAIL}]})
    page = visitor.read("base", base.id)

    assert ("Ada likes tea" in page, "ada@example.com" in page, len(tokens(page))) == (True, False, 1)
    visitor.read("edit-memory", base.id, base.memories.get().id)
    assert not reads().exists()


def test_text_is_masked_before_the_job_has_encrypted_or_classified_it(visitor, base, api):
    api.remember(base, "Ada likes tea")
    base.memories.update(sensitivity=None)
    assert "Not classified yet · Show" in words(visitor.read("base", base.id))

    base.memories.update(sensitivity="internal")
    ok(api.patch(f"bases/{base.id}/", {"sensitive_data": "encrypt-all"}))
    assert "Ada likes tea" not in visitor.read("base", base.id)


def test_a_reveal_is_logged_with_its_memory_or_session_and_escapes_markup(visitor, base, api):
    memory = api.remember(base, f"<b>{EMAIL}", user_id="ada")
    said = {"messages": [{"role": "user", "content": EMAIL}], "user_id": "ada"}
    ok(api.post(f"bases/{base.id}/sessions/chat/messages/", said))
    [of_memory], [of_message] = (
        tokens(visitor.read("base", base.id)),
        tokens(visitor.read("session", base.id, "chat")),
    )

    assert "&lt;b&gt;Ada" in reveal(visitor, of_memory).text
    reveal(visitor, of_message)
    assert list(reads().order_by("id").values_list("actor", "door", "base_id", "targets", "session_id")) == [
        ("owner", "dashboard", base.id, [memory["id"]], None),
        ("owner", "dashboard", base.id, [], "chat"),
    ]
    assert ok(api.get("audit/?user_id=ada&action=sealed.read"))["count"] == 2


def test_a_form_with_encrypted_text_logs_the_read(visitor, base, api):
    memory = api.remember(base, EMAIL)
    ok(api.put(f"bases/{base.id}/agents/bot/", {"system_prompt": EMAIL}))
    reads().delete()

    assert visitor.form("edit-memory", base.id, memory["id"])["content"] == [EMAIL]
    assert visitor.form("edit-agent", base.id, base.agents.get().id)["system_prompt"] == [EMAIL]
    assert [entry.targets for entry in reads().order_by("id")] == [[memory["id"]], []]


def test_a_token_is_for_one_account_for_a_while_and_while_the_text_exists(
    visitor, outsider, base, api, monkeypatch
):
    api.remember(base, EMAIL)
    [token] = tokens(visitor.read("base", base.id))
    column = encryption.pack_text(EMAIL, keys.key_for_base(base.id))[2 + keys.KEY_ID_LENGTH :]

    assert reveal(Visitor(outsider), token).status_code == 404
    for forged in ("", "x.y", token[:-8], token.partition(".")[2], f"{base.id}.{column}", f"{base.id}.é"):
        assert reveal(visitor, forged).status_code == 403
    with monkeypatch.context() as patch:
        later = timezone.now() + masking.TOKEN_LIFETIME + timedelta(seconds=1)
        patch.setattr(timezone, "now", lambda: later)
        assert reveal(visitor, token).status_code == 410
    base.memories.all().delete()
    assert reveal(visitor, token).status_code == 404
    assert not reads().exists()


def test_a_preview_for_a_new_base_is_revealed_only_to_its_account(visitor, owner, outsider):
    job = start_import(Caller(owner.id), None, [json.dumps([EMAIL]).encode()], Options(), kind=PREVIEW_KIND)
    run_job(job.id)
    [token] = tokens(visitor.read("preview", job.id))

    assert reveal(Visitor(outsider), token).status_code == 403
    assert "ada@example.com" in reveal(visitor, token).text
    assert reads().get().account == owner


def test_masking_costs_no_query_for_each_row(visitor, base, api):
    def queries(number):
        api.remember(base, f"{EMAIL} {number}")
        said = {"messages": [{"role": "user", "content": EMAIL}]}
        ok(api.post(f"bases/{base.id}/sessions/chat/messages/", said))
        with CaptureQueriesContext(connection) as captured:
            visitor.read("base", base.id)
            visitor.read("session", base.id, "chat")
        return len(captured)

    assert queries(1) == queries(2) == queries(3)


@pytest.mark.parametrize("change", ["switched", "redacted", "edited", "deleted", "expired", "erased"])
def test_a_token_is_refused_once_its_text_has_changed_or_gone(visitor, base, api, change):
    expiry = timezone.now() + timedelta(minutes=5)
    memory = api.remember(base, EMAIL, user_id="ada", expires_at=expiry.isoformat())
    one = f"bases/{base.id}/memories/{memory['id']}/"
    [token] = tokens(visitor.read("base", base.id))
    api.search(base, EMAIL, user_id="ada")
    assert "ada@example.com" in reveal(visitor, token).text

    if change == "switched":
        ok(api.patch(f"bases/{base.id}/", {"sensitive_data": "redact"}))
    elif change == "redacted":
        change_handling(api, base, "redact")
        change_handling(api, base, "encrypt")
    elif change == "edited":
        ok(api.patch(one, {"content": "Ada has moved"}))
    elif change == "deleted":
        api.delete(one)
    elif change == "erased":
        finish(api, api.post(f"bases/{base.id}/erase/", {"user_id": "ada"}))

    with time_machine.travel(expiry if change == "expired" else timezone.now()):
        refused = reveal(visitor, token)
    assert refused.status_code == 404 and "Reload the page" in refused.text


def test_a_captures_token_is_refused_once_any_of_its_memories_is_deleted(visitor, base, api):
    said = [{"role": "user", "content": "I live in Oslo. My email is ada@example.com. I love sailing."}]
    job = api.post(f"bases/{base.id}/capture/", {"messages": said})
    last = finish(api, job)["memories"][-1]
    [token] = tokens(visitor.read("job", job.json()["id"]))
    assert last["content"] in words(reveal(visitor, token).text)

    api.delete(f"bases/{base.id}/memories/{last['id']}/")

    assert reveal(visitor, token).status_code == 404


def test_a_transfers_token_is_refused_once_the_messages_that_it_skipped_have_expired(visitor, base, api):
    session = f"bases/{base.id}/sessions/s/"
    said = [{"role": "user", "content": "Imagine if I were ada@example.com.", "ttl": 60}]
    ok(api.post(f"{session}messages/", {"messages": said, "user_id": "ada"}))
    ok(api.post(f"{session}end/"))
    run_job(job := base.jobs.get().id)
    assert api.listed(base) == []
    [token] = tokens(visitor.read("job", job))
    assert "ada@example.com" in reveal(visitor, token).text

    with time_machine.travel(timezone.now() + timedelta(minutes=2)):
        assert reveal(visitor, token).status_code == 404


def test_a_prompts_token_is_refused_once_any_message_in_it_has_expired(visitor, base, api):
    said = [{"role": "user", "content": "I keep bees", "ttl": 60}, {"role": "user", "content": EMAIL}]
    ok(api.post(f"bases/{base.id}/sessions/s/messages/", {"messages": said}))
    [token] = tokens(visitor.read("prompt", base.id, "s"))
    assert "I keep bees" in reveal(visitor, token).text

    with time_machine.travel(timezone.now() + timedelta(minutes=2)):
        assert reveal(visitor, token).status_code == 404
