import json
from datetime import timedelta

import pytest
import time_machine
from django.conf import settings as django_settings
from django.utils import timezone

from memorybase.core import limits
from memorybase.memories.models import Memory, MemoryBase
from memorybase.portability.tasks import prune_uploads
from memorybase.privacy.encryption import open_decrypted
from tests.support.agent import ok


def imported(api, data, base=None, **fields):
    job = ok(api.upload(f"bases/{f'{base.id}/' if base else ''}import/?wait=60", data, **fields))
    assert job["state"] == "succeeded", job
    return job["result"]


@pytest.fixture
def exported(api, base):
    """An export with every kind of row that deduplication could wrongly merge."""
    api.remember(
        base, "Prefers\u2028绿茶\r\n", user_id="ada", tags=["tea"], metadata={"n": 2**70}, importance=1
    )
    api.remember(base, "On leave", expires_at="2020-01-01T00:00:00Z", created_at="2019-01-01T00:00:00Z")
    api.remember(base, "On leave")
    api.remember_all(base, ["Yes", "Yes"], type="turn", session_id="s")
    api.remember(base, "Lives in Berlin", key="home")
    api.remember(base, "Lives in Lisbon")
    api.remember(base, "Lives in Lisbon", key="home")
    archived = api.remember(base, "Old news")
    Memory.objects.filter(id=archived["id"]).update(state="archived")
    return api.export(base.id)


def test_export_then_import_gives_the_same_memories(api, exported, worker):
    result = imported(api, exported, filename="Support copy.json")

    copy = MemoryBase.objects.get(id=result["base"])
    assert (copy.name, result["imported"], result["duplicates"], result["errors"]) == (
        "Support copy",
        8,
        0,
        [],
    )
    assert api.export(copy.id) == exported
    assert api.found(copy, "绿茶", user_id="ada")[0] == "Prefers\u2028绿茶\r\n"


def test_importing_twice_adds_nothing_with_or_without_ids(api, base, exported, worker, make_base):
    assert imported(api, exported, base)["duplicates"] == 8
    assert api.export(base.id) == exported

    other, anonymous = make_base("Other"), [{**row, "id": None} for row in exported]
    assert imported(api, anonymous, other)["imported"] == 8
    assert imported(api, anonymous, other)["imported"] == 0


def test_an_import_never_overwrites_and_never_touches_another_base(api, base, exported, worker, make_base):
    changed = [{**exported[0], "content": "Forged"}]

    assert imported(api, changed, make_base("Other"))["imported"] == 1
    assert len(imported(api, changed, base)["warnings"]) == 1
    assert api.export(base.id) == exported


def test_a_bad_row_is_reported_and_the_rest_imported(api, base, worker):
    rows = [{"content": "Good"}, {"content": "a\ud800"}, 7, {"content": "x", "importance": float("nan")}]

    result = imported(api, rows, base)

    assert [(error["row"], *error["fields"]) for error in result["errors"]] == [
        (2, "content"),
        (3, "row"),
        (4, "importance"),
    ]
    assert api.listed(base) == ["Good"]


def test_a_bound_key_imports_only_into_its_own_scope(api, base, worker, make_agent):
    result = imported(
        make_agent(user_id="ada"), [{"content": "Mine"}, {"content": "His", "user_id": "bob"}], base
    )

    assert [error["code"] for error in result["errors"]] == ["forbidden"]
    assert [(memory["content"], memory["user_id"]) for memory in api.export(base.id)] == [("Mine", "ada")]


def test_a_dry_run_counts_the_same_and_stores_nothing(api, worker):
    rows = [{"content": f"Note {number % 120}"} for number in range(130)]

    dry = imported(api, rows, dry_run="true")
    assert not MemoryBase.objects.exists()
    real = imported(api, rows)

    assert [(result["imported"], result["duplicates"]) for result in (dry, real)] == [(120, 10)] * 2


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'[{"content": "Fine"},\n{"content": "cut', "on line 2"),
        (b'[{"content": "Fine"}', "cut off"),
        (b'[{"content": "Fine"}] []', "more text follows"),
        (b"", "empty"),
        (b"[]", "no memories"),
        (b'[{"content": ""}]', "content"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "an image"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_unreadable_file_fails_with_its_cause_and_changes_nothing(api, worker, data, cause):
    job = ok(api.upload("bases/import/?wait=60", data))

    assert job["state"] == "failed" and cause in job["error"]["detail"]
    assert not MemoryBase.objects.exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_saved_by_windows_is_read(api, base, worker, encoding):
    imported(api, '[\r\n{"content": "Zoë 喝茶"}\r\n]\r\n'.encode(encoding), base)

    assert api.listed(base) == ["Zoë 喝茶"]


def test_a_file_past_the_limit_is_refused_and_not_kept(api, base, monkeypatch):
    monkeypatch.setattr(limits, "UPLOAD_BYTES", 10)
    before = set(django_settings.UPLOAD_DIR.iterdir())

    assert api.upload(f"bases/{base.id}/import/", [{"content": "Too long"}]).status_code == 413
    assert set(django_settings.UPLOAD_DIR.iterdir()) == before


def test_two_active_memories_never_share_a_key(api, base, worker):
    imported(
        api,
        [{"content": "Berlin", "key": "home", "state": "superseded"}, {"content": "Oslo", "key": "home"}],
        base,
    )
    old = api.export(base.id)[0]

    assert (
        api.post(f"bases/{base.id}/memories/{old['id']}/restore/", {"version": 1}).json()["code"]
        == "key_in_use"
    )


def read_upload(path):
    with open_decrypted(path) as file:
        return file.read()


def test_an_upload_stays_only_while_its_job_may_need_it(api, make_base, settings, tmp_path):
    settings.UPLOAD_DIR = tmp_path
    bases = [make_base(name) for name in ("Waiting", "Cancelled", "Deleted")]
    jobs = [ok(api.upload(f"bases/{base.id}/import/", [{"content": base.name}])) for base in bases]
    api.post(f"jobs/{jobs[1]['id']}/cancel/")
    api.delete(f"bases/{bases[2].id}/")

    for hours, left in [(1, {"Waiting", "Cancelled"}), (25, {"Waiting"})]:
        with time_machine.travel(timezone.now() + timedelta(hours=hours)):
            prune_uploads()
        assert {json.loads(read_upload(path))[0]["content"] for path in tmp_path.iterdir()} == left
