import json
import signal
from datetime import timedelta

import time_machine
from django.utils import timezone

from memorybase.jobs.models import Job
from memorybase.memories.models import MemoryBase
from memorybase.portability.archive import vectors
from memorybase.portability.imports import job
from memorybase.portability.tasks import prune_uploads
from memorybase.sessions.transfer import end_idle_sessions
from tests.portability.helpers import (
    contents,
    downloaded,
    exported,
    import_job,
    imported,
    lines,
    members,
    worked,
)
from tests.support.agent import ok
from tests.support.remote import Remote, sql, until

MEM0_ID = "0b6f0c1e-5d3a-4f7b-9a41-2c8e7d6b5a40"


def turns(*said, **fields):
    return [{"content": text, "type": "turn", "session_id": "s", **fields} for text in said]


def test_a_row_is_known_by_its_source_id_else_by_its_content(api, base):
    first = {"results": [{"id": MEM0_ID, "memory": "Likes tea"}, {"memory": "Has a cat"}]}
    later = {"results": [{"id": MEM0_ID, "memory": "Likes green tea"}, {"id": "x", "memory": "Has a cat"}]}

    imported(api, first, base)
    result = imported(api, later, base)

    assert (result["imported"], result["duplicates"], "1 row differed" in result["warnings"][0]) == (
        0,
        2,
        True,
    )
    assert (contents(api, base), api.export(base.id)[0]["id"]) == (["Likes tea", "Has a cat"], MEM0_ID)


def test_files_that_number_their_rows_alike_lose_nothing(api, base):
    for text in ("Likes tea", "Has a cat", "Has a cat"):
        imported(api, f"id,content\n1,{text}\n".encode(), base)

    assert contents(api, base) == ["Likes tea", "Has a cat"]


def test_an_id_that_two_rows_or_two_users_share_loses_neither(api, base, make_base, make_agent):
    memory = api.remember(make_base(embedding="fast"), "Likes tea")
    rows = [memory, memory | {"content": "Has a cat"}]

    counts = [imported(api, rows, base, dry_run=dry)["imported"] for dry in ("true", "false", "false")]
    other = make_base(embedding="fast")
    counts += [imported(make_agent(user_id=user), [memory], other)["imported"] for user in ("a", "b", "b")]

    assert counts == [2, 2, 0, 1, 1, 0]


def test_turns_without_ids_may_repeat_and_are_still_added_once(api, base):
    api.remember_all(base, turns("Yes"))

    counts = [imported(api, turns("Yes", "No", *["Yes"] * more), base)["imported"] for more in (1, 1, 2)]
    counts.append(imported(api, turns("Yes", created_at="2020-01-01T00:00:00Z"), base)["imported"])

    assert (counts, contents(api, base)) == ([2, 0, 1, 1], ["Yes", "No", "Yes", "Yes", "Yes"])


def test_a_cancelled_import_can_be_carried_on_or_run_anew(api, make_base, cut_off):
    rows = [*turns(*["Yes"] * 3), {"content": ""}, *turns(*["Yes"] * 3), {"content": ""}]
    for carry_on in (True, False):
        base = make_base(embedding="fast")
        job = ok(api.upload(f"bases/{base.id}/import/", rows))["id"]
        cut_off(job, after=5)
        assert ok(api.post(f"jobs/{job}/cancel/"))["progress"] == {"done": 4, "total": 8}

        ended = worked(api, api.post(f"jobs/{job}/retry/")) if carry_on else import_job(api, rows, base)

        assert (contents(api, base), ended["result"]["imported"]) == (["Yes"] * 6, 6 if carry_on else 3)
        rejected = lines(downloaded(api.get(f"jobs/{ended['id']}/rejected/")))
        assert [line["position"] for line in rejected] == ["row 4", "row 8"]


def test_an_archive_that_is_cut_off_at_every_batch_comes_out_whole(api, full, cut_off):
    archive = exported(api, full.id)
    job = Job.objects.get(id=ok(api.upload("bases/import/", archive))["id"])

    while job.is_open:
        cut_off(job.id, after=job.done + 2)
        job.refresh_from_db()
        assert job.is_open == (not job.base.sessions.exclude(idle_at=None).exists())

    ours, theirs = members(exported(api, job.base_id)), members(archive)
    differing = {name for name in theirs if ours[name] != theirs[name]}
    # These two name strategies by their ids.
    assert differing == {"base-1/base.json", "base-1/memories.jsonl"}
    assert job.result["imported"] == job.base.memories.count() == full.memories.count()


def test_a_killed_server_resumes_with_no_loss_and_no_duplicate(server):
    rows = [row for number in range(500) for row in [{"content": f"Parcel {number}"}, *turns("Yes")]]
    with Remote(server) as api:
        base = f"bases/{api.write('bases/', name='Parcels', embedding='fast')['id']}/"
        job = api.start_import(base, rows)
        until(lambda: api.read(job)["progress"]["done"])
        server.stop(signal.SIGKILL)
        assert 0 < sql(server, "SELECT count(*) FROM bases_memory")[0][0] < len(rows)
        server.start()

        assert api.read(f"{job}?wait=60")["result"]["imported"] == len(rows)
        assert [row["content"] for row in api.read(f"{base}export.json")] == [row["content"] for row in rows]
        assert api.write(f"{job}undo/?wait=60")["result"]["removed"] == len(rows)


def test_rejected_rows_can_be_downloaded_put_right_and_imported(api, base, make_agent):
    rows = [
        {"content": "Good"},
        {"content": "a\ud800"},
        {"content": "", "kg": float("inf")},
    ]
    job = import_job(api, rows, base)
    path = f"jobs/{job['id']}/rejected/"

    download = downloaded(api.get(path))

    assert [(line["position"], line["cause"][:8]) for line in lines(download)] == [
        ("row 2", "content:"),
        ("row 3", "content:"),
    ]
    assert (
        imported(api, download.replace(rb"\ud800", b"ny").replace(b'""', b'"Heavy"'), base)["imported"] == 2
    )
    assert contents(api, base) == ["Good", "any", "Heavy"]
    assert [
        make_agent(**key).get(path).status_code for key in ({"user_id": "a"}, {"layers": ["persistent"]})
    ] == [404, 403]
    with time_machine.travel(timezone.now() + timedelta(days=8)):
        prune_uploads()
    assert "7 days" in api.get(path).json()["detail"]


def test_a_rejected_row_of_a_session_never_comes_back_as_a_memory(api, full, base, make_agent):
    job = import_job(make_agent(layers=["persistent"]), exported(api, full.id), base)
    before = contents(api, base)

    import_job(api, downloaded(api.get(f"jobs/{job['id']}/rejected/")), base)

    assert contents(api, base) == before


def test_ambiguous_dates_stop_the_import_until_their_order_is_given(api):
    data = b"content,created\nLikes tea,03/04/2026\n"

    assert import_job(api, data)["error"]["code"] == "ambiguous_dates"
    orders = ("day-first", "month-first")
    previews = [imported(api, data, dry_run="true", date_order=order)["preview"] for order in orders]

    assert [rows[0]["created_at"][:10] for rows in previews] == ["2026-04-03", "2026-03-04"]
    assert not MemoryBase.objects.exists()
    assert "date_order" in api.upload("bases/import/", data, date_order="mine").json()["fields"]


def test_a_state_dump_becomes_memories_and_one_session_that_is_never_transferred(api, base):
    dump = {
        "userId": "ada",
        "context": [{"role": "user", "content": "I live in Lisbon.", "timestamp": "2020-05-01T10:00:00Z"}],
        "knowledge": {"userPreferences": {"drink": "tea"}, "pastInteractions": ["Booked a ferry"]},
        "working": {"currentTask": "Find a flat"},
        "history": [{"tool": "search", "params": {"q": "flats"}, "timestamp": "2020-05-01T10:01:00Z"}],
        "storage": {"budget": 900},
    }

    first, second = (imported(api, dump, base) for _ in range(2))
    with time_machine.travel(timezone.now() + timedelta(days=1)):
        end_idle_sessions()

    assert (first["imported"], first["others"]) == (
        2,
        {"sessions": 1, "messages": 1, "actions": 1, "storage": 1},
    )
    assert (second["imported"], second["others"], second["errors"]) == (0, {}, [])
    assert not Job.objects.filter(kind="capture").exists()
    path = f"bases/{base.id}/sessions/{base.sessions.get().id}/"
    assert ok(api.get(f"{path}working/"))["current_task"] == "Find a flat"
    assert ok(api.get(f"{path}storage/budget/"))["value"] == 900
    assert "2020-05-01T10:01:00Z" in json.dumps(ok(api.get(f"{path}actions/")))
    assert ok(api.post(f"{path}search/", {"query": "Lisbon"}))["results"][0]["content"] == "I live in Lisbon."
    assert worked(api, api.post(f"{path}end/"))["result"]["memories"] == []


def test_a_row_that_is_written_while_its_batch_is_embedded_is_not_added_again(api, base, monkeypatch):
    def embed_slowly(*arguments):
        api.remember(base, "Likes tea")
        return real(*arguments)

    real = vectors.reuse_or_embed
    monkeypatch.setattr(job, "reuse_or_embed", embed_slowly)

    assert imported(api, ["Likes tea", "Has a cat"], base)["duplicates"] == 1
    assert contents(api, base) == ["Likes tea", "Has a cat"]


def test_a_later_dump_of_a_session_says_that_its_new_messages_were_not_taken(api, base):
    def dump(*texts):
        context = [{"role": "user", "content": text} for text in texts]
        knowledge = {"userPreferences": {"drink": "tea"}}
        return {"sessionId": "chat", "context": context, "knowledge": knowledge, "working": {}, "history": []}

    results = [imported(api, data, base) for data in (dump("One"), dump("One"), dump("One", "Two"))]

    assert [any("differed" in warning for warning in result["warnings"]) for result in results] == [0, 0, 1]


def test_the_result_names_the_encoding_and_an_option_overrides_it(api, base):
    data = "content\nAyşe İstanbul'da yaşıyor\n".encode("cp1254")

    assert (imported(api, data, base)["encoding"], contents(api, base)) == (
        "windows-1254",
        ["Ayşe İstanbul'da yaşıyor"],
    )
    told = imported(api, data, dry_run="true", encoding="CP1252")
    assert (told["encoding"], told["preview"][0]["content"][:4]) == ("windows-1252", "Ayþe")
    assert "Line 2 is not utf-8" in import_job(api, data, encoding="utf8")["error"]["detail"]
    for name in ("klingon", "zlib", "unicode_escape"):
        assert (
            "text encoding"
            in api.upload("bases/import/", data, encoding=name).json()["fields"]["encoding"][0]
        )
