from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from memorybase.search.embeddings.encoders import CombinedEncoder
from memorybase.search.search import SearchRequest, search_memories
from metrics import tasks
from metrics.models import RecallMetrics, Retrieval
from metrics.recall import build_retrieval
from tests.support.agent import ok

NOON = datetime(2030, 5, 1, 12, tzinfo=UTC)


def attempts(base, minute, *scores):
    for score in scores:
        build_retrieval(base.id, at=NOON + timedelta(minutes=minute), best_score=score).save()


def at(minute):
    return time_machine.travel(NOON + timedelta(minutes=minute), tick=False)


def figures(body):
    return body["recall_rate"], body["total_retrievals"], body["successful_retrievals"]


def rows():
    stored = RecallMetrics.objects.order_by("timestamp")
    return [
        ((row.timestamp - NOON).seconds // 60, row.total_retrievals, row.successful_retrievals)
        for row in stored
    ]


def test_agents_searches_count_at_once_and_move_last_used(api, base):
    api.search(base, "Is anything here?")
    api.remember(base, "Ada is allergic to peanuts")
    answer = ok(api.post(f"bases/{base.id}/search/", {"query": "What is Ada allergic to?"}))
    api.search(base, "How do volcanoes form?")

    recall = ok(api.get(f"bases/{base.id}/recall/"))

    assert (figures(recall), recall["empty_scope"]) == ((33.33, 3, 1), 1)
    assert Retrieval.objects.get(id=answer["retrieval_id"]).successful
    assert ok(api.get(f"bases/{base.id}/"))["last_used_at"]


def test_a_search_that_is_not_an_agents_leaves_no_trace(api, base):
    api.remember(base, "Ada is allergic to peanuts")
    base.refresh_from_db()

    assert search_memories(base, SearchRequest(query="peanuts")).hits

    assert figures(ok(api.get("recall/"))) == (None, 0, 0)
    assert ok(api.get(f"bases/{base.id}/"))["last_used_at"] is None


def test_a_search_that_fails_is_an_error_and_an_unsuccessful_attempt(api, base, monkeypatch):
    monkeypatch.setattr(CombinedEncoder, "query", lambda *_: 1 / 0)

    response = api.post(f"bases/{base.id}/search/", {"query": "Anything"})

    assert (response.status_code, response.json()["code"]) == (500, "internal_error")
    assert figures(ok(api.get("recall/"))) == (0, 1, 0)


def test_success_takes_a_score_above_one_half(api, base):
    attempts(base, 0, 0.5, 0.501, None, 0.1)

    with at(1):
        assert figures(ok(api.get("recall/"))) == (25, 4, 1)


@pytest.mark.parametrize("folded", [False, True])
def test_the_hours_rate_is_over_attempts_and_an_empty_bucket_is_a_gap(api, base, make_base, folded):
    attempts(base, -0.01, 0.9, 0.9)
    attempts(base, 0, 0.9)
    attempts(base, 57, 0.1, 0.1)
    attempts(make_base("Sales"), 14.99, 0.1)

    with at(59):
        if folded:
            tasks.fold()
        recall, own = ok(api.get("recall/")), ok(api.get(f"bases/{base.id}/recall/"))

    assert (figures(recall), figures(own)) == ((25, 4, 1), (33.33, 3, 1))
    assert [bucket["recall_rate"] for bucket in recall["buckets"]] == [100, None, 0, *[None] * 8, 0]
    assert [recall["buckets"][i]["timestamp"] for i in (0, -1)] == [
        "2030-05-01T12:00:00Z",
        "2030-05-01T12:55:00Z",
    ]


def test_folding_catches_up_and_can_run_twice(base):
    attempts(base, 1, 0.9, 0.1)
    attempts(base, 7, 0.9)
    attempts(base, 601, 0.9)

    with at(603):
        tasks.fold()
        tasks.fold()

    assert rows() == [(0, 2, 1), (5, 1, 1)]


def test_a_closed_bucket_outlives_its_log_and_takes_a_late_attempt(api, base):
    attempts(base, 1, 0.9, 0.1)
    with at(6):
        tasks.fold()
        Retrieval.objects.all().delete()
        attempts(base, 4, 0.9)

        assert figures(ok(api.get("recall/"))) == (66.67, 3, 2)
        tasks.fold()
        assert figures(ok(api.get("recall/"))) == (66.67, 3, 2)
    assert rows() == [(0, 3, 2)]


def test_pruning_takes_only_old_attempts_that_are_counted(base):
    attempts(base, 1, 0.9)
    with at(40 * 24 * 60):
        tasks.prune()
        assert Retrieval.objects.count() == 1
        tasks.fold()
        tasks.prune()

    assert (Retrieval.objects.count(), rows()) == (0, [(0, 1, 1)])
