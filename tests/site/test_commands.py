import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from django.core.management import call_command
from django.utils import timezone

from memorybase import __version__
from memorybase.core.errors import Unavailable
from memorybase.jobs import queue
from memorybase.jobs.worker import STALE_AFTER, claim
from tests.support.remote import Remote, rows, sql, the_one_line, until


@pytest.fixture(scope="module")
def running(make_module_server):
    server = make_module_server().start()
    with Remote(server) as api:
        yield server, api


def test_help_leads_with_our_commands_and_the_version_is_ours(make_server):
    server = make_server()
    listed = re.findall(r"^  (\w+) ", server.run("--help").stdout, re.MULTILINE)
    assert listed[0] == "serve" and {"createkey", "import", "export"} < set(listed)
    assert server.run("--version").stdout == f"memorybase {__version__}\n"


def test_output_that_nobody_reads_ends_the_command_quietly(make_server):
    server, (read, write) = make_server(), os.pipe()
    os.close(read)
    with os.fdopen(write, "wb") as unread:
        command = [Path(sys.executable).with_name("memorybase"), "doctor"]
        done = subprocess.run(
            command, env=server.env, cwd=server.folder, stdout=unread, stderr=subprocess.PIPE
        )

    assert (done.returncode, done.stderr) == (141, b"")


def test_createkey_prints_only_a_key_even_when_several_migrate_at_once(make_server):
    server = make_server(env={"PYTHONPROFILEIMPORTTIME": "1"})
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda _: server.run("createkey", "ada", "--create-user"), range(2)))

    assert all(re.fullmatch(r"mb_\w+\n", run.stdout) for run in runs)
    assert sum("changepassword ada" in run.stderr for run in runs) == 1
    assert not any(re.search(r"\| +mem0$", run.stderr, re.MULTILINE) for run in runs)
    assert sql(server, "SELECT substr(password, 1, 1), is_superuser FROM access_account") == [("!", 0)]
    assert sql(server, "SELECT permission FROM access_apikey") == [("manage",)] * 2


def test_createkey_refuses_an_unknown_misspelt_or_disabled_account(running):
    server, _ = running
    assert "--create-user" in the_one_line(server.run("createkey", "nobody", check=False))
    assert "USERNAME" in the_one_line(server.run("createkey", "two words", "--create-user", check=False))
    server.create_key("gone")
    sql(server, "UPDATE access_account SET is_active = false WHERE username = 'gone'")
    assert "disabled" in the_one_line(server.run("createkey", "gone", check=False))


def test_a_running_server_finds_what_import_adds_and_export_gives_it_back(running, tmp_path):
    server, api = running
    base = api.new_base("Round trip")
    assert api.write(f"{base}search/", query="tea")["results"] == []
    source, target = tmp_path / "in.json", tmp_path / "out.json"
    source.write_text(json.dumps([{"content": "Zoë drinks green tea."}, {"content": ""}]))

    assert "1 new" in server.run("import", "Round trip", source, "--dry-run").stdout
    done = server.run("import", "Round trip", source)
    assert done.stdout == "Imported: 1 new, 0 already there, 1 rejected.\n"
    assert done.stderr.startswith("Row 2: content")
    assert api.write(f"{base}search/", query="tea")["results"][0]["content"] == "Zoë drinks green tea."

    server.run("export", api.read(base)["id"], target)
    assert json.loads(target.read_bytes()) == api.read(f"{base}export.json")
    assert server.run("export", "Round trip", "-").stdout == target.read_text()
    assert sorted(tmp_path.iterdir()) == [source, target]


def test_the_commands_move_a_whole_account_and_take_filters_dates_and_rejected_rows(running, tmp_path):
    server, _ = running
    for name in ("leaver", "arriver"):
        server.create_key(name)
    sheet, rejected, archive = tmp_path / "sheet.txt", tmp_path / "rejected.jsonl", tmp_path / "all.zip"
    sheet.write_text("user;content;date\nada;Likes tea;03/04/2026\nbob;Has a cat;\nbob;Is late;soon\n")
    new = ["import", "Moving", sheet, "--new", "--account", "leaver"]

    assert "--date-order" in the_one_line(server.run(*new, check=False))
    assert "--account" in the_one_line(server.run("export", "--all", archive, check=False))
    server.run(*new, "--date-order", "day-first", "--rejected", rejected)
    server.run("export", "--all", archive, "--account", "leaver")
    copy = server.run("import", "-", archive, "--new", "--account", "arriver").stdout.split()[-1]

    adas = server.run("export", copy, "-", "--format", "jsonl", "--filter", "user_id=ada").stdout
    assert json.loads(adas)["created_at"] == "2026-04-03T00:00:00Z"
    assert "soon" in json.loads(rejected.read_text())["cause"]


def test_a_wrong_base_or_file_gives_one_line(running, tmp_path):
    server, api = running
    twins = [api.read(api.new_base("Twin"))["id"] for _ in range(2)]
    (tmp_path / "cut.json").write_text('[{"content": "One"}, {"cont')

    def refusal(*arguments):
        return the_one_line(server.run(*arguments, check=False))

    ambiguous = refusal("export", "Twin", "-")
    assert all(twin in ambiguous for twin in twins)
    assert "No base" in refusal("export", "Nothing", "-")
    assert "Cannot write" in refusal("export", twins[0], tmp_path / "missing" / "out.json")
    assert "Cannot read" in refusal("import", twins[0], tmp_path / "missing.json")
    assert refusal("import", twins[0], tmp_path / "cut.json")
    assert api.read(f"bases/{twins[0]}/")["memory_count"] == 0


def test_an_export_that_fails_midway_leaves_the_old_file(base, api, tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    api.remember(base, "Ada prefers email.")
    (tmp_path / "out.json").write_text("old")
    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(Unavailable, match="No space left"):
        call_command("export", base.name, tmp_path / "out.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_import_goes_on_when_the_worker_that_took_it_has_died(base, api, tmp_path, monkeypatch):
    def take_and_die(job_id):
        claim(job_id).claimed.update(seen_at=timezone.now() - STALE_AFTER)

    monkeypatch.setattr(queue, "wake_worker", take_and_die)
    (tmp_path / "rows.json").write_text('[{"content": "Ada prefers email."}]')

    call_command("import", base.name, str(tmp_path / "rows.json"))

    assert api.listed(base) == ["Ada prefers email."]


def test_an_import_with_no_server_can_be_stopped_and_run_again(server):
    Remote(server).write("bases/", name="Parcels", embedding="fast")
    server.stop()
    (server.folder / "rows.json").write_text(json.dumps(rows(1200)))

    first = server.spawn("memorybase", "import", "Parcels", "rows.json")
    until(lambda: sql(server, "SELECT 1 FROM jobs_job WHERE done > 0"))
    assert first.stop(signal.SIGINT) == 130
    assert "Traceback" not in first.output
    assert sql(server, "SELECT state FROM jobs_job") == [("cancelled",)]

    server.run("import", "Parcels", "rows.json")
    assert sql(server, "SELECT count(*) FROM bases_memory") == [(1200,)]
