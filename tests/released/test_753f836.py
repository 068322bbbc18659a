"""What commit 753f836 stored opens whole.

The folder holds one installation as that commit left it: a dump of its database, its backup, the four exports
of its base, and what its API answered. The keys in it were made for it, and open nothing else.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from tests.support.agent import ok
from tests.support.remote import sql
from tests.support.traces import CARD, finish

HERE = Path(__file__).parent / "753f836"
THEN = json.loads((HERE / "answers.json").read_text())
MEMORIES = json.loads((HERE / "export.json").read_text())
WRITTEN_FOR_ALL = {
    "Refunds are possible within 30 days",
    f"The company card is {CARD}",
    "Greet customers by name",
    "The shop is closed on Mondays",
    "Parcels ship from Leeds",
}


def as_then(now, then):
    """`now` without the fields that were added since."""
    if isinstance(then, dict):
        return {name: as_then(now[name], then[name]) for name in then}
    return [as_then(*pair) for pair in zip(now, then, strict=True)] if isinstance(then, list) else now


def check_sharing(memories, search):
    """What was written or imported with no user stays shared, and what was captured stops being so."""
    assert {memory["content"] for memory in memories if memory["shared"]} == WRITTEN_FOR_ALL
    assert search("Does Vera have a heart condition?", user_id="ada") <= WRITTEN_FOR_ALL | {
        memory["content"] for memory in MEMORIES if memory["user_id"] == "ada"
    }
    assert "My name is Vera and I have a heart condition." in search("Does Vera have a heart condition?")
    assert "Refunds are possible within 30 days" in search("Can I get a refund?", user_id="bob")


def check_server(server):
    headers, base = {"Authorization": f"Bearer {THEN['key']}"}, f"bases/{THEN['base']}/"
    with httpx.Client(base_url=f"{server.url}/api/v1/", headers=headers, timeout=60) as api:

        def search(query, **scope):
            found = api.post(f"{base}search/", json={"query": query, "threshold": 0, **scope})
            return {hit["content"] for hit in found.raise_for_status().json()["results"]}

        memories = api.get(f"{base}export.json").json()
        assert as_then(memories, MEMORIES) == MEMORIES
        answers = {base + path: then for path, then in THEN["of_the_base"].items()} | THEN["of_the_server"]
        for path, then in answers.items():
            now = api.get(path).raise_for_status().json()
            if then.get("kind") == "capture" and not then["result"]["dry_run"]:
                # A job shows its memories as they are now, and held them as they were at its end.
                kept = {memory["id"] for memory in then["result"]["memories"]}
                then = then | {
                    "result": then["result"] | {"memories": [m for m in MEMORIES if m["id"] in kept]}
                }
            assert as_then(now, then) == then, path
        check_sharing(memories, search)
        api.post(f"{base}memories/", json={"content": "New"}).raise_for_status()
    assert CARD not in str(sql(server, "SELECT content FROM bases_memory"))


@pytest.mark.only_on("sqlite")
def test_its_database_answers_as_it_did(make_server):
    server = make_server()
    server.data_dir.mkdir()
    (server.data_dir / "encryption_key").write_text(THEN["encryption_key"])
    with closing(sqlite3.connect(server.data_dir / "memorybase.sqlite3")) as database:
        database.executescript((HERE / "database.sql").read_text())

    check_server(server.start())


def test_its_backup_is_restored_and_answers_as_it_did(make_server):
    server = make_server()
    server.run("restore", HERE / "backup.zip")

    check_server(server.start())


@pytest.mark.parametrize("name", ["export.json", "export.jsonl", "export.csv", "export.zip"])
def test_its_export_is_imported_whole(api, name):
    result = finish(api, api.upload("bases/import/", (HERE / name).read_bytes(), name))

    base = f"bases/{result['base']}/"
    memories = api.export(result["base"])
    # A copy's strategies have ids of their own.
    expected = [{name: value for name, value in memory.items() if name != "strategy"} for memory in MEMORIES]
    assert (result["rejected"], as_then(memories, expected)) == (0, expected)
    if name == "export.zip":
        for path, then in THEN["of_the_base"].items():
            if path.startswith(("sessions/", "agents/", "questions/")) or path.endswith("history/"):
                assert as_then(ok(api.get(base + path)), then) == then, path
        assert ok(api.get(f"{base}review/"))["count"] == THEN["of_the_base"]["review/"]["count"] == 1

    def search(query, **scope):
        found = ok(api.post(f"{base}search/", {"query": query, "threshold": 0, **scope}))
        return {hit["content"] for hit in found["results"]}

    check_sharing(memories, search)
