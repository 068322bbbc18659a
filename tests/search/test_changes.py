"""What a search returns when memories are outdated, superseded or archived."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from memorybase.capture import readers
from memorybase.search import search, set_aside
from memorybase.search.search import SearchRequest, search_memories
from tests.portability.helpers import imported, worked
from tests.search.helpers import CHORES
from tests.support.agent import ok
from tests.support.hosted import drain
from tests.support.timelines import store_timeline, timeline

ADA = {"user_id": "ada"}
OUTDATED = {"link": "outdated_by"}
JOBS = ["I work at Deloitte.", "Joined Stripe in spring.", "Figma took me on."]
HOMES = ["I live in Berlin.", "I live in Lisbon.", "I live in Oslo."]
WORK = "Do I work at Deloitte?"


@pytest.fixture
def base(make_base):
    return make_base(embedding="fast")


@pytest.fixture(params=["local", "hosted", "large"])
def any_base(request, make_base, api, settings):
    """A base of each kind that has its own way to search. On SQLite, a large one only overflows the cache."""
    if request.param == "hosted":
        request.getfixturevalue("mem0")
        return make_base(embedding="fast", engine="hosted")
    base = make_base(embedding="fast")
    if request.param == "large":
        settings.INDEX_CACHE_BYTES = 10_000
        api.remember_all(base, CHORES[::4], **ADA)
    return base


def test_the_later_memories_come_directly_before_an_outdated_one(api, any_base):
    ids = store_timeline(api, any_base, *JOBS, **OUTDATED)
    if any_base.is_hosted:
        drain()

    hits = api.search(any_base, WORK, threshold=0.4, explain=True, **ADA)

    assert [hit["content"] for hit in hits] == JOBS[::-1]
    assert [hit["outdated_by"] for hit in hits] == [None, ids[2], ids[1]]
    assert len({hit["score"] for hit in hits}) == 1 and all(hit["explain"] for hit in hits)
    assert api.found(any_base, WORK, limit=2, **ADA) == JOBS[:0:-1]


def test_a_later_memory_that_matches_better_is_returned_once(api, base):
    store_timeline(api, base, *HOMES[:2], **OUTDATED)

    hits = api.search(base, "I live in Lisbon", threshold=0, **ADA)

    assert [hit["content"] for hit in hits] == HOMES[1::-1] and hits[0]["score"] > hits[1]["score"]


@pytest.mark.parametrize("link", ["outdated_by", "superseded_by"])
@pytest.mark.parametrize(
    "hidden",
    [
        {"user_id": "bob"},
        {"user_id": None, "shared": False},
        {"agent_id": "other"},
        {"expires_at": "2022-01-01T00:00:00Z"},
        {"state": "archived"},
        {"category": "other"},
        {"content": "Stripe pays me on the card 4111 1111 1111 1111."},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_a_later_memory_that_the_search_may_not_see_stays_out(api, make_agent, base, link, hidden):
    store_timeline(api, base, JOBS[0], {"content": JOBS[1], **hidden}, link=link, category="work")
    agent = make_agent("read", max_sensitivity="internal", agent_id="mine", **ADA)

    found = agent.found(base, WORK, filters={"category": "work"})

    assert found == (JOBS[:1] if link == "outdated_by" else [])


def test_links_that_lead_nowhere_or_in_a_circle_end(api, base, make_base):
    circle, elsewhere = timeline(*JOBS[:2], **OUTDATED), timeline(*HOMES[:2], **OUTDATED)
    circle[1]["outdated_by"] = circle[0]["id"]
    imported(api, [*circle, elsewhere[0]], base)
    imported(api, elsewhere[1:], make_base("Other", embedding="fast"))

    assert api.found(base, WORK, threshold=0.4, **ADA) == JOBS[1::-1]
    assert api.found(base, "Berlin", threshold=0.4, **ADA) == HOMES[:1]


@pytest.mark.parametrize("filters", [None, {"type": "fact"}])
def test_a_superseded_memory_that_matches_hands_its_place_to_its_successor(api, any_base, filters):
    store_timeline(api, any_base, *JOBS)
    if any_base.is_hosted:
        drain()

    [hit] = api.search(any_base, WORK, threshold=0.4, filters=filters, **ADA)

    assert hit["content"] == JOBS[2] and hit["score"] > 0.5


def test_superseded_memories_take_none_of_the_limit(api, base):
    store_timeline(api, base, *(f"I weigh {kilos} kilos." for kilos in range(60, 66)))
    api.remember(base, "My dog weighs nine kilos.", **ADA)

    found = api.found(base, "How many kilos do I weigh?", limit=2, threshold=0, **ADA)

    assert found == ["I weigh 65 kilos.", "My dog weighs nine kilos."]


def test_a_search_follows_a_supersession_and_a_restore_at_once(api, base):
    store_timeline(api, base, *HOMES, user_id="bob")
    api.remember(base, "I play the oboe.", **ADA)
    assert api.found(base, WORK, threshold=0.4, **ADA) == []

    old, _ = store_timeline(api, base, *JOBS[:2])
    assert api.found(base, WORK, threshold=0.4, **ADA) == JOBS[1:2]

    ok(api.post(f"bases/{base.id}/memories/{old}/restore/", {}))
    assert api.found(base, WORK, threshold=0.4, **ADA) == JOBS[:1]


def test_a_question_about_the_past_also_finds_what_was_superseded(api, any_base):
    _, later = store_timeline(api, any_base, *HOMES[:2])
    past = "Where did I live before?"

    hits = {hit["content"]: hit for hit in api.search(any_base, past, **ADA)}

    assert (hits[HOMES[0]]["state"], hits[HOMES[0]]["superseded_by"]) == ("superseded", later)
    assert hits[HOMES[1]]["state"] == "active"
    assert HOMES[0] not in api.found(any_base, "Where do I live?", **ADA)
    assert HOMES[0] not in api.found(any_base, past, filters={"state": "active"}, **ADA)


def test_a_search_answers_without_the_reader(api, base, monkeypatch):
    monkeypatch.setattr(readers, "_obtain", lambda model, while_waiting: False)
    store_timeline(api, base, *HOMES[:2])

    assert api.found(base, "Where did I live before?", **ADA) == HOMES[1:2]


def test_as_of_finds_what_was_true_then(api, any_base):
    store_timeline(api, any_base, *HOMES)

    def homes(as_of, **fields):
        found = api.found(any_base, "Where do I live?", as_of=as_of, **ADA, **fields)
        return [content for content in found if content in HOMES]

    times = ["2020-05-31", "2020-06-01", "2021-05-31T23:59:59Z", "2021-06-01T00:00:00Z", "2099-01-01"]
    assert [homes(time) for time in times] == [[], HOMES[:1], HOMES[:1], HOMES[1:2], HOMES[2:]]
    assert homes("2020-12-01", filters={"state": "active"}) == []


def test_as_of_dates_a_fact_that_came_back_by_its_restatement(api, base):
    first, second = timeline(*HOMES[:2], **OUTDATED)
    first |= {"outdated_by": None, "confirmed_at": "2023-01-01T00:00:00Z"}
    imported(api, [first, second | {"state": "superseded", "superseded_by": first["id"]}], base)

    assert HOMES[1] in api.found(base, "Where do I live?", as_of="2022-01-01", **ADA)
    assert api.found(base, "Where do I live?", as_of="2023-02-01", **ADA) == HOMES[:1]


def test_a_search_by_state_ranks_those_memories_by_meaning(api, make_agent, any_base):
    store_timeline(api, any_base, *HOMES[:2])
    store_timeline(api, any_base, *JOBS[:2])
    store_timeline(api, any_base, "I live in Quito.", "I live in Lima.", user_id="bob")
    store_timeline(api, any_base, {"content": "I live on a houseboat.", "state": "archived"})
    ada = make_agent("read", **ADA)

    def found(state, query="Which city is my home?", **fields):
        return ada.found(any_base, query, filters={"state": state}, threshold=0, **fields)

    assert found("superseded") == [HOMES[0], JOBS[0]]
    assert found("archived") == ["I live on a houseboat."]
    assert set(found(["active", "superseded"], "Where do I live?", limit=2)) == set(HOMES[:2])
    for fields in ({}, {"as_of": "2099-01-01"}):
        found = ada.found(any_base, "Did I use to live on a houseboat?", threshold=0, **fields)
        assert "I live on a houseboat." not in found


def test_a_search_by_state_reads_only_the_newest_that_pass_its_filters(api, base, monkeypatch):
    monkeypatch.setattr(set_aside, "MAX_READ", 1)
    store_timeline(api, base, *HOMES)
    asked = {"query": "Where do I live?", "threshold": 0, **ADA}

    assert api.found(base, filters={"state": "superseded"}, **asked) == HOMES[1:2]
    assert api.found(base, as_of="2020-12-01", **asked) == HOMES[:1]


@pytest.mark.parametrize(
    "fields", [{"as_of": "soon"}, {"filters": {"state": []}}, {"filters": {"state": "x"}}]
)
def test_a_bad_time_or_state_is_refused(api, base, fields):
    assert api.post(f"bases/{base.id}/search/", {"query": "home", **fields}).status_code == 400


def test_a_scope_with_no_change_pays_nothing_for_the_others(api, base, monkeypatch):
    monkeypatch.setattr(search, "new_reader", lambda: pytest.fail("The reader was called."))

    def count_queries():
        counts = []
        for content in ("I live in Quito.", "I live near a park."):
            api.remember(base, content, key="home", user_id="bob")
            base.refresh_from_db()
            with CaptureQueriesContext(connection) as queries:
                assert search_memories(base, SearchRequest(query="Where did I live?", user_id="bob")).hits
            counts.append(len(queries))
        # The first search loads the index.
        return counts[1]

    before = count_queries()
    store_timeline(api, base, *HOMES)
    assert count_queries() == before


@pytest.mark.parametrize("kind", ["summary", "turn"])
def test_a_fact_comes_before_a_summary_or_a_captured_turn_that_matches_as_well(api, any_base, kind):
    fact, other = "My sister keeps bees in Kent.", "My sister keeps bees."
    store_timeline(api, any_base, fact)
    store_timeline(api, any_base, other, type=kind, source={"kind": "capture"}, session_id="s1")
    store_timeline(api, any_base, fact, user_id="bob")
    store_timeline(api, any_base, other, type="turn", session_id="s1", user_id="bob")

    assert api.found(any_base, "Who keeps bees?", limit=2, **ADA) == [fact, other]
    assert api.found(any_base, "Who keeps bees?", user_id="bob") == [other, fact]


def test_a_moved_pair_keeps_its_link_and_its_pin(api, base, make_base):
    ids = store_timeline(api, base, *JOBS[:2], pinned=True, **OUTDATED)
    target = make_base("Other", embedding="fast")

    move = {"action": "move", "ids": ids, "to": {"base": str(target.id)}}
    worked(api, api.post(f"bases/{base.id}/memories/bulk/", move))

    hits = api.search(target, WORK, **ADA)
    assert [(hit["id"], hit["pinned"]) for hit in hits] == [(ids[1], True), (ids[0], True)]
