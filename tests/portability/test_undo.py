from memorybase.memories.models import MemoryBase
from memorybase.sessions.models import Item
from tests.portability.helpers import contents, exported, import_job, imported, members, worked
from tests.support.agent import ok


def undone(api, job_id):
    return worked(api, api.post(f"jobs/{job_id}/undo/"))["result"]


def test_undo_removes_what_the_import_added_and_nothing_else(api, base, full):
    api.remember(base, "I am 30")
    before = members(exported(api, base.id))
    job = import_job(api, exported(api, full.id), base)
    assert api.found(base, "Lisbon", user_id="ada")

    result = undone(api, job["id"])

    assert (result["removed"], result["kept"], result["removed_bases"]) == (job["result"]["imported"], 0, [])
    after = members(exported(api, base.id))
    # The search has set its last_used_at.
    assert after | {"base-1/base.json": None} == before | {"base-1/base.json": None}
    assert "Lisbon" not in str(api.found(base, "Lisbon", user_id="ada"))


def test_undo_keeps_what_was_changed_since_and_says_why(api, full):
    job = import_job(api, exported(api, full.id))
    copy = MemoryBase.objects.get(id=job["base"])
    path, edited = f"bases/{copy.id}/", api.export(copy.id)[-1]["id"]
    ok(api.patch(f"{path}memories/{edited}/", {"content": "I am 32"}))
    ok(api.post(f"{path}sessions/of-ada/begin/", {"input": "More"}))
    ok(api.put(f"{path}agents/bot/", {"stm_window": 3}))
    api.remember(copy, "Written later")

    result = undone(api, job["id"])

    kept = {(reason["part"], reason["id"]) for reason in result["reasons"]}
    assert kept == {("memories", edited), ("sessions", "of-ada"), ("agents", "bot"), ("bases", str(copy.id))}
    assert contents(api, copy) == ["I am 32", "Written later"]
    assert copy.sessions.get().messages.count() == full.sessions.first().messages.count() + 1
    assert not Item.objects.filter(base=copy, user_id="bob").exists()


def test_undo_removes_the_bases_that_the_import_made_unless_a_key_needs_one(api, base, make_base, make_agent):
    api.remember(base, "Likes tea")
    make_base("Empty")
    both, one = import_job(api, exported(api, None)), import_job(api, exported(api, base.id))
    make_agent(base=both["result"]["bases"][0])

    assert undone(api, one["id"])["removed_bases"] == [one["base"]]
    result = undone(api, both["id"])

    assert (result["removed_bases"], result["reasons"][0]["reason"]) == (
        both["result"]["bases"][1:],
        "A key is bound to it.",
    )
    assert MemoryBase.objects.count() == 3
    assert ok(api.get(f"jobs/{one['id']}/"))["undone_by"]


def test_a_cancelled_import_can_be_undone_and_then_only_started_anew(api, base, cut_off):
    rows = [f"Note {number}" for number in range(7)]
    job = ok(api.upload(f"bases/{base.id}/import/", rows))["id"]
    cut_off(job, after=6)
    assert api.post(f"jobs/{job}/undo/").json()["code"] == "job_open"
    ok(api.post(f"jobs/{job}/cancel/"))

    undo = ok(api.post(f"jobs/{job}/undo/"))["id"]
    cut_off(undo, after=2)
    ok(api.post(f"jobs/{undo}/cancel/"))

    assert (len(contents(api, base)), undone(api, job)["removed"], contents(api, base)) == (4, 6, [])
    assert [api.post(f"jobs/{job}/{verb}/").json()["code"] for verb in ("undo", "retry")] == ["undone"] * 2
    assert imported(api, rows, base)["imported"] == 7


def test_undo_is_refused_where_it_has_nothing_to_do_or_no_right(api, base, make_agent, run_capture):
    real, again = (import_job(api, ["Likes tea"], base) for _ in range(2))
    dry = import_job(api, ["Has a cat"], base, dry_run="true")

    for job in (again, dry, run_capture(base, "Hello")):
        assert api.post(f"jobs/{job['id']}/undo/").json()["code"] == "not_undoable"
    keys = [make_agent("write"), make_agent(layers=["persistent"]), make_agent(user_id="ada")]
    assert [key.post(f"jobs/{real['id']}/undo/").status_code for key in keys] == [403, 403, 404]


def test_a_tag_does_not_keep_a_memory_from_undo_but_any_other_change_does(api, base):
    job = import_job(api, ["Tagged", "Weighed", "Reworded and back"], base)
    _, weighed, reworded = (f"bases/{base.id}/memories/{memory['id']}/" for memory in api.export(base.id))
    ok(api.patch(weighed, {"importance": 0.9}))
    for content in ("Other words", "Reworded and back"):
        ok(api.patch(reworded, {"content": content}))
    worked(
        api, api.post(f"bases/{base.id}/memories/bulk/", {"action": "tag", "filters": {}, "tags": ["old"]})
    )

    result = undone(api, job["id"])

    assert (result["removed"], contents(api, base)) == (1, ["Weighed", "Reworded and back"])
