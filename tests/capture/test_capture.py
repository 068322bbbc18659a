"""Capture with the built-in extractors."""

import json

import pytest

from memorybase.capture import job
from memorybase.capture.models import Mark, Review
from memorybase.capture.schemas import TrialRequest, parse_pasted_conversation
from memorybase.capture.start import start_trial
from memorybase.core.errors import Invalid
from memorybase.core.inputs import parse
from memorybase.jobs import queue
from memorybase.jobs.models import Job
from memorybase.jobs.worker import run_job
from memorybase.memories import writer
from memorybase.memories.models import Memory
from tests.support.agent import ok
from tests.support.conversations import said, texts


def test_a_memory_shows_its_strategy_its_messages_and_their_time(api, base, capture):
    result = capture(
        base,
        said("Hi! I love green tea.", 1),
        said("Order 4417 arrived broken.", 2),
        session_id="s",
        tags=["chat"],
    )

    tea, order = result["memories"]
    assert (tea["type"], order["type"]) == ("user-preference", "fact")
    assert tea["strategy"] == str(base.strategies.get(type="user-preferences").id)
    assert tea["source"] == {
        "kind": "capture",
        "extractor": "built-in",
        "strategy_type": "user-preferences",
        "messages": [said("Hi! I love green tea.", 1)],
    }
    assert (order["created_at"], order["session_id"], order["tags"]) == (
        "2024-03-02T12:00:00Z",
        "s",
        ["chat"],
    )
    assert ok(api.get(f"bases/{base.id}/memories/{tea['id']}/")) == tea


def test_a_skipped_sentence_is_shown_once_and_only_if_no_strategy_kept_it(base, capture):
    result = capture(base, "Hello there! I live in Berlin. What time is it?", "Hello there!")

    assert texts(result["memories"]) == ["I live in Berlin."]
    assert texts(result["skipped"]) == ["Hello there!", "What time is it?"]
    assert "question" in result["skipped"][1]["reason"]


def test_a_base_with_no_enabled_strategy_says_so(make_base, capture):
    result = capture(make_base(strategies=[{"type": "facts", "enabled": False}]), "I live in Berlin.")

    assert result["memories"] == []
    assert "no enabled strategy" in result["skipped"][0]["reason"]


def test_captured_chinese_is_found(api, base, capture):
    capture(base, "我喜欢喝绿茶")

    assert api.found(base, "绿茶") == ["我喜欢喝绿茶"]


def test_a_dry_run_shows_what_a_real_one_does_and_changes_nothing(api, base, capture):
    api.remember_all(
        base, ["I live in Berlin.", "I love tea.", {"content": "I work at Acme.", "pinned": True}]
    )
    conversation = ["I moved to Lisbon.", "I really love tea.", "I work at Globex now.", "Thanks!"]
    before = api.export(base.id)

    dry = capture(base, *conversation, dry_run=True)

    assert api.export(base.id) == before
    assert not Mark.objects.exists() and not Review.objects.exists()
    real = capture(base, *conversation)
    assert dry["counts"] == real["counts"]
    assert all(count for name, count in real["counts"].items() if name != "forgotten")
    assert [texts(dry[name]) for name in ("memories", "skipped")] == [
        texts(real[name]) for name in ("memories", "skipped")
    ]


def test_strategies_can_be_tried_before_they_or_their_base_exist(owner):
    request = {
        "messages": parse_pasted_conversation(
            "User: I love green tea. I live in Berlin.\nAssistant: Good to know!"
        ),
        "strategies": [{"type": "user-preferences"}],
    }
    trial = start_trial(owner.id, None, parse(TrialRequest, request))

    run_job(trial.id)

    result = queue.reload(trial).result
    assert texts(result["memories"]) == ["I love green tea."]
    assert "I live in Berlin." in texts(result["skipped"])
    assert not Memory.objects.exists()


def test_a_custom_prompt_cannot_be_tried_without_its_prompt():
    with pytest.raises(Invalid, match=r"strategies\.0\.prompt"):
        parse(TrialRequest, {"messages": [], "strategies": [{"type": "custom-prompt"}]})


@pytest.mark.parametrize(
    ("text", "messages"),
    [
        ("I like tea.", [said("I like tea.")]),
        (
            "User: Hi\nNote: two lines\nAI: Hello",
            [said("Hi\nNote: two lines"), said("Hello", role="assistant")],
        ),
        ("Ada: Hi\nBob: Hello", [said("Hi", name="Ada"), said("Hello", name="Bob")]),
        ("用户：你好\n助手：您好", [said("你好"), said("您好", role="assistant")]),
        ('[{"role": "user", "content": "Hi"}]', [said("Hi")]),
        (" ", []),
    ],
)
def test_a_pasted_conversation_becomes_messages(text, messages):
    assert parse_pasted_conversation(text) == messages


def test_the_result_and_the_sources_of_a_long_conversation_are_bounded(make_base, capture):
    base = make_base(embedding="fast", strategies=[{"type": "user-preferences"}])
    questions = " ".join(f"What is {number} times two?" for number in range(1_500))

    result = capture(base, f"{questions} I love green tea. {questions}")

    assert (len(result["skipped"]), result["counts"]["skipped"]) == (1_000, 1_500)
    (quote,) = texts(result["memories"][0]["source"]["messages"])
    assert "I love green tea." in quote and len(quote) < 1_100


def test_a_job_that_is_cancelled_at_the_last_moment_stores_nothing(base, run_capture, monkeypatch):
    writing = writer.writing

    def cancel_first(*args, **options):
        queue.cancel(Job.objects.get())
        return writing(*args, **options)

    monkeypatch.setattr(job, "writing", cancel_first)

    assert run_capture(base, "I live in Berlin.")["state"] == "cancelled"
    assert not Memory.objects.exists()


def test_confirmations_and_successors_survive_export_and_import(api, base, make_base, capture):
    for day, text in enumerate(["I live in Berlin.", "I moved to Lisbon.", "I live in Lisbon."], start=1):
        capture(base, said(text, day))
    exported, other = api.export(base.id), make_base("Copy")

    run_job(ok(api.upload(f"bases/{other.id}/import/", exported))["id"])

    def without_strategy(memories):
        return json.dumps([{**memory, "strategy": None} for memory in memories])

    assert without_strategy(api.export(other.id)) == without_strategy(exported)
    assert (exported[0]["superseded_by"], exported[1]["confirmations"]) == (exported[1]["id"], 1)


def test_a_base_starts_from_each_template(api):
    templates = ok(api.get("templates/"))["results"]

    assert len(templates) == 4
    for template in templates:
        made = ok(api.post("bases/", {"name": "New", "template": template["id"]}))
        assert [{"type": s["type"], "prompt": s["prompt"]} for s in made["strategies"]] == template[
            "strategies"
        ]
    assert "template" in api.post("bases/", {"name": "New", "template": "other"}).json()["fields"]


def test_a_base_copies_the_settings_of_one_that_the_caller_may_see(api, make_base, make_agent, outsider):
    strategy = {
        "type": "custom-prompt",
        "prompt": "Allergies",
        "enabled": False,
        "config": {"max_memories": 3},
    }
    source = make_base(embedding="fast", config={"max_memories": 7}, strategies=[strategy])
    body = {"name": "Copy", "copy_from": str(source.id)}

    made = ok(api.post("bases/", body))

    assert (made["embedding"], made["config"]["max_memories"]) == ("fast", 7)
    assert [(s["prompt"], s["enabled"], s["config"]["max_memories"]) for s in made["strategies"]] == [
        ("Allergies", False, 3)
    ]
    assert source.strategies.count() == 1
    assert ok(api.post("bases/", {**body, "embedding": "english"}))["embedding"] == "english"
    assert make_agent(account=outsider).post("bases/", body).status_code == 404
    assert api.patch(f"bases/{made['id']}/", {"copy_from": str(source.id)}).status_code == 400
