"""What commit 753f836 stored opens whole: its database, its backup and its exports."""

import httpx
import pytest

from tests.support.agent import ok
from tests.support.databases import ON_POSTGRES
from tests.support.released import ANSWERS, MEMORIES, RELEASE_DIR, install_database, without_additions
from tests.support.remote import sql
from tests.support.traces import CARD, finish

WRITTEN_FOR_ALL = {
    "Refunds are possible within 30 days",
    f"The company card is {CARD}",
    "Greet customers by name",
    "The shop is closed on Mondays",
    "Parcels ship from Leeds",
}


def check_sharing(memories, search):
    """What was written or imported with no user stays shared, and what was captured stops being so."""
    assert {memory["content"] for memory in memories if memory["shared"]} == WRITTEN_FOR_ALL
    assert search("Does Vera have a heart condition?", user_id="ada") <= WRITTEN_FOR_ALL | {
        memory["content"] for memory in MEMORIES if memory["user_id"] == "ada"
    }
    assert "My name is Vera and I have a heart condition." in search("Does Vera have a heart condition?")
    assert "Refunds are possible within 30 days" in search("Can I get a refund?", user_id="bob")


def check_server(server):
    headers, base = {"Authorization": f"Bearer {ANSWERS['key']}"}, f"bases/{ANSWERS['base']}/"
    with httpx.Client(base_url=f"{server.url}/api/v1/", headers=headers, timeout=60) as api:

        def search(query, **scope):
            found = api.post(f"{base}search/", json={"query": query, "threshold": 0, **scope})
            return {hit["content"] for hit in found.raise_for_status().json()["results"]}

        memories = api.get(f"{base}export.json").json()
        assert without_additions(memories, MEMORIES) == MEMORIES
        answers = {base + path: then for path, then in ANSWERS["of_the_base"].items()} | ANSWERS[
            "of_the_server"
        ]
        for path, then in answers.items():
            now = api.get(path).raise_for_status().json()
            if then.get("kind") == "capture" and not then["result"]["dry_run"]:
                # A job shows its memories as they are now, and held them as they were at its end.
                kept = {memory["id"] for memory in then["result"]["memories"]}
                then = then | {
                    "result": then["result"] | {"memories": [m for m in MEMORIES if m["id"] in kept]}
                }
            assert without_additions(now, then) == then, path
        check_sharing(memories, search)
        api.post(f"{base}memories/", json={"content": "New"}).raise_for_status()
        assert api.post(f"{base}upkeep/?wait=60").json()["state"] == "succeeded"
    assert CARD not in str(sql(server, "SELECT content FROM bases_memory"))


def test_its_database_answers_as_it_did_and_reuses_no_row_number(make_server):
    """On PostgreSQL it arrives by a backup, which this version makes before any migration."""
    server = make_server(env={"DATABASE_URL": ""})
    install_database(server)
    # As if the newest memories had been deleted. A migration that remakes the table could forget them.
    sql(server, "UPDATE sqlite_sequence SET seq = 500 WHERE name = 'bases_memory'")
    if ON_POSTGRES:
        server.run("backup", backup := server.folder / "move.zip")
        (server := make_server()).run("restore", backup)

    check_server(server.start())

    assert sql(server, 'SELECT max("row") FROM bases_memory') == [(501,)]
    assert not any(CARD.encode() in path.read_bytes() for path in server.data_dir.glob("memorybase.sqlite3*"))


def test_its_backup_is_restored_and_answers_as_it_did(make_server):
    server = make_server()
    server.run("restore", RELEASE_DIR / "backup.zip")

    check_server(server.start())


@pytest.mark.parametrize("name", ["export.json", "export.jsonl", "export.csv", "export.zip"])
def test_its_export_is_imported_whole(api, name):
    result = finish(api, api.upload("bases/import/", (RELEASE_DIR / name).read_bytes(), name))

    base = f"bases/{result['base']}/"
    memories = api.export(result["base"])
    # A copy's strategies have ids of their own.
    expected = [{name: value for name, value in memory.items() if name != "strategy"} for memory in MEMORIES]
    assert (result["rejected"], without_additions(memories, expected)) == (0, expected)
    if name == "export.zip":
        for path, then in ANSWERS["of_the_base"].items():
            if path.startswith(("sessions/", "agents/", "questions/")) or path.endswith("history/"):
                assert without_additions(ok(api.get(base + path)), then) == then, path
        assert ok(api.get(f"{base}review/"))["count"] == ANSWERS["of_the_base"]["review/"]["count"] == 1

    def search(query, **scope):
        found = ok(api.post(f"{base}search/", {"query": query, "threshold": 0, **scope}))
        return {hit["content"] for hit in found["results"]}

    check_sharing(memories, search)
