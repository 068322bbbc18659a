"""A score above a half means that the memory answers the question, or is needed for the task."""

from datetime import timedelta

import pytest

from memorybase.search import relevance
from tests.search.helpers import CHORES, NOW, THRESHOLD, Store
from tests.support.agent import ok

EMAIL, NURSE, NUTS = "Ada prefers email to phone calls.", "Ada is a nurse in Leeds.", "I'm allergic to nuts."
ADA = [EMAIL, NURSE, "Ada has a greyhound.", "Ada's brother drives a Volvo."]
judged_profiles = pytest.mark.parametrize("profile", ["english", "multilingual"])


@pytest.fixture
def pairs(monkeypatch):
    """The pairs of a query and a text that the judge was given."""
    given, read_pair = [], relevance.read_pair
    monkeypatch.setattr(relevance, "read_pair", lambda *pair: given.append(pair) or read_pair(*pair))
    return given


@judged_profiles
@pytest.mark.parametrize(
    ("query", "answer"),
    [
        ("How should I contact Ada?", EMAIL),
        ("What does Ada do for a living?", NURSE),
        ("does ada have any pets", "Ada has a greyhound."),
    ],
)
def test_only_the_answer_scores_above_a_half(profile, query, answer):
    results = Store(ADA, profile=profile).search(query, judge=True)

    assert [text for text, score in results if score > 0.5] == [answer]


@judged_profiles
@pytest.mark.parametrize(
    "query",
    ["What is Ada's blood type?", "What is Ada's phone number?", "What is Ada's greyhound called?"],
)
def test_a_near_miss_comes_back_under_a_half(profile, query):
    (_, score), *_ = Store(ADA, profile=profile).search(query, judge=True)

    assert THRESHOLD < score < 0.5


def test_a_task_succeeds_with_the_memory_that_it_needs():
    store = Store([NUTS, "I play the cello.", "My laptop runs Debian."], profile="english")

    (text, score), *_ = store.search("book me dinner", judge=True)

    assert (text, score > 0.5) == (NUTS, True)


@pytest.mark.parametrize("query", ["Where did I hike yesterday?", "What did I do yesterday?"])
def test_what_happened_on_another_day_is_no_answer(query):
    store, yesterday = Store(profile="english"), NOW - timedelta(1)
    store.add("Last Sunday (2025-06-15) I hiked Koko Head.", at=yesterday)
    store.add("I hiked Mount Olomana.", at=NOW - timedelta(30))
    assert THRESHOLD < store.search(query, judge=True)[0][1] < 0.5

    store.add("I hiked Diamond Head.", at=yesterday)
    assert [text for text, score in store.search(query, judge=True) if score > 0.5] == [
        "I hiked Diamond Head."
    ]


@pytest.mark.parametrize("query", ["greyhound", "What do you know about me?", "Ada的血型是什么？"])
def test_the_judge_is_not_asked_where_it_has_nothing_to_add(query, pairs):
    store = Store(["Ada has a greyhound."], profile="multilingual")

    assert store.search(query, judge=True) == store.search(query)
    assert pairs == []


def test_the_judge_reads_a_few_and_what_it_has_not_read_stays_under_a_half(pairs):
    store = Store(CHORES, profile="multilingual")

    scores = dict(store.search("Who inspected something?", judge=True))

    assert 1 <= len(pairs) <= 10
    assert {text for text, score in scores.items() if score > 0.5} <= {text for _, text in pairs}
    assert sum(score > THRESHOLD for score in scores.values()) > 20


@pytest.mark.only_on("sqlite")
def test_a_threshold_of_a_half_returns_every_answer_of_a_long_list(api, base):
    cities = [
        "Oslo",
        "Lima",
        "Porto",
        "Kyoto",
        "Cairo",
        "Quito",
        "Turin",
        "Hanoi",
        "Perth",
        "Accra",
        "Riga",
        "Cork",
    ]
    api.remember_all(base, [*(f"Ada visited {city} last spring." for city in cities), EMAIL])

    found = api.found(base, "Which cities has Ada visited?", threshold=0.5, limit=20)

    assert sorted(text.split()[2] for text in found) == sorted(cities)


@pytest.mark.only_on("sqlite")
def test_a_near_miss_is_a_miss_in_the_rate_and_in_insight(api, base):
    api.remember(base, EMAIL)

    assert api.found(base, "What is Ada's blood type?") == api.found(base, "How do I reach Ada?") == [EMAIL]

    rate = ok(api.get(f"bases/{base.id}/recall/"))
    assert (rate["total_retrievals"], rate["successful_retrievals"], rate["judged"]) == (2, 1, True)
    misses = ok(api.get(f"bases/{base.id}/misses/"))["results"]
    assert [miss["query"] for miss in misses] == ["What is Ada's blood type?"]


@pytest.mark.only_on("sqlite")
def test_fast_says_that_it_is_not_judged_and_rerank_judges_it(api, make_base, visitor, pairs):
    base = make_base(embedding="fast")
    api.remember(base, NURSE)

    api.search(base, "What is Ada's salary as a nurse?")
    assert pairs == []
    assert api.search(base, "What is Ada's salary as a nurse?", rerank=True)[0]["score"] < 0.5

    assert ok(api.get("recall/"))["judged"] is False
    assert "a related memory may pass for an answer" in visitor.read("base", base.id)
