"""A database that was named by mistake, or set up wrongly, is refused with its remedy and left empty."""

import sqlite3
from contextlib import closing

import psycopg
import pytest

from tests.support.remote import table_names, the_one_line

pytestmark = pytest.mark.only_on("postgresql")

MIGRATING = [["prepare"], ["serve", "--port", "0"], ["createkey", "ada", "--create-user"], ["migrate"]]


def refusal(server, *command):
    return the_one_line(server.run(*command, check=False, seconds=120))


@pytest.mark.parametrize("command", MIGRATING, ids=lambda command: command[0])
def test_data_in_sqlite_is_never_left_behind_without_a_word(make_server, command):
    server = make_server()
    server.data_dir.mkdir()
    with closing(sqlite3.connect(server.data_dir / "memorybase.sqlite3")) as old:
        old.executescript("CREATE TABLE access_account (id); INSERT INTO access_account VALUES (1)")

    line = refusal(server, *command)

    assert f"DATABASE_URL=sqlite:///{server.data_dir}/memorybase.sqlite3" in line and "restore" in line
    # A restore needs the database empty.
    assert table_names(server) == []


def test_nor_is_data_in_postgresql_when_its_address_is_forgotten(make_server):
    server = make_server()
    server.create_key()
    del server.env["DATABASE_URL"]

    assert "Set DATABASE_URL" in refusal(server, "createkey", "ada", "--create-user")
    assert table_names(server) == []

    (server.data_dir / "uses-postgresql").unlink()
    assert server.create_key().startswith("mb_")


@pytest.fixture(scope="module")
def backup(make_module_server):
    server = make_module_server()
    server.create_key()
    server.run("backup", server.folder / "backup.zip")
    return server.folder / "backup.zip"


@pytest.mark.parametrize(
    ("name", "options", "inside", "remedy"),
    [
        ("ascii", "OWNER ascii ENCODING 'SQL_ASCII' TEMPLATE template0", "CREATE EXTENSION vector", "'UTF8'"),
        ("guest", "", "CREATE EXTENSION vector", "ALTER DATABASE guest OWNER TO guest"),
        ("bare", "OWNER bare", "SELECT 1", "run `CREATE EXTENSION vector`"),
        ("apart", "OWNER apart", "CREATE SCHEMA extra; CREATE EXTENSION vector SCHEMA extra", "search_path"),
    ],
)
def test_a_database_that_was_set_up_wrongly(make_server, postgres, backup, name, options, inside, remedy):
    with psycopg.connect(postgres.url(), autocommit=True) as admin:
        admin.execute(f"CREATE USER {name}")
        admin.execute(f"CREATE DATABASE {name} {options}")
    with psycopg.connect(postgres.url(name)) as admin:
        admin.execute(inside)
    server = make_server(env={"DATABASE_URL": postgres.url(name).replace("memorybase@", f"{name}@")})

    assert remedy in refusal(server, "prepare")
    assert remedy in refusal(server, "restore", backup)
    assert table_names(server) == []
