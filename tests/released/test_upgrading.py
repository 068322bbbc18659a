"""What version 0.1.0 stored opens whole. The files here are its database, its archive and its answers."""

import json
import sqlite3
from contextlib import closing
from copy import deepcopy

import httpx

from tests.support.databases import ON_POSTGRES
from tests.support.released import HERE, RELEASED, without_additions
from tests.support.remote import sql, until
from tests.support.traces import CARD, finish


def test_its_database_answers_as_it_did_and_is_sealed(make_server):
    """On PostgreSQL it arrives by a backup."""
    server = make_server(env={"DATABASE_URL": ""})
    server.data_dir.mkdir()
    with closing(sqlite3.connect(server.data_dir / "memorybase.sqlite3")) as database:
        database.executescript((HERE / "0.1.0.sql").read_text())
    ((highest,),) = sql(server, "SELECT seq FROM sqlite_sequence WHERE name = 'bases_memory'")
    if ON_POSTGRES:
        server.run("backup", backup := server.folder / "move.zip")
        (server := make_server()).run("restore", backup)
    server.start()
    headers = {"Authorization": f"Bearer {RELEASED['key']}"}

    with httpx.Client(
        base_url=f"{server.url}/api/v1/bases/{RELEASED['base']}/", headers=headers, timeout=60
    ) as api:
        until(
            lambda: (
                api.get("").json()["sensitive_data_job"] is None and api.get("upkeep/").json()["last_run_at"]
            )
        )
        api.post("upkeep/?wait=60").raise_for_status()
        for path, then in RELEASED["reads"].items():
            assert without_additions(api.get(path).json(), then) == then, path
        base, (memory,) = api.get("").json(), api.get("memories/?tag=billing").json()["results"]
        found = api.post("search/", json={"query": "What does Ada drink?", "user_id": "ada"}).json()[
            "results"
        ]
        api.post("memories/", json={"content": "New"}).raise_for_status()

    assert (base["sensitive_data"], base["memory_count"]) == (
        "encrypt",
        len(RELEASED["reads"]["export.json"]) - 1,
    )
    assert (memory["sensitivity"], found[0]["content"]) == ("confidential", "Ada likes green tea")
    assert sql(server, 'SELECT max("row") FROM bases_memory') == [(highest + 1,)]
    assert CARD not in str(sql(server, "SELECT content FROM bases_memory"))
    assert not any(CARD.encode() in path.read_bytes() for path in server.data_dir.glob("memorybase.sqlite3*"))


def test_its_archive_is_imported_whole(api):
    result = finish(api, api.upload("bases/import/", (HERE / "0.1.0.zip").read_bytes()))
    finish(api, api.post(f"bases/{result['base']}/upkeep/"))

    assert (result["rejected"], result["shared"], result["retention"]) == (0, 2, {"expired_kept": 1})
    for path, then in deepcopy(RELEASED["reads"]).items():
        now = json.loads(api.get(f"bases/{result['base']}/{path}").getvalue())
        for memory in [*now, *then] if path == "export.json" else []:
            # A copy's strategies have ids of their own.
            memory["strategy"] = bool(memory["strategy"])
        assert without_additions(now, then) == then, path
