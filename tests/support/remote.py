"""Ways to use and to look at a server from outside its process."""

import json
import re
import sqlite3
import time
from contextlib import closing

import httpx
import psycopg


def until(condition, seconds=90):
    """Waits until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.05)
    return value


def _on_postgres(server):
    return server.env.get("DATABASE_URL", "").startswith("postgres")


def sql(server, statement, *values):
    """Runs a statement on the server's database, and returns the rows. Values go where `?` stands."""
    if _on_postgres(server):
        with psycopg.connect(server.env["DATABASE_URL"]) as database:
            cursor = database.execute(statement.replace("?", "%s"), values or None)
            return cursor.fetchall() if cursor.description else []
    with closing(sqlite3.connect(server.data_dir / "memorybase.sqlite3", timeout=30)) as database, database:
        return database.execute(statement, values).fetchall()


def table_names(server):
    query = "SELECT name FROM sqlite_master WHERE type = 'table'"
    if _on_postgres(server):
        query = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
    return [name for (name,) in sql(server, query)]


def the_one_line(done):
    """Returns the error of a command that failed, which must be a single line."""
    assert (done.returncode, done.stdout) == (1, ""), done
    (line,) = done.stderr.splitlines()
    return line


def rows(count):
    return [{"content": f"Parcel {number} was left at door {number * 7}."} for number in range(count)]


class Remote(httpx.Client):
    """The REST API of a server that is a process."""

    def __init__(self, server):
        headers = {"Authorization": f"Bearer {server.create_key()}"}
        super().__init__(base_url=f"{server.url}/api/v1/", headers=headers, timeout=90)

    def read(self, path):
        return self.get(path).raise_for_status().json()

    def write(self, path, **body):
        return self.post(path, json=body).raise_for_status().json()

    def new_base(self, name="Support", **fields):
        return f"bases/{self.write('bases/', name=name, **fields)['id']}/"

    def start_import(self, base, memories):
        upload = {"file": ("rows.json", json.dumps(memories))}
        return f"jobs/{self.post(f'{base}import/', files=upload).raise_for_status().json()['id']}/"


def sign_in(client, username, password, headers=None, path="/login/"):
    """Signs in to the dashboard, and returns the response.

    The cookie is sent by hand, since a client withholds a secure one from a proxy's plain connection.
    """
    page = client.get(path, headers=headers)
    token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', page.text)[1]
    cookie = {"Cookie": f"memorybase_csrf={page.cookies['memorybase_csrf']}"}
    form = {"username": username, "password": password, "csrfmiddlewaretoken": token}
    return client.post(path, data=form, headers=cookie | (headers or {}))
