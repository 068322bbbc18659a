import json
import struct

import numpy as np
import pytest
from django.apps import apps

from memorybase.engine.local import LocalEngine
from memorybase.memories.models import COUNT_COLUMNS, Embedding, Memory, MemoryBase
from memorybase.portability.archive.base import TablePart
from memorybase.portability.archive.parts import PARTS
from memorybase.portability.archive.settings import serialize_settings
from memorybase.portability.readers import source
from memorybase.portability.records import MemoryRecord
from memorybase.privacy.user_text import DERIVED_COLUMNS
from memorybase.sessions.models import MessageEmbedding, Session
from strategies.models import MemoryStrategy
from tests.portability.helpers import edited, exported, import_job, imported, lines, members, packed
from tests.support.agent import ok

# What belongs to a base and stays behind, and why. A table's own such columns are in its `left_out`.
LEFT_OUT = {
    "access.ApiKey": "Secrets stay on their server.",
    "api.Reply": "Answers to repeated requests belong to a key.",
    "bases.Change": "The index's log, which the new base writes anew.",
    "compat.Event": "A log of requests to this server.",
    "jobs.Job": "Work that was done on this server.",
    "memories.Mark": "Digests made with the base's id, which the next capture makes again.",
    "memories.SeenMessage": "Digests made with this server's key.",
    "memories.PendingWrite": "Work that this server has yet to do.",
    "memories.TokenUsage": "What this server spent.",
    "metrics.RecallMetrics": "This server's traffic.",
    "insight.Evaluation": "Work that was done on this server.",
    "metrics.ScoreTotals": "This server's traffic.",
    "metrics.SearchTotals": "This server's traffic.",
    "metrics.Retrieval": "This server's traffic.",
    "retrieval.IndexedWindow": "An index, which the new base builds if it needs one.",
    "retrieval.LargeScope": "An index, which the new base builds if it needs one.",
    "transfer.Pulled": "It is about this server's mem0 project.",
    "transfer.Receipt": "It belongs to a job.",
    "transfer.Excerpt": "It belongs to a job.",
    "transfer.Rejections": "It belongs to a job.",
    "memories.LoggedQuery": "This server's traffic.",
    "privacy.DataKey": "Secrets stay on their server.",
    "upkeep.Report": "Work that was done on this server.",
    "bases.MemoryBase.account": "The importer's account owns the copy.",
    **{f"bases.MemoryBase.{name}": "It follows from the memories." for name in COUNT_COLUMNS.values()},
    "bases.MemoryBase.revision": "The number of the newest change.",
    "bases.Memory.fingerprint": "Made from the content and the base's id.",
    "bases.Memory.topic": "A keyed digest, which the next prompt makes again from the content.",
    "bases.Memory.facets": "Made from the tags, the metadata and the base's id.",
}
TABLES = [part for part in PARTS.values() if isinstance(part, TablePart)]


def of_a_base():
    """Every model from which foreign keys lead to a base."""
    found = {MemoryBase}
    while more := {
        model
        for model in set(apps.get_models()) - found
        if any(field.related_model in found for field in model._meta.fields)
    }:
        found |= more
    return found


def test_everything_of_a_base_is_in_the_archive_or_left_out_for_a_reason(base):
    settings = serialize_settings(base)
    # The number of windows and `trusted` follow from the text.
    vectors = {"memory", "profile", "vectors", "windows", "trusted"}
    archived = {
        MemoryBase: {*settings, *settings["config"]},
        MemoryStrategy: {*settings["strategies"][0], *settings["config"]},
        Memory: set(MemoryRecord.model_fields),
        Embedding: vectors,
        MessageEmbedding: vectors,
        **{t.model: {*t.links, *t.left_out, *(column.name for column in t.columns)} for t in TABLES},
    }
    forgotten = {
        f"{model._meta.label}.{field.name}"
        for model in of_a_base()
        if model._meta.label not in LEFT_OUT
        for field in model._meta.fields
        if not (
            field.primary_key
            or field.name in ("base", *DERIVED_COLUMNS)
            or field.name in archived.get(model, ())
        )
    }

    assert forgotten - LEFT_OUT.keys() == set()


def without_strategy_ids(data):
    """A strategy's id is unique on its server, so a copy's is another."""
    files = members(data)
    for name in [name for name in files if name.endswith("base.json")]:
        for number, strategy in enumerate(json.loads(files[name])["strategies"]):
            files = {
                key: text.replace(strategy["id"].encode(), b"%d" % number) for key, text in files.items()
            }
    return files


def columns(model, path, base_id):
    """Read from the database, so that it also catches what both exports would leave out."""
    digests = {"fingerprint", "facets", "topic"}
    names = [f.name for f in model._meta.fields if not (f.primary_key or f.is_relation or f.name in digests)]
    return list(model.objects.filter(**{path: base_id}).order_by("pk").values_list(*names))


@pytest.fixture
def embedded(monkeypatch):
    """The texts that reach the real encoder."""
    texts, add = [], LocalEngine.add
    monkeypatch.setattr(LocalEngine, "add", lambda self, given, p: texts.extend(given) or add(self, given, p))
    return texts


def test_an_archive_restores_the_whole_base_and_exports_the_same_again(api, full, embedded):
    first = exported(api, full.id)
    assert json.loads(members(first)["manifest.json"])["bases"][0]["rows"].keys() == PARTS.keys()
    embedded.clear()

    result = imported(api, first)

    copy = MemoryBase.objects.get(id=result["base"])
    assert (result["format"], result["errors"], result["retention"], len(embedded)) == (
        "zip",
        [],
        {"expired": 1},
        2,
    )
    assert without_strategy_ids(exported(api, copy.id)) == without_strategy_ids(first)
    paths = {Memory: "base", Session: "base", Embedding: "memory__base"}
    for model, path in (paths | {MessageEmbedding: "message__session__base"}).items():
        assert columns(model, path, copy.id) == columns(model, path, full.id), model
    for route, body in [
        ("context/", {"query": "table"}),
        ("search/", {"query": "this", "filters": {"entity": "Lisbon"}}),
    ]:
        ours, theirs = (ok(api.post(f"bases/{b.id}/sessions/of-ada/{route}", body)) for b in (copy, full))
        assert (
            ours.get("messages", ours.get("results")) == theirs.get("messages", theirs.get("results")) != []
        )
    assert api.found(copy, "绿茶", user_id="bob", filters={"tag": "tea"}) == ["Prefers\u2028绿茶\r\n"]


def test_an_archive_adds_nothing_to_its_own_base_or_a_second_time(api, full, base):
    archive = exported(api, full.id)

    same = imported(api, archive, full)
    dry, first, second = (imported(api, archive, base, dry_run=dry) for dry in ("true", "false", "false"))

    assert [(r["imported"], r["others"]) for r in (same, second)] == [(0, {})] * 2
    assert members(exported(api, full.id)) == members(archive)
    assert (dry["imported"], dry["others"]) == (first["imported"], first["others"])
    assert first["others"].keys() == PARTS.keys() - {"memories"}
    assert (same["warnings"], "keeps its own settings" in first["warnings"][0]) == ([], True)


def test_an_archive_of_all_bases_restores_them_all(api, full, make_base, outsider, make_agent):
    make_base("Empty", status="inactive")
    archive, stranger = exported(api, None), make_agent(account=outsider)

    assert import_job(api, archive, full)["error"]["code"] == "several_bases"
    assert imported(stranger, archive, dry_run="true")["new_bases"] == ["Café", "Empty"]
    assert len(imported(stranger, archive)["bases"]) == outsider.bases.count() == 2
    assert without_strategy_ids(exported(stranger, None)) == without_strategy_ids(archive)


def reframed(data, change):
    files, frames, at = members(data), [], 0
    stream = files["base-1/memories.vectors"]
    while at < len(stream):
        (length,) = struct.unpack_from("<I", stream, at)
        vectors = change(np.frombuffer(stream, "<f2", length // 2, at + 8), len(frames)).tobytes()
        frames.append(struct.pack("<I", len(vectors)) + stream[at + 4 : at + 8] + vectors)
        at += 8 + length
    return packed(files | {"base-1/memories.vectors": b"".join(frames)})


def with_settings(data, **changes):
    files = members(data)
    return packed(files | {"base-1/base.json": json.dumps(json.loads(files["base-1/base.json"]) | changes)})


def test_vectors_that_are_in_any_doubt_are_made_again(api, base):
    api.remember_all(base, ["Tea", "Ada prefers email", "Bob rides a bike"])
    archive = exported(api, base.id)
    good = columns(Embedding, "memory__base", base.id)

    def second(spoil):
        return reframed(archive, lambda vector, number: spoil(vector) if number == 1 else vector)

    for doubtful in [
        second(lambda vector: vector * np.float16("nan")),
        second(lambda vector: vector * 0),
        second(lambda vector: vector[:-1]),
        second(lambda vector: np.concatenate([vector, vector * 0])),
        reframed(archive, lambda vector, _: vector[::-1]),
        with_settings(archive, active_embedding="english"),
        edited(archive, "memories", list.reverse),
        packed(members(archive) | {"base-1/memories.vectors": b"\xff" * 99}),
    ]:
        assert sorted(columns(Embedding, "memory__base", imported(api, doubtful)["base"])) == sorted(good)


def test_another_servers_engine_and_profile_give_way_to_ours_with_a_warning(api, base):
    api.remember(base, "Ada prefers email")
    theirs = {"engine": "hosted", "embedding": "theirs", "active_embedding": "theirs"}

    result = imported(api, with_settings(exported(api, base.id), **theirs))

    copy = MemoryBase.objects.get(id=result["base"])
    assert (copy.engine, copy.active_embedding, len(result["warnings"])) == ("local", "english", 3)
    assert api.found(copy, "email") == ["Ada prefers email"]


def test_a_bad_row_of_any_part_is_rejected_and_the_rest_still_works(api, full):
    archive = exported(api, full.id)
    spoilt = {
        "memories": (-1, {"content": "\0"}),
        "versions": (0, {"version": 9}),
        "agents": (0, {"stm_window": 0}),
        "sessions": (1, {"working": {"plan_steps": [7]}}),
        "messages": (0, {"tool_calls": [{"id": "x"}]}),
        "actions": (0, {"params": []}),
        "storage": (0, {"value": float("inf")}),
        "habits": (0, {"base": "another"}),
    }
    for part, (index, change) in spoilt.items():
        archive = edited(archive, part, lambda rows, index=index, change=change: rows[index].update(change))
    archive = edited(archive, "messages", lambda rows: (rows[1].update(number=99), rows.append(rows[3])))

    result = imported(api, archive)

    where = [error["position"].split("/")[1].split(".")[0] for error in result["errors"]]
    assert sorted(where) == sorted([*spoilt, "messages"])
    assert "belonged to a memory or a session" in result["warnings"][-1]
    session = f"bases/{result['base']}/sessions/of-ada/"
    ok(api.post(f"{session}messages/", {"messages": [{"role": "user", "content": "Thanks"}]}))
    assert ok(api.post(f"{session}context/", {}))["messages"][-1]["content"] == "Thanks"


def test_an_archive_that_cannot_be_read_to_its_end_changes_nothing(api, full, monkeypatch):
    archive = exported(api, full.id)
    files = members(archive)
    manifest = json.loads(files["manifest.json"])
    middle = archive.index(b"base-1/messages.vectors") + 900
    bad_strategy = json.loads(files["base-1/base.json"])["strategies"][1] | {"prompt": None}

    for data, cause in [
        (packed(files | {"manifest.json": json.dumps(manifest | {"version": 2})}), "format version 2"),
        (packed(files | {"manifest.json": json.dumps(manifest | {"bases": 7})}), "manifest.json: bases"),
        (
            packed({name: data for name, data in files.items() if "habits" not in name}),
            "habits.jsonl: It is missing",
        ),
        (packed(files | {"base-1/base.json": "[" * 100_000}), "base.json: It is not valid JSON"),
        (packed(files | {"base-1/habits.jsonl": "\n" * 100_000}), "blank lines"),
        (with_settings(archive, name=""), "base.json: name"),
        (with_settings(archive, strategies=[bad_strategy]), "needs a prompt"),
        (archive[: len(archive) // 2], "cut off"),
        (archive[:middle] + b"spoilt" + archive[middle + 6 :], "damaged"),
    ]:
        assert cause in import_job(api, data)["error"]["detail"]
    monkeypatch.setattr(source, "MAX_UNPACKED_BYTES", 1000)
    assert import_job(api, archive)["error"]["code"] == "too_large"
    assert MemoryBase.objects.count() == 1


def test_an_archive_is_read_after_repacking_and_with_a_part_from_the_future(api, base):
    api.remember(base, "Ada prefers email")
    files = members(exported(api, base.id))
    files["manifest.json"] = files["manifest.json"].replace(b'"rows": {', b'"rows": {"dreams": 3, ')

    result = imported(api, packed({f"support/{name}": data for name, data in files.items()}), name="Again")

    assert (result["imported"], "dreams" in result["warnings"][0]) == (1, True)
    assert MemoryBase.objects.get(id=result["base"]).name == "Again"


def test_a_bound_key_exports_nothing_beyond_its_bounds(api, full, make_agent):
    def parts(agent, query=""):
        files = members(exported(agent, full.id, query=query))
        return {name[7:-6]: lines(data) for name, data in files.items() if name.endswith(".jsonl")}

    for adas in (parts(make_agent(user_id="ada")), parts(api, "user_id=ada")):
        assert ("bob" in str(adas), [session["id"] for session in adas["sessions"]]) == (False, ["of-ada"])
    assert parts(make_agent(user_id="ada"), "user_id=bob").keys() == {"agents"}
    assert parts(make_agent(agent_id="other")).keys() == {"memories", "versions", "reviews", "feedback"}
    long_term = {"memories", "versions", "reviews", "feedback", "agents"}
    assert parts(make_agent(layers=["persistent"])).keys() == long_term
    assert parts(api, "tag=tea").keys() == {"memories", "versions"}
    assert make_agent(layers=["contextual"]).get(f"bases/{full.id}/export.zip").status_code == 403


def test_a_bound_key_imports_nothing_beyond_its_bounds(api, full, make_base, make_agent):
    archive = exported(api, full.id)
    adas, long_term = (make_base(embedding="fast") for _ in range(2))

    imported(make_agent(user_id="ada"), archive, adas)
    result = imported(make_agent(layers=["persistent"]), archive, long_term)

    files = members(exported(api, adas.id))
    assert {row["user_id"] for row in lines(files["base-1/memories.jsonl"])} == {"ada"}
    assert (
        b"bob" in b"".join(data for name, data in files.items() if "json" in name),
        adas.agents.count(),
    ) == (False, 0)
    assert result["others"].keys() == {"versions", "reviews", "feedback"}
