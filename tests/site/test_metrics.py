"""`/metrics`, read as Prometheus would."""

from datetime import timedelta

import pytest
import time_machine
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from memorybase.memories.models import Embedding
from memorybase.site.models import Pulse
from metrics import recall
from metrics.models import Retrieval
from tests.support.agent import ok


def scrape(agent):
    response = agent.client.get("/metrics")
    assert response["Content-Type"].startswith("text/plain; version=0.0.4"), response.content
    return {
        (sample.name.removeprefix("memorybase_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(response.text)
        for sample in family.samples
    }


def counters(figures):
    return {name: value for name, value in figures.items() if name[0].startswith(("search", "engine"))}


@pytest.fixture
def base(make_base):
    return make_base('A "quoted"\\ name', embedding="fast")


def test_searches_failures_and_jobs_are_counted(api, base, make_base):
    broken = make_base("Broken", embedding="fast")
    api.remember(broken, "It will lose its vectors")
    Embedding.objects.all().delete()
    api.search(base, "Is anything here?")
    api.remember(base, "Ada likes green tea")
    api.search(base, "Ada likes green tea")
    assert api.post(f"bases/{broken.id}/search/", {"query": "anything"}).status_code == 503
    ok(api.post(f"bases/{base.id}/capture/", {"messages": [{"role": "user", "content": "I live in Oslo."}]}))
    Pulse.record(Pulse.Of.BEAT)

    with time_machine.travel(timezone.now() + timedelta(minutes=2)):
        figures, one = scrape(api), str(base.id)

    assert figures["searches_total", one] == figures["search_duration_seconds_count", one] == 2
    assert figures["searches_successful_total", one] == figures["searches_empty_scope_total", one] == 1
    assert figures["search_duration_seconds_sum", one] > 0
    assert figures["recall_rate", one] == ok(api.get(f"bases/{one}/recall/"))["recall_rate"] == 50
    assert [figures["engine_errors_total", str(each.id), "failed"] for each in (base, broken)] == [0, 1]
    assert (figures["jobs", "queued"], figures["jobs", "running"], figures["memories", one, "active"]) == (
        1,
        0,
        1,
    )
    assert min(figures["oldest_queued_job_age_seconds",], figures["beat_age_seconds",]) >= 120
    assert figures["base_info", one, "local", base.name] == 1


def test_no_counter_falls_when_the_log_is_folded_or_pruned(api, base):
    now = timezone.now()
    for seconds in (0.005, 0.0051, 0.3, 60, None):
        recall.build_retrieval(
            base.id, at=now, best_score=0.9, seconds=seconds, degraded=seconds == 60
        ).save()
    before = counters(scrape(api))

    recall.fold(now + timedelta(minutes=10))
    assert counters(scrape(api)) == before
    recall.prune(now + timedelta(days=100))
    assert counters(scrape(api)) == before and not Retrieval.objects.exists()

    one = str(base.id)
    edges = ("0.005", "0.01", "0.25", "0.5", "10.0", "+Inf")
    assert [before["search_duration_seconds_bucket", one, edge] for edge in edges] == [1, 2, 2, 3, 3, 4]
    assert before["search_duration_seconds_sum", one] == pytest.approx(60.3101)
    assert (before["searches_total", one], before["engine_errors_total", one, "fallback"]) == (5, 1)


def test_a_key_sees_only_what_it_may(api, base, make_base, make_agent, outsider, client):
    other, theirs = make_base("Other"), make_base("Theirs", account=outsider)
    for each in (base, other, theirs):
        recall.build_retrieval(each.id, at=timezone.now(), best_score=None).save()
    ok(api.post(f"bases/{other.id}/capture/", {"messages": [{"role": "user", "content": "I live in Oslo."}]}))

    def seen(agent):
        figures = scrape(agent)
        bases = {each for each in (base, other, theirs) if any(str(each.id) in name for name in figures)}
        return bases, figures["jobs", "queued"]

    assert seen(make_agent("read")) == ({base, other}, 1)
    assert seen(make_agent("read", base=base.id)) == ({base}, 0)
    assert seen(make_agent("read", account=outsider)) == ({theirs}, 0)
    assert make_agent(user_id="ada").client.get("/metrics").status_code == 403
    refused = client.get("/metrics")
    assert (refused.status_code, refused["WWW-Authenticate"]) == (401, "Bearer")


def test_a_scrape_makes_as_many_queries_for_many_bases_as_for_one(api, base, make_base):
    def queries():
        with CaptureQueriesContext(connection) as made:
            scrape(api)
        return len(made)

    few = queries()
    for number in range(3):
        recall.build_retrieval(make_base(f"Base {number}").id, at=timezone.now(), best_score=0.9).save()
    assert queries() == few


def test_healthz_says_when_to_ask_again(client, db, settings, tmp_path):
    settings.MODEL_DIR = tmp_path
    response = client.get("/healthz")
    assert (response.status_code, response["Retry-After"]) == (503, "5")
