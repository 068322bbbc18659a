"""Repeats, supersession, Review and echoes, with no LLM."""

from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest
from django.db import connection

from memorybase.capture import job
from memorybase.capture.conflicts import ConflictResolver
from memorybase.capture.direct_writes import weigh_pending
from memorybase.jobs import lanes
from memorybase.jobs.worker import run_job
from memorybase.memories.edit import reactivate_memory
from memorybase.memories.schemas import Draft
from memorybase.memories.write import remember
from memorybase.search.embeddings.encoders import Transformer
from strategies.conversation import ECHO
from tests.capture.helpers import flags, open_pairs
from tests.support.agent import ok
from tests.support.conversations import said, texts

BERLIN, LISBON = "I live in Berlin.", "I moved to Lisbon."
TALK = [
    said("Hello! I live in Berlin and I work at Acme. I love green tea. I have two kids."),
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


def test_a_change_in_quite_other_words_is_noticed(api, facts_base, capture):
    (old,) = capture(facts_base, said("We don't have any pets", 1))["memories"]

    (new,) = capture(facts_base, said("the kitten we adopted keeps climbing the curtains", 5))["memories"]

    (after,) = (memory for memory in api.export(facts_base.id) if memory["id"] == old["id"])
    assert new["id"] in (after["outdated_by"], after["superseded_by"])


def test_liking_tea_never_removes_liking_coffee(api, base, capture):
    capture(base, "I like coffee.")

    assert capture(base, "I like tea.")["review"] == []
    assert sorted(api.listed(base)) == ["I like coffee.", "I like tea."]


def test_concurrent_requests_store_a_fact_once(api, base, monkeypatch):
    monkeypatch.setattr(lanes.QUICK, "width", 6)
    wordings = [BERLIN, "My home is in Berlin.", "I am living in Berlin."] * 2
    jobs = [ok(api.post(f"bases/{base.id}/capture/", {"messages": [said(text)]}))["id"] for text in wordings]

    def work(job_id):
        run_job(job_id)
        connection.close()

    with ThreadPoolExecutor(len(jobs)) as pool:
        list(pool.map(work, jobs))

    assert [memory["confirmations"] for memory in api.export(base.id)] == [len(jobs) - 1]


def test_an_expired_fact_is_stored_again(api, base, capture):
    api.remember(base, BERLIN, expires_at="2020-01-01T00:00:00Z")

    assert texts(capture(base, BERLIN)["memories"]) == [BERLIN]


@pytest.mark.parametrize("embedding", ["english", "fast", "multilingual"])
@pytest.mark.parametrize(("old", "new"), [(BERLIN, LISBON), ("我住在北京。", "我搬到上海了。")])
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

    assert first["superseded"]
    assert state() == once
    assert not any(result["memories"] or result["superseded"] for result in again)


def test_what_is_still_true_in_a_replaced_memory_stays(api, base, capture):
    api.remember(
        base, "User: I live in Berlin and I work at Acme.\nAssistant: The fee is waived.", type="summary"
    )

    capture(base, LISBON)

    assert sorted(api.listed(base)) == [LISBON, "User: I work at Acme.\nAssistant: The fee is waived."]


def test_a_sentence_loses_only_its_outdated_half_within_one_conversation(api, facts_base, capture):
    capture(facts_base, "I live in Berlin and I work at Acme.", LISBON)

    assert sorted(api.listed(facts_base)) == [LISBON, "I work at Acme."]


def test_every_summary_with_an_outdated_sentence_loses_it(api, base, capture):
    notes = [f"Assistant: Form {number} is due in May." for number in range(12)]
    api.remember_all(base, [BERLIN, *(f"User: {BERLIN}\n{note}" for note in notes)], type="summary")

    capture(base, LISBON)

    assert sorted(api.listed(base)) == sorted([LISBON, *notes])


def test_a_memory_on_the_same_topic_is_found_behind_nearer_ones(api, facts_base, capture):
    capture(facts_base, "I work at Deloitte.")
    api.remember_all(facts_base, [f"Stripe opened office number {number} this year." for number in range(40)])

    assert texts(capture(facts_base, "I work at Stripe now.")["superseded"]) == ["I work at Deloitte."]


def test_a_rival_is_found_in_a_scope_that_overflows_the_index_cache(api, facts_base, capture, settings):
    settings.INDEX_CACHE_BYTES = 10_000
    notes = [f"Invoice {number} was paid." for number in range(60)]
    api.remember_all(facts_base, ["I drink coffee every morning.", *notes])

    result = capture(facts_base, "I stopped drinking coffee.")

    assert texts(result["superseded"]) == ["I drink coffee every morning."]


def test_a_transcript_does_not_crowd_out_a_rival(api, facts_base, capture):
    api.remember(facts_base, "I drink coffee every morning.")
    api.remember_all(facts_base, ["I stopped drinking coffee."] * 40, type="turn")

    result = capture(facts_base, "I stopped drinking coffee.")

    assert (texts(result["superseded"]), result["review"]) == (["I drink coffee every morning."], [])


@pytest.mark.parametrize("fields", [{"key": "home"}, {"pinned": True}])
def test_a_keyed_or_pinned_memory_is_flagged_and_not_superseded(api, base, capture, fields):
    api.remember(base, BERLIN, **fields)

    result = capture(base, LISBON)

    assert (result["superseded"], len(result["review"]), flags(base)) == ([], 1, {BERLIN: LISBON})


def test_a_captured_turn_goes_out_of_date_and_replaces_nothing(api, facts_base, capture):
    capture(facts_base, said(BERLIN, 5))
    facts_base.memories.update(type="turn")

    assert capture(facts_base, said("I live in Rome.", 1))["counts"]["superseded"] == 0
    capture(facts_base, said(LISBON, 9))

    assert (sorted(api.listed(facts_base)), flags(facts_base)) == ([BERLIN, LISBON], {BERLIN: LISBON})


def test_a_change_is_heard_whatever_strategy_kept_the_old_fact(api, make_base, capture):
    base = make_base(strategies=[{"type": "user-preferences"}])
    api.remember(base, BERLIN, type="user-preference")
    base.memories.update(strategy=base.strategies.get())

    result = capture(base, LISBON, "My sister is a doctor.")

    assert [(m["content"], m["type"], m["strategy"]) for m in result["memories"]] == [
        (LISBON, "user-preference", str(base.strategies.get().id))
    ]
    assert (texts(result["superseded"]), texts(result["skipped"])) == ([BERLIN], ["My sister is a doctor."])


def test_a_general_fact_supersedes_each_agents_own(api, facts_base, capture):
    for agent in ("cook", "guide"):
        capture(facts_base, BERLIN, user_id="ada", agent_id=agent)

    capture(facts_base, LISBON, user_id="ada")

    assert api.listed(facts_base) == [LISBON]


def test_an_agents_fact_only_flags_a_general_one_that_other_agents_rely_on(
    api, facts_base, capture, make_agent
):
    api.remember(facts_base, BERLIN, user_id="ada")

    (review,) = capture(facts_base, LISBON, user_id="ada", agent_id="guide")["review"]

    assert flags(facts_base) == {BERLIN: LISBON}
    for query in (BERLIN, "Where do I live?"):
        assert api.found(facts_base, query, user_id="ada", agent_id="guide") == [LISBON, BERLIN]
    assert api.found(facts_base, BERLIN, user_id="ada", agent_id="cook") == [BERLIN]
    path = f"bases/{facts_base.id}/review/{review['id']}/"
    assert make_agent("write", agent_id="guide").post(path, {"decision": "keep-new"}).status_code == 404


def test_a_flag_passes_to_the_successor_and_ends_when_the_fact_is_restated(api, facts_base, capture):
    api.remember(facts_base, BERLIN, user_id="ada")
    guide = {"user_id": "ada", "agent_id": "guide"}
    capture(facts_base, LISBON, **guide)

    capture(facts_base, "I moved to Oslo.", **guide)
    assert flags(facts_base) == open_pairs(api, facts_base) == {BERLIN: "I moved to Oslo."}

    capture(facts_base, BERLIN, user_id="ada")
    assert BERLIN not in flags(facts_base) and BERLIN not in open_pairs(api, facts_base)


def test_no_model_runs_under_the_lock_when_a_scope_is_too_busy_to_try_again(
    api, facts_base, capture, monkeypatch
):
    run, resolve = Transformer.run, ConflictResolver.resolve

    def run_unlocked(*arguments):
        assert not connection.in_atomic_block
        return run(*arguments)

    def write_meanwhile(resolver, candidates):
        if not connection.in_atomic_block:
            remember(facts_base, [Draft(content=BERLIN, created_at=facts_base.created_at)])
        resolve(resolver, candidates)

    monkeypatch.setattr(job, "_MAX_ROUNDS", 1)
    monkeypatch.setattr(Transformer, "run", run_unlocked)
    monkeypatch.setattr(ConflictResolver, "resolve", write_meanwhile)

    capture(facts_base, LISBON)
    weigh_pending()

    assert flags(facts_base) == {BERLIN: LISBON}


def test_an_edited_memory_is_weighed_by_its_new_words(api, base, capture):
    (memory,) = capture(base, BERLIN)["memories"]
    ok(api.patch(f"bases/{base.id}/memories/{memory['id']}/", {"content": "I work at Acme."}))

    assert capture(base, LISBON)["superseded"] == []
    assert texts(capture(base, "I work at Globex now.")["superseded"]) == ["I work at Acme."]


def test_each_named_speaker_has_a_home_of_their_own(api, base, capture):
    capture(base, said(BERLIN, name="Ada"), said(BERLIN, name="Bob"))

    capture(base, said(LISBON, name="Ada"))

    assert sorted(api.listed(base)) == [f"Ada: {LISBON}", f"Bob: {BERLIN}"]


def test_nothing_crosses_to_another_user_agent_app_or_base(api, base, make_base, capture):
    own = {"user_id": "ada", "agent_id": "guide"}
    for scope in ({}, {**own, "user_id": "bob"}, {**own, "agent_id": "cook"}, {**own, "app_id": "shop"}):
        capture(base, BERLIN, "I love tea.", **scope)
    capture(make_base("Other"), BERLIN, "I love tea.", **own)

    result = capture(base, LISBON, "I love tea.", **own)

    assert {name: count for name, count in result["counts"].items() if count} == {"memories": 2}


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
    pair = [said(BERLIN, 1), said(LISBON, 2)]
    api.remember_all(base, [{"content": each["content"], "created_at": each["created_at"]} for each in pair])
    weigh_pending()
    (review,) = ok(api.get(f"bases/{base.id}/review/"))["results"]
    assert texts([review["old"], review["new"]]) == texts(pair) == api.listed(base, "order=oldest")
    path = f"bases/{base.id}/review/{review['id']}/"

    assert ok(api.post(path, {"decision": decision}))["decision"] == decision

    capture(base, *pair)
    assert api.listed(base, "order=oldest") == [pair[position]["content"] for position in kept]
    assert flags(base) == open_pairs(api, base) == {}
    assert api.post(path, {"decision": decision}).status_code == 409


def test_a_bound_key_reviews_only_its_own_users_memories(api, base, capture, make_agent):
    api.remember(base, BERLIN, key="home", user_id="ada")
    (review,) = capture(base, LISBON, user_id="ada")["review"]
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
        ("Send my post to Berlin, I use a wheelchair", ["I use a wheelchair."]),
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
