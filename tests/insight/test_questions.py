import json
import re
from importlib import import_module
from io import StringIO

import pytest
from django.apps import apps
from django.core.management import call_command

from memorybase.core import limits
from metrics.evaluation import score_evaluation, score_question
from tests.insight.helpers import ask
from tests.support.agent import ok
from tests.support.traces import CARD, change_handling, finish

ROWS = [
    ["query", "expected", "user_id"],
    ["Où habite Zoé, déjà ?", "Lisbonne", "ada"],
    ["Any pets?", 'A "cat"', ""],
]
OBJECTS = [{name: cell or None for name, cell in zip(ROWS[0], row, strict=True)} for row in ROWS[1:]]


def table(separator, ending="\r\n"):
    return ending.join(separator.join('"{}"'.format(cell.replace('"', '""')) for cell in row) for row in ROWS)


@pytest.fixture
def route(base):
    return f"bases/{base.id}/questions/"


@pytest.fixture
def asked(api, route, stocked):
    """One that is found first, one that is found half, one that is not found, and one with no answer."""
    for query, expecting in {
        "Where does Ada live?": {"memory_ids": [stocked[1]]},
        "Does Ada have allergies?": {"expected": ["PEANUTS", "shellfish"]},
        "Which car does Ada drive?": {"expected": ["Volvo"]},
        "When is her birthday?": {},
    }.items():
        ok(api.post(route, {"query": query, "user_id": "ada", **expecting}))


def evaluate(api, base, **trial):
    return finish(api, api.post(f"bases/{base.id}/evaluate/", trial))


def test_recall_and_mrr_are_means_over_the_questions():
    outcomes = [score_question(2, [set(), {0}, {0}]), score_question(1, [{0}]), score_question(1, [])]

    assert score_evaluation(outcomes) == {"recall": 50, "mrr": 0.5, "mean_results": 4 / 3}


def test_a_question_is_added_extended_edited_and_deleted(api, route, stocked):
    first = api.post(route, {"query": "Where does Ada live?", "user_id": "ada", "expected": ["Lisbon"]})
    again = api.post(route, {"query": "where does ada live", "user_id": "ada", "memory_ids": stocked[1:2]})
    other = api.post(route, {"query": "Where does Ada live?", "all_users": True})
    one = f"{route}{first.json()['id']}/"

    assert [response.status_code for response in (first, again, other)] == [201, 200, 201]
    assert api.patch(one, {"user_id": None, "all_users": True}).json()["code"] == "question_exists"
    edited = ok(api.patch(one, {"expected": []}))
    assert (edited["query"], edited["expected"], edited["memory_ids"]) == (
        "Where does Ada live?",
        [],
        stocked[1:2],
    )
    assert (api.delete(one).status_code, ok(api.get(route))["count"]) == (204, 1)


@pytest.mark.parametrize(
    ("method", "change", "is_edited"),
    [
        ("PATCH", {"query": "Which car does Ada drive?"}, True),
        ("PATCH", {"expected": ["Oslo"]}, True),
        ("PATCH", {"user_id": "bo"}, True),
        ("PATCH", {"expected": ["Lisbon"]}, False),
        ("POST", {"query": "Where does Ada live?", "user_id": "ada", "expected": ["Oslo"]}, True),
        ("POST", {"query": "Where does Ada live?", "user_id": "ada", "expected": ["Lisbon"]}, False),
    ],
)
def test_an_outcome_says_that_its_question_has_changed(api, base, route, stocked, method, change, is_edited):
    question = ok(
        api.post(route, {"query": "Where does Ada live?", "user_id": "ada", "expected": ["Lisbon"]})
    )
    before = evaluate(api, base)

    ok(api.request(method, route + (f"{question['id']}/" if method == "PATCH" else ""), change))

    runs = [ok(api.get(f"bases/{base.id}/evaluations/{run['id']}/")) for run in (before, evaluate(api, base))]
    assert [run["outcomes"][0]["edited_since"] for run in runs] == [is_edited, False]


def test_a_run_and_its_job_hold_no_text(api, base, asked):
    run = evaluate(api, base)

    kept = [api.get(path).text for path in ("jobs/", f"bases/{base.id}/evaluations/{run['id']}/")]
    kept += [str(list(rows.values())) for rows in (base.jobs, base.evaluations)]
    assert not re.search("Ada|Lisbon|Volvo|shellfish", "".join(kept))


def test_a_run_that_was_stored_rounded_is_migrated(api, base, asked):
    run = evaluate(api, base)
    stored = base.evaluations.get()
    outcomes = [{name: each[name] for name in each if name != "version"} for each in stored.outcomes]
    base.evaluations.update(mrr=run["mrr"], alternatives=run["alternatives"], outcomes=outcomes)

    import_module("memorybase.insight.migrations.0002_question_version").update_runs(apps, None)

    migrated = base.evaluations.get()
    assert (run["mrr"], migrated.mrr, migrated.outcomes) == (0.6667, 2 / 3, stored.outcomes)
    assert 2 / 3 in {each["mrr"] for each in migrated.alternatives}


def test_a_secret_that_a_question_repeats_is_redacted(api, base, route):
    api.remember(base, "My password is Zq1pass77x.", user_id="ada")
    ok(api.post(route, {"query": "What do I log in with?", "user_id": "ada", "expected": ["Zq1pass77x"]}))
    ask(api, base, "Who uses Zq1pass77x at work?", user_id="ada", threshold=1)

    change_handling(api, base, "redact")
    ok(api.post(route, {"query": "My password is Xw9pass12k. Is it kept?", "expected": ["Xw9pass12k"]}))

    served = [ok(api.get(path)) for path in (route, f"bases/{base.id}/misses/")]
    assert [page["count"] for page in served] == [2, 1]
    assert not re.search("Zq1pass77x|Xw9pass12k", str(served))


def test_a_files_encoding_is_named_and_can_be_given(api, base, route):
    data = "query,expected\nAyşe nerede yaşıyor?,İstanbul'da yaşıyor\n".encode("cp1254")

    assert api.upload(f"{route}import/", data, encoding="nonsense").status_code == 400
    assert ok(api.upload(f"{route}import/", data))["encoding"] == "windows-1254"
    assert base.questions.get().query == "Ayşe nerede yaşıyor?"


def test_a_wrong_question_is_refused(api, route, make_base, monkeypatch):
    stranger = api.remember(blocking := make_base("Other", sensitive_data="block"), "Elsewhere")["id"]
    monkeypatch.setattr(limits, "QUESTIONS", 1)
    ok(api.post(route, {"query": "First"}))

    assert "memory_ids" in api.post(route, {"query": "First", "memory_ids": [stranger]}).json()["fields"]
    assert (
        "all_users"
        in api.post(route, {"query": "Who?", "user_id": "ada", "all_users": True}).json()["fields"]
    )
    assert api.post(route, {"query": "Second"}).json()["code"] == "too_many_questions"
    assert api.post(f"bases/{blocking.id}/questions/", {"query": CARD}).status_code == 422
    assert api.post(f"bases/{blocking.id}/evaluate/", {}).json()["code"] == "no_questions"


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(OBJECTS, indent=2).encode(),
        json.dumps({"questions": OBJECTS}, ensure_ascii=False).encode("utf-8-sig"),
        "\n".join(map(json.dumps, OBJECTS)).encode(),
        table(",").encode(),
        f"sep=;\r\n{table(';')}\r\n;;\r\n".encode("cp1252"),
        table("\t").encode("utf-16"),
        f"Our tests\r\r{table(',', chr(13))}".replace('"query"', " Question").encode(),
    ],
    ids=["json", "wrapped", "lines", "csv", "excel", "utf-16", "titled"],
)
def test_a_file_is_read_however_it_was_saved_and_only_once(api, route, data):
    counts = [ok(api.upload(f"{route}import/", data)) for _ in range(2)]

    stored = [(q["query"], q["expected"], q["user_id"]) for q in ok(api.get(route))["results"]]
    assert stored == [(query, [expected], user or None) for query, expected, user in ROWS[1:]]
    assert [(each["imported"], each["duplicates"]) for each in counts] == [(2, 0), (0, 2)]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "no questions"),
        (b"name,age\nAda,30", "no column of queries"),
        (b"query,expected\nFine,Yes\n,Nothing", "row 3, query"),
        (b"query,expected\nTea, or coffee?,Tea", "Row 2 has more cells"),
        (b'query\n"Never closed', "quotes"),
        (b'[{"query": "Fine"}, {"query": "Odd", "all_users": "x"}]', "question 2, all_users"),
        (b'[{"query": "Cut', "not valid JSON"),
        (b"PK\x03\x04", "workbook"),
    ],
)
def test_a_bad_file_names_its_fault_and_stores_nothing(api, base, route, data, cause):
    response = api.upload(f"{route}import/", data)

    assert (response.status_code, cause in response.json()["detail"], base.questions.count()) == (
        400,
        True,
        0,
    )


@pytest.mark.parametrize(
    "data",
    [
        b"[Draft]\nQuestions,Expected 1,userId,Notes\nWhen?,2022,17,x\nQuestions,Expected 1,userId,Notes\n",
        b"| Question | Ground truth | User | Notes |\n| --- | --- | --- | --- |\n| When? | 2022 | 17 | x |\n",
        b'[{"question": "When?", "answer": 2022, "user_id": 17, "agent_id": "", "Notes": "x"}]',
    ],
    ids=["csv", "markdown", "json"],
)
def test_columns_go_by_their_usual_names_and_the_others_are_named(api, base, route, data):
    assert ok(api.upload(f"{route}import/", data))["ignored"] == ["Notes"]
    assert list(base.questions.values_list("query", "expected", "user_id")) == [("When?", ["2022"], "17")]


def test_an_expected_text_must_be_there_as_whole_words(api, base, route):
    api.remember(base, "Ada's refund takes 130 days，退款很慢")
    for text in ("30 days", "fund", "130 days", "Ada’s  Refund", "款很"):
        ok(api.post(route, {"query": f"Refund days {len(text)}", "expected": [text]}))

    run = evaluate(api, base, threshold=0)

    outcomes = ok(api.get(f"bases/{base.id}/evaluations/{run['id']}/"))["outcomes"]
    assert [each["found"] for each in outcomes] == [0, 0, 1, 1, 1]


def test_an_archive_does_not_repeat_a_question_that_the_base_has(api, base, route, make_base):
    other = make_base("Other")
    for each in (base, other):
        ok(api.post(f"bases/{each.id}/questions/", {"query": "Who?"}))

    finish(api, api.upload(f"bases/{base.id}/import/", api.get(f"bases/{other.id}/export.zip").getvalue()))

    assert base.questions.count() == 1


def test_the_list_can_be_imported_into_another_base(api, route, asked, make_base):
    other = f"bases/{make_base('Other').id}/questions/"

    assert ok(api.upload(f"{other}import/", api.get(route).content))["imported"] == 4


def test_a_run_gives_its_figures_beside_earlier_runs_and_leaves_no_trace(api, base, asked):
    first = evaluate(api, base)
    api.remember(base, "Ada drives a Volvo", user_id="ada")
    second = evaluate(api, base)

    assert [first[name] for name in ("recall", "mrr", "limit", "questions", "unanswered")] == [
        50,
        0.6667,
        10,
        3,
        1,
    ]
    assert (second["recall"], second["mrr"]) == (83.33, 1)
    assert ok(api.get(f"bases/{base.id}/evaluations/"))["results"] == [second, first]
    outcomes = ok(api.get(f"bases/{base.id}/evaluations/{first['id']}/"))["outcomes"]
    assert [(each["found"], each["expected"], each["rank"]) for each in outcomes] == [
        (1, 1, 1),
        (1, 2, 1),
        (0, 1, None),
    ]
    assert (ok(api.get("recall/"))["total_retrievals"], base.memories.filter(recall_count__gt=0).count()) == (
        0,
        0,
    )


def test_other_settings_do_what_the_run_said_they_would(api, facts_base, capture):
    capture(facts_base, "I live in Lisbon.", "I work at the harbour.", "I have two cats.", user_id="ada")
    wanted = {"query": "Where do I live?", "user_id": "ada", "expected": ["Lisbon", "harbour", "cats"]}
    ok(api.post(f"bases/{facts_base.id}/questions/", wanted))
    foreseen = {
        (each["limit"], each["threshold"]): each for each in evaluate(api, facts_base)["alternatives"]
    }

    assert [foreseen[pair]["recall"] for pair in ((1, 0), (3, 0), (3, 0.6))] == [33.33, 100, 33.33]
    for limit, threshold in ((1, 0), (3, 0.6), (3, 0)):
        tried = evaluate(api, facts_base, limit=limit, threshold=threshold)
        ok(
            api.post(
                f"bases/{facts_base.id}/configure/",
                {"max_memories": limit, "similarity_threshold": threshold},
            )
        )
        applied = evaluate(api, facts_base)
        for run in (tried, applied):
            assert {name: run[name] for name in foreseen[limit, threshold]} == foreseen[limit, threshold]
        assert (tried["trial"], applied["trial"]) == (True, False)


def command(*arguments):
    printed, status = StringIO(), 0
    try:
        call_command("evaluate", *arguments, stdout=printed, stderr=printed)
    except SystemExit as ended:
        status = ended.code
    return status, printed.getvalue()


def test_the_command_fails_under_its_bar(base, asked, tmp_path):
    (file := tmp_path / "questions.csv").write_text(
        "query,expected,user_id\nWhere does Ada live?,Lisbon,ada\n"
    )

    passed, failed = (command("Support", "--min-recall", bar) for bar in ("50", "50.1"))

    assert (passed[0], failed[0], command("Support", "--min-mrr", "0.7")[0]) == (0, 3, 3)
    assert "Question 3: 0 of 1 found" in passed[1] and "recall@10 is 50, under 50.1." in failed[1]
    status, printed = command("Support", "--questions", file, "--min-recall", "100", "--json")
    assert (status, json.loads(printed)["recall"]) == (0, 100)
    assert (base.evaluations.count(), base.questions.count()) == (3, 4)


def test_the_command_rounds_once_and_holds_the_exact_figure_to_its_bar(base, stocked, tmp_path):
    rows = [f"Where does Ada live? {n},{'Lisbon' if n < 7 else 'Oslo'},ada" for n in range(13)]
    (file := tmp_path / "questions.csv").write_text("\n".join(["query,expected,user_id", *rows]))

    status, printed = command("Support", "--questions", file, "--threshold", "0", "--min-recall", "53.85")

    assert (status, "recall@10: 53.8%" in printed) == (3, True)
