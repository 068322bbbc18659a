"""A search is answered while another holds the write lock or the disk is full, and is logged afterwards."""

import gc
import sqlite3
import threading
import time
from contextlib import contextmanager

import httpx
import pytest
from django.db import OperationalError, connection, transaction
from django.db.backends.utils import CursorWrapper

from memorybase.accounts.models import Action, AuditEntry
from memorybase.capture.models import LoggedQuery
from memorybase.core import deferred
from memorybase.core.inputs import ScopedInput
from memorybase.memories import changes
from memorybase.memories.models import Memory, MemoryBase
from metrics.models import Retrieval
from tests.support.agent import Agent, ok
from tests.support.remote import sql

TEA = "Ada likes green tea"


@pytest.fixture(autouse=True)
def no_backlog(transactional_db):
    yield
    deferred.flush_at_shutdown(30)


@contextmanager
def locked(base, last_deed=lambda: None):
    """Another writer holds the base's lock throughout the block, and then does its `last_deed`."""
    taken, done, gave_up = threading.Event(), threading.Event(), []

    def hold():
        with transaction.atomic():
            changes.lock_base(base)
            taken.set()
            gave_up.append(not done.wait(20))
            last_deed()
        connection.close()

    writer = threading.Thread(target=hold)
    writer.start()
    taken.wait()
    try:
        yield
    finally:
        done.set()
        writer.join()
    assert gave_up == [False], "Something waited for the lock."


@contextmanager
def full_disk():
    def refusing(execute):
        def run(cursor, statement, *arguments):
            if statement.startswith(("INSERT", "UPDATE")):
                cause = sqlite3.OperationalError("database or disk is full")
                cause.sqlite_errorcode = sqlite3.SQLITE_FULL
                raise OperationalError(*cause.args) from cause
            return execute(cursor, statement, *arguments)

        return run

    with pytest.MonkeyPatch.context() as patch:
        for name in ("execute", "executemany"):
            patch.setattr(CursorWrapper, name, refusing(getattr(CursorWrapper, name)))
        yield


@pytest.fixture(params=["locked", "full"])
def unwritable(request, base):
    return locked(base) if request.param == "locked" else full_disk()


def test_searches_are_answered_and_each_is_logged_once(make_agent, base, unwritable):
    agent = make_agent(base=str(base.id))
    agent.remember(base, TEA, user_id="ada")
    as_mem0 = {"query": "green tea", "filters": {"user_id": "ada"}}

    with unwritable:
        assert agent.found(base, "green tea", user_id="ada") == [TEA]
        assert ok(agent.client.post("/v3/memories/search/", as_mem0, "application/json"))["results"]
        assert not Retrieval.objects.exists()
    deferred.flush_at_shutdown(30)

    assert [query.text for query in LoggedQuery.objects.all()] == ["green tea"] * 2
    assert (Retrieval.objects.count(), Memory.objects.get().recall_count) == (2, 2)
    assert MemoryBase.objects.get().last_used_at


@pytest.mark.only_on("sqlite")
def test_a_thread_that_once_found_the_lock_taken_does_not_stall_a_writer_who_collects_garbage(base, request):
    def collect_and_commit():
        gc.collect()
        writer.close()

    writer = sqlite3.connect(connection.settings_dict["NAME"], check_same_thread=False)
    writer.execute("BEGIN IMMEDIATE")
    gc.disable()
    request.addfinalizer(gc.enable)
    deferred.write(lambda: None)
    threading.Timer(0.5, collect_and_commit).start()

    with transaction.atomic():
        assert changes.lock_base(base) == base


def test_a_search_is_logged_before_its_answer_if_the_lock_is_free(api, base, monkeypatch):
    monkeypatch.setattr(deferred, "MAX_BYTES", 0)

    api.search(base, "tea")

    assert LoggedQuery.objects.get().text == "tea"


def test_an_erased_users_query_does_not_come_back(api, base):
    with locked(
        base, lambda: changes.finish_erasure(changes.begin_erasure(base.id, ScopedInput(user_id="ada")))
    ):
        for user in ("ada", "bob"):
            api.search(base, f"the tea of {user}", user_id=user)
    deferred.flush_at_shutdown(30)

    assert (LoggedQuery.objects.get().user_id, Retrieval.objects.count()) == ("bob", 2)


def test_a_deleted_base_gets_no_rows_and_costs_another_none(api, base, make_base, caplog):
    other = make_base("Other")
    with locked(base, MemoryBase.objects.filter(id=base.id).delete):
        api.search(base, "gone")
        api.search(other, "kept")
    deferred.flush_at_shutdown(30)

    assert (LoggedQuery.objects.get().text, Retrieval.objects.get().base_id) == ("kept", other.id)
    assert "could not be written" not in caplog.text


def test_a_base_that_was_set_to_redact_meanwhile_logs_no_sensitive_text(api, base):
    with locked(base, lambda: MemoryBase.objects.update(sensitive_data="redact")):
        api.search(base, "who has ada@example.com")
    deferred.flush_at_shutdown(30)

    assert "ada@example.com" not in LoggedQuery.objects.get().text


def test_the_backlog_is_bounded_and_searches_go_on_past_it(api, base, monkeypatch):
    monkeypatch.setattr(deferred, "MAX_BYTES", 50_000)
    with locked(base):
        for _ in range(4):
            api.search(base, "tea " * 2_000)
    deferred.flush_at_shutdown(30)

    assert LoggedQuery.objects.count() == 2


def test_a_write_that_can_never_succeed_takes_no_other_with_it(api, base, caplog):
    with locked(base):
        api.search(base, "first")
        api.search(base, "second")
        deferred.write(lambda: 1 / 0)
        api.search(base, "third")
    deferred.flush_at_shutdown(30)

    assert [query.text for query in LoggedQuery.objects.order_by("id")] == ["first", "second", "third"]
    assert caplog.text.count("could not be written") == 1


@pytest.mark.only_on("sqlite")
def test_a_server_that_is_stopped_writes_its_backlog_first(server):
    headers = {"Authorization": f"Bearer {server.create_key()}"}
    with httpx.Client(base_url=f"{server.url}/api/v1/", headers=headers, timeout=20) as http:
        base = http.post("bases/", json={"name": "Support"}).json()
        database = sqlite3.connect(
            server.data_dir / "memorybase.sqlite3", timeout=30, check_same_thread=False
        )
        database.execute("BEGIN IMMEDIATE")
        assert http.post(f"bases/{base['id']}/search/", json={"query": "tea"}).status_code == 200
    threading.Timer(1, database.close).start()

    assert server.stop() == 0
    assert sql(server, "SELECT count(*) FROM memories_loggedquery") == [(1,)]


@pytest.fixture
def slow_backlog(monkeypatch):
    write = deferred._Backlog._write
    monkeypatch.setattr(deferred._Backlog, "_write", lambda *given: time.sleep(0.3) or write(*given))


@pytest.mark.parametrize("reader", ["feedback", "recall", "misses"])
def test_what_follows_a_search_at_once_finds_it(api, base, slow_backlog, reader):
    with locked(base):
        retrieval_id = ok(api.post(f"bases/{base.id}/search/", {"query": "tea"}))["retrieval_id"]

    if reader == "feedback":
        assert (
            api.post(
                f"bases/{base.id}/feedback/", {"retrieval_id": retrieval_id, "helpful": True}
            ).status_code
            < 300
        )
    elif reader == "recall":
        assert ok(api.get(f"bases/{base.id}/recall/"))["total_retrievals"] == 1
    else:
        assert len(ok(api.get(f"bases/{base.id}/misses/"))["results"]) == 1


def test_a_context_is_answered_and_its_first_look_up_counts_once(api, base, unwritable):
    api.remember(base, TEA, user_id="ada")
    session = f"bases/{base.id}/sessions/one/"
    said = {"user_id": "ada", "messages": [{"role": "user", "content": "Which tea does Ada like?"}]}
    ok(api.post(f"{session}messages/", said))

    with unwritable:
        for _ in range(2):
            assert ok(api.post(f"{session}context/", {}))["memories"][0]["content"] == TEA
    deferred.flush_at_shutdown(30)

    assert (Retrieval.objects.count(), Memory.objects.get().recall_count) == (1, 2)
    assert base.sessions.get().primed


def test_encrypted_text_is_shown_only_while_its_reading_can_still_be_logged(api, base, monkeypatch):
    api.remember(base, "Ada's email is ada@example.com")
    with full_disk():
        assert api.found(base, "Ada's email")
        monkeypatch.setattr(deferred, "MAX_BYTES", 0)
        refused = api.post(f"bases/{base.id}/search/", {"query": "Ada's email"})
    deferred.flush_at_shutdown(30)

    assert (refused.status_code, refused.json()["code"]) == (503, "audit_unavailable")
    assert AuditEntry.objects.filter(action=Action.SEALED_READ).count() == 1


def test_a_refusal_does_not_wait_for_its_entry_in_the_audit_log(base, unwritable):
    with unwritable:
        assert Agent("mb_made_up").get("bases/").status_code == 401
    deferred.flush_at_shutdown(30)

    assert AuditEntry.objects.filter(action=Action.REFUSED).count() == 1
