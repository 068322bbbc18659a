from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from memorybase.memories.models import Memory
from memorybase.memories.writer import writing
from tests.support.agent import ok

FACTS = [
    "Ada is allergic to peanuts",
    "Ada works as a nurse in Leeds",
    "The warranty lasts for two years",
    "Ada drives a red Volvo",
    "Order 4417 arrived broken",
]


def test_a_paraphrase_finds_its_memory_and_an_off_topic_question_scores_low(api, base):
    api.remember_all(base, FACTS)

    results = api.search(base, "What car does Ada have?", threshold=0)

    scores = [hit["score"] for hit in results]
    assert results[0]["content"] == "Ada drives a red Volvo"
    assert 1 >= scores[0] > 0.5 and scores == sorted(scores, reverse=True) and scores[-1] >= 0
    assert api.search(base, "How do volcanoes form?", threshold=0)[0]["score"] < 0.5


def test_search_runs_through_mem0_with_its_telemetry_off(api, base, monkeypatch):
    import mem0
    from mem0.memory import telemetry

    calls = []
    for name in ("add", "search", "get_all"):
        real = getattr(mem0.Memory, name)
        monkeypatch.setattr(
            mem0.Memory, name, lambda *a, _real=real, **k: calls.append(_real.__name__) or _real(*a, **k)
        )

    api.remember(base, "Ada prefers email")

    assert api.found(base, "email") == [memory["content"] for memory in api.export(base.id)]
    assert set(calls) == {"add", "search", "get_all"}
    assert telemetry.MEM0_TELEMETRY is False


def test_search_never_crosses_into_another_base(api, base, make_base):
    api.remember(base, "Ada prefers email", user_id="ada")
    api.remember(make_base("Sales"), "Ada prefers phone calls", user_id="ada")

    assert api.found(base, "Ada prefers", user_id="ada", threshold=0) == ["Ada prefers email"]


@pytest.mark.parametrize(
    ("scope", "visible"),
    [
        ({}, {"shared", "sales"}),
        ({"user_id": "ada"}, {"shared", "sales", "ada", "ada-sales", "ada-help"}),
        ({"user_id": "ada", "agent_id": "sales"}, {"shared", "sales", "ada", "ada-sales"}),
        ({"agent_id": "new"}, {"shared"}),
        ({"user_id": "*"}, {"shared", "sales"}),
        ({"user_id": "ada", "filters": {"user_id": "bob"}}, set()),
        ({"filters": {"user_id": "bob"}}, set()),
        ({"all_users": True, "agent_id": "help"}, {"shared", "ada", "ada-help", "bob"}),
    ],
)
def test_scope_decides_what_is_seen(api, base, scope, visible):
    owners = {
        "shared": {"shared": True},
        "sales": {"agent_id": "sales", "shared": True},
        "ada": {"user_id": "ada"},
        "ada-sales": {"user_id": "ada", "agent_id": "sales"},
        "ada-help": {"user_id": "ada", "agent_id": "help"},
        "bob": {"user_id": "bob"},
    }
    api.remember_all(base, [{"content": f"Tea: {name}", **ids} for name, ids in owners.items()])

    assert {text.removeprefix("Tea: ") for text in api.found(base, "tea", threshold=0, **scope)} == visible


def test_an_empty_answer_without_a_user_has_a_hint(api, base):
    api.remember(base, "Ada prefers email", user_id="ada")
    route = f"bases/{base.id}/search/"

    assert "user_id" in ok(api.post(route, {"query": "email"}))["hint"]
    assert "hint" not in ok(api.post(route, {"query": "email", "user_id": "bob"}))


def test_filters_apply_before_the_cut(api, make_base):
    base = make_base(embedding="fast")
    api.remember_all(base, [f"Green tea, blend {number}" for number in range(250)], metadata={"shelf": True})
    metadata = {"shelf": 1, "a__b": {"x": [1.0]}, "0": None}
    api.remember(
        base, "The boiler was serviced", tags=["house"], session_id="s", type="custom", metadata=metadata
    )

    for filters in [
        {"tag": "house"},
        {"session_id": "s"},
        {"type": "custom"},
        {"metadata": {"shelf": 1.0}},
        {"metadata": {"a__b": {"x": [1]}, "0": None}},
    ]:
        assert api.found(base, "green tea", filters=filters, threshold=0, limit=1) == [
            "The boiler was serviced"
        ]
    assert api.found(base, "green tea", filters={"metadata": {"shelf": "1"}}, threshold=0) == []


def test_expired_and_superseded_memories_stay_out(api, base):
    soon = timezone.now() + timedelta(hours=1)
    api.remember(base, "The door code is 1111", expires_at=soon.isoformat())
    old = api.remember(base, "The door code is 2222")
    assert len(api.found(base, "door code")) == 2

    with writing(base) as writer:
        writer.update(Memory.objects.get(id=old["id"]), {"state": "superseded"})

    assert api.found(base, "door code") == ["The door code is 1111"]
    with time_machine.travel(soon):
        assert api.found(base, "door code", threshold=0) == []


def test_a_strategys_config_governs_its_memories_and_the_request_overrides_it(api, make_base):
    strategies = [{"type": "facts", "config": {"max_memories": 2, "similarity_threshold": 0}}]
    base = make_base(
        embedding="fast", strategies=strategies, config={"max_memories": 4, "similarity_threshold": 0}
    )
    api.remember_all(base, [f"Green tea {number}" for number in range(250)])
    base.memories.update(strategy=base.strategies.get())
    api.remember_all(base, [f"A pot of herbal drink was brewed at {hour} o'clock" for hour in range(5)])

    def captured(**fields):
        return [bool(hit["strategy"]) for hit in api.search(base, "green tea", **fields)]

    assert captured() == [True, True, False, False]
    assert captured(limit=6) == [True] * 6
    api.patch(
        f"bases/{base.id}/strategies/{base.strategies.get().id}/", {"config": {"similarity_threshold": 1}}
    )
    assert captured() == [False] * 4
    assert captured(threshold=0) == [True] * 4


def test_a_code_is_found_among_memories_that_are_closer_in_meaning(api, base):
    api.remember_all(base, [f"The product code for part {number} is ZY{number}" for number in range(130)])
    api.remember(base, "Grandmother's piano was moved on Tuesday, ZX9, and needs tuning")

    best = api.search(base, "ZX9")[0]

    assert "piano" in best["content"] and best["score"] > 0.5


def test_a_long_memory_is_found_by_its_last_paragraph(api, base):
    filler = "\n\n".join(
        f"In week {week} the committee reviewed the budget and the hiring plan." for week in range(200)
    )
    long = f"{filler}\n\nFinally, the office puppy must be taken to the veterinarian."
    api.remember_all(base, [long, *FACTS])

    assert api.found(base, "Which dog needs an animal doctor?")[0] == long


@pytest.mark.parametrize("embedding", ["english", "fast", "multilingual"])
def test_keywords_match_in_any_script_case_or_accent(api, make_base, embedding):
    base = make_base(embedding=embedding)
    texts = {
        "绿茶": "我喜欢喝绿茶",
        "寿司": "私は寿司が好きです",
        "서울": "저는 서울에 살아요",
        "ZOE": "Zoë runs the café",
    }
    api.remember_all(base, [*texts.values(), *FACTS])

    assert {query: api.found(base, query)[0] for query in texts} == texts


def test_explain_gives_each_signals_share_and_the_judges(api, base):
    api.remember_all(base, FACTS)

    plain = api.search(base, "Where does Ada work?", explain=True)[0]
    reranked = api.search(base, "Where does Ada work?", explain=True, rerank=True)[0]

    assert plain["content"] == reranked["content"] == "Ada works as a nurse in Leeds"
    assert [sum(hit["explain"].values()) for hit in (plain, reranked)] == pytest.approx([1, 1])
    assert plain["explain"]["vector"] > 0 and plain["explain"]["keyword"] > 0
    assert reranked["explain"]["rerank"] > 0
    assert "explain" not in api.search(base, "Where does Ada work?")[0]
