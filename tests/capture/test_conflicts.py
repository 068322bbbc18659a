"""Repeats, supersession, Review and echoes, with no LLM."""

from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest
from django.db import connection
from strategies.extractors.kinds import ECHO

from memorybase.jobs import lanes
from memorybase.jobs.worker import run_job
from memorybase.memories.edit import reactivate_memory
from tests.support.agent import ok
from tests.support.conversations import said, texts

BERLIN, LISBON = "I live in Berlin.", "I moved to Lisbon."
TALK = [
    said("Hello! I live in Berlin and work at Acme. I love green tea. I have two kids."),
    said(
        "Berlin has fine tea houses. The Tajik tea room on Oranienburger Strasse opens at four.",
        role="assistant",
    ),
    said("I moved to Lisbon. I have three kids. I don't like green tea anymore."),
    said("Then try the pastry shop in Belem, which has baked custard tarts since 1837.", role="assistant"),
]


def test_a_restatement_confirms_the_memory_and_adds_none(api, base, capture):
    (first,) = capture(base, said("I love green tea.", 1))["memories"]

    result = capture(base, said("I really like green tea!", 5))

    assert (result["memories"], texts(result["confirmed"])) == ([], ["I love green tea."])
    assert "already remembered" in result["skipped"][0]["reason"]
    (memory,) = api.export(base.id)
    assert memory == {**first, "confirmations": 1, "confirmed_at": "2024-03-05T12:00:00Z"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("I am allergic to nuts.", "I am not allergic to nuts."),
        ("Order 4417 arrived broken.", "Order 4418 arrived broken."),
        ("My freezer is set to -5 degrees.", "My freezer is set to 5 degrees."),
        ("My sister Anna is a doctor.", "My sister Anne is a doctor."),
        ("My booking code is aB3x.", "My booking code is Ab3X."),
        ("我对花生过敏。", "我对花生不过敏。"),
    ],
)
def test_texts_that_differ_in_a_negation_number_or_name_are_never_merged(api, facts_base, capture, old, new):
    api.remember(facts_base, old)

    result = capture(facts_base, new)

    assert (texts(result["memories"]), result["confirmed"]) == ([new], [])


def test_liking_tea_never_removes_liking_coffee(api, base, capture):
    capture(base, "I like coffee.")

    assert capture(base, "I like tea.")["review"] == []
    assert sorted(api.listed(base)) == ["I like coffee.", "I like tea."]


def test_concurrent_requests_store_a_fact_once(api, base, monkeypatch):
    monkeypatch.setattr(lanes.QUICK, "width", 6)
    wordings = [BERLIN, "I'm based in Berlin.", "I am living in Berlin."] * 2
    jobs = [ok(api.post(f"bases/{base.id}/capture/", {"messages": [said(text)]}))["id"] for text in wordings]

    def work(job):
        run_job(job)
        connection.close()

    with ThreadPoolExecutor(len(jobs)) as pool:
        list(pool.map(work, jobs))

    assert [memory["confirmations"] for memory in api.export(base.id)] == [len(jobs) - 1]


def test_an_expired_fact_is_stored_again(api, base, capture):
    api.remember(base, BERLIN, expires_at="2020-01-01T00:00:00Z")

    assert texts(capture(base, BERLIN)["memories"]) == [BERLIN]


@pytest.mark.parametrize("embedding", ["english", "fast", "multilingual"])
@pytest.mark.parametrize(
    ("old", "new"), [("User lives in Berlin", LISBON), ("我住在北京。", "我搬到上海了。")]
)
def test_a_replaced_memory_leaves_search_and_names_its_successor(
    api, make_base, capture, embedding, old, new
):
    base = make_base(embedding=embedding)
    api.remember(base, old)
    assert api.found(base, old) == [old]

    (successor,) = capture(base, new)["memories"]

    assert api.found(base, f"{old} {new}") == [new]
    (gone,) = ok(api.get(f"bases/{base.id}/memories/?state=superseded"))["results"]
    assert (gone["content"], gone["superseded_by"]) == (old, successor["id"])


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_the_newest_message_wins_in_whatever_order_the_jobs_run(api, facts_base, capture, order):
    messages = [said(BERLIN, 1), said(LISBON, 2), said(BERLIN, 3)]

    for position in order:
        capture(facts_base, messages[position])

    assert (api.listed(facts_base), api.listed(facts_base, "state=superseded")) == ([BERLIN], [LISBON])


def test_an_older_fact_that_arrives_late_is_stored_as_superseded(base, capture):
    (lisbon,) = capture(base, said(LISBON, 9))["memories"]

    (berlin,) = capture(base, said(BERLIN, 1))["memories"]

    assert (berlin["state"], berlin["superseded_by"]) == ("superseded", lisbon["id"])


@pytest.mark.parametrize("day", [None, 1])
def test_a_conversation_captured_ten_times_adds_no_more_than_once(api, base, capture, day):
    talk = [said(message["content"], day, message["role"]) for message in TALK]

    def state():
        memories = [(m["id"], m["state"], m["superseded_by"]) for m in api.export(base.id)]
        return memories, ok(api.get(f"bases/{base.id}/review/"))["count"]

    first = capture(base, *talk)
    once = state()
    again = [capture(base, *talk) for _ in range(9)]

    assert first["superseded"] and first["review"]
    assert state() == once
    assert not any(result["memories"] or result["superseded"] for result in again)


def test_what_is_still_true_in_a_replaced_memory_stays(api, base, capture):
    api.remember(
        base, "User: I live in Berlin and work at Acme.\nAssistant: The fee is waived.", type="summary"
    )

    capture(base, LISBON)

    assert sorted(api.listed(base)) == [LISBON, "User: I work at Acme.\nAssistant: The fee is waived."]


def test_a_summary_that_mentions_an_outdated_fact_goes_to_review(api, base, capture):
    summaries = {f"The user, who lives in Berlin, asked about form {number}." for number in range(5)}
    api.remember_all(base, summaries, type="summary")

    assert {review["old"]["content"] for review in capture(base, LISBON)["review"]} == summaries


def test_turns_and_keyed_memories_are_never_superseded(api, base, capture):
    api.remember_all(
        base, [{"content": BERLIN, "type": "turn"}, {"content": "User lives in Berlin", "key": "home"}]
    )

    result = capture(base, LISBON)

    assert (result["superseded"], len(result["review"])) == ([], 1)


def test_an_edited_memory_is_weighed_by_its_new_words(api, base, capture):
    (memory,) = capture(base, BERLIN)["memories"]
    ok(api.patch(f"bases/{base.id}/memories/{memory['id']}/", {"content": "I work at Acme."}))

    assert capture(base, LISBON)["superseded"] == []
    assert texts(capture(base, "I work at Globex now.")["superseded"]) == ["I work at Acme."]


def test_each_named_speaker_has_a_home_of_their_own(api, base, capture):
    capture(base, said(BERLIN, name="Ada"), said(BERLIN, name="Bob"))

    capture(base, said(LISBON, name="Ada"))

    assert sorted(api.listed(base)) == [f"Ada: {LISBON}", f"Bob: {BERLIN}"]


def test_nothing_crosses_the_exact_scope(api, base, make_base, capture):
    for scope in ({}, {"user_id": "bob"}, {"user_id": "ada", "agent_id": "helper"}):
        capture(base, BERLIN, "I love tea.", **scope)
    capture(make_base("Other"), BERLIN, "I love tea.", user_id="ada")

    result = capture(base, LISBON, "I love tea.", user_id="ada")

    assert result["counts"] == {"memories": 2, "skipped": 0, "confirmed": 0, "superseded": 0, "review": 0}


@pytest.mark.parametrize("door", ["api", "core"])
def test_a_memory_that_was_brought_back_stays(api, base, capture, door):
    berlin, _ = capture(base, BERLIN, LISBON)["memories"]

    if door == "api":
        ok(api.post(f"bases/{base.id}/memories/{berlin['id']}/restore/", {"version": 1}))
    else:
        reactivate_memory(base, base.memories.get(id=berlin["id"]))
    capture(base, LISBON)

    assert {(m["state"], m["superseded_by"]) for m in api.export(base.id)} == {("active", None)}


@pytest.mark.parametrize(("decision", "kept"), [("keep-both", [0, 1]), ("keep-old", [0]), ("keep-new", [1])])
def test_a_doubtful_pair_waits_for_a_decision(api, base, capture, decision, kept):
    pair = [said("I have two kids.", 1), said("I have three kids.", 2)]
    capture(base, *pair)
    (review,) = ok(api.get(f"bases/{base.id}/review/"))["results"]
    assert texts([review["old"], review["new"]]) == texts(pair) == api.listed(base, "order=oldest")
    path = f"bases/{base.id}/review/{review['id']}/"

    assert ok(api.post(path, {"decision": decision}))["decision"] == decision

    capture(base, *pair)
    assert api.listed(base, "order=oldest") == [pair[position]["content"] for position in kept]
    assert ok(api.get(f"bases/{base.id}/review/"))["count"] == 0
    assert api.post(path, {"decision": decision}).status_code == 409


def test_a_bound_key_reviews_only_its_own_users_memories(base, capture, make_agent):
    (review,) = capture(base, "I have two kids.", "I have three kids.", user_id="ada")["review"]
    ada, bob = make_agent("write", user_id="ada"), make_agent("write", user_id="bob")
    path = f"bases/{base.id}/review/"

    assert [ok(agent.get(path))["count"] for agent in (ada, bob)] == [1, 0]
    assert bob.post(f"{path}{review['id']}/", {"decision": "keep-new"}).status_code == 404
    assert ada.post(f"{path}{review['id']}/", {"decision": "keep-all"}).status_code == 400


@pytest.mark.parametrize("scope", [{"shared": True}, {"user_id": "ada"}])
def test_an_assistant_repeating_a_recalled_memory_does_not_capture_it_again(api, make_base, capture, scope):
    recalled = "Refunds for damaged blenders are paid within 45 days by the Rotterdam office."
    reply = f"Thanks for waiting, and sorry about all of that. {recalled} I hope that this helps you a bit."
    talk = [
        "Hello, could you please tell me how it works with getting money back?",
        said(reply, role="assistant"),
    ]
    empty, knowing = make_base("Empty"), make_base("Knowing")
    api.remember(knowing, recalled, **scope)

    assert "Rotterdam" in str(texts(capture(empty, *talk, user_id="ada")["memories"]))
    result = capture(knowing, *talk, user_id="ada")

    assert "Rotterdam" not in str(texts(result["memories"]))
    assert {"content": recalled, "reason": ECHO} in result["skipped"]
    assert result["confirmed"] == []


@pytest.mark.parametrize(
    ("older", "stays"),
    [
        ("I have two kids and I am allergic to penicillin.", ["I am allergic to penicillin."]),
        ("I have two kids, and penicillin gives me a rash.", ["Penicillin gives me a rash."]),
        ("I have two kids and a dog.", ["I have a dog."]),
        ("I have two kids, aged four and six.", []),
        ("I have two kids.", []),
    ],
)
@pytest.mark.parametrize("decision", ["keep-new", "keep-old"])
def test_deciding_a_pair_keeps_the_part_that_was_not_in_doubt(api, base, older, stays, decision):
    dropped, kept = (
        base.memories.get(id=m["id"]) for m in api.remember_all(base, [older, "I have three kids."])
    )
    old, new = (dropped, kept) if decision == "keep-new" else (kept, dropped)
    review = base.reviews.create(old=old, new=new)

    ok(api.post(f"bases/{base.id}/review/{review.id}/", {"decision": decision}))

    assert api.listed(base, "order=oldest") == ["I have three kids.", *stays]
    assert set(api.found(base, "kids, dog or penicillin", threshold=0)) == {"I have three kids.", *stays}


@pytest.mark.parametrize(
    ("older", "stays"),
    [
        ("I live in Berlin with my diabetic son.", ["I live with my diabetic son."]),
        ("I live in Berlin because my mother has dementia.", ["My mother has dementia."]),
        (
            "The user, who lives in Berlin, is allergic to penicillin.",
            ["The user is allergic to penicillin."],
        ),
        ("I live in Berlin, near the river.", []),
    ],
)
def test_a_move_that_is_kept_leaves_what_was_said_beside_the_old_home(api, base, older, stays):
    old, new = (base.memories.get(id=memory["id"]) for memory in api.remember_all(base, [older, LISBON]))
    review = base.reviews.create(old=old, new=new)

    ok(api.post(f"bases/{base.id}/review/{review.id}/", {"decision": "keep-new"}))

    assert api.listed(base, "order=oldest") == [LISBON, *stays]


def test_a_time_in_the_future_is_not_given_as_the_reason_that_nothing_ran(make_base, capture):
    base = make_base(strategies=[], embedding="fast")

    result = capture(
        base, {"role": "user", "content": "I moved to Paris.", "created_at": "2062-05-01T12:00:00Z"}
    )

    assert "no enabled strategy" in result["skipped"][0]["reason"]


@pytest.mark.parametrize("way", ["capture", "write", "import"])
def test_a_time_in_the_future_cannot_outrank_the_present(api, facts_base, capture, way):
    paris = {"content": "I moved to Paris.", "created_at": "2062-05-01T12:00:00Z"}
    if way == "capture":
        assert "future" in capture(facts_base, {"role": "user", **paris})["warnings"][0]
    elif way == "write":
        api.remember(facts_base, **paris)
    else:
        run_job(ok(api.upload(f"bases/{facts_base.id}/import/", [paris]))["id"])
    assert api.listed(facts_base) == ["I moved to Paris."]

    capture(facts_base, "I moved to Lisbon.")

    assert api.listed(facts_base) == ["I moved to Lisbon."]
