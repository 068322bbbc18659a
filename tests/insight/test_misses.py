from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from tests.insight.helpers import FACTS, ask
from tests.support.agent import ok
from tests.support.traces import CARD, change_handling, finish, is_stored

REFUNDS, POLICY = "What is the refund policy?", "Our refund policy allows returns for 30 days"


def misses(api, base, filters=""):
    return ok(api.get(f"bases/{base.id}/misses/?{filters}"))["results"]


def counted(found):
    return [(miss["query"], miss["count"]) for miss in found]


def test_misses_are_grouped_and_the_commonest_come_first(api, base, stocked):
    ask(api, base, "Which car does she drive?", user_id="ada")
    for query in (
        "What is the refund policy?",
        "what is the  REFUND policy",
        "Tell me your policy on refunds",
    ):
        ask(api, base, query, user_id="ada")
    ask(api, base, "Does Ada have any allergies?", user_id="ada")

    refunds, car = found = misses(api, base)

    assert counted(found) == [("what is the  REFUND policy", 3), ("Which car does she drive?", 1)]
    assert counted(refunds["wordings"]) == [
        ("what is the  REFUND policy", 2),
        ("Tell me your policy on refunds", 1),
    ]
    assert sorted(hit["content"] for hit in car["nearest"]) == sorted(FACTS)
    assert (car["found_now"], car["user_id"]) == (False, "ada")
    assert ok(api.get(f"bases/{base.id}/recall/"))["total_retrievals"] == 5


def test_questions_that_share_only_a_name_or_a_form_stay_apart(api, base):
    for topic in ("identity", "relationship status", "favourite colour", "favourite food"):
        ask(api, base, f"What is Caroline's {topic}?")

    assert [miss["count"] for miss in misses(api, base)] == [1] * 4


def test_what_the_profile_cannot_read_is_not_lumped_together(api, base):
    for query in ("我的生日是哪天？", "退款政策是什么？", "退款政策是什么"):
        ask(api, base, query)

    assert [miss["count"] for miss in misses(api, base)] == [2, 1]


def test_a_miss_shows_when_it_is_mended_and_goes_when_dismissed(api, base, stocked):
    ask(api, base, "What is the refund policy?", user_id="ada")
    ask(api, base, "Which car does she drive?", user_id="ada")
    api.remember(base, "Our refund policy allows returns for 30 days", shared=True)

    _, refunds = misses(api, base)
    dismissed = ok(api.post(f"bases/{base.id}/misses/dismiss/", {"retrieval_ids": [refunds["retrieval_id"]]}))

    assert (refunds["found_now"], dismissed) == (True, {"dismissed": 1})
    assert counted(misses(api, base)) == [("Which car does she drive?", 1)]
    assert ok(api.get("recall/"))["recall_rate"] == 0


def test_a_miss_of_several_users_is_judged_for_each(api, base):
    for user in ("ada", "bo", "cy", "cy"):
        ask(api, base, REFUNDS, user_id=user)

    def judged():
        [miss] = misses(api, base)
        assert (miss["count"], miss["users"]) == (4, 3)
        return miss["found_now"], [each["user_id"] for each in miss["searches"] if each["found_now"]]

    api.remember(base, POLICY)
    assert judged() == (False, [])
    api.remember(base, POLICY, user_id="cy")
    assert judged() == (False, ["cy"])
    api.remember(base, f"{POLICY}.", shared=True)
    assert judged() == (True, ["cy", "bo", "ada"])


def test_a_miss_is_not_called_mended_for_searches_that_were_not_checked(api, base):
    for number in range(22):
        ask(api, base, REFUNDS, user_id=f"u{number}")
    api.remember(base, POLICY, shared=True)

    [miss] = misses(api, base)

    assert (miss["found_now"], miss["users"], len(miss["searches"]), miss["unchecked"]) == (False, 22, 20, 2)
    assert misses(api, base, "user_id=u0")[0]["found_now"]


@pytest.mark.parametrize(
    ("key", "options", "text"),
    [
        ({}, {"threshold": 1}, POLICY),
        ({}, {"filters": {"tag": "faq"}}, POLICY),
        ({"max_sensitivity": "internal"}, {}, f"{POLICY}, to the card {CARD}"),
    ],
)
def test_a_miss_is_judged_by_the_agents_own_search(api, base, make_agent, key, options, text):
    agent = make_agent("read", **key)
    ask(agent, base, REFUNDS, user_id="ada", **options)
    ask(api, base, REFUNDS, user_id="bo")

    api.remember(base, text, shared=True)

    assert agent.found(base, "What is the refund policy", user_id="ada", **options) == []
    [miss] = misses(api, base)
    assert {each["user_id"]: each["found_now"] for each in miss["searches"]} == {"ada": False, "bo": True}


def test_a_search_through_mem0s_protocol_is_judged_by_its_own_filters(api, base, make_agent):
    agent = make_agent("read", base=str(base.id))
    body = {"query": REFUNDS, "filters": {"user_id": "ada", "run_id": "r1"}}

    def found_by_the_agent():
        return bool(ok(agent.client.post("/v3/memories/search/", body, "application/json"))["results"])

    assert not found_by_the_agent()
    api.remember(base, POLICY, user_id="ada")
    assert (misses(api, base)[0]["found_now"], found_by_the_agent()) == (False, False)
    api.remember(base, f"{POLICY}.", user_id="ada", session_id="r1")
    assert (misses(api, base)[0]["found_now"], found_by_the_agent()) == (True, True)


def test_no_miss_is_mended_in_an_inactive_base(api, base):
    ask(api, base, REFUNDS)
    api.remember(base, POLICY)
    ok(api.patch(f"bases/{base.id}/", {"status": "inactive"}))

    assert not misses(api, base)[0]["found_now"]


@pytest.mark.parametrize("is_logged_whole", [True, False])
@pytest.mark.parametrize("mend", ["reword", "add"])
def test_an_unhelpful_search_is_mended_only_by_another_answer(api, base, stocked, mend, is_logged_whole):
    said = {"retrieval_id": ask(api, base, "Where does Ada live?", user_id="ada"), "helpful": False}
    ok(api.post(f"bases/{base.id}/feedback/", said))
    if not is_logged_whole:
        base.queries.update(options=None, returned=None)
    wrong = f"bases/{base.id}/memories/{stocked[1]}/"

    assert not misses(api, base)[0]["found_now"]
    api.remember(base, "The office closes at six", user_id="ada")
    ok(api.patch(wrong, {"tags": ["home"]}))
    assert not misses(api, base)[0]["found_now"]
    if mend == "reword":
        ok(api.patch(wrong, {"content": "Ada lives in Oslo"}))
    else:
        api.remember(base, "Ada lives in Oslo now", user_id="ada")
    assert misses(api, base)[0]["found_now"]


def test_the_logs_copy_of_a_message_goes_with_the_message(api, base, chat):
    chat("kept").say("Which car does she drive?").prompt()
    chat("brief").say({"role": "user", "content": REFUNDS, "ttl": 60}).prompt()
    assert len(misses(api, base)) == 2

    with time_machine.travel(timezone.now() + timedelta(minutes=2)):
        assert counted(misses(api, base)) == [("Which car does she drive?", 1)]
    for session in ("kept", "brief"):
        api.delete(f"bases/{base.id}/sessions/{session}/")
    assert not base.queries.exists()


def test_a_search_that_is_filtered_to_a_user_is_redacted_and_erased_as_theirs(api, base):
    ask(api, base, "Where was Dora born?", all_users=True, filters={"user_id": "dora", "tag": CARD})
    assert not is_stored(CARD)

    change_handling(api, base, "redact")
    assert CARD not in str(base.queries.get().options) and misses(api, base)[0]["user_id"] == "dora"

    finish(api, api.post(f"bases/{base.id}/erase/", {"user_id": "dora"}))
    assert not base.queries.exists()


def test_misses_are_listed_by_range_scope_and_base_and_paged(api, base, make_base):
    with time_machine.travel(timezone.now() - timedelta(days=10)):
        ask(api, base, "Which car does she drive?", user_id="ada")
    ask(api, base, "What is the refund policy?", user_id="bo")
    ask(api, other := make_base("Other"), "What is the refund policy?")

    assert [
        len(misses(api, base, filters)) for filters in ("", "range=month", "range=month&user_id=ada")
    ] == [1, 2, 1]
    first = ok(api.get("misses/?page_size=1"))
    second = ok(api.get(first["next"].partition("/api/v1/")[2]))
    assert [page["results"][0]["base"] for page in (first, second)] == [str(other.id), str(base.id)]


def test_feedback_lists_a_search_as_a_miss_or_takes_it_off(api, base, stocked):
    wrong, fine = (ask(api, base, query, user_id="ada") for query in ("Where does Ada live?", "Which car?"))

    for retrieval_id, helpful in ((wrong, False), (fine, True)):
        said = ok(api.post(f"bases/{base.id}/feedback/", {"retrieval_id": retrieval_id, "helpful": helpful}))
        assert said["question"] is None

    assert counted(misses(api, base)) == [("Where does Ada live?", 1)]
    assert ok(api.get("recall/"))["recall_rate"] == 50


def test_feedback_makes_one_question_of_a_search(api, base, stocked, make_agent):
    agent = make_agent("write", user_id="ada")
    route, retrieval_id = f"bases/{base.id}/feedback/", ask(agent, base, "What can I not eat?")

    first = ok(agent.post(route, {"retrieval_id": retrieval_id, "memory_ids": stocked[:1]}))
    again = ok(
        agent.post(route, {"retrieval_id": retrieval_id, "memory_ids": stocked[:1], "expected": ["nuts"]})
    )

    [question] = ok(api.get(f"bases/{base.id}/questions/"))["results"]
    assert first["question"] == again["question"] == question["id"]
    assert [question[name] for name in ("query", "user_id", "memory_ids", "expected")] == [
        "What can I not eat?",
        "ada",
        stocked[:1],
        ["nuts"],
    ]


def test_feedback_reaches_only_the_keys_own_searches_and_memories(api, base, stocked, make_agent):
    bo, route = make_agent("write", user_id="bo"), f"bases/{base.id}/feedback/"
    hers, his = ask(api, base, "Anything", user_id="ada"), ask(bo, base, "Anything")

    assert bo.post(route, {"retrieval_id": hers, "helpful": False}).status_code == 404
    assert "memory_ids" in bo.post(route, {"retrieval_id": his, "memory_ids": stocked[:1]}).json()["fields"]
    assert "helpful" in bo.post(route, {"retrieval_id": his}).json()["fields"]
    unshared = {"retrieval_id": his, "memory_ids": [api.remember(base, POLICY)["id"]]}
    assert "memory_ids" in api.post(route, unshared).json()["fields"]
    assert not base.questions.exists()


def test_misses_and_questions_are_sealed_redacted_and_erased(api, base):
    retrieval_id = ask(api, base, f"Who pays with {CARD}?", user_id="ada")
    ok(api.post(f"bases/{base.id}/feedback/", {"retrieval_id": retrieval_id, "expected": [CARD]}))
    assert CARD in misses(api, base)[0]["query"] and not is_stored(CARD)
    assert ok(api.get("audit/?action=sealed.read"))["count"] == 1

    change_handling(api, base, "redact")
    ask(api, base, "Who pays with 5555 5555 5555 4444?", user_id="ada")

    [miss] = misses(api, base)
    assert [wording["count"] for wording in miss["wordings"]] == [2]
    assert CARD not in api.get(f"bases/{base.id}/questions/").text
    assert (
        b"Who pays with"
        in api.get(f"bases/{base.id}/person.json?user_id=ada").getvalue().partition(b'"questions"')[2]
    )

    receipt = finish(api, api.post(f"bases/{base.id}/erase/", {"user_id": "ada"}))

    assert (receipt["questions"], misses(api, base), base.questions.count()) == (1, [], 0)
