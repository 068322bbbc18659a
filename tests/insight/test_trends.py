from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from memorybase.capture.models import TokenUsage
from metrics import recall
from tests.insight.helpers import ask
from tests.support.agent import ok

NOW = datetime(2026, 3, 20, 12, 7, 30, tzinfo=UTC)


@pytest.fixture
def noon():
    with time_machine.travel(NOW, tick=False):
        yield


def busy(figures):
    return {b["timestamp"][5:16]: b["recall_rate"] for b in figures["buckets"] if b["total_retrievals"]}


@pytest.mark.parametrize("folded", [False, True])
def test_each_range_has_its_points_and_sums_them(api, base, noon, folded):
    for minutes, score in [
        (0, 0.9),
        (1, 0.2),
        (4, 0.9),
        (180, 0.1),
        (3 * 1440, 0.9),
        (29 * 1440, 0.9),
        (31 * 1440, 0.9),
    ]:
        recall.build_retrieval(base.id, at=NOW - timedelta(minutes=minutes), best_score=score).save()
    if folded:
        recall.fold(NOW)

    spans = ["", "step=60", "range=day", "range=day&step=300", "range=week", "range=month"]
    hour, minutes, day, fine_day, week, month = (ok(api.get(f"recall/?{span}")) for span in spans)

    sizes = [
        (len(each["buckets"]), each["total_retrievals"])
        for each in (hour, minutes, day, fine_day, week, month)
    ]
    assert sizes == [(12, 3), (60, 3), (24, 4), (288, 4), (168, 5), (720, 6)]
    assert busy(minutes) == {"03-20T12:03": 100, "03-20T12:06": 0, "03-20T12:07": 100}
    assert busy(day) == {"03-20T09:00": 0, "03-20T12:00": 66.67}
    assert busy(fine_day) == {"03-20T09:05": 0, "03-20T12:00": 100, "03-20T12:05": 50}
    assert week["recall_rate"] == 60


def test_a_step_that_the_range_does_not_allow_is_refused(api):
    assert api.get("recall/?range=month&step=60").json()["fields"] == {
        "step": ["For this range, it must be 3600."]
    }
    assert "range" in api.get("insight/?range=year").json()["fields"]


def test_memories_over_time_run_on_from_those_before(api, base, noon):
    ages = {"Old": 3000, "Morning": 130, "Also morning": 129, "Now": 0, "Tomorrow": -1440}
    times = {text: (NOW - timedelta(minutes=age)).isoformat() for text, age in ages.items()}
    api.remember_all(base, [{"content": text, "created_at": at} for text, at in times.items()])

    points = ok(api.get(f"bases/{base.id}/insight/?range=day"))["buckets"]

    assert [(point["memories"], point["memories_added"]) for point in points[-5:]] == [
        (1, 0),
        (3, 2),
        (3, 0),
        (3, 0),
        (5, 1),
    ]


def test_searches_are_broken_down_by_user_agent_and_strategy(api, facts_base, make_base, capture):
    capture(facts_base, "I live in Lisbon.", user_id="ada")
    api.remember(facts_base, "Refunds take 30 days", user_id="bo")
    for _ in range(2):
        ask(api, facts_base, "Where do I live?", user_id="ada", agent_id="helper")
    ask(api, facts_base, "How long do refunds take?", user_id="bo")
    ask(api, facts_base, "Where do I live?", user_id="cy", agent_id="helper")
    ask(api, make_base("Other"), "Anything", user_id="ada")

    figures = ok(api.get(f"bases/{facts_base.id}/insight/"))

    def rates(name, key="id"):
        return [(row[key], row["total_retrievals"], row["recall_rate"]) for row in figures[name]]

    assert rates("by_user") == [("ada", 2, 100), ("bo", 1, 100), ("cy", 1, 0)]
    assert rates("by_agent") == [("helper", 3, 66.67), (None, 1, 100)]
    assert (rates("by_strategy", "type"), figures["no_results"]) == ([("facts", 2, 100), (None, 1, 100)], 1)
    assert [row["id"] for row in ok(api.get("insight/"))["by_user"]].count("ada") == 2


def test_strategies_are_compared_before_and_after_a_fold(api, facts_base, make_base, capture):
    capture(facts_base, "I live in Lisbon.", "I work at the harbour.", user_id="ada")
    strategy = facts_base.strategies.get()
    spent = {"model": "m", "calls": 1, "prompt_tokens": 100, "completion_tokens": 20}
    for strategy_id in (strategy.id, strategy.id, None):
        TokenUsage.objects.create(base=facts_base, strategy_id=strategy_id, purpose="facts", **spent)
    asked = ("Where do I live?", "Which city is my home?")
    scores = [
        api.search(facts_base, query, user_id="ada", limit=1, threshold=0)[0]["score"] for query in asked
    ]

    for _ in range(2):
        facts, rest = ok(api.get(f"bases/{facts_base.id}/insight/"))["strategies"]
        assert (facts["strategy"], facts["memories"], facts["recalled_share"], facts["tokens"]) == (
            str(strategy.id),
            2,
            50,
            240,
        )
        assert facts["mean_score"] == pytest.approx(sum(scores) / 2, abs=0.001)
        assert (rest["type"], rest["recalled_share"], rest["mean_score"], rest["tokens"]) == (
            None,
            None,
            None,
            120,
        )
        recall.fold(datetime.now(UTC) + timedelta(hours=1))
    make_base("Other")
    overall = [(row["type"], row["memories"]) for row in ok(api.get("insight/"))["strategies"]]
    assert overall == [("facts", 2), ("user-preferences", 0), ("summarization", 0), (None, 0)]


def test_a_key_bound_to_a_user_learns_nothing_of_the_others(base, make_agent):
    bound, barred = make_agent(user_id="ada"), make_agent("write", max_sensitivity="internal")

    for route in ("insight/", "misses/", "questions/", "evaluations/"):
        assert bound.get(f"bases/{base.id}/{route}").status_code == 403
    assert [bound.get(route).status_code for route in ("insight/", "misses/")] == [403, 403]
    assert barred.get(f"bases/{base.id}/misses/").status_code == 403
