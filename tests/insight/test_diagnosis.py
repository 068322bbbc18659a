import uuid
from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from memorybase.insight.diagnosis import MIN_WORD_OVERLAP, ExpectedText
from tests.insight.helpers import FACTS
from tests.support.agent import ok
from tests.support.conversations import said
from tests.support.traces import CARD, finish

HOME = "Where does Ada live?"


@pytest.fixture
def why(api, base):
    def why(expected, query=HOME, base=base, **fields):
        body = {"query": query, "expected": expected, "user_id": "ada", **fields}
        return ok(api.post(f"bases/{base.id}/diagnose/", body))

    return why


def test_a_memory_that_comes_back_is_said_to_and_nothing_is_counted(api, base, stocked, why):
    found = why("ada lives in lisbon.")

    assert (found["stage"], found["rank"], found["memory"]["id"], found["matched_by"]) == (
        "recalled",
        1,
        stocked[1],
        "words",
    )
    assert (ok(api.get("recall/"))["total_retrievals"], base.memories.filter(recall_count__gt=0).count()) == (
        0,
        0,
    )


def test_the_cut_of_the_ranking_is_named(api, base, stocked, why):
    outranked = why(FACTS[2], limit=1, threshold=0)
    under = why(FACTS[2], threshold=0.6)

    assert (outranked["stage"], [hit["content"] for hit in outranked["others"]]) == ("outranked", [FACTS[1]])
    assert outranked["rank"] > 1 and "the search's limit is 1" in outranked["detail"]
    assert (under["stage"], under["score"] < 0.6, "threshold of 0.6" in under["detail"]) == (
        "under_threshold",
        True,
        True,
    )
    assert why(FACTS[1], filters={"tag": "home"})["stage"] == "filtered"


def test_a_strategys_own_limit_is_named(api, facts_base, capture, why):
    capture(facts_base, "I live in Lisbon.", "I work at the harbour.", user_id="ada")
    config = {"max_memories": 1, "similarity_threshold": 0}
    ok(api.patch(f"bases/{facts_base.id}/strategies/{facts_base.strategies.get().id}/", {"config": config}))

    found = why("I work at the harbour", "Where do I live?", facts_base)

    assert (found["stage"], "its strategy's limit is 1" in found["detail"]) == ("outranked", True)


@pytest.mark.parametrize(
    ("scope", "cause"),
    [
        ({"user_id": "Ada"}, "another user"),
        ({"user_id": None}, "names none"),
        ({"agent_id": "sales"}, "another agent"),
    ],
)
def test_another_scope_is_named(api, base, why, scope, cause):
    api.remember(base, FACTS[1], user_id="ada", agent_id="helper")

    found = why(FACTS[1], **scope)

    assert (found["stage"], cause in found["detail"], found["memory"]["user_id"]) == (
        "other_scope",
        True,
        "ada",
    )


def test_her_own_superseded_memory_counts_before_other_users_equal_ones(api, facts_base, capture, why):
    api.remember_all(facts_base, [{"content": "I live in Lisbon.", "user_id": f"u{n}"} for n in range(30)])
    capture(facts_base, said("I live in Lisbon.", 1), user_id="ada")
    [new] = capture(facts_base, said("I moved to Oslo.", 2), user_id="ada")["memories"]

    found = why("Ada lives in Lisbon", base=facts_base)

    assert (found["stage"], found["memory"]["superseded_by"]) == ("superseded", new["id"])


def test_a_rewritten_archived_or_expired_memory_is_found(api, base, stocked, why):
    ok(api.patch(f"bases/{base.id}/memories/{stocked[1]}/", {"content": "Ada lives in Oslo"}))
    finish(api, api.post(f"bases/{base.id}/memories/bulk/", {"action": "archive", "ids": stocked[:1]}))
    api.remember(
        base,
        "Ada is on call this week",
        user_id="ada",
        expires_at=(timezone.now() + timedelta(hours=1)).isoformat(),
    )

    rewritten = why(FACTS[1])

    assert (rewritten["stage"], rewritten["text"], rewritten["memory"]["content"]) == (
        "superseded",
        FACTS[1],
        "Ada lives in Oslo",
    )
    assert why("Ada has a peanut allergy")["stage"] == "archived"
    with time_machine.travel(timezone.now() + timedelta(hours=2)):
        assert why("Ada is on call this week")["stage"] == "expired"


def test_what_capture_skipped_comes_with_its_reason(facts_base, run_capture, why):
    job = run_capture(facts_base, "What is the capital of Peru?", user_id="ada")
    [skipped] = job["result"]["skipped"]

    found = why("Capital of Peru", base=facts_base)

    assert (found["stage"], found["job"], found["text"]) == ("never_captured", job["id"], skipped["content"])
    assert skipped["reason"] in found["detail"]
    assert why("Capital of Peru", base=facts_base, user_id="bo")["job"] is None


def test_what_still_waits_in_a_capture_or_a_session_is_found(api, base, chat, why):
    job = ok(
        api.post(f"bases/{base.id}/capture/", {"messages": [said("I live in Lisbon.")], "user_id": "ada"})
    )
    chat().say("I play the cello.")

    waiting, spoken = why("Ada lives in Lisbon"), why("Ada plays the cello")

    assert (waiting["stage"], waiting["job"], "has not run yet" in waiting["detail"]) == (
        "never_captured",
        job["id"],
        True,
    )
    assert (spoken["stage"], spoken["session_id"], "still active" in spoken["detail"]) == (
        "never_captured",
        "s1",
        True,
    )


def test_a_deleted_memory_is_known_by_its_id_and_never_quoted(api, facts_base, capture, why):
    [memory] = capture(facts_base, "I live in Lisbon.", user_id="ada")["memories"]
    api.delete(f"bases/{facts_base.id}/memories/{memory['id']}/")

    by_text, by_id = (
        why("I live in Lisbon", base=facts_base),
        why(None, base=facts_base, memory_id=memory["id"]),
    )

    assert [(each["stage"], each["text"]) for each in (by_text, by_id)] == [
        ("not_found", None),
        ("deleted", None),
    ]
    assert why("I live in Lisbon", base=facts_base, user_id="bo")["stage"] == "never_captured"
    unknown = {"query": HOME, "memory_id": str(uuid.uuid4())}
    assert api.post(f"bases/{facts_base.id}/diagnose/", unknown).status_code == 404


def test_an_expired_message_is_not_quoted(chat, why):
    chat().say({"role": "user", "content": "I play the cello.", "ttl": 60})
    assert why("Ada plays the cello")["text"] == "I play the cello."

    with time_machine.travel(timezone.now() + timedelta(minutes=2)):
        assert why("Ada plays the cello")["text"] is None


def test_with_no_user_named_the_stage_is_still_the_true_one(api, facts_base, capture, why):
    capture(facts_base, said("I live in Lisbon.", 1), user_id="ada")
    capture(facts_base, said("I moved to Oslo.", 2), "What is the capital of Peru?", user_id="ada")
    api.remember(facts_base, "Ada is on call", user_id="ada", expires_at="2020-01-01T00:00:00Z")
    rewritten = api.remember(facts_base, "Ada plays the cello", user_id="ada")
    ok(api.patch(f"bases/{facts_base.id}/memories/{rewritten['id']}/", {"content": "Ada has a dog"}))
    texts = ["I live in Lisbon", "Ada is on call", "Ada plays the cello", "Capital of Peru"]

    found = [why(text, base=facts_base, user_id=None) for text in [*texts, "I moved to Oslo"]]

    stages = ["superseded", "expired", "superseded", "never_captured", "other_scope"]
    assert [each["stage"] for each in found] == stages
    assert all(each["text"] and "names none" in each["detail"] for each in found)
    assert why("Ada is on call", base=facts_base, user_id="bo")["stage"] == "other_scope"


def test_a_memory_with_no_user_is_said_not_to_be_shared(api, base, why):
    memory = api.remember(base, FACTS[1])

    unshared, without_user = why(FACTS[1]), why(FACTS[1], user_id=None)
    ok(api.patch(f"bases/{base.id}/memories/{memory['id']}/", {"shared": True}))

    assert [each["stage"] for each in (unshared, without_user, why(FACTS[1]))] == [
        "other_scope",
        "recalled",
        "recalled",
    ]
    assert "has no user and is not shared" in unshared["detail"] and "share it" in unshared["detail"]


def test_nothing_is_recalled_from_an_inactive_base(api, base, stocked, why):
    ok(api.patch(f"bases/{base.id}/", {"status": "inactive"}))

    assert why(FACTS[1])["stage"] == "base_inactive"


@pytest.mark.parametrize(("handling", "cause"), [("block", "blocks"), ("redact", "redacts")])
def test_blocked_text_is_named(make_base, why, handling, cause):
    found = why(f"Ada pays with {CARD}", base=make_base(sensitive_data=handling))

    assert (found["stage"], cause in found["detail"], "card" in found["detail"]) == ("blocked", True, True)


def test_a_memory_that_was_stored_redacted_is_still_followed(api, make_base, why):
    api.remember(
        base := make_base(sensitive_data="redact"),
        text := f"Ada lives in Oslo and pays with {CARD}",
        user_id="ada",
    )

    found = why(text, base=base)

    assert (found["stage"], "redacts" in found["detail"]) == ("recalled", True)


def test_another_fact_of_the_same_kind_is_not_taken_for_it(stocked, why):
    for expected in ("Ada lives in Berlin", "Ada is allergic to shellfish", "Bo lives in Lisbon"):
        found = why(expected)
        assert (found["stage"], found["memory"], len(found["others"])) == ("never_captured", None, 3), (
            expected
        )


def test_a_paraphrase_or_an_id_finds_the_memory(api, base, stocked, why):
    reworded, named = why("Ada resides in Lisbon"), why(None, memory_id=stocked[1])

    assert [(each["stage"], each["matched_by"]) for each in (reworded, named)] == [
        ("recalled", "meaning"),
        ("recalled", "id"),
    ]
    assert "expected" in api.post(f"bases/{base.id}/diagnose/", {"query": HOME}).json()["fields"]


@pytest.mark.parametrize(
    ("expected", "text", "fits"),
    [
        ("Ada likes tea", "I really like tea.", True),
        ("The user is allergic to peanuts", "Peanut allergy", True),
        ("Ada's dog is called Rex", "My dog is called Rex", True),
        ("用户喜欢绿茶", "我喜欢绿茶", True),
        ("Ada likes tea", "Bo likes tea", False),
        ("Ada drinks coffee", "Ada does not drink coffee", False),
        ("Ada loves cilantro", "Ada hates cilantro", False),
        ("Likes peanuts", "Allergic to peanuts", False),
        ("Locker number 12", "Locker number 21", False),
        ("Ada sails boats", f"Ada sails. {'The weather was fine all week. ' * 60}Boats are dear.", False),
    ],
    ids=range(10),
)
def test_words_match_across_voices_but_not_across_facts(expected, text, fits):
    assert (ExpectedText(expected).fit(text) >= MIN_WORD_OVERLAP) == fits


def test_the_text_that_agrees_in_negation_fits_better():
    expectation = ExpectedText("Ada eats meat")

    assert expectation.fit("I eat meat") > expectation.fit("I don't eat meat")
