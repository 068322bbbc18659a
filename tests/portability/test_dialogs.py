import json

from django.core.files.uploadedfile import SimpleUploadedFile

from memorybase.jobs.models import Job
from memorybase.jobs.worker import run_job
from memorybase.memories.models import MemoryBase
from tests.portability.helpers import downloaded, exported, lines
from tests.support.visitor import errors, url, words

MARKUP = "<img src=x onerror=owned>"


def next_job(visitor, route):
    """Works on the job that is waiting, and gives it with what its dialog then says."""
    job = Job.objects.get(state="queued")
    run_job(job.id)
    html = visitor.read(route, job.id)
    assert MARKUP not in html
    return job, words(html)


def test_a_preview_stores_nothing_and_its_file_is_imported_once(visitor, base, api):
    api.remember(base, "Likes tea")
    rows = [{"content": "Likes tea"}, {"content": MARKUP, "tags": [MARKUP]}, {MARKUP: 1, "content": ""}]
    visitor.submit("import", file=SimpleUploadedFile(f"{MARKUP}.txt", json.dumps(rows).encode()))

    first, shown = next_job(visitor, "preview")
    assert "New 2 Duplicates 0 Rejected 1" in shown and MARKUP in shown and "Row 3" in shown
    visitor.submit("preview", first.id, base=base.id, dry_run="true")
    second, shown = next_job(visitor, "preview")
    assert "New 1 Duplicates 1" in shown
    assert lines(downloaded(visitor.get(url("rejected", second.id))))[0]["row"] == rows[2]
    assert (MemoryBase.objects.count(), base.memories.count()) == (1, 1)

    form = visitor.form("preview", second.id)
    assert [visitor.post(url("preview", second.id), form).status_code for _ in range(2)] == [302, 404]
    job, shown = next_job(visitor, "job")
    assert ("Imported 1" in shown, base.memories.count()) == (True, 2)
    visitor.post(url("undo-job", job.id))
    assert ("Memories removed 1" in next_job(visitor, "job")[1], base.memories.count()) == (True, 1)


def test_the_answer_about_dates_holds_for_the_import(visitor, base, api):
    visitor.submit("import", base=base.id, pasted="content\tdate\r\nLikes tea\t03/04/2026")
    asking, shown = next_job(visitor, "preview")
    assert "Day first" in shown

    visitor.submit("preview", asking.id, date_order="month-first")
    visitor.submit("preview", next_job(visitor, "preview")[0].id)
    next_job(visitor, "job")

    assert api.export(base.id)[0]["created_at"] == "2026-03-04T00:00:00Z"


def test_nothing_to_import_is_said_in_the_dialog(visitor):
    assert "Choose a file" in errors(visitor.submit("import", pasted=" "))["file"]
    visitor.submit("import", file=SimpleUploadedFile("empty.json", b""))
    assert "The file is empty" in next_job(visitor, "preview")[1]


def test_the_current_filter_exports_what_the_list_shows(visitor, full, api):
    chosen = {"base": full.id, "filtered": "true", "user_id": "ada", "tag": ""}
    assert "The 1 memory of the current filter" in words(visitor.read("export", **chosen))
    form = visitor.form("export", **chosen) | {"format": "jsonl"}

    filtered = downloaded(visitor.get(url("export-file"), form))
    whole = downloaded(visitor.get(url("export-file"), form | {"filtered": "false"}))

    assert [row["content"] for row in lines(filtered)] == api.listed(full, "user_id=ada")
    assert whole == exported(api, full.id, "jsonl")
    assert visitor.get(url("export-file"), form | {"type": "nonsense"}).status_code == 400


def test_the_encoding_and_the_sharing_that_are_chosen_in_a_preview_hold_for_the_import(visitor, base, api):
    visitor.submit(
        "import", base=base.id, file=SimpleUploadedFile("tea.csv", "content\n茶\n".encode("gb18030"))
    )
    first, shown = next_job(visitor, "preview")
    assert "are not shared: 1" in shown

    visitor.submit("preview", first.id, encoding="gb18030", shared="on", dry_run="true")
    visitor.submit("preview", next_job(visitor, "preview")[0].id)

    assert "gb18030" in next_job(visitor, "job")[1]
    assert [(memory["content"], memory["shared"]) for memory in api.export(base.id)] == [("茶", True)]
