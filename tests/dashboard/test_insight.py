"""Insight, test questions and many memories at once, through the pages' own forms."""

import json
import re

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from memorybase.jobs.worker import run_job
from tests.insight.helpers import FACTS, ask
from tests.support.agent import ok
from tests.support.traces import CARD, finish
from tests.support.visitor import errors, url, words

CAR = "Which car does she drive?"
REFUNDS, POLICY = "What is the refund policy?", "Our refund policy allows returns for 30 days"


@pytest.fixture
def stocked(api, base):
    """The ids of Ada's memories, in the order of FACTS."""
    return [memory["id"] for memory in api.remember_all(base, FACTS, user_id="ada")]


def said(response):
    done = json.loads(response["HX-Trigger"])["done"]
    return done["message"], done["warn"]


def run_tests(visitor, base):
    """Gives the text of the dialog that shows the run."""
    job = visitor.post(url("run-questions", base.id)).url
    run_job(base.jobs.latest("created_at").id)
    return words(visitor.get(job).text)


def test_the_page_shows_the_figures_of_its_range(visitor, api, base, stocked):
    ask(api, base, "Where does Ada live?", user_id="ada")
    ask(api, base, "What is the refund policy?", user_id="ada")

    for page in (visitor.read("base-insight", base.id, range="week"), visitor.read("insight", range="week")):
        assert "Recall rate, last week 50% 1 of 2" in words(page)
        assert re.search(r"ada 2 50%.*No strategy 3", words(page))
    assert visitor.get(url("insight"), {"range": "week", "step": 60}).status_code == 400


def test_a_miss_is_mended_and_becomes_a_test_that_passes(visitor, api, base, stocked):
    miss = ask(api, base, CAR, user_id="ada")
    assert CAR in visitor.read("misses") and "Likely match now" not in visitor.read("base-misses", base.id)

    added = visitor.submit("add-missing", base.id, miss, content="Ada drives a Volvo")

    assert (
        "The search now finds it" in added["HX-Trigger"]
        and api.listed(base, "user_id=ada")[0] == "Ada drives a Volvo"
    )
    assert "Likely match now" in visitor.read("base-misses", base.id)
    assert "Recall@10 100% MRR 1.00" in run_tests(visitor, base)
    assert "Found, in place 1" in visitor.read("questions", base.id)
    visitor.post(url("dismiss-miss", base.id), {"retrieval_ids": f"{miss} "})
    assert "No misses" in visitor.read("base-misses", base.id)


@pytest.mark.parametrize(
    ("options", "text", "verdict"),
    [
        ({}, "The office closes at six", "does not return it"),
        ({"threshold": 0}, "The office closes at six", "but a likely match scores above 0.5"),
        ({"threshold": 1}, POLICY, "does not return it"),
        ({"filters": {"tag": "faq"}}, POLICY, "does not return it"),
        ({}, POLICY, "now finds it"),
    ],
)
def test_the_verdict_is_what_the_agents_search_does(visitor, api, base, options, text, verdict):
    miss = ask(api, base, REFUNDS, user_id="ada", **options)

    message, warn = said(visitor.submit("add-missing", base.id, miss, content=text))

    is_green = "Likely match now" in visitor.read("base-misses", base.id)
    scores = [hit["score"] for hit in api.search(base, REFUNDS, user_id="ada", **options)]
    assert verdict in message and bool(scores) == (verdict != "does not return it")
    assert is_green == (not warn) == (max(scores, default=0) > 0.5) == (verdict == "now finds it")


def test_a_miss_of_three_users_is_mended_only_for_those_who_were_chosen(visitor, api, base):
    *_, miss = (ask(api, base, REFUNDS, user_id=user) for user in ("ada", "bo", "cy"))
    assert re.search("3 users.* cy .* bo .* ada", words(visitor.read("base-misses", base.id)))

    undecided = visitor.submit("add-missing", base.id, miss, content=POLICY)
    assert "user_id" in errors(undecided) and not base.memories.exists()

    for_one = visitor.submit("add-missing", base.id, miss, content=POLICY, user_id="bo ")
    page = visitor.read("base-misses", base.id)
    assert "for 1 of the 3" in said(for_one)[0] and list(base.questions.values_list("user_id")) == [("bo",)]
    assert "Likely match for 1 of 3" in page and "Likely match now" not in page

    api.delete(f"bases/{base.id}/memories/{base.memories.get().id}/")
    for_all = visitor.submit("add-missing", base.id, miss, content=POLICY, shared="on")
    assert said(for_all) == ("Added the memory. All 3 different searches now find it.", False)
    assert "Likely match now" in visitor.read("base-misses", base.id) and base.questions.count() == 3


def test_adding_a_missing_memory_says_only_what_happened(visitor, api, base, monkeypatch):
    miss = ask(api, base, REFUNDS, user_id="ada")
    api.remember(base, "On call", user_id="ada", expires_at="2999-01-01T00:00:00Z")
    monkeypatch.setattr("memorybase.core.limits.QUESTIONS", 0)

    known = visitor.submit("add-missing", base.id, miss, content="On call")
    message, warn = said(visitor.submit("add-missing", base.id, miss, content=POLICY))

    assert "has this memory already" in known.text and base.memories.earliest("row").expires_at
    assert warn and re.match("Added the memory.*No test question was kept.*at most", message)


def test_a_sessions_message_becomes_a_test_question_only_when_asked(visitor, base, chat):
    chat().say(REFUNDS).prompt()

    visitor.submit("add-missing", base.id, base.queries.get().retrieval_id, content=POLICY)

    assert (base.memories.count(), base.questions.count()) == (1, 0)


def test_an_edited_question_has_not_been_run(visitor, base, stocked):
    visitor.submit("add-question", base.id, query="Where does Ada live?", user_id="ada", expected="Lisbon")
    run_tests(visitor, base)
    question = base.questions.get()

    visitor.submit("edit-question", base.id, question.id)
    assert "Found, in place 1" in visitor.read("questions", base.id)
    visitor.submit("edit-question", base.id, question.id, expected="Oslo")

    page = visitor.read("questions", base.id)
    assert "Not run yet" in page and "Found, in place" not in page


def test_asking_why_of_a_question_asks_about_what_is_missing(visitor, api, base, stocked):
    route, asked = f"bases/{base.id}/questions/", {"query": "Where does Ada live?", "user_id": "ada"}
    question = ok(api.post(route, asked | {"expected": ["Lisbon", "Owns a boat"]}))["id"]
    assert visitor.form("diagnose", base.id, question=question)["expected"] == ["Owns a boat"]

    old = api.remember(base, "Ada lives in Lisbon by the sea", user_id="ada", expires_at="2020-01-01")["id"]
    ok(api.patch(f"{route}{question}/", {"expected": ["Lisbon"], "memory_ids": [stocked[1], old]}))
    form = visitor.form("diagnose", base.id, question=question)
    assert form["expected"] == ["Ada lives in Lisbon by the sea"]
    assert "Expired." in visitor.post(url("diagnose", base.id), form).text

    api.delete(f"bases/{base.id}/memories/{old}/")
    assert "Deleted." in visitor.read("diagnose", base.id, question=question)


def test_asking_why_of_a_miss_searches_as_the_agent_did(visitor, api, base, stocked):
    miss = ask(api, base, "Where does Ada live?", user_id="ada", filters={"tag": "home"})
    form = visitor.form("diagnose", base.id, miss=miss)

    assert "Filtered out." in visitor.post(url("diagnose", base.id), form | {"expected": FACTS[1]}).text


def test_counts_of_memories_agree_with_their_captions(visitor, api, base, stocked, make_base):
    api.remember_all(off := make_base("Off"), ["One", "Two"])
    ok(api.patch(f"bases/{off.id}/", {"status": "inactive"}))
    api.remember(base, "Gone", expires_at="2020-01-01", created_at="2019-01-01")
    finish(api, api.post(f"bases/{base.id}/memories/bulk/", {"action": "archive", "ids": stocked[:1]}))

    assert "Total memories 4 2 searchable now, and 2 in inactive bases." in words(visitor.read("home"))
    assert "Memories stored 4 2 active, and 2 superseded, archived or expired. 3 dated in" in words(
        visitor.read("base-insight", base.id)
    )


def test_seven_of_thirteen_is_rounded_once(visitor, api, base, stocked):
    for number in range(13):
        query, text = ("Where does Ada live?", "Lisbon") if number < 7 else (REFUNDS, "30 days")
        ask(api, base, query, user_id="ada")
        question = {"query": query, "user_id": "ada", "agent_id": f"a{number}", "expected": [text]}
        ok(api.post(f"bases/{base.id}/questions/", question))

    pages = [run_tests(visitor, base), *(words(visitor.read(route)) for route in ("home", "insight"))]
    pages += [words(visitor.read(route, base.id)) for route in ("base", "base-insight", "questions")]

    assert [set(re.findall(r"53\.\d+%", page)) for page in pages] == [{"53.8%"}] * 6


def test_a_setting_is_compared_before_it_is_applied(visitor, base, stocked):
    visitor.submit(
        "add-question", base.id, query="Where does Ada live?", user_id="ada", expected="Lisbon\r\ncello"
    )
    visitor.post(url("run-questions", base.id))
    run_job(base.jobs.get().id)
    run = base.evaluations.get()

    assert re.search(
        r"Limit 10 1 Threshold 0.1 0 Recall \d+% 50%",
        words(visitor.read("apply-run", base.id, run.id, limit=1, threshold=0)),
    )
    visitor.post(
        url("apply-run", base.id, run.id), visitor.form("apply-run", base.id, run.id, limit=1, threshold=0)
    )

    base.refresh_from_db()
    assert {(each.max_memories, each.similarity_threshold) for each in (base, *base.strategies.all())} == {
        (1, 0)
    }


def test_questions_are_imported_edited_and_deleted(visitor, base):
    file = SimpleUploadedFile("questions.csv", b'query,expected\nWho?,"Ada\nLovelace"\n')
    visitor.post(url("import-questions", base.id), {"file": file})
    question = base.questions.get()

    visitor.submit("edit-question", base.id, question.id, user_id="ada")
    wrong = visitor.submit("edit-question", base.id, question.id, memory_ids="seven")

    assert list(base.questions.values_list("user_id", "expected")) == [("ada", ["Ada\nLovelace"])]
    assert errors(wrong) == {"memory_ids": "Must be a UUID."}
    visitor.submit("delete-question", base.id, question.id)
    assert not base.questions.exists()


def test_asking_why_starts_from_a_miss(visitor, api, base, stocked):
    form = visitor.form("diagnose", base.id, miss=ask(api, base, "Where does Ada live?"))

    assert "In another scope." in visitor.post(url("diagnose", base.id), form | {"expected": FACTS[1]}).text
    assert (
        "Recalled."
        in visitor.post(url("diagnose", base.id), form | {"user_id": "ada", "memory_id": stocked[1]}).text
    )
    assert errors(visitor.post(url("diagnose", base.id), form)) == {"expected": "Must not be blank."}


def test_encrypted_text_is_masked_in_each_new_place(visitor, api, base):
    memory = api.remember(base, f"Pays with {CARD}")["id"]
    ok(api.patch(f"bases/{base.id}/memories/{memory}/", {"content": "Pays in cash"}))
    kept = api.remember(base, f"The card is {CARD}")["id"]
    miss = ask(api, base, f"Is {CARD} hers?")
    said = {"retrieval_id": miss, "helpful": False, "expected": [CARD], "memory_ids": [kept]}
    question = ok(api.post(f"bases/{base.id}/feedback/", said))["question"]

    pages = [
        visitor.read("misses"),
        visitor.read("questions", base.id),
        visitor.read("compare", base.id, memory),
    ]
    pages += [visitor.read("add-missing", base.id, miss), visitor.read("delete-question", base.id, question)]
    pages += [visitor.post(url("diagnose", base.id), {"query": "Card?", "memory_id": kept}).text]

    assert [(CARD in page, "Confidential" in page) for page in pages] == [(False, True)] * 6


def test_ticked_memories_and_all_that_match_are_changed(visitor, api, base, stocked, make_base, worker):
    other = make_base("Other")
    api.remember(base, "Bo's", user_id="bo")

    def change(action, ticked, **typed):
        route = f"{action}-many"
        return visitor.post(url(route, base.id), visitor.form(route, base.id, **ticked) | typed)

    change("tag", {"ids": stocked[:2], "user_id": "ada"}, tags="old")
    assert api.listed(base, "tag=old") == FACTS[1::-1]
    assert "The 1 memory that you ticked" in visitor.read(
        "export", base=base.id, filtered="true", ids=stocked[:1]
    )
    assert "Choose another" in change("move", {"ids": stocked}).text
    change("move", {"ids": stocked[:1], "all": "true", "tag": "old"}, to_base=other.id, user_fate="shared")
    assert list(other.memories.values_list("user_id", "shared")) == [(None, True)] * 2
    change("delete", {"all": "true", "user_id": "ada"})
    assert api.listed(base) == ["Bo's"]
    assert visitor.post(url("delete-many", base.id)).status_code == 400 and api.listed(base)


def test_users_are_listed_and_found(visitor, api, base, stocked):
    api.remember(base, "Bo's", user_id="bo&co")

    assert re.search(r"ada 3 0 0 .* bo&co 1 0 0", words(visitor.read("scopes", base.id)))
    found = visitor.read("scopes", base.id, q="BO")
    assert "?user_id=bo%26co" in found and "?user_id=ada" not in found


def test_bases_are_searched_and_sorted(visitor, api, make_base):
    api.remember(make_base("Café support"), "One")
    make_base("archive", description="Old support tickets")
    make_base("Sales")

    def cards(**query):
        return re.findall(r'id="open-[^>]*>([^<]*)', visitor.read("home", **query))

    assert cards() == ["Sales", "archive", "Café support"]
    assert cards(order="name") == ["archive", "Café support", "Sales"]
    assert cards(q="SUPPORT", order="memories") == ["Café support", "archive"]
    assert (cards(q="support cafe"), cards(q="nothing")) == (["Café support"], [])
