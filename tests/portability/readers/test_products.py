import gzip
import json

import pytest

from memorybase.core.inputs import parse
from memorybase.sessions.lifecycle import SessionRequest
from memorybase.sessions.transcript import Append
from memorybase.sessions.working_memory import Working
from tests.portability.readers.helpers import lines, zipped
from tests.portability.readers.samples import (
    AT,
    BLOCKS,
    CHATS,
    CLAUDE,
    DUMP,
    ENTITY,
    ID,
    MEM0,
    RELATION,
    SHOWN,
    chat,
    said,
)


@pytest.mark.parametrize("data", [[MEM0], {"results": [MEM0]}, lines(MEM0), [{"results": [MEM0]}]])
def test_mem0_keeps_its_dates_scope_tags_and_metadata(read, data):
    result = read(data)

    assert (result.format, result.warnings, result.rows[0].source_id) == ("mem0", [], ID)
    assert result.memories == [
        {
            "content": "Cycles to work in Malmö 🚲",
            "tags": ["travel"],
            "user_id": "linnea",
            "session_id": "r1",
            "created_at": "2025-07-01T05:15:00.000250Z",
            "metadata": {"tags": ["travel"], "hash": "theirs", "hash_": "9d2f", "source_id": ID},
        }
    ]


def test_a_point_of_mem0s_vector_store_is_the_same_memory(read):
    point = {"id": ID, "payload": {"data": "Hums", "hash": "9d2f", "user_id": "linnea"}, "vector": None}

    result = read({"result": {"points": [point]}})

    assert (result.each("content", "user_id"), result.rows[0].source_id) == ([("Hums", "linnea")], ID)


def test_the_relations_of_a_mem0_graph_are_memories_too(read):
    relation = {"source": "linnea", "relationship": "lives_in", "target": "malmö"}

    result = read({"results": [MEM0], "relations": [relation]})

    assert result.each("content", "tags")[1] == ("linnea lives_in malmö", ["relation"])


@pytest.mark.parametrize(
    ("around", "is_partial"),
    [
        ({"count": 9, "next": None}, True),
        ({"next": "https://example.invalid/?page=2"}, True),
        ({"nextToken": "abc"}, True),
        ({"pagination": {"has_more": True}}, True),
        ({"count": 1, "next": None, "previous": None}, False),
    ],
)
def test_one_page_of_a_longer_listing_warns(read, around, is_partial):
    hosted = {"id": ID, "memory": "Hums", "categories": ["music"], "created_at": "2026-01-01T00:00:00Z"}

    result = read({**around, "results": [hosted]})

    assert (result.title, result.each("tags")) == ("mem0 (hosted)", [["music"]])
    assert ["one page" in warning for warning in result.warnings] == [True] * is_partial


def test_an_openmemory_backup_resolves_its_user_and_categories(read):
    rows = [
        {"id": n, "user_id": ID, "app_id": "a", "content": state, "state": state, "category_ids": ["c"]}
        for n, state in enumerate(["active", "archived", "paused", "deleted"])
    ]
    backup = {
        "memories": rows,
        "user": {"id": ID, "user_id": "kofi"},
        "apps": [{"id": "a", "name": "editor"}],
        "categories": [{"id": "c", "name": "work"}],
        "export_meta": {"version": "1"},
    }

    result = read(
        zipped({"memories.json": backup, "memories.jsonl.gz": gzip.compress(lines(*rows).encode())})
    )

    assert result.each("content", "state", "user_id", "tags") == [
        ("active", "active", "kofi", ["work"]),
        ("archived", "archived", "kofi", ["work"]),
        ("paused", "archived", "kofi", ["work"]),
    ]
    assert result.memories[0]["metadata"]["app"] == "editor"
    assert result.warnings == ["Deleted memories that were left out: 1."]


@pytest.mark.parametrize(
    "data",
    [
        lines(ENTITY, {**ENTITY, "observations": []}, RELATION).rstrip(),
        {"entities": [ENTITY], "relations": [RELATION]},
    ],
)
def test_the_mcp_servers_graph_gives_a_memory_for_each_observation_and_relation(read, data):
    result = read(data)

    assert result.format == "mcp"
    assert result.each("content", "tags") == [
        ("Bo_Li: 会拉琴", ["person"]),
        ("Bo_Li: Naps", ["person"]),
        ("Bo_Li plays_in Trio", ["relation"]),
    ]


def test_a_langgraph_item_is_known_by_its_namespace_and_key(read):
    values = [
        {"content": "A"},
        {"kind": "Memory", "content": {"content": "B"}},
        {"text": "C"},
        {"a": 1, "b": "x"},
    ]
    namespaces = [["memories", "u0"], ["memories", "u1", "food"], ["u2", "memories"], ["docs"]]
    items = [{"namespace": n, "key": "k", "value": v} for n, v in zip(namespaces, values, strict=True)]

    result = read({"items": items})
    later = read([{**items[0], "value": {"content": "Changed"}}])

    assert result.each("content", "user_id") == [("A", "u0"), ("B", "u1"), ("C", "u2"), ("a: 1; b: x", None)]
    assert len({row.source_id for row in result.rows}) == 4
    assert later.rows[0].source_id == result.rows[0].source_id


def test_redis_topics_are_tags_and_its_event_date_is_no_creation_time(read):
    row = {"id": "n1", "text": "Flew a kite", "topics": ["play"], "entities": ["Kite"], "memory_hash": "h"}

    result = read({"memories": [{**row, "event_date": "2026-01-01", "memory_type": "episodic"}], "total": 1})

    assert (result.format, result.each("tags", "created_at", "type")) == ("redis", [(["play"], None, None)])
    assert (
        result.memories[0]["metadata"].items()
        >= {"event_date": "2026-01-01", "memory_type": "episodic"}.items()
    )


def test_agentcore_gives_the_actor_and_the_preference_inside_the_text(read):
    text = json.dumps({"context": "At the till", "preference": "Pays by card", "categories": ["money"]})
    record = {"memoryRecordId": "m", "content": {"text": text}, "namespaces": ["/strategies/s/actors/ines/"]}

    result = read({"memoryRecordSummaries": [{**record, "createdAt": "2026-05-01 00:10:00+02:00"}]})

    assert result.each("content", "user_id", "tags", "created_at") == [
        ("Pays by card", "ines", ["money"], "2026-04-30T22:10:00Z")
    ]
    assert result.memories[0]["metadata"]["context"] == "At the till"


AGENT = {"name": "cox", "block_ids": ["block-0"], "messages": [{"content": "🚣 " * 200_000}]}


@pytest.mark.parametrize(
    "data",
    [
        {"agents": [AGENT], "blocks": BLOCKS},
        json.dumps(json.dumps({"agents": [AGENT], "blocks": BLOCKS})),
        {"name": "cox", "agent_type": "memgpt_agent", "core_memory": BLOCKS, "messages": [{"content": "Hi"}]},
    ],
    ids=["plain", "encoded twice", "older"],
)
def test_lettas_blocks_are_memories_and_its_messages_are_not(read, data):
    assert read(data).each("content", "tags", "agent_id") == [("Is Ané.\nRows 🚣", ["human"], "cox")]


@pytest.mark.parametrize(
    "data",
    [
        CHATS,
        zipped({"conversations.json": CHATS, "chat.html": "<html>", "user.json": {}}),
        zipped(
            {"x/conversations-000.json": CHATS[:1], "x/conversations-001.json": CHATS[1:], "a.png": b"\0"}
        ),
        [chat(*[said("x" * 1000, "all")] * 3000, SHOWN), CHATS[1]],
    ],
    ids=["json", "zip", "split zip", "long chat"],
)
def test_chatgpts_memories_count_once_and_an_exact_time_wins(read, data):
    result = read(data)

    assert result.each("content", "created_at") == [
        ("Knits", "2025-12-01T00:00:00Z"),
        ("Owns a kayak", "2026-01-01T00:00:00.500000Z"),
    ]
    assert "forget" in result.warnings[0]


@pytest.mark.parametrize(
    "data",
    [
        [CLAUDE],
        zipped({"memories.json": [CLAUDE], "conversations.json": []}),
        zipped({"memories/a.json": CLAUDE}),
    ],
    ids=["json", "zip", "newer zip"],
)
def test_claudes_paragraphs_and_bullets_are_memories(read, data):
    texts = ["Bakes. Opens at five.", "Hired two people.", "The menu changes weekly.", "Rye", "Spelt"]

    assert read(data).each("content", "user_id", "created_at") == [(text, None, None) for text in texts]


def test_claudes_conversations_say_where_the_memories_are(refusal):
    assert "memories.json" in refusal([{"uuid": ID, "name": "Chat", "chat_messages": []}]).detail


@pytest.mark.parametrize("data", [DUMP, {"memory": DUMP}])
def test_an_agents_knowledge_becomes_memories_and_the_rest_a_session(read, data):
    result = read(data)
    session = result.rows[-1].fields

    assert result.each("content", "type", "user_id", "created_at") == [
        ("seat: window", "user-preference", "uma", None),
        ("lines: red, blue", "user-preference", "uma", None),
        ("Booked a sleeper", "summary", "uma", "2026-02-20T00:00:00Z"),
        ("home: Graz", "knowledge-base", "uma", None),
    ]
    assert session == {
        "id": parse(SessionRequest, {"id": session["id"]}).id,
        "user_id": "uma",
        "agent_id": None,
        "messages": [
            {"role": "user", "content": "Any trains?", "created_at": AT},
            {"role": "assistant", "content": "Agent looked at the timetable"},
        ],
        "working": {
            "current_task": "Find a train",
            "plan_steps": [{"description": "Search", "status": "done"}, "Book"],
            "partial_results": {"search": [1]},
            "variables": {"attempt": 2},
        },
        "actions": [{"tool": "search", "params": {"to": "Linz"}, "result": "Two", "ok": True, "at": AT}],
        "storage": {"last": None, "context.2": {"mood": "calm"}, "context.3": DUMP["context"][2]},
    }
    parse(Append, {"messages": session["messages"]})
    parse(Working, session["working"])


def test_rejected_rows_can_be_corrected_and_imported_again(read):
    first = read([{**MEM0, "created_at": "soon"}])
    table = read("Memory,User,Date\nSwims,ada,someday\n")
    broken = read('{"text": "Fine"}\n{"text": Runs}\n{"text": "Fine too"}\n')
    rows = [row for result in (first, table, broken) for row in result.rows if row.error]
    download = lines(*({"position": row.position, "cause": row.error, "row": row.raw} for row in rows))

    again = read(download.replace("soon", "2026-01-02").replace("someday", "").replace("Runs", r"\"Runs\""))

    assert len(read(download).faults) == 3
    assert again.each("content", "user_id") == [
        ("Cycles to work in Malmö 🚲", "linnea"),
        ("Swims", "ada"),
        ("Runs", None),
    ]
    assert (again.format, again.rows[0].source_id) == ("rejected", ID)
