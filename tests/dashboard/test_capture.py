import re

import pytest
from django.template.loader import render_to_string

from memorybase.dashboard.templatetags.dashboard import score_segments
from memorybase.jobs.models import Job
from memorybase.jobs.worker import run_job
from tests.support.agent import ok
from tests.support.llm_server import Refusal, facts
from tests.support.visitor import url, words


def test_a_memory_shows_its_strategy_extractor_messages_and_confirmations(visitor, facts_base, capture):
    for _ in range(3):
        capture(facts_base, "What a day! I live in Berlin.")
    page = words(visitor.read("base", facts_base.id))
    assert "Confirmed 2 times Facts · built-in extractor · from 1 message User …I live in Berlin." in page


def test_an_imported_source_of_any_shape_is_shown(visitor, facts_base, api):
    api.remember(facts_base, "Likes tea")
    facts_base.memories.update(source={"kind": "old", "extractor": "other", "messages": [{"content": 7}, {}]})
    assert "other extractor · from 2 messages 7" in words(visitor.read("base", facts_base.id))


def test_a_superseded_memory_shows_its_successor_and_comes_back(visitor, facts_base, capture, api):
    [old] = capture(facts_base, "I live in Berlin.")["memories"]
    capture(facts_base, "I moved to Lisbon.")
    assert "1 superseded" in visitor.read("base", facts_base.id)
    assert "Replaced by I moved to Lisbon" in words(visitor.read("base", facts_base.id, state="superseded"))
    visitor.post(url("bring-back", facts_base.id, old["id"]))
    assert len(api.listed(facts_base)) == 2


@pytest.mark.parametrize(
    ("decision", "left"), [("keep-both", {"two", "three"}), ("keep-new", {"three"}), ("keep-old", {"two"})]
)
def test_a_pair_waits_with_a_count_until_it_is_decided(visitor, facts_base, capture, api, decision, left):
    api.remember(facts_base, "I have two kids.", pinned=True)
    [pair] = capture(facts_base, "I have three kids.")["review"]
    assert "Review 1 waiting" in words(visitor.read("base-status", facts_base.id))
    assert "I have two kids" in visitor.read("review", facts_base.id)
    path = url("decide", facts_base.id, pair["id"])
    statuses = [visitor.post(path, {"decision": sent}).status_code for sent in ("no", decision, decision)]
    assert statuses == [400, 204, 409]
    assert {text.split()[2] for text in api.listed(facts_base)} == left
    assert "Nothing to review" in visitor.read("review", facts_base.id)


def test_a_capture_says_what_became_of_each_text(visitor, facts_base, capture, run_capture):
    capture(facts_base, "I live in Berlin.", "I work at Acme.")
    job = run_capture(facts_base, "I moved to Lisbon.", "I work at Acme.", "What time is it?")
    assert "1 kept, 1 confirmed, 1 superseded" in visitor.read("captures", facts_base.id)
    details = words(visitor.read("job", job["id"]))
    for outcome in ("Kept I moved to Lisbon", "Confirmed I work at Acme", "Superseded I live in Berlin"):
        assert outcome in details
    for skipped in job["result"]["skipped"]:
        assert f"Skipped {skipped['content']} {skipped['reason']}" in details
    assert "What time is it?" in details


def test_a_failed_capture_shows_on_the_base_and_is_retried(visitor, facts_base, run_capture, llm, api):
    llm.script = [Refusal(401, "Wrong key")]
    run_capture(facts_base, "I have a dog.", dry_run=True)
    job = run_capture(facts_base, "I have a cat.")
    page = words(visitor.read("base", facts_base.id))
    assert "Captures 1 failed" in page
    assert "1 failed capture" in visitor.read("home")
    assert job["error"]["detail"] in page

    ok(api.patch(f"bases/{facts_base.id}/", {"status": "inactive"}))
    for path in (url("retry-captures", facts_base.id), url("retry-job", job["id"])):
        assert visitor.post(path).status_code == 409
    ok(api.patch(f"bases/{facts_base.id}/", {"status": "active"}))

    llm.script = [facts("Has a cat")]
    visitor.post(url("retry-captures", facts_base.id))
    run_job(job["id"])
    page = words(visitor.read("base", facts_base.id))
    assert ("Facts · LLM openai/scripted" in page, "failed" in page) == (True, False)
    assert "LLM, 110 tokens" in visitor.read("captures", facts_base.id)


def tried(visitor, path, form):
    visitor.post(path, form)
    job = Job.objects.latest("created_at")
    run_job(job.id)
    return words(visitor.read("trial", job.id))


def test_a_new_base_is_tried_with_its_unsaved_strategies(visitor, owner):
    form = visitor.form("create-base") | {"conversation": "User: Hi! I live in Berlin.\nAssistant: Noted."}
    form["strategy"] = form["strategy"][:1]
    assert "Kept I live in Berlin. Facts" in tried(visitor, url("try"), form)
    del form[f"{form['strategy'][0]}-enabled"]
    assert "no enabled strategy" in tried(visitor, url("try"), form)
    assert not owner.bases.exists()


def test_a_trial_in_a_base_shows_what_it_would_supersede(visitor, facts_base, capture, api):
    scope = {"user_id": "ada", "agent_id": "bot"}
    capture(facts_base, "I live in Berlin.", **scope)
    form = visitor.form("edit-base", facts_base.id) | {"conversation": "I moved to Lisbon.", **scope}
    assert "Superseded I live in Berlin" in tried(visitor, url("try-in-base", facts_base.id), form)
    assert api.listed(facts_base) == ["I live in Berlin."]


@pytest.mark.parametrize(
    ("conversation", "row", "fault"),
    [
        (" ", {}, "Conversation: Paste one"),
        ("a\0", {}, "Null characters"),
        ('[{"role": "cat"}]', {}, "Message 1, role:"),
        ('{"messages": 3}', {}, "Conversation:"),
        ("[3]", {}, "Conversation: Must be a JSON object"),
        ("Hello", {"type": "custom-prompt"}, "Strategy 1, prompt: Write a prompt"),
        ("Hello", {"prompt": "\0"}, "Strategy 1, prompt: Null characters"),
        ("Hello", {"max_memories": "0"}, "Strategy 1, max memories:"),
    ],
)
def test_a_trial_that_cannot_run_says_where_the_fault_is(visitor, conversation, row, fault):
    form = visitor.form("create-base") | {"conversation": conversation}
    form |= {f"{form['strategy'][0]}-{name}": value for name, value in row.items()}
    assert fault in visitor.post(url("try"), form).text
    assert not Job.objects.exists()


def test_the_form_says_whether_an_llm_is_configured(visitor, settings):
    assert "has none configured" in visitor.read("create-base")
    settings.LLM_PROVIDER = "openai"
    assert "This server has one" in visitor.read("create-base")


def settings_of(api, base):
    body = ok(api.get(f"bases/{base.id}/"))
    strategies = [(s["type"], s["prompt"], s["enabled"], s["config"]) for s in body["strategies"]]
    return strategies, body["embedding"], body["config"]


def test_a_template_or_another_base_fills_the_form(visitor, owner, outsider, make_base, api):
    custom = {"type": "custom-prompt", "prompt": "Bees", "enabled": False, "config": {"max_memories": 3}}
    other = make_base(embedding="fast", strategies=[custom], config={"similarity_threshold": 0.4})
    for start, model in {"coding-agent": make_base(template="coding-agent"), str(other.id): other}.items():
        visitor.post(url("create-base"), visitor.form("create-base", start=start) | {"name": start})
        made = owner.bases.get(name=start)
        assert (settings_of(api, made), made.description) == (settings_of(api, model), model.description)
    assert visitor.form("create-base", start="coding-agent", description="Mine")["description"] == ["Mine"]
    assert visitor.get(url("create-base"), {"start": make_base(account=outsider).id}).status_code == 404


def test_each_signal_has_a_colour_of_its_own():
    names = ["vector", "keyword", "exact", "neighbours", "subject", "date", "rerank"]
    drawn = render_to_string("base/shares.html", {"bar": score_segments(dict.fromkeys(names, 1 / 7))})
    assert len(set(re.findall(r"tone-\d", drawn))) == len(names)
