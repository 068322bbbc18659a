import csv
import io
import json
from pathlib import Path

import pytest

from memorybase.jobs.models import Job
from memorybase.jobs.worker import run_job
from memorybase.memories.models import Memory, MemoryVersion
from tests.portability.helpers import edited, exported, imported, lines, members
from tests.support.agent import ok

RELEASED = Path(__file__).parents[1] / "released" / "753f836"
TABLE = b"content,user,Shared\nSilent,,\nYes,,TRUE\nNo,,no\nHers,ada,\nBoth,ada,1\nVague,,with the team\n"


def shared(base_id):
    return {memory.content for memory in Memory.objects.filter(base_id=base_id, shared=True)}


def test_a_row_with_no_user_is_shared_only_if_it_or_the_import_says_so(api, base):
    plain, told = imported(api, TABLE, base), imported(api, TABLE, shared="true")

    assert (shared(base.id), shared(told["base"])) == ({"Yes"}, {"Silent", "Yes", "Vague"})
    assert [(result["no_user"], result["shared"]) for result in (plain, told)] == [(4, 1), (4, 3)]
    assert "not shared: 3. A search that names a user does not" in plain["warnings"][0]
    assert "are shared: 1. Every user's" in plain["warnings"][1]
    assert [error["position"] for error in plain["errors"]] == ["row 6"]
    assert api.found(base, "Silent", user_id="bob", threshold=0) == ["Yes"]
    assert api.export(base.id)[-1]["metadata"] == {"Shared": "with the team"}


def test_a_key_bound_to_a_user_shares_nothing_by_an_import(api, base, make_agent):
    hers = make_agent(user_id="ada")

    assert hers.upload(f"bases/{base.id}/import/", TABLE, shared="true").status_code == 403
    assert imported(hers, TABLE, base)["rejected"] == 2
    assert imported(hers, (RELEASED / "export.json").read_bytes(), base)["shared"] == 0
    assert shared(base.id) == set()


def test_a_duplicate_that_is_shared_otherwise_is_left_as_it_is_and_reported(api, base):
    imported(api, ["We open at nine"], base)

    again = imported(api, ["We open at nine"], base, shared="true")

    assert (again["duplicates"], shared(base.id)) == (1, set())
    assert "shared in the file and not in the base, or the reverse: 1." in again["warnings"][0]


def test_a_memory_with_a_key_does_not_stand_for_a_row_without_one(api, base):
    api.remember(base, "Likes tea", key="drink")

    assert [imported(api, ["Likes tea"], base)["imported"] for _ in range(2)] == [1, 0]


@pytest.mark.parametrize("format", ["json", "jsonl", "csv", "zip"])
def test_every_export_keeps_sharing_both_ways(api, base, format):
    api.remember(base, "For all", shared=True)
    api.remember(base, "For nobody")
    data = exported(api, base.id, format)

    for option in ("false", "true"):
        assert shared(imported(api, data, shared=option)["base"]) == {"For all"}


@pytest.mark.parametrize("format", ["json", "jsonl", "csv", "zip"])
def test_an_export_from_before_sharing_shares_what_was_not_captured(api, format):
    ownerless = [row for row in json.loads((RELEASED / "export.json").read_text()) if not row["user_id"]]
    written = {row["content"] for row in ownerless if row["source"]["kind"] != "capture"}

    result = imported(api, (RELEASED / f"export.{format}").read_bytes())

    assert written and len(written) < len(ownerless)
    assert (result["rejected"], shared(result["base"])) == (0, written)


def test_such_an_export_is_still_known_when_a_spreadsheet_has_added_a_column(api):
    data = (RELEASED / "export.csv").read_bytes()

    assert imported(api, data.replace(b"\r\n", b",\r\n"))["shared"] == imported(api, data)["shared"] > 0


def test_a_file_that_only_resembles_such_an_export_shares_nothing(api):
    row = {"content": "Has a cat", "source": {"kind": "api"}, "version": 1, "confirmations": 0}
    table = io.StringIO()
    csv.writer(table).writerows([row, ["Has a cat", '{"kind": "api"}', 1, 0]])

    for data in ([row], table.getvalue().encode()):
        result = imported(api, data)
        assert (result["imported"], result["shared"]) == (1, 0)


def test_the_versions_of_an_archive_from_before_sharing_follow_their_memory(api, base):
    api.remember_all(base, ["We open at nine", "We open at ten"], key="hours", shared=True)
    data = exported(api, base.id)
    for part in ("memories", "versions"):
        data = edited(data, part, lambda rows: [row.pop("shared") for row in rows])

    copy = imported(api, data)["base"]

    assert [version.shared for version in MemoryVersion.objects.filter(memory__base_id=copy)] == [True]


def test_a_users_archive_lacks_what_a_memory_said_before_it_was_shared(api, base, make_agent):
    memory = api.remember(base, "Vera has a heart condition")
    ok(
        api.patch(
            f"bases/{base.id}/memories/{memory['id']}/", {"content": "Ask about health", "shared": True}
        )
    )

    texts = [b"".join(members(exported(key, base.id)).values()) for key in (api, make_agent(user_id="bob"))]

    assert [(b"health" in text, b"Vera" in text) for text in texts] == [(True, True), (True, False)]


def test_an_export_is_filtered_by_sharing_and_by_a_whole_day(api, base):
    api.remember(base, "Late", shared=True, created_at="2026-03-31T23:59:59Z")
    api.remember(base, "Next", created_at="2026-04-01T00:00:00Z")

    def chosen(query):
        return [row["content"] for row in lines(exported(api, base.id, "jsonl", query))]

    assert [*map(chosen, ["until=2026-03-31", "shared=true", "shared=false"])] == [
        ["Late"],
        ["Late"],
        ["Next"],
    ]


def test_a_pull_shares_the_rows_with_no_user_if_its_dialog_says_so(visitor, base, mem0):
    mem0.store("An agent's", agent_id="sales")
    mem0.store("Hers", user_id="ada")

    visitor.submit("pull", base.id, shared="on")
    run_job(Job.objects.get().id)

    assert (base.memories.count(), shared(base.id)) == (2, {"An agent's"})
