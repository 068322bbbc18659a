"""The options and shapes in mem0's reference that its clients pass on without naming them."""

import pytest

from tests.support.agent import ok
from tests.support.llm_server import facts
from tests.support.timelines import store_timeline

pytestmark = pytest.mark.usefixtures("worker")

ADA = {"user_id": "ada"}
IMAGE = {"type": "image_url", "image_url": {"url": "https://example.com/receipt.png"}}


@pytest.mark.parametrize("infer", [True, False])
def test_content_may_be_one_object(wire, infer):
    text = {"type": "text", "text": "I live in Oslo"}

    both = wire.add([{"role": "user", "content": each} for each in (IMAGE, text)], infer=infer, **ADA)
    image = wire.add({"role": "user", "content": IMAGE}, infer=infer, **ADA)

    assert [result["memory"] for result in both["results"]] == ["I live in Oslo"] and "warnings" not in both
    assert image["results"] == [] and "Images and files are not read" in image["warnings"][-1]


@pytest.mark.parametrize(
    ("options", "created_at"),
    [
        ({"observation_date": "2025-03-10"}, "2025-03-10T12:00:00Z"),
        ({"observation_date": "2025-03-10", "timezone": "Asia/Tokyo"}, "2025-03-10T03:00:00Z"),
        ({"observation_datetime": "2025-07-01T08:30:00", "timezone": "Europe/Oslo"}, "2025-07-01T06:30:00Z"),
        ({"observation_datetime": "2025-07-01T08:30:00Z", "timezone": "Europe/Oslo"}, "2025-07-01T08:30:00Z"),
        ({"observation_date": "2025-03-10", "timestamp": 1_700_000_000}, "2023-11-14T22:13:20Z"),
    ],
)
def test_an_observation_dates_the_memory(wire, options, created_at):
    for run, infer in [("a", True), ("b", False)]:
        added = wire.add("I live in Oslo", infer=infer, run_id=run, temporal_reasoning=True, **options, **ADA)

        assert [result["created_at"] for result in added["results"]] == [created_at]


def test_an_llm_is_told_the_date_in_the_speakers_zone(wire, llm):
    llm.script = [facts("User moved to Osaka")]

    wire.add("I moved yesterday", timestamp="2025-03-09T20:00:00Z", timezone="Asia/Tokyo", **ADA)

    assert llm.extractions[0].section("Observation Date").strip() == "2025-03-10"


@pytest.mark.parametrize("zone", ["Mars/Olympus", "../../etc/passwd", "Europe", "", "a\0", 7])
def test_an_unknown_zone_is_named(wire, zone):
    refused = wire.try_add("Hello", timezone=zone, observation_date="2025-03-10", **ADA)

    assert refused.status_code == 400 and "time zone" in refused.json()["fields"]["timezone"][0]


def test_reads_take_the_options_that_change_nothing_here(wire):
    wire.store("I live in Oslo", **ADA)
    idle = {"include_merged": True, "temporal_reasoning": False, "only_metadata_based_search": False}

    assert wire.found("Oslo", ADA, **idle) == wire.listed(ADA, include_merged=True) == ["I live in Oslo"]


def test_dates_in_a_query_count_from_the_reference_date_in_the_zone(wire):
    for day, place in [(8, "Lyon"), (9, "Graz"), (10, "Gent")]:
        wire.store(f"I visited {place}", timestamp=f"2025-03-{day:02}T12:00:00Z", **ADA)

    def first(**options):
        return wire.found("Where did I visit yesterday?", ADA, threshold=0, **options)[0].split()[-1]

    assert [first(reference_date=f"2025-03-{day:02}") for day in (9, 10)] == ["Lyon", "Graz"]
    assert first(reference_date="2025-03-10T20:00:00Z", timezone="Asia/Tokyo") == "Gent"


def test_a_batch_deletes_by_bare_ids(wire):
    gone, _ = (wire.store(text, **ADA) for text in ("One", "Two"))

    ok(wire.send("DELETE", "/v1/batch/", {"memory_ids": [gone]}))

    assert wire.listed(ADA) == ["Two"]


def test_a_bare_end_date_takes_in_its_whole_day(wire):
    wire.store("Late", timestamp="2025-03-31T23:30:00Z", **ADA)

    assert [wire.listed(ADA, end_date=day) for day in ("2025-03-31", "2025-03-30")] == [["Late"], []]


def test_a_repeat_adds_its_categories_and_metadata_and_reports_a_clash(wire):
    wire.store("I live in Oslo", metadata={"from": "chat"}, categories=["home"], **ADA)

    again = wire.add(
        "I live in Oslo", infer=False, metadata={"from": "mail", "n": 1}, categories="city", **ADA
    )

    (result,), (warning,) = again["results"], again["warnings"]
    assert (result["metadata"], result["categories"]) == ({"from": "chat", "n": 1}, ["home", "city"])
    assert result["event"] == "NOOP" and "metadata.from" in warning


def test_results_say_in_their_metadata_that_a_memory_is_outdated_or_superseded(wire, api, base):
    old, new = store_timeline(api, base, "I drink tea.", "Only water these days.", link="outdated_by")
    _, home = store_timeline(api, base, "I live in Berlin.", "I live in Lisbon.", metadata={"kind": "home"})

    def marks(query, filters=ADA, **options):
        results = ok(wire.try_search(query, filters, **options))["results"]
        return [(result["memory"], result["metadata"]) for result in results[:2]]

    assert marks("tea") == [("Only water these days.", {}), ("I drink tea.", {"outdated_by": new})]
    berlin = ("I live in Berlin.", {"kind": "home", "superseded_by": home})
    assert berlin in marks("Berlin", {**ADA, "metadata": {"kind": "home"}}, latest_only=False)
    assert berlin in marks("Where did I live before?")
    assert berlin not in marks("Where did I live before?", latest_only=True)

    read = wire.get(f"/v1/memories/{old}/")
    ok(wire.send("PUT", f"/v1/memories/{old}/", {"metadata": read["metadata"] | {"seen": True}}))
    assert (read["outdated_by"], base.memories.get(id=old).metadata) == (new, {"seen": True})
