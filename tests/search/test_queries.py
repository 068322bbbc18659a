"""Queries with codes, dates, small talk or no words at all."""

from datetime import timedelta

import pytest

from memorybase.search.embeddings import profiles
from memorybase.search.windows import split_query
from tests.search.helpers import CHORES, NOW, THRESHOLD, Store

every_profile = pytest.mark.parametrize("profile", profiles.BUILT_IN_PROFILES)
ALLERGY, FLIGHT, TOOLS = (
    "I am allergic to peanuts",
    "Flight BA249 leaves at 10:30",
    "Customer uses Python3 and S3",
)
ORDER = "Order A-48213 was shipped on Monday"
ASIDES = {
    "What am I allergic to? I am on flight BA249": FLIGHT,
    "I am writing an S3 script, but what am I allergic to?": TOOLS,
}
CHAT = (
    "We had a long week at the office. My neighbour fixed his fence, which took ages. It rained a lot. " * 16
)
TEA, CINEMA, LOCKER = "我喜欢喝绿茶", "Went to the cinema", "My locker code is 4821"


@every_profile
@pytest.mark.parametrize(("query", "holder"), ASIDES.items())
def test_a_stored_code_is_found_and_does_not_bury_the_answer(profile, query, holder):
    first, second, third = Store([ALLERGY, FLIGHT, TOOLS], profile=profile).search(query)

    assert (first[0], second[0]) == (holder, ALLERGY)
    assert second[1] > 0.5
    assert third[1] < THRESHOLD


@pytest.mark.parametrize("others", [[], ["Flight LH1234 leaves at noon", "Customer uses S4"]])
@pytest.mark.parametrize("query", ASIDES)
def test_an_incidental_code_that_is_stored_nowhere_does_not_sink_the_answer(query, others):
    (text, score), *_ = Store([ALLERGY, *others]).search(query)

    assert text == ALLERGY
    assert score > 0.5


def test_an_answer_may_hold_a_code_of_another_kind():
    store = Store([LOCKER, "Takes vitamin B12", ALLERGY])

    assert dict(store.search("I am on flight BA249. What is my locker code?"))[LOCKER] > 0.75
    assert (
        dict(store.search("I am writing an S3 script. Which vitamin do I take?"))["Takes vitamin B12"] > 0.75
    )


CODED = [
    ORDER,
    "The server is at 10.2.3.4",
    "The router is at 192.168.1.11",
    "Her email is jo.smith7@example.com",
    "The part is ZX9",
    "Deliver to 42 Baker Street",
]


@every_profile
@pytest.mark.parametrize(
    "query",
    [
        *("status of order A-99999", "status of order 99999", "Was order XYZ-12 shipped on Monday?"),
        *("10.2.3.5", "192.168.11.1", "bob.jones@example.com", "jo.smith7@example.org", "ZX8", "ZX100"),
        "Deliver to 24 Baker Street",
    ],
)
def test_a_wrong_code_is_not_a_match(profile, query):
    assert Store(CODED, profile=profile).search(query)[0][1] < 0.5


@every_profile
def test_the_right_code_does_not_make_other_codes_match(profile):
    first, second, *_ = Store(CODED, profile=profile).search("status of order A-48213")

    assert first[0] == ORDER
    assert first[1] > 0.75 > 0.5 > second[1]


@every_profile
@pytest.mark.parametrize(
    "query",
    [
        f"{CHAT}Anyway, what am I allergic to?",
        f"What am I allergic to? {CHAT}",
        f"{CHAT * 4}Remind me of my allergies. Thanks!",
        f"Hi! Remind me of my allergies. {CHAT}",
        f"{CHAT}What am I allergic to? {CHAT}",
        f"{CHAT.replace('.', '').replace(',', '')} anyway what am I allergic to",
    ],
    ids=["last", "first", "last request", "first request", "middle", "unpunctuated"],
)
def test_the_question_in_a_long_query_is_found(profile, query):
    (text, score), *_ = Store([*CHORES[:5], ALLERGY, FLIGHT], profile=profile).search(query)

    assert text == ALLERGY
    assert score > 0.5


def test_a_long_chinese_query_is_found_by_its_question():
    store = Store([TEA, "我对花生过敏", "我住在北京"], profile="multilingual")

    (text, score), *_ = store.search("会议开了很久，大家都很累。" * 60 + "我对什么过敏？")

    assert text == "我对花生过敏"
    assert score > 0.5


def test_the_parts_of_a_query_keep_to_its_filter_and_agent():
    store = Store([FLIGHT, ALLERGY])
    store.add("I am allergic to cats", agent_id="vet")

    assert store.rank(f"{CHAT}What am I allergic to?", rows=[1, 3], agent_id="chef").rows == [1]


def test_a_wrong_code_counts_beside_the_question_and_not_far_from_it():
    store = Store([ORDER, LOCKER])

    assert dict(store.search(f"{CHAT}My order is A-99999. Was the order shipped?"))[ORDER] < 0.5
    assert dict(store.search(f"{CHAT}It used port 8443. {CHAT}What is my locker code?"))[LOCKER] > 0.75


def test_only_a_long_query_has_parts_and_they_are_few_and_short():
    assert split_query("I am on a flight. It is late. What am I allergic to?") == []
    for query in (" ".join(f"Is it {n}? It is {n}." for n in range(400)), "word " * 1600, "茶" * 8000):
        assert 1 <= len(split_query(query)) <= 6
        assert max(map(len, split_query(query))) <= 200


def test_a_date_alone_does_not_make_an_unreadable_memory_a_match():
    store = Store([ALLERGY], profile="english")
    tea = store.add(TEA, at=NOW - timedelta(hours=1))
    store.add(CINEMA, at=NOW - timedelta(1))

    assert store.first("what did I do yesterday?") == CINEMA
    assert store.search("what did I do yesterday?")[0][1] > 0.5
    for query in ("what did I do today?", "what did I do yesterday?"):
        ranking = store.rank(query)
        assert ranking.scores[ranking.rows.index(tea)] < 0.5
        assert ranking.shares(ranking.rows.index(tea))["date"] == 1


@every_profile
@pytest.mark.parametrize(
    ("query", "hours"), [("What should I eat today?", 1), ("What did I eat yesterday?", 24)]
)
def test_a_date_does_not_lift_an_unrelated_memory(profile, query, hours):
    store = Store([ALLERGY], profile=profile)
    store.add(LOCKER, at=NOW - timedelta(hours=hours))

    assert store.first(query) == ALLERGY
    assert dict(store.search(query))[LOCKER] < 0.25


@every_profile
def test_a_query_with_no_words_finds_only_what_holds_it(profile):
    store = Store(["저는 서울에 살아요", "I love 🍕 on Fridays", "🙂", "???", ALLERGY], profile=profile)

    assert store.returned("🍕") == ["I love 🍕 on Fridays"]
    assert store.search("🍕")[0][1] > 0.5
    for query in ("😀", "?", "x" * 8000, "xxxxx", "xy" * 4000):
        assert store.returned(query) == []


@every_profile
def test_two_single_words_match_by_meaning_and_not_by_brevity(profile):
    assert Store(["Hello"], profile=profile).search("greyhound")[0][1] < 0.3
    assert Store(["beagle"], profile=profile).search("dog")[0][1] > 0.5


def test_the_api_finds_the_question_at_the_end_of_a_long_query(api, base):
    api.remember_all(base, [ALLERGY, FLIGHT, TOOLS])

    for rerank in (False, True):
        hit, *_ = api.search(base, f"{CHAT}Anyway, what am I allergic to?", rerank=rerank, explain=True)
        assert hit["content"] == ALLERGY
        assert hit["score"] > 0.5


@pytest.mark.parametrize(
    "query", ["What do you know about me?", "tell me about myself", "关于我，你知道什么？"]
)
def test_a_query_with_no_subject_returns_what_there_is(query):
    assert set(Store([ALLERGY, LOCKER, TEA]).returned(query)) == {ALLERGY, LOCKER, TEA}
