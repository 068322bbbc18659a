"""What an import quotes of its file goes when its person is erased, or its memory deleted."""

import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from memorybase.jobs.models import Job
from memorybase.jobs.worker import run_job
from memorybase.portability.models import Excerpt, Rejections
from tests.portability.helpers import exported, import_job, worked
from tests.support.agent import ok
from tests.support.visitor import url, words

SHIFTED = (
    b"content,user_id,created_at\nShifted row,dora,Dora born in Tromso\nLate,bob,some Monday\nTea,bob,\n"
)
QUOTING = {
    "an error": (SHIFTED, {}),
    "a dry run": (b"content,user_id\nBorn in Tromso,dora\n", {"dry_run": "true"}),
    "a warning": (b'{"memories": ["Likes tea"], "dora of Tromso": [{"x": 1}]}', {}),
    "a position": (
        b'{"users": {"dora": {"Tromso": ["Naps a lot", {"text": ""}]}, "b": {"notes": ["Runs"]}}}',
        {},
    ),
    "a failure": (b"dora,Born in Tromso\nbob,Born in Oslo\n", {}),
}


def erase(api, base, user_id="dora"):
    assert worked(api, api.post(f"bases/{base.id}/erase/", {"user_id": user_id}))["state"] == "succeeded"


def in_jobs():
    return str(list(Job.objects.values_list("result", "checkpoint", "error", "payload")))


def stored():
    return in_jobs() + str([*Excerpt.objects.values_list("value"), *Rejections.objects.values_list("lines")])


def served(api, visitor, job):
    return api.get(f"jobs/{job['id']}/").content.decode() + visitor.read("job", job["id"])


@pytest.mark.parametrize("case", QUOTING)
def test_what_a_job_quotes_is_not_in_the_job_and_goes_with_an_erasure(api, visitor, base, case):
    api.remember(base, "Likes jazz", user_id="dora")
    data, options = QUOTING[case]
    jobs = [import_job(api, data, base, **options), import_job(api, data, dry_run="true")]
    assert all(served(api, visitor, job).count("Tromso") >= 2 for job in jobs) and "Tromso" not in in_jobs()

    erase(api, base)

    assert "Tromso" not in stored() + "".join(served(api, visitor, job) for job in jobs)


def test_an_erasure_leaves_the_errors_of_other_people(api, base):
    api.remember(base, "Likes jazz", user_id="dora")
    job = import_job(api, SHIFTED, base)

    erase(api, base)

    gone, kept = ok(api.get(f"jobs/{job['id']}/"))["result"]["errors"]
    assert (gone["detail"], kept) == ("This row is no longer kept.", job["result"]["errors"][1])


def test_an_erased_error_is_not_shown_with_another_rows_number(api, visitor, base):
    api.remember(base, "Likes jazz", user_id="dora")
    job = import_job(api, SHIFTED, base)

    erase(api, base)

    # The file's first entry is on its second row, below the header.
    shown = words(visitor.read("job", job["id"]))
    assert "Entry 1 This row is no longer kept. Row 3 created_at" in shown


def test_the_rows_of_a_users_own_import_are_theirs_though_they_do_not_say_so(api, base, make_agent):
    import_job(make_agent(user_id="dora"), b"content,date\nTea,\nBorn,in Tromso\n", base)

    erase(api, base)

    assert "Tromso" not in stored()


def test_an_import_that_runs_through_an_erasure_keeps_no_later_row(api, base, cut_off):
    data = b"content,user_id,date\nTea,dora,\nJazz,bob,\nNaps,bob,\nBorn,dora,in Tromso\n"
    job = ok(api.upload(f"bases/{base.id}/import/", data))
    cut_off(job["id"], after=2)

    erase(api, base)
    run_job(job["id"])

    assert ok(api.get(f"jobs/{job['id']}/"))["result"]["rejected"] == 1 and "Tromso" not in stored()


def test_a_result_from_before_there_were_excerpts_is_shown_until_an_erasure(api, visitor, base):
    api.remember(base, "Likes jazz", user_id="dora")
    job = import_job(api, SHIFTED, base, dry_run="true")
    old = {name: value for name, value in job["result"].items() if name not in ("no_user", "encoding")}
    Job.objects.filter(id=job["id"]).update(result=old | {"warnings": ["The sheet Tromso was left out."]})
    Excerpt.objects.all().delete()
    for batch in Rejections.objects.all():
        rows = [json.loads(line) for line in batch.lines.splitlines()]
        batch.lines = "".join(
            Rejections.as_line({n: row[n] for n in ("position", "cause", "row")}) for row in rows
        )
        batch.save()
    assert ok(api.get(f"jobs/{job['id']}/"))["result"]["errors"] == old["errors"]

    erase(api, base)

    assert "Tromso" not in stored() + served(api, visitor, job) and "some Monday" in served(api, visitor, job)


@pytest.mark.parametrize("dry_run_first", [True, False])
@pytest.mark.parametrize("way", ["delete", "reword", "redact"])
def test_a_dry_run_stops_showing_a_row_whose_memory_has_lost_the_text(api, base, dry_run_first, way):
    rows = ["Write to dora@example.com", "Likes tea"]
    jobs = [
        import_job(api, rows, dry_run="true") if dry else import_job(api, rows, base)
        for dry in (dry_run_first, not dry_run_first)
    ]
    path, memory = (
        f"jobs/{jobs[not dry_run_first]['id']}/",
        f"bases/{base.id}/memories/{api.export(base.id)[0]['id']}/",
    )
    assert [row["content"] for row in ok(api.get(path))["result"]["preview"]] == rows

    if way == "delete":
        api.delete(memory)
    elif way == "reword":
        ok(api.patch(memory, {"content": "Write to her"}))
    else:
        run_job(ok(api.patch(f"bases/{base.id}/", {"sensitive_data": "redact"}))["sensitive_data_job"])

    assert [row["content"] for row in ok(api.get(path))["result"]["preview"]] == ["Likes tea"]


@pytest.mark.parametrize("date", ["2026-03-04", "03/04/2026"])
def test_a_previews_file_is_not_read_again_once_a_memory_from_it_is_deleted(api, visitor, base, date):
    data = f"content,date\nBorn in Tromso,{date}\n".encode()
    visitor.submit("import", file=SimpleUploadedFile("notes.csv", data))
    run_job((preview := Job.objects.get()).id)
    import_job(api, data, base, date_order="day-first")
    api.delete(f"bases/{base.id}/memories/{api.export(base.id)[0]['id']}/")

    again = visitor.post(url("preview", preview.id), {"dry_run": "true", "date_order": "day-first"})

    assert b"no longer kept" in again.content and b"Tromso" not in again.content


def test_an_undo_names_what_it_kept_only_while_that_is_there(api, base, make_base):
    ok(api.post(f"bases/{base.id}/sessions/in-Tromso/begin/", {"input": "Hello"}))
    job = import_job(api, exported(api, base.id), copy := make_base("Copy", embedding="fast"))
    ok(api.post(f"bases/{copy.id}/sessions/in-Tromso/begin/", {"input": "More"}))

    undo = worked(api, api.post(f"jobs/{job['id']}/undo/"))
    assert undo["result"]["reasons"][0]["id"] == "in-Tromso" and "Tromso" not in in_jobs()
    api.delete(f"bases/{copy.id}/sessions/in-Tromso/")

    assert ok(api.get(f"jobs/{undo['id']}/"))["result"]["reasons"][0]["id"] is None


@pytest.mark.parametrize("bounds", [{"permission": "read"}, {"layers": ["persistent"]}])
def test_a_key_that_could_not_read_the_file_gets_only_counts_and_positions(api, base, make_agent, bounds):
    data = b"content,date\nLives in Tromso,\nBorn,in Tromso\n"
    job, key = import_job(api, data, base, dry_run="true"), make_agent(**bounds)

    result = ok(key.get(f"jobs/{job['id']}/"))["result"]

    assert str(job).count("Tromso") > 1 and "Tromso" not in str(result)
    assert (result["imported"], result["errors"][0]["position"]) == (1, "row 3")
    assert key.get(f"jobs/{job['id']}/rejected/").status_code == 403
