import re
from datetime import timedelta

import pytest

from memorybase.search.calibration import load_calibration_set
from memorybase.search.embeddings import profiles
from memorybase.search.segment import Segment
from tests.search.helpers import CHORES, NOW, Store

every_profile = pytest.mark.parametrize("profile", profiles.BUILT_IN_PROFILES)
FACTS = ["Works as an architect", "Has a beagle named Rex", "Lives in Oslo", "Plays chess on Sundays"]
FILLER = " ".join(f"{chore}." for chore in CHORES)
LONG = f"The vault is opened with a brass key. {FILLER * 4} Finally, my grandmother keeps bees in Slovenia."


@every_profile
def test_a_question_about_allergies_returns_both(profile):
    allergies = ["allergic to peanuts", "penicillin allergy"]

    for query in ("What allergies does the user have?", "allergies", "What am I allergic to?"):
        assert set(Store(allergies, profile=profile).returned(query)) == set(allergies)
        assert set(Store(allergies + FACTS, profile=profile).returned(query)[:2]) == set(allergies)


@every_profile
def test_an_indirect_question_returns_its_answer(profile):
    store = Store(["User is allergic to peanuts", *FACTS], profile=profile)

    assert store.returned("what food should I avoid?")[0] == "User is allergic to peanuts"


def test_one_shared_word_does_not_beat_the_meaning():
    store = Store(
        ["Drives a red Toyota Corolla", "Wants to own a kind of vineyard", *FACTS], profile="english"
    )

    assert store.first("What kind of car does the user own?") == "Drives a red Toyota Corolla"


@pytest.mark.parametrize(
    ("memory", "stranger", "query"),
    [
        ("The part is ZX9", "The part is ZX8", "ZX9"),
        ("The part is ZX9", "The part is ZX-8", "Which gate did the janitor repaint with zx-9?"),
        ("The part is ZX-9", "The part is ZY-9", "zx9"),
        ("The part is ZX-9", "The part is ZY-9", "ZX 9"),
        ("Refund A-88213", "Refund B-88213", "What happened to order A-88213?"),
        ("Refund A-88213", "Refund A-88214", "order #88213"),
        ("Write to ada@example.com.", "Write to ada@example.org.", "Who uses ADA@example.com?"),
        ("Deliver to 42 Baker Street", "Deliver to 24 Baker Street", "Who lives at 42 Baker St?"),
        ("Call 555-014-2277", "Call 555-014-2278", "5550142277"),
        ("订单号是ZX9", "订单号是ZX8", "ＺＸ９"),
        ("Met Zbigniew", "Met Zachary", "What do we know about Zbigniew?"),
    ],
)
def test_a_code_or_name_comes_first_however_far_its_vector_is(memory, stranger, query):
    store = Store([*CHORES, stranger])
    store.add(memory, like="Glaciers retreat in summer")

    (text, score), *_ = store.search(query)

    assert text == memory
    assert score > 0.5


def test_each_code_of_a_query_is_found_and_a_lookalike_is_not_a_success():
    store = Store(["ZX9 shipped late", "QB7 was recalled", "ZX8 shipped late"])

    scores = dict(store.search("Were ZX9 and QB7 shipped late?"))

    assert min(scores["ZX9 shipped late"], scores["QB7 was recalled"]) > 0.5 > scores["ZX8 shipped late"]


@pytest.mark.parametrize("rerank", [False, True])
@pytest.mark.parametrize("query", ["How is the vault opened?", "Which relative is a beekeeper in Slovenia?"])
def test_a_long_memory_is_found_by_either_end(query, rerank):
    (text, score), *_ = Store([*CHORES, LONG, *FACTS]).search(query, rerank=rerank)

    assert text == LONG
    assert score > 0.3


def test_long_memories_do_not_crowd_out_short_ones():
    store = Store([*[LONG] * 5, *CHORES])

    ranking = store.rank("Who repainted the garden shed?")

    assert len(set(ranking.rows)) == len(ranking.rows) >= 100
    assert store.first("The janitor repainted the garden shed") == "The janitor repainted the garden shed"
    assert store.gather("shed")[0].searched == len(CHORES) + 5


def _conversation(session_of_answer):
    store = Store(CHORES)
    store.add("Ann: Where did you spend your honeymoon?", thread=(None, "one"))
    store.add("Bo: Zanzibar, and it was lovely.", thread=(None, session_of_answer))
    return store


def test_the_turn_that_answers_a_matching_question_is_lifted():
    query, answer = "honeymoon destination", "Bo: Zanzibar, and it was lovely."
    together, apart = _conversation("one"), _conversation("two")

    assert dict(together.search(query))[answer] > 2 * dict(apart.search(query))[answer]


def test_neighbours_are_kept_in_a_second_segment():
    store = Store(FACTS)
    store.segments.append(Segment())
    store.add("Ann: Where did you spend your honeymoon?", thread=("bo", "one"))
    row = store.add("Bo: Zanzibar, and it was lovely.", thread=("bo", "one"))

    ranking = store.rank("honeymoon")

    assert ranking.shares(ranking.rows.index(row))["neighbours"] > 0.5


def test_the_person_named_is_preferred():
    store = Store([f"{name}: {text}" for name in ("Ann", "Bo") for text in FACTS])
    store.add("Ann: Bo, I adore sushi")
    store.add("Bo: Ann, I adore ramen")

    assert store.first("What does Bo adore?") == "Bo: Ann, I adore ramen"
    assert store.first("what does ann adore?") == "Ann: Bo, I adore sushi"


@pytest.mark.parametrize(
    ("query", "dish"),
    [
        ("What did I cook yesterday?", "risotto"),
        ("What did I cook last week?", "goulash"),
        ("What did I cook 3 weeks ago?", "paella"),
        ("What did I cook in March?", "ramen"),
    ],
)
def test_a_named_date_picks_among_like_memories(query, dish):
    store = Store()
    for name, days in (("risotto", 1), ("goulash", 7), ("paella", 21), ("ramen", 95)):
        store.add(f"I cooked {name}", at=NOW - timedelta(days))

    assert store.first(query) == f"I cooked {dish}"


def test_a_dated_memory_is_found_outside_the_nearest_hundred():
    store = Store(CHORES)
    store.add("Quarks have fractional charge", at=NOW - timedelta(1))

    assert store.returned("What happened yesterday?")[0] == "Quarks have fractional charge"
    assert "Quarks have fractional charge" in dict(store.search("What did the janitor inspect yesterday?"))


@pytest.mark.parametrize(
    ("query", "when"),
    [
        ("What appointment is on 6 March?", "next Friday (2020-03-06)"),
        ("What appointment did I have last month?", "next month (2025-05)"),
        ("What happened yesterday?", "tomorrow (2025-06-17)"),
    ],
)
def test_a_date_in_the_text_counts_like_the_time_of_making(query, when):
    times = (
        "next Friday (2020-03-06)",
        "next month (2025-05)",
        "tomorrow (2025-06-17)",
        "today (2020-01-01)",
    )
    store = Store([*CHORES, *(f"I have an appointment {each}" for each in times)])

    assert store.returned(query)[0] == f"I have an appointment {when}"


def test_a_date_is_not_taken_for_another_orders_number():
    memory = "I ordered a lamp yesterday (2026-03-01) and the order arrived broken"
    query = "My lamp order 55102938 arrived broken"
    dated, plain = (Store([*FACTS, text]) for text in (memory, memory.replace(" (2026-03-01)", "")))

    assert dated.search(query)[0] == (memory, pytest.approx(plain.search(query)[0][1], abs=0.1))
    assert not dated.gather(query)[0].has_code[-1]


def test_today_does_not_bury_an_older_answer():
    store = Store(["My favourite dinner to cook is lasagne"])
    for text in FACTS:
        store.add(text, at=NOW - timedelta(hours=1))

    assert store.first("What should I cook for dinner today?") == "My favourite dinner to cook is lasagne"


@every_profile
@pytest.mark.parametrize(
    ("query", "memory"),
    [
        ("绿茶", "我喜欢喝绿茶"),
        ("茶", "我喜欢喝绿茶"),
        ("我喜欢喝什么？", "我喜欢喝绿茶"),
        ("ｺｰﾋｰ", "毎朝コーヒーを飲みます"),
        ("고양이는", "저는 고양이를 키워요"),
        ("किताब", "मुझे किताब पढ़ना पसंद है"),
        ("กาแฟ", "ฉันชอบดื่มกาแฟทุกเช้า"),
        ("МОСКВЕ", "Я живу в Москве"),
        ("munchen", "Ich wohne seit Jahren in München"),
        ("CAFE ZOE", "Meets friends at Café Zoë"),
    ],
)
def test_every_script_is_found_by_keyword(profile, query, memory):
    others = ["我住在北京", "東京に住んでいます", "저는 서울에 살아요", "मैं कातिब हूँ", "ฉันอยู่ที่เชียงใหม่"]

    assert Store([*FACTS, *others, memory], profile=profile).returned(query)[0] == memory


def test_an_english_profile_does_not_trust_its_vectors_of_chinese():
    store = Store(["我喜欢喝绿茶", "我住在北京", *FACTS], profile="english")

    assert store.returned("量子力学") == []
    assert len(store.search("量子力学")) == 6
    assert store.rank("绿茶").shares(0)["vector"] == 0
    assert dict(store.search("Chinese characters"))["我住在北京"] == 0


def test_rerank_has_a_share_and_lifts_the_answer_over_a_question():
    answer = "Bo moved to Porto, and has been there since"
    store = Store(["Ann asked which city Bo lives in", answer, *FACTS])
    query = "Which city does Bo live in?"

    plain, reranked = store.rank(query), store.rank(query, rerank=True)

    assert store.texts[plain.rows[0]] != answer == store.texts[reranked.rows[0]]
    assert reranked.shares(0)["rerank"] > 0 == plain.shares(0)["rerank"]
    assert sorted(reranked.rows) == sorted(plain.rows)


def test_rerank_leaves_what_it_cannot_read_in_its_place():
    store = Store(["我喜欢喝绿茶", "Dislikes fizzy drinks", *FACTS], profile="multilingual")

    assert store.search("我爱喝什么？", rerank=True) == store.search("我爱喝什么？")
    assert store.first("Do I like green tea?", rerank=True) == "我喜欢喝绿茶"


@pytest.mark.parametrize("rerank", [False, True])
@pytest.mark.parametrize(
    "query",
    ["shed", "the", "?", "🙂", "ZX9 last week", "量子", LONG[:8000], "茶" * 8000, "a-" * 4000],
    ids=lambda query: query[:12],
)
def test_any_query_gives_falling_scores_and_whole_shares(query, rerank):
    store = Store([*CHORES[:20], "", "🙂", "ZX9", "我喜欢喝绿茶", LONG])

    ranking = store.rank(query, rerank=rerank)

    assert sorted(ranking.rows) == sorted(store.texts)
    assert ranking.scores == sorted(ranking.scores, reverse=True)
    assert 0 <= ranking.scores[-1] <= ranking.scores[0] <= 1
    for shares in map(ranking.shares, range(len(ranking.rows))):
        assert min(shares.values()) >= 0
        assert sum(shares.values()) == pytest.approx(1)


def _about_li(text):
    return "小李" + re.sub("用户|我们|我|他", "", text)


def test_a_name_in_every_memory_does_not_drown_their_meaning():
    pairs = [
        (_about_li(fact), _about_li(queries[0]))
        for fact, queries in load_calibration_set("chinese").facts[:20]
    ]
    store = Store([fact for fact, _ in pairs], profile="multilingual")

    def nearest(query):
        found, _ = store.gather(query)
        return store.texts[found.rows[found.cosine.argmax()]]

    by_vector = sum(nearest(query) == fact for fact, query in pairs)
    assert sum(store.first(query) == fact for fact, query in pairs) > by_vector


@pytest.mark.parametrize(
    ("query", "memory"),
    [
        ("Казань", "Я живу в Казани"),
        ("новый", "Мы переехали в новую квартиру"),
        ("σκύλος", "Έχω δύο σκύλους"),
        ("Haus", "Ich habe zwei Häuser"),
        ("Häuser", "Häuser verkauft"),
        ("¿Dónde está la universidad?", "Tengo clases en dos universidades"),
        ("cheval", "Je monte mes chevaux le dimanche"),
        ("hond", "Ik heb twee honden"),
    ],
)
def test_a_word_of_another_language_finds_its_other_forms(query, memory):
    store = Store([*FACTS, "Я люблю чай", "Ich trinke gern Tee", "Tengo un gato", memory])

    ranking = store.rank(query)

    assert store.texts[ranking.rows[0]] == memory
    assert ranking.shares(0)["keyword"] > 0


def test_among_equals_the_more_recent_and_the_more_important_come_first():
    by_time, by_importance = Store(FACTS), Store(FACTS)
    for days, importance in ((300, 0.5), (3, 0.9), (40, 0.2)):
        by_time.add(f"Likes tea ({days})", like="Likes tea", at=NOW - timedelta(days))
        by_importance.add(f"Likes tea ({importance * 10:.0f})", like="Likes tea", importance=importance)

    assert by_time.returned("tea") == ["Likes tea (3)", "Likes tea (40)", "Likes tea (300)"]
    assert by_importance.returned("tea") == ["Likes tea (9)", "Likes tea (5)", "Likes tea (2)"]


def test_neither_age_nor_importance_beats_the_answer():
    store = Store(["Has a beagle named Rex"])
    store.add("Is afraid of cats", at=NOW, importance=1)

    assert store.first("What is my dog's name?") == "Has a beagle named Rex"


def test_a_name_in_the_best_match_leads_to_other_memories_with_it():
    store = Store([*CHORES, "My sister is called Ingrid"])
    named, other = (store.add(f"Last week {name} joined Equinor") for name in ("Ingrid", "Olga"))

    ranking = store.rank("Where does my sister work?", depth=200)

    assert ranking.rows.index(named) == 1 < ranking.rows.index(other)


def test_a_result_that_adds_something_comes_before_one_that_repeats():
    lisbon = ["Ada visited Lisbon", "Ada has visited Lisbon", "Ada visited Lisbon.", "Ada visited Lisbon!"]
    store = Store([*CHORES[:30], *lisbon, "Ada visited Kyoto in the rain"])

    assert "Ada visited Kyoto in the rain" in store.returned("Which cities has Ada visited?")[:2]


def test_a_standing_instruction_is_found_among_many_nearer_memories():
    instruction = "Always write dates as day, month, year."
    store = Store([f"The meeting with {chore.lower()} was moved" for chore in CHORES])
    store.add(instruction, weight=1.2)
    store.add("I prefer window seats.", weight=1.2)

    returned = store.returned("When is my meeting with the landlord?")

    assert instruction in returned and "I prefer window seats." not in returned[:30]
