import json
import sqlite3
import threading
from contextlib import closing

import pytest
from django.db import connection
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from memorybase.accounts.caller import Caller
from memorybase.core import spool
from memorybase.engine import local
from memorybase.portability.exports import EXPORT_FORMATS, Export
from tests.portability.helpers import exported, imported, lines, members
from tests.support.agent import ok
from tests.support.remote import until

TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1, max_size=12)
WORDS = (TEXT | st.sampled_from(["=1+1", "'", "007", "a,b", " x\r\n"])).filter(str.strip)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)
DRAFTS = st.fixed_dictionaries(
    {"content": WORDS},
    optional={
        **dict.fromkeys(["user_id", "agent_id", "session_id", "category", "key"], WORDS),
        **dict.fromkeys(
            ["created_at", "expires_at"], st.datetimes().filter(lambda t: 2 < t.year < 9998).map(str)
        ),
        "type": st.sampled_from(["turn", "summary"]),
        "tags": st.lists(WORDS, max_size=3),
        "importance": st.floats(0, 1),
        "metadata": st.dictionaries(TEXT, VALUES, max_size=2),
    },
)


@settings(max_examples=5, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(DRAFTS, min_size=4, max_size=12))
def test_any_memories_come_back_the_same_from_every_format(api, make_base, drafts):
    base = make_base(embedding="fast")
    api.remember_all(base, drafts * 2)

    for format in EXPORT_FORMATS:
        copy, data = make_base(embedding="fast"), exported(api, base.id, format)
        assert imported(api, data, copy, filename="unnamed")["format"] == format
        assert exported(api, copy.id, "json") == exported(api, base.id, "json")
        assert imported(api, data, copy)["imported"] == 0


def test_filters_are_those_of_the_list_and_none_means_everything(api, full):
    def contents(query):
        return [row["content"][:13] for row in lines(exported(api, full.id, "jsonl", query))]

    assert len(contents("")) == full.memories.count()
    assert contents("user_id=ada&state=superseded") == ["I live in Ber"]
    assert contents("expired=true") == ["A long story "]
    assert contents("type=turn&expired=false") == ["Yes", "Yes"]
    assert "colour" in api.get(f"bases/{full.id}/export.csv?colour=red").json()["fields"]


def test_an_export_of_all_bases_has_the_callers_and_no_others(api, base, make_base, make_agent, outsider):
    other = make_base("Sales", embedding="fast")
    make_agent(account=outsider).remember(make_base(account=outsider, embedding="fast"), "Theirs")
    api.remember(base, "One")
    api.remember(other, "Two")

    def rows(agent):
        return [(row["base"], row["content"]) for row in json.loads(exported(agent, None, "json"))]

    assert rows(api) == [(str(base.id), "One"), (str(other.id), "Two")]
    assert rows(make_agent(base=str(other.id))) == [(str(other.id), "Two")]


@pytest.fixture
def paused(base, api, owner, monkeypatch):
    """Starts an export that has read one memory of three, and goes on once the event is set."""
    monkeypatch.setattr(local, "_EXPORT_PAGE", 1)
    monkeypatch.setattr(spool, "_CHUNK", 1)
    go_on, ticks = threading.Event(), []

    def tick():
        ticks.append(1)
        assert len(ticks) == 1 or go_on.wait(60)

    # Each is longer than what a writer holds back.
    api.remember_all(base, [f"Note {number}" for number in range(3)], metadata={"a": "x" * 16_000})
    monkeypatch.setattr("memorybase.portability.exports._CHUNK", 1)
    yield lambda format: (Export(Caller(owner.id), base, format, tick=tick).chunks(), go_on, ticks)
    go_on.set()


def no_snapshot_is_open():
    if connection.vendor == "postgresql":
        waiting = "SELECT 1 FROM pg_stat_activity WHERE state = 'idle in transaction'"
        return connection.cursor().execute(waiting).fetchone() is None
    with closing(sqlite3.connect(connection.settings_dict["NAME"], timeout=0)) as database:
        return not database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]


@pytest.mark.parametrize("format", ["jsonl", "zip"])
def test_an_export_is_one_moment_and_holds_up_no_writer(api, base, paused, format):
    chunks, go_on, _ = paused(format)
    before, path = exported(api, base.id, format), f"bases/{base.id}/"
    _, second, third = api.export(base.id)

    ok(api.patch(f"{path}memories/{second['id']}/", {"content": "Edited"}))
    api.delete(f"{path}memories/{third['id']}/")
    ok(api.post(f"{path}sessions/new/begin/", {"input": "Later"}))
    assert not no_snapshot_is_open()
    go_on.set()

    # Nobody has read a byte yet.
    until(no_snapshot_is_open)
    read = members if format == "zip" else bytes
    assert read(b"".join(chunks)) == read(before)


def test_an_abandoned_export_stops(paused):
    chunks, go_on, ticks = paused("jsonl")

    chunks.close()
    go_on.set()

    until(lambda: "export" not in [thread.name for thread in threading.enumerate()])
    assert (len(ticks), no_snapshot_is_open()) == (2, True)


def test_an_export_that_fails_midway_never_looks_complete(paused, monkeypatch):
    chunks, go_on, ticks = paused("jsonl")
    until(lambda: len(ticks) == 2)

    monkeypatch.setattr(local, "build_memory", lambda *_: 1 / 0)
    go_on.set()

    with pytest.raises(ZeroDivisionError):
        list(chunks)


@pytest.mark.parametrize("format", ["json", "jsonl", "csv", "zip"])
def test_a_secret_that_a_memory_only_repeats_is_still_one_after_an_import(api, base, make_base, format):
    api.remember_all(base, ["My password is Zq1pass77x.", "I use Zq1pass77x at work."])
    data, redacting = exported(api, base.id, format), make_base(embedding="fast", sensitive_data="redact")

    copy = imported(api, data)["base"]
    imported(api, data, redacting)

    assert api.export(copy)[1]["sensitivity"] == "confidential"
    assert len(api.export(redacting.id)) == 2 and "Zq1pass77x" not in str(api.export(redacting.id))
