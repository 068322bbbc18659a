"""A backup restores whole, into either database, or changes nothing."""

import json
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from zipfile import ZipFile

import httpx
import pytest
from django.contrib.auth.hashers import PBKDF2PasswordHasher
from django.core.management import call_command
from django.db import connection

from memorybase.accounts import accounts
from memorybase.accounts.models import AuditEntry
from memorybase.core import database
from memorybase.core.database import RESTORING_TABLE
from memorybase.core.errors import Problem
from memorybase.jobs.worker import claim
from memorybase.memories.models import Memory
from memorybase.portability.backup import create, restore
from memorybase.portability.backup.format import MANIFEST_NAME, Manifest, backed_up_models, table_member
from memorybase.privacy import keys
from memorybase.search.models import OperatorProfile
from tests.support.agent import PASSWORD, ok
from tests.support.databases import ON_POSTGRES
from tests.support.released import ANSWERS, MEMORIES, install_database, without_additions
from tests.support.remote import sign_in, sql, table_names, the_one_line, until

CARD = "4111 1111 1111 1111"
AWKWARD = 'Tab\t, line\n, \\N, \\., "quotes", \u2028, 中文 and 🙂'
# A restore adds to the log, and lets go of jobs.
CHANGED = {"access_auditentry", "jobs_job"}


@pytest.fixture
def back_up(tmp_path):
    def run(*flags):
        call_command("backup", str(tmp_path / "backup.zip"), *flags)
        return tmp_path / "backup.zip"

    return run


@pytest.fixture
def base(make_base, api):
    base = make_base(embedding="fast")
    api.remember(base, f"Ada pays with the card {CARD}", tags=["billing"], metadata={"z": 1, "a": 0.10})
    api.remember(base, AWKWARD)
    return base


def on_sqlite(make_server):
    server = make_server()
    server.env.pop("DATABASE_URL", None)
    return server


def manifest_of(path):
    with ZipFile(path) as archive:
        return json.loads(archive.read(MANIFEST_NAME))


def rows_in(path):
    """JSON columns are parsed, since PostgreSQL respells them."""

    def cell(value):
        return json.loads(value) if isinstance(value, str) and value[:2] in ('{"', '["') else value

    with ZipFile(path) as archive:
        return {
            table["name"]: sorted(
                json.dumps([cell(value) for value in json.loads(line)], sort_keys=True)
                for line in archive.open(table_member(table["name"]))
            )
            for table in manifest_of(path)["tables"]
            if table["name"] not in CHANGED
        }


def rewritten(path, name, change):
    """A copy whose checksums are right, with one member changed."""
    with ZipFile(path) as old, ZipFile(path.with_name("changed.zip"), "w") as new:
        for member in old.namelist():
            new.writestr(member, change(old.read(member)) if member == name else old.read(member))
    return path.with_name("changed.zip")


def with_manifest(path, **fields):
    return rewritten(path, MANIFEST_NAME, lambda text: json.dumps(json.loads(text) | fields))


def is_untouched(server):
    left = {path.name for path in server.data_dir.iterdir()}
    return not table_names(server) and not left & {"encryption_key", "profiles"}


def test_a_database_with_no_account_never_replaces_a_backup(transactional_db, back_up, tmp_path):
    (tmp_path / "backup.zip").write_text("last night's")

    with pytest.raises(Problem, match="nothing to back up"):
        back_up()

    assert (tmp_path / "backup.zip").read_text() == "last night's"


def test_a_restored_installation_serves_all_that_the_old_one_did(base, api, owner, back_up, make_server):
    """On PostgreSQL it goes by way of SQLite, so that both moves are made."""
    owner.password = PBKDF2PasswordHasher().encode(PASSWORD, "a salt of enough characters", iterations=10)
    owner.save()
    api.client.force_login(owner)
    ok(
        api.post(
            f"bases/{base.id}/sessions/chat/messages/", {"messages": [{"role": "user", "content": CARD}]}
        )
    )
    api.search(base, "How does Ada pay?")
    deleted = api.remember(base, "Gone before the backup")
    highest = Memory.objects.get(id=deleted["id"]).row
    api.delete(f"bases/{base.id}/memories/{deleted['id']}/")
    said = {"messages": [{"role": "user", "content": "I live in Lisbon."}], "user_id": "bo"}
    running = claim(ok(api.post(f"bases/{base.id}/capture/", said))["id"]).job
    waiting = ok(api.upload(f"bases/{base.id}/import/", ["Never read"]))
    profile = OperatorProfile.objects.create(name="own", witness=b"\0\xff")
    profile.folder.mkdir(parents=True)
    (profile.folder / "model.onnx").write_bytes(b"weights")
    exported, first = api.export(base.id), back_up()

    path, server = first, make_server()
    if ON_POSTGRES:
        between = on_sqlite(make_server)
        between.run("restore", first)
        between.run("backup", path := between.folder / "second.zip")
    server.run("restore", path)
    assert sql(server, "SELECT count(*) FROM django_session") == [(0,)]
    server.run("backup", server.folder / "again.zip")
    assert rows_in(server.folder / "again.zip") == rows_in(first)
    assert (server.data_dir / "profiles" / profile.id.hex / "model.onnx").read_bytes() == b"weights"
    assert (server.data_dir / "secret_key").read_text() == manifest_of(first)["secret_key"]

    with httpx.Client(base_url=server.start().url, timeout=60) as browser:
        assert sign_in(browser, "owner", PASSWORD).status_code == 302
    headers = {"Authorization": f"Bearer {api.key}"}
    with httpx.Client(base_url=f"{server.url}/api/v1/", headers=headers, timeout=60) as new:
        here = f"bases/{base.id}/"
        assert [m for m in new.get(f"{here}export.json").json() if m["user_id"] is None] == exported
        (tagged,) = new.get(f"{here}memories/?tag=billing").json()["results"]
        found = new.post(f"{here}search/", json={"query": "Which card does Ada pay with?"}).json()
        assert CARD in tagged["content"] and found["results"][0]["id"] == tagged["id"]
        until(lambda: new.get(f"jobs/{running.id}/").json()["state"] == "succeeded")
        assert new.get(f"jobs/{waiting['id']}/").json()["error"]["code"] == "upload_gone"
        assert "restored from a backup" in new.get("audit/").text
    assert sql(server, "SELECT min(row) FROM bases_memory WHERE user_id = 'bo'") == [(highest + 1,)]
    # While it serves, and with its worker and beat alive.
    report = server.run("doctor").stdout
    assert "No faults" in report and "ok       Beat" in report and "ok       Worker" in report


def test_sealed_text_stays_sealed_and_the_file_is_private_and_logged(base, back_up):
    path = back_up("--without-key")

    with ZipFile(path) as archive:
        everything = b"".join(map(archive.read, archive.namelist()))
    assert "中文".encode() in everything and CARD.encode() not in everything
    assert keys.master_key_file().read_bytes() not in everything
    assert path.stat().st_mode & 0o777 == 0o600
    entry = AuditEntry.objects.get(action="backup")
    assert (entry.base_id, entry.count, entry.door) == (base.id, 2, "command")


def test_a_backup_is_one_moment_and_holds_up_no_writer(base, api, tmp_path):
    def write_one():
        api.remember(base, f"Written meanwhile, number {len(written)}")
        connection.close()

    written = []
    with ThreadPoolExecutor(1) as other, (tmp_path / "backup.zip").open("wb") as file:
        contents = create.write_backup(
            file, with_key=True, tick=lambda: written.append(other.submit(write_one).result())
        )

    rows = {table.name: table.rows for table in contents.tables}
    assert (rows["bases_memory"], rows["bases_embedding"]) == (2, 2)
    assert base.memories.count() == 2 + len(written) > 5


def test_every_table_travels_or_is_left_on_purpose(transactional_db):
    models = backed_up_models(database.applied_migrations())
    left = set(connection.introspection.table_names()) - models.keys()

    assert {name for name in left if not name.startswith(("auth_", "axes_", "django_"))} == {
        *(
            "access_account_groups",
            "access_account_user_permissions",
            "hosted_trouble",
            "access_setuplink",
            "operations_pulse",
        ),
        *("retrieval_indexedwindow", "retrieval_largescope"),
    }


def test_a_backup_that_fails_leaves_the_last_one(base, back_up, tmp_path):
    before, limits = back_up().read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    original = create.write_backup

    def with_little_room(*arguments, **options):
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000, limits[1]))
        try:
            return original(*arguments, **options)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Problem, match=r"File too large.*has room"):
        patch.setattr(create, "write_backup", with_little_room)
        back_up()
    (path,) = tmp_path.iterdir()
    assert path.read_bytes() == before


def test_a_backup_never_replaces_the_servers_own_files(base):
    with pytest.raises(Problem, match="own files"):
        call_command("backup", str(keys.master_key_file()))


def test_a_file_that_cannot_be_restored_is_named_for_what_it_is(base, api, back_up, tmp_path):
    path = back_up()
    whole, contents = path.read_bytes(), manifest_of(path)
    with ZipFile(path) as archive:
        inside = archive.getinfo("tables/bases_embedding.jsonl").header_offset + 300

    def refusal(file):
        if isinstance(file, bytes):
            (tmp_path / "given").write_bytes(file)
        with pytest.raises(Problem) as raised:
            call_command("restore", str(tmp_path / "given" if isinstance(file, bytes) else file))
        return str(raised.value)

    assert "cut short" in refusal(whole[:-200])
    assert "checksum" in refusal(whole[:inside] + bytes([whole[inside] ^ 1]) + whole[inside + 1 :])
    assert "not a backup" in refusal(b"")
    assert "memorybase import" in refusal(api.get(f"bases/{base.id}/export.zip").getvalue())
    assert "No such file" in refusal(tmp_path / "nothing")
    assert "newer version" in refusal(with_manifest(path, format=2, tables="of another shape"))
    assert "bases.9999" in refusal(
        with_manifest(path, migrations=[*contents["migrations"], ["bases", "9999"]])
    )
    assert "manifest" in refusal(with_manifest(path, files=[f"profiles/{'0' * 32}/../../secret_key"]))
    assert "is not empty" in refusal(path)
    assert base.memories.count() == 2


def test_without_its_key_a_backup_needs_the_right_one(base, back_up, settings, tmp_path):
    secret = keys.master_key_file().read_text()
    contents = Manifest(**manifest_of(back_up("--without-key")))
    settings.DATA_DIR = tmp_path

    with pytest.raises(Problem, match="made without its encryption key"):
        restore._key_to_install(contents)
    keys.master_key_file().write_text("another key, which is not it")
    with pytest.raises(Problem, match="is not the one"):
        restore._key_to_install(contents)
    settings.ENCRYPTION_KEY = secret
    assert restore._key_to_install(contents) is None


def test_a_restore_that_is_refused_or_fails_late_leaves_nothing(base, back_up, make_server):
    path, server = back_up(), make_server()
    server.data_dir.mkdir()

    def refusal(file):
        return the_one_line(server.run("restore", file, check=False))

    (server.data_dir / "notes.txt").write_text("Somebody's")
    assert "notes.txt" in refusal(path)
    (server.data_dir / "notes.txt").unlink()
    orphaned = rewritten(
        path, "tables/bases_memory.jsonl", lambda rows: rows.replace(base.id.hex.encode(), b"0" * 32)
    )
    assert "do not fit together" in refusal(orphaned)
    assert is_untouched(server)


@pytest.mark.only_on("sqlite")
def test_a_restore_that_runs_out_of_room_leaves_nothing(base, back_up, make_server):
    server = make_server()
    program = Path(sys.executable).with_name("memorybase")
    command = ["sh", "-c", 'ulimit -f 400; exec "$@"', "sh", program, "restore", back_up()]

    done = subprocess.run(command, env=server.env, cwd=server.folder, capture_output=True, text=True)

    assert "have room" in the_one_line(done)
    assert is_untouched(server)


@pytest.mark.only_on("sqlite")
def test_a_backup_of_the_first_release_restores_even_after_a_restore_was_cut_off(make_server):
    old, new = make_server(), make_server()
    install_database(old)
    new.data_dir.mkdir()
    migrations = sql(old, "SELECT count(*) FROM django_migrations")
    sql(new, f"CREATE TABLE {RESTORING_TABLE} (unused integer)")
    sql(new, "CREATE TABLE bases_memory (half integer)")
    assert "run `memorybase restore` again" in the_one_line(new.run("serve", "--port", "0", check=False))

    old.run("backup", old.folder / "backup.zip")
    new.run("restore", old.folder / "backup.zip")
    new.run("export", ANSWERS["base"], new.folder / "export.json")

    assert sql(old, "SELECT count(*) FROM django_migrations") == migrations
    assert without_additions(json.loads((new.folder / "export.json").read_text()), MEMORIES) == MEMORIES


def test_a_restored_copy_has_neither_the_set_up_link_nor_a_sign_in(base, owner, client, back_up, make_server):
    client.force_login(owner)
    accounts.create_setup_token()
    server = make_server()

    server.run("restore", back_up())

    assert [
        sql(server, f"SELECT count(*) FROM {table}") for table in ("access_setuplink", "django_session")
    ] == [[(0,)]] * 2
