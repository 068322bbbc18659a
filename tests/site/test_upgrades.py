"""What comes before a migration: a copy of the database, and a look at whose it is."""

import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest
import time_machine
from django.contrib.sessions.models import Session
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder
from django.utils import timezone

from memorybase.core import database
from memorybase.core.errors import Problem
from memorybase.erasure.upkeep import sweep
from memorybase.portability.backup import snapshots
from memorybase.privacy import keys
from memorybase.site import startup
from tests.support.released import install_database
from tests.support.traces import change_handling, finish


def dump(path):
    with closing(sqlite3.connect(path)) as opened:
        return list(opened.iterdump())


@pytest.fixture
def recorder(transactional_db):
    yield MigrationRecorder(connection)
    MigrationRecorder(connection).migration_qs.filter(app="later").delete()


@pytest.mark.only_on("sqlite")
def test_a_database_is_copied_encrypted_before_it_is_migrated_and_can_be_put_back(make_server):
    server = make_server()
    install_database(server)
    before = dump(server.data_dir / "memorybase.sqlite3")

    said = server.run("createkey", "ada", "--create-user").stderr

    (copy,) = (server.data_dir / "snapshots").iterdir()
    assert str(copy) in said and "memorybase rollback" in said
    assert copy.stat().st_mode & 0o777 == 0o600
    assert "green tea" in str(before) and b"green tea" not in copy.read_bytes()

    assert "never overwrites" in server.run("rollback", check=False).stderr
    assert dump(server.data_dir / "memorybase.sqlite3") != before
    for file in server.data_dir.glob("memorybase.sqlite3*"):
        file.unlink()
    server.run("rollback")
    assert dump(server.data_dir / "memorybase.sqlite3") == before


@pytest.mark.only_on("sqlite")
def test_a_plain_copy_that_a_release_left_is_encrypted_and_expires_and_receipts_say_so(
    api, base, owner, client, settings, tmp_path
):
    client.force_login(owner)
    api.remember(base, "quince jelly", user_id="ada")
    settings.DATA_DIR, settings.ENCRYPTION_KEY = tmp_path, keys.available_master_secrets()[0]
    snapshots.snapshot_folder().mkdir()
    with closing(
        sqlite3.connect(snapshots.snapshot_folder() / "memorybase-20260101-000000-m30.sqlite3")
    ) as plain:
        connection.connection.backup(plain)

    startup.migrate_database()

    (copy,) = snapshots.snapshot_folder().iterdir()
    assert b"quince jelly" not in copy.read_bytes()
    snapshots.decrypt_snapshot(copy, back := tmp_path / "back.sqlite3")
    assert "quince jelly" in str(dump(back))
    assert Session.objects.exists() and 'INSERT INTO "django_session"' not in str(dump(back))
    receipt = finish(api, api.post(f"bases/{base.id}/erase/", {"user_id": "ada"}))
    for result in (receipt, change_handling(api, base, "redact")):
        assert not result["scrubbed"] and str(snapshots.list_snapshots()[copy]) in result["warnings"][0]

    for days, is_kept in [(6, True), (8, False)]:
        with time_machine.travel(timezone.now() + timedelta(days=days)):
            sweep()
        assert copy.exists() == is_kept
    assert finish(api, api.post(f"bases/{base.id}/erase/", {"user_id": "ada"}))["scrubbed"]


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize("fault", ["key", "cut", "header"])
def test_a_copy_with_another_key_or_damage_is_refused_and_leaves_no_file(base, settings, tmp_path, fault):
    settings.DATA_DIR, settings.ENCRYPTION_KEY = tmp_path, keys.available_master_secrets()[0]
    copy = snapshots.take_snapshot(1)
    if fault == "key":
        settings.ENCRYPTION_KEY = "another key"
    else:
        copy.write_bytes(copy.read_bytes()[:-100] if fault == "cut" else b"x" + copy.read_bytes())

    with pytest.raises(Problem, match="damaged, or was made with another encryption key"):
        snapshots.decrypt_snapshot(copy, tmp_path / "back.sqlite3")
    assert not list(tmp_path.glob("back*"))


@pytest.mark.only_on("sqlite")
def test_the_last_few_copies_stay_and_a_failing_migration_pushes_none_out(base, settings, tmp_path):
    settings.DATA_DIR, settings.ENCRYPTION_KEY, taken = tmp_path, keys.available_master_secrets()[0], []
    for day in range(1, 8):
        with time_machine.travel(f"2030-01-0{day}"):
            taken.append(snapshots.take_snapshot(min(day, 4)))

    assert sorted(snapshots.snapshot_folder().iterdir()) == [taken[1], taken[2], taken[6]]


@pytest.mark.only_on("sqlite")
def test_nothing_is_copied_for_no_migration_or_under_a_wrong_key(base, settings, tmp_path, monkeypatch):
    startup.migrate_database()
    assert not snapshots.list_snapshots()
    monkeypatch.setattr(database, "has_pending_migrations", lambda: True)
    settings.ENCRYPTION_KEY = "not the key that sealed it"
    with pytest.raises(Problem, match="encryption key"):
        startup.migrate_database()
    assert not snapshots.list_snapshots()


def test_data_from_a_newer_version_is_refused(recorder, findings):
    recorder.record_applied("later", "0001_initial")

    with pytest.raises(Problem, match=r"newer version.*later\.0001_initial"):
        startup.migrate_database()
    assert not snapshots.list_snapshots()
    assert (findings()["Database"].level, findings()["Worker"].level) == ("fault", "skipped")
