"""mem0's filter language."""

import random

import pytest

from memorybase.mem0_api.filters import MAX_CONDITIONS, MAX_LEVELS, MAX_VALUES
from tests.support.agent import ok

MARCH_1_NOON = 1_709_294_400
DAY = 86_400
EVERYONE = {"OR": [{"user_id": "*"}, {"agent_id": "*"}]}
STOCK = {
    "a": (
        "Ada drinks Green tea",
        {"user_id": "ada", "categories": ["food"], "expiration_date": "2999-01-01"},
    ),
    "b": ("Ada cycles to work", {"user_id": "ada", "agent_id": "bot", "run_id": "r1"}),
    "c": ("Bob drinks green juice", {"user_id": "bob", "app_id": "shop", "categories": ["food", "health"]}),
    "d": ("The shop opens at nine", {"agent_id": "bot", "shared": True}),
}
METADATA = {
    "a": {"n": 1, "topic": "Tea time", "seen": True, "place": {"city": "Oslo"}},
    "b": {"n": 2.5, "labels": ["Sport", 7], "seen": None},
    "c": {"n": "3", "topic": "juice", "seen": 1},
    "d": {},
}
LEAVES = [
    ({"user_id": "ada"}, "ab"),
    ({"userId": "ada"}, "ab"),
    ({"user_id": "Ada"}, ""),
    ({"user_id": "*"}, "abc"),
    ({"user_id": {"ne": "ada"}}, "cd"),
    ({"user_id": {"ne": "*"}}, "d"),
    ({"user_id": {"in": ["bob", "eve"]}}, "c"),
    ({"user_id": {"in": []}}, ""),
    ({"user_id": {"nin": ["bob"]}}, "abd"),
    ({"user_id": {"contains": "A"}}, ""),
    ({"user_id": {"icontains": "A"}}, "ab"),
    ({"agent_id": "bot"}, "bd"),
    ({"run_id": "r1"}, "b"),
    ({"app_id": "shop"}, "c"),
    ({"created_at": "2024-03-02"}, "b"),
    ({"created_at": {"gte": "2024-03-02", "lte": "2024-03-03"}}, "bc"),
    ({"created_at": {"gt": "2024-03-03"}}, "d"),
    ({"created_at": {"lt": "2024-03-02T14:00:00+02:00"}}, "a"),
    ({"created_at": {"in": ["2024-03-01", "2024-03-04"]}}, "ad"),
    ({"timestamp": {"lte": MARCH_1_NOON}}, "a"),
    ({"updated_at": {"lt": "2025-01-01"}}, ""),
    ({"expiration_date": "2999-01-01"}, "a"),
    ({"expiration_date": {"gt": "2999-01-01"}}, ""),
    ({"expiration_date": {"ne": "2999-01-01"}}, "bcd"),
    ({"categories": "food"}, "ac"),
    ({"categories": "*"}, "ac"),
    ({"categories": {"in": ["health", "other"]}}, "c"),
    ({"categories": {"contains": "foo"}}, "ac"),
    ({"keywords": "green"}, "ac"),
    ({"keywords": {"contains": "Green"}}, "a"),
    ({"text": {"icontains": "%"}}, ""),
    ({"text": "Ada cycles to work"}, "b"),
    ({"metadata": {"n": 1.0}}, "a"),
    ({"metadata": {"n": 3}}, ""),
    ({"metadata": {"seen": True}}, "a"),
    ({"metadata": {"seen": "*"}}, "ac"),
    ({"metadata": {"seen": None}}, "bd"),
    ({"metadata": {"n": 1, "topic": "juice"}}, ""),
    ({"metadata": {"n": {"ne": 1}}}, "bcd"),
    ({"metadata": {"n": {"gt": 1}}}, "b"),
    ({"metadata": {"n": {"gte": "2"}}}, "c"),
    ({"metadata": {"n": {"in": [1, "3"]}}}, "ac"),
    ({"metadata": {"topic": {"contains": "tea"}}}, ""),
    ({"metadata": {"topic": {"icontains": "tea"}}}, "a"),
    ({"metadata": {"labels": {"contains": 7}}}, "b"),
    ({"metadata": {"labels": {"icontains": "sport"}}}, "b"),
    ({"metadata": {"place": {"city": "Oslo"}}}, "a"),
]


@pytest.fixture
def stock(wire):
    return {
        name: wire.store(text, **fields, metadata=METADATA[name], timestamp=MARCH_1_NOON + at * DAY)
        for at, (name, (text, fields)) in enumerate(STOCK.items())
    }


def assert_matches(wire, filters, names):
    filters, expected = {"AND": [EVERYONE, filters]}, sorted(STOCK[name][0] for name in names)
    assert wire.listed(filters) == expected, filters
    assert sorted(wire.found("drinks", filters, threshold=0)) == expected, filters


def test_each_condition_and_its_negation_match_exactly(wire, stock):
    for filters, names in [*LEAVES, ({"memory_ids": [stock["c"], "no-such-id"]}, "c")]:
        assert_matches(wire, filters, names)
        assert_matches(wire, {"NOT": filters}, set(STOCK) - set(names))


def test_nested_logic_means_what_it_does_for_sets(wire, stock):
    chance = random.Random(8)

    def grow(levels):
        if not levels or chance.random() < 0.2:
            filters, names = chance.choice(LEAVES)
            return filters, set(names)
        word = chance.choice(["AND", "OR", "NOT"])
        parts, sets = zip(*(grow(levels - 1) for _ in range(chance.randint(1, 3))), strict=True)
        union = set.union(*sets)
        return {word: list(parts)}, {"AND": set.intersection(*sets), "OR": union, "NOT": {*STOCK} - union}[
            word
        ]

    for _ in range(100):
        assert_matches(wire, *grow(3))


def test_a_users_filter_finds_no_shared_memory_and_none_of_a_nested_user(wire, stock):
    assert "The shop opens at nine" not in wire.found(
        "When does the shop open?", {"user_id": "ada"}, threshold=0
    )
    assert wire.found("drinks", {"user_id": "ada", "AND": [{"user_id": "bob"}]}, threshold=0) == []
    assert wire.found("drinks", {"user_id": "ada", "OR": [{"user_id": "bob"}]}, threshold=0) == []


def test_options_beside_the_filter_narrow_it(wire, stock):
    assert wire.listed(EVERYONE, start_date="2024-03-02", end_date="2024-03-02") == ["Ada cycles to work"]
    assert wire.listed(EVERYONE, categories=["health"]) == ["Bob drinks green juice"]
    assert wire.found("drinks", EVERYONE, metadata={"n": 1}) == ["Ada drinks Green tea"]
    assert wire.listed({"user_id": "ada"}, user_id="bob") == []


def test_a_filter_applies_before_the_best_are_chosen(wire):
    wire.add([f"I drink green tea number {n}" for n in range(120)], user_id="ada", infer=False)
    wire.store("The invoice is overdue", user_id="ada", metadata={"rank": 5})

    for wanted in (5, {"gt": 4}):
        filters = {"user_id": "ada", "metadata": {"rank": wanted}}
        assert wire.found("green tea", filters, top_k=1, threshold=0) == ["The invoice is overdue"]


def test_no_filter_reaches_past_the_keys_base_or_user(make_wire, make_base, stock):
    elsewhere, ada = make_wire(base=make_base("Sales", embedding="fast")), make_wire(user_id="ada")
    for filters in (
        EVERYONE,
        {"OR": [{"user_id": "bob"}, {"keywords": "e"}]},
        {"memory_ids": [*stock.values()]},
    ):
        assert elsewhere.listed(filters) == elsewhere.found("drinks", filters, threshold=0) == []
        visible = sorted(STOCK[name][0] for name in "abd")
        assert ada.listed(filters) == sorted(ada.found("drinks", filters, threshold=0)) == visible
    assert ada.try_search("drinks", {"AND": [{"user_id": "bob"}]}).status_code == 403


def nested(levels):
    filters = {"metadata": {"n": {"ne": 1}}}
    for _ in range(levels - 1):
        filters = {"NOT": [{"run_id": {"ne": "*"}, "app_id": "x"}, filters], "agent_id": {"ne": "x"}}
    return {**filters, "user_id": "ada"}


def test_the_largest_filters_work_and_larger_ones_are_refused(wire, stock):
    def wide(count):
        return {"OR": [{"user_id": "bob"}, *({"metadata": {"n": -n}} for n in range(count - 1))]}

    def long(count):
        return {"user_id": {"in": ["bob", *map(str, range(count - 1))]}}

    for make, most in [(nested, MAX_LEVELS), (wide, MAX_CONDITIONS), (long, MAX_VALUES)]:
        assert len(ok(wire.try_search("drinks", make(most), threshold=0))["results"]) == 1
        assert "at most" in wire.try_search("drinks", make(most + 1)).json()["detail"]


def test_a_filter_that_cannot_be_read_is_refused_by_its_path(wire):
    for filters, path in [
        (None, "filters"),
        ({"categories": "food"}, "filters"),
        ({"NOT": {"user_id": "ada"}}, "filters"),
        ({"user_id": None}, "filters.user_id"),
        ({"user_id": ""}, "filters.user_id"),
        ({"user_id": "a\0"}, "filters.user_id"),
        ({"user_id": {}}, "filters.user_id"),
        ({"user_id": {"gt": "a"}}, "filters.user_id"),
        ({"user_id": {"in": "ada"}}, "filters.user_id"),
        ({"user_id": {"like": "a%"}}, "filters.user_id"),
        ({"AND": []}, "filters.AND"),
        ({"OR": [{"user_id": "ada"}, {}]}, "filters.OR.1"),
        ({"user_id": "ada", "topic": "tea"}, "filters.topic"),
        ({"user_id": "ada", "created_at": {"gte": "yesterday"}}, "filters.created_at"),
        ({"user_id": "ada", "created_at": 1e30}, "filters.created_at"),
        ({"user_id": "ada", "metadata": {"n": {"gt": [1]}}}, "filters.metadata.n"),
        ({"user_id": "ada", "metadata": {"n": {"gt": 1, "lower": 5}}}, "filters.metadata.n"),
    ]:
        for response in (wire.try_list(filters), wire.try_search("tea", filters)):
            assert (response.status_code, list(response.json()["fields"])) == (400, [path]), filters
