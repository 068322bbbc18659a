"""What comes before a migration: a copy of the database, and a look at whose it is."""

import sqlite3
from contextlib import closing

import pytest
import time_machine
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder

from memorybase.errors import Problem
from memorybase.operations import schema, snapshots
from memorybase.site import database
from tests.released.test_upgrading import HERE


def dump(path):
    with closing(sqlite3.connect(path)) as opened:
        return list(opened.iterdump())


@pytest.fixture
def recorder(transactional_db):
    yield MigrationRecorder(connection)
    MigrationRecorder(connection).migration_qs.filter(app="later").delete()


@pytest.mark.only_on("sqlite")
def test_a_database_is_copied_before_it_is_migrated(make_server):
    server = make_server()
    server.data_dir.mkdir()
    with closing(sqlite3.connect(server.data_dir / "memorybase.sqlite3")) as opened:
        opened.executescript((HERE / "0.1.0.sql").read_text())
    before = dump(server.data_dir / "memorybase.sqlite3")

    said = server.run("createkey", "ada", "--create-user").stderr

    (copy,) = (server.data_dir / "snapshots").iterdir()
    assert str(copy) in said and "sealed or erased" in said
    assert dump(copy) == before != dump(server.data_dir / "memorybase.sqlite3")
    assert copy.stat().st_mode & 0o777 == 0o600


@pytest.mark.only_on("sqlite")
def test_the_last_few_copies_stay_and_a_failing_migration_pushes_none_out(recorder, settings, tmp_path):
    settings.DATA_DIR, taken = tmp_path, []
    for day in range(1, 8):
        if day <= 4:
            recorder.record_applied("later", str(day))
        with time_machine.travel(f"2030-01-0{day}"):
            taken.append(snapshots.take())

    assert sorted(snapshots.folder().iterdir()) == [taken[1], taken[2], taken[6]]


@pytest.mark.only_on("sqlite")
def test_nothing_is_copied_for_no_migration_or_under_a_wrong_key(base, settings, tmp_path, monkeypatch):
    database.migrate()
    assert not snapshots.existing()
    monkeypatch.setattr(schema, "is_behind", lambda: True)
    settings.ENCRYPTION_KEY = "not the key that sealed it"
    with pytest.raises(Problem, match="encryption key"):
        database.migrate()
    assert not snapshots.existing()


def test_data_from_a_newer_version_is_refused(recorder, findings):
    recorder.record_applied("later", "0001_initial")

    with pytest.raises(Problem, match=r"newer version.*later\.0001_initial"):
        database.migrate()
    assert not snapshots.existing()
    assert (findings()["Database"].level, findings()["Worker"].level) == ("fault", "skipped")
