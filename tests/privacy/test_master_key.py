"""The master key, through the commands that an operator runs."""

import json
import stat

import pytest

from memorybase.core import keyfiles
from memorybase.privacy import keys
from tests.support.databases import ON_POSTGRES
from tests.support.remote import Remote, sql, table_names, the_one_line
from tests.support.traces import CARD

VARIABLE = "MEMORYBASE_ENCRYPTION_KEY"


def stored_by(server):
    files = {path.name: path.read_bytes() for path in server.data_dir.iterdir() if path.is_file()}
    if not ON_POSTGRES:
        return files
    return files | {
        name: sql(server, f'SELECT t::text FROM "{name}" t ORDER BY 1') for name in table_names(server)
    }


def test_a_running_server_follows_a_rotation_and_a_missing_or_wrong_key_changes_nothing(server):
    key_file = server.data_dir / "encryption_key"
    old = key_file.read_text()
    assert (
        stat.S_IMODE(key_file.stat().st_mode) == 0o600 and old != (server.data_dir / "secret_key").read_text()
    )
    with Remote(server) as api:
        api.write(f"{api.new_base('Before', embedding='fast')}memories/", content=CARD)
        server.run("rotatekey")
        api.write(f"{api.new_base('After', embedding='fast')}memories/", content=CARD)
    server.stop()
    if not ON_POSTGRES:
        sql(server, "PRAGMA wal_checkpoint(TRUNCATE)")
    new = key_file.read_text()
    key_file.unlink()
    before = stored_by(server)

    assert "key is missing" in the_one_line(server.run("serve", "--port", "0", check=False, seconds=120))
    server.env[VARIABLE] = old
    assert "is not the one" in the_one_line(server.run("serve", "--port", "0", check=False, seconds=120))
    assert stored_by(server) == before and CARD not in server.output

    server.env[VARIABLE] = new
    server.env[VARIABLE] = server.run("rotatekey").stdout.strip()
    assert server.env[VARIABLE] != new and not key_file.exists()
    assert [memory["content"] for memory in json.loads(server.run("export", "--all", "-").stdout)] == [
        CARD,
        CARD,
    ]


@pytest.mark.parametrize("committed", [True, False])
def test_a_rotation_that_is_cut_off_leaves_the_right_key(api, base, settings, monkeypatch, committed):
    api.remember(base, CARD)
    old = keys.master_key_file().read_text()
    with monkeypatch.context() as patch:
        patch.setattr(keys, "finish_rotation", lambda: None)
        keys.rotate_master_key("a new master key") if committed else keyfiles.create(
            keys.next_master_key_file(), "a new master key"
        )
    keys.forget_key(base.id)
    assert api.listed(base) == [CARD]

    keys.finish_rotation()

    assert keys.master_key_file().read_text() == ("a new master key" if committed else old)
    assert not keys.next_master_key_file().exists()


def test_a_rotation_that_waited_for_another_saves_its_own_key(api, base, monkeypatch):
    api.remember(base, CARD)
    lock = keys.lock_server_key

    def lock_once_the_other_has_committed():
        monkeypatch.setattr(keys, "lock_server_key", lock)
        with monkeypatch.context() as patch:
            patch.setattr(keys, "finish_rotation", lambda: None)
            keys.rotate_master_key("the other master key")
        return lock()

    monkeypatch.setattr(keys, "lock_server_key", lock_once_the_other_has_committed)

    keys.rotate_master_key("the last master key")

    keys.forget_key(base.id)
    assert api.listed(base) == [CARD]
    assert keys.master_key_file().read_text() == "the last master key"
    assert not keys.next_master_key_file().exists()
