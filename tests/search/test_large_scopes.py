"""A scope that overflows the index cache is searched through PostgreSQL, and answers as it did before."""

import subprocess
import sys
from datetime import timedelta
from importlib import import_module
from types import SimpleNamespace

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from memorybase.core.errors import Conflict
from memorybase.jobs import worker
from memorybase.jobs.models import Job
from memorybase.memories import changes
from memorybase.memories.models import Memory
from memorybase.search import query as search_query
from memorybase.search.index import IndexCache
from memorybase.search.large import excerpts, scopes
from memorybase.search.models import IndexedWindow, LargeScope
from tests.search.helpers import CHORES
from tests.support.agent import ok

on_postgres = pytest.mark.only_on("postgresql")

TINY, ROOMY = 10_000, 10**9
FILLER = CHORES[::4]
TALK = ["Ann: Where did you go on holiday?", "Bob: Lisbon, and it rained", "Ann: Poor you", "Bob: Never mind"]


@pytest.fixture(autouse=True)
def small(monkeypatch, settings):
    """Fifty memories are a large scope here, and many times the number of candidates."""
    settings.INDEX_CACHE_BYTES = TINY
    monkeypatch.setattr(search_query, "index_cache", IndexCache())
    for module, name, value in [
        (search_query, "CANDIDATE_DEPTH", 5),
        (excerpts, "SAMPLE_SIZE", 20),
        (excerpts, "RARE_TERM_LIMIT", 10),
        (excerpts, "SCAN_BATCH_SIZE", 16),
        (scopes, "BATCH_SIZE", 16),
        (scopes, "MAX_CHANGES_BEHIND", 8),
    ]:
        monkeypatch.setattr(module, name, value)


@pytest.fixture
def base(make_base, api):
    base = make_base(embedding="fast")
    api.remember_all(base, FILLER)
    return base


def work():
    for job_id in Job.objects.filter(state="queued").values_list("id", flat=True):
        worker.run_job(str(job_id))
    assert {*Job.objects.values_list("state", flat=True)} == {"succeeded"}


def build(api, base, **scope):
    api.search(base, "anything", **scope)
    work()


def first(api, base, query, **fields):
    return api.found(base, query, limit=1, threshold=0, **fields)


def indexed_rows():
    return {*IndexedWindow.objects.values_list("row", flat=True)}


def active_rows(**lookups):
    return {*Memory.objects.filter(state="active", **lookups).values_list("row", flat=True)}


@on_postgres
def test_answers_and_scores_are_those_of_the_cache_before_during_and_after_the_build(
    api, base, settings, monkeypatch
):
    # With the whole scope in the sample, no figure is an estimate.
    monkeypatch.setattr(excerpts, "SAMPLE_SIZE", 1000)
    monkeypatch.setattr(excerpts, "RARE_TERM_LIMIT", 1000)
    api.remember_all(base, TALK, type="turn", session_id="one")
    api.remember_all(
        base, [f"Cy: Remark {n} on the weather" for n in range(9)], type="turn", session_id="one"
    )
    api.remember_all(base, ["Dee: My holiday was in Oslo", "Cy: Cold?"], type="turn", session_id="one")
    long = " ".join(CHORES[1:60:3]).replace(" The", ". The") + ". The safe's combination is under the piano."
    api.remember_all(base, ["Order ZX-9041 was refunded", "我对花生过敏", long])
    api.remember(base, "Bought a kayak", created_at="2021-03-04T10:00:00Z")
    rambling = "Thanks so much for all of your patient help with this. " * 4 + "Who bought a kayak?"
    queries = ["Where did Bob go on holiday?", "ZX9041", "花生", "safe combination", "March 2021", rambling]

    def answers():
        return [api.search(base, query, limit=2) for query in queries]

    def agree(found):
        for hits, wanted in zip(found, exact, strict=True):
            assert [hit["id"] for hit in hits] == [hit["id"] for hit in wanted] != []
            assert [hit["score"] for hit in hits] == pytest.approx([h["score"] for h in wanted], abs=0.02)

    settings.INDEX_CACHE_BYTES = ROOMY
    exact = answers()
    settings.INDEX_CACHE_BYTES = TINY
    search_query.index_cache.drop(base.id)
    agree(answers())
    assert (indexed_rows(), Job.objects.count()) == (set(), 1)
    work()
    agree(answers())
    assert (indexed_rows(), search_query.index_cache.nbytes) == (active_rows(), 0)
    # As a build leaves it that has stopped in the middle of the conversation.
    halfway = Memory.objects.get(content=TALK[0]).row
    IndexedWindow.objects.filter(row__gt=halfway).delete()
    LargeScope.objects.update(built_to=halfway)
    agree(answers())
    work()
    assert indexed_rows() == active_rows()


@on_postgres
def test_candidates_come_from_hnsw_and_from_the_keyword_index(api, base):
    api.remember_all(base, ["Keeps a tabby kitten", "我对花生过敏"])
    build(api, base)

    with CaptureQueriesContext(connection) as queries:
        found = first(api, base, "pet cat") + first(api, base, "花生")

    reads = [q["sql"] for q in queries if 'FROM "retrieval_indexedwindow"' in q["sql"]]
    with excerpts._force_index_scans(5), excerpts._force_index_order(), connection.cursor() as cursor:
        plans = str([cursor.execute(f"EXPLAIN {sql}").fetchall() for sql in reads])
    assert found == ["Keeps a tabby kitten", "我对花生过敏"]
    assert "window_hnsw_384" in plans
    assert "window_by_term" in plans


@on_postgres
def test_the_next_search_sees_each_change_and_a_job_takes_them_in_once_they_are_many(api, base):
    walrus, otter = api.remember_all(base, ["Feeds a walrus", "Feeds an otter"])
    build(api, base)

    api.remember(base, "Feeds a penguin")
    ok(api.patch(f"bases/{base.id}/memories/{walrus['id']}/", {"content": "Feeds a narwhal"}))
    api.delete(f"bases/{base.id}/memories/{otter['id']}/")
    assert {*api.found(base, "feeds", limit=2)} == {"Feeds a penguin", "Feeds a narwhal"}
    assert Job.objects.count() == 1

    api.remember_all(base, [f"Note {number}" for number in range(8)])
    build(api, base)
    assert (indexed_rows(), Job.objects.count()) == (active_rows(), 2)
    assert {*api.found(base, "feeds", limit=2)} == {"Feeds a penguin", "Feeds a narwhal"}


@on_postgres
def test_memories_that_cannot_be_seen_never_crowd_out_one_that_can(api, base, monkeypatch):
    soon, query = timezone.now() + timedelta(hours=1), "green tea"
    api.remember_all(base, [f"Green tea {n}" for n in range(12)], agent_id="other", category="drinks")
    api.remember_all(base, [f"Green tea, cup {n}" for n in range(12)], expires_at=soon.isoformat())
    api.remember(base, "Sips a warm oolong", agent_id="mine", tags=["kept"])
    build(api, base)

    assert first(api, base, query, filters={"tag": "kept"}) == ["Sips a warm oolong"]
    assert first(api, base, query, filters={"tag": "absent"}) == []
    monkeypatch.setattr(search_query, "timezone", SimpleNamespace(now=lambda: soon))
    assert first(api, base, query, agent_id="mine") == ["Sips a warm oolong"]


@on_postgres
def test_an_index_that_fell_behind_the_pruned_log_is_neither_trusted_nor_kept(api, base, monkeypatch):
    monkeypatch.setattr(changes, "MAX_CHANGES_BEHIND", 2)
    walrus = api.remember(base, "Feeds a walrus", expires_at="2001-01-01T00:00:00Z")
    build(api, base)
    ok(api.patch(f"bases/{base.id}/memories/{walrus['id']}/", {"expires_at": None}))
    api.remember_all(base, [f"Note {number}" for number in range(9)])
    changes.prune_log()

    assert first(api, base, "walrus") == ["Feeds a walrus"]
    work()
    assert (first(api, base, "walrus"), indexed_rows()) == (["Feeds a walrus"], active_rows())


@on_postgres
def test_a_large_scope_of_shared_memories_follows_what_is_shared(api, make_base):
    base = make_base(embedding="fast")
    api.remember_all(base, FILLER, shared=True)
    parrot = api.remember(base, "Vera owns a parrot")
    one = f"bases/{base.id}/memories/{parrot['id']}/"
    build(api, base, user_id="bob")
    assert indexed_rows() == active_rows(shared=True)

    for shared in (True, False):
        ok(api.patch(one, {"shared": shared}))
        assert (first(api, base, "parrot", user_id="bob") == [parrot["content"]]) is shared
        api.remember_all(base, [f"Note {number}, {shared}" for number in range(10)])
        build(api, base, user_id="bob")
        assert (first(api, base, "parrot", user_id="bob") == [parrot["content"]]) is shared
        assert indexed_rows() == active_rows(shared=True)


@on_postgres
def test_only_large_scopes_are_indexed_and_none_sees_into_another(api, make_base):
    base, other = make_base(embedding="fast"), make_base("Other", embedding="fast")
    for place, user in (base, "ada"), (base, "bob"), (other, "ada"):
        api.remember_all(place, [*FILLER[:25], f"Walrus of {user} in {place.name}"], user_id=user)
        build(api, place, user_id=user)
    api.remember_all(
        base, [{"content": "Walrus of all", "shared": True}, {"content": "Walrus of cy", "user_id": "cy"}]
    )

    def walruses(**scope):
        return {text for text in api.found(base, "walrus", threshold=0, **scope) if "Walrus" in text}

    assert walruses(user_id="ada") == {"Walrus of ada in Support", "Walrus of all"}
    assert walruses(user_id="cy") == {"Walrus of cy", "Walrus of all"}
    assert indexed_rows() == active_rows(user_id__in=["ada", "bob"])
    build(api, base, all_users=True)
    assert len(walruses(all_users=True)) == 4


@on_postgres
def test_the_index_holds_no_word_or_user_and_goes_with_an_erasure(api, make_base):
    base = make_base(embedding="fast")
    api.remember_all(
        base, [*FILLER[:25], "Feeds a walrus"], user_id="adalovelace", type="turn", session_id="zoo"
    )
    build(api, base, user_id="adalovelace")
    held = str([[*model.objects.values()] for model in (IndexedWindow, LargeScope, Job)])

    assert len(indexed_rows()) == 26
    assert [word for word in ("walrus", "janitor", "adalovelace", "zoo") if word in held] == []
    ok(api.post(f"bases/{base.id}/erase/", {"user_id": "adalovelace"}))
    work()
    assert indexed_rows() == set()
    assert (api.found(base, "walrus", user_id="adalovelace"), LargeScope.objects.count()) == ([], 0)


@on_postgres
def test_rows_go_with_a_redaction_a_change_of_profile_and_the_base(api, base):
    api.remember(base, "Write to ada@example.com about the walrus")
    build(api, base)
    secret = Memory.objects.latest("row").row

    ok(api.patch(f"bases/{base.id}/", {"sensitive_data": "redact"}))
    work()
    assert indexed_rows() == active_rows() - {secret}
    assert "walrus" in first(api, base, "walrus")[0]

    ok(api.patch(f"bases/{base.id}/", {"embedding": "english"}))
    work()
    assert (indexed_rows(), LargeScope.objects.count()) == (set(), 0)
    build(api, base)
    assert indexed_rows() == active_rows()
    assert "walrus" in first(api, base, "walrus")[0]

    assert api.delete(f"bases/{base.id}/").status_code == 204
    assert (indexed_rows(), LargeScope.objects.count()) == (set(), 0)


@on_postgres
def test_a_scope_goes_back_to_the_cache_when_it_shrinks_or_the_cache_grows(api, base, settings):
    build(api, base)
    settings.INDEX_CACHE_BYTES = ROOMY
    api.search(base, "van")
    assert search_query.index_cache.nbytes > TINY

    settings.INDEX_CACHE_BYTES = TINY
    search_query.index_cache.drop(base.id)
    for memory in api.export(base.id)[1:]:
        api.delete(f"bases/{base.id}/memories/{memory['id']}/")
    build(api, base)
    assert (first(api, base, "janitor"), LargeScope.objects.count()) == (FILLER[:1], 0)


@on_postgres
def test_two_parts_that_fit_only_one_at_a_time_are_not_loaded_for_each_search(api, make_base, settings):
    base = make_base(embedding="fast")
    api.remember_all(base, FILLER, shared=True)
    api.remember_all(base, CHORES[1:40:4], user_id="ada")
    settings.INDEX_CACHE_BYTES = ROOMY
    api.search(base, "van")
    settings.INDEX_CACHE_BYTES = search_query.index_cache.nbytes + 100

    build(api, base, user_id="ada")

    assert indexed_rows() == active_rows(user_id=None)


@on_postgres
def test_a_role_that_cannot_create_the_extension_is_told_what_to_do(transactional_db):
    migration = import_module("memorybase.search.migrations.0002_large_scopes")

    def migrate_as_a_plain_role():
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("DROP EXTENSION vector CASCADE; CREATE ROLE plain; SET LOCAL ROLE plain")
            migration.create_extension(None, SimpleNamespace(connection=connection))
            transaction.set_rollback(True)

    with pytest.raises(Conflict, match=r"permission denied.*`CREATE EXTENSION vector`.*superuser"):
        migrate_as_a_plain_role()


@pytest.mark.only_on("sqlite")
def test_on_sqlite_a_large_scope_starts_no_job_and_needs_no_postgres_library(api, base):
    barred = "import sys; sys.modules.update(psycopg=None, pgvector=None); import tests.settings, django; "
    code = barred + "django.setup(); import memorybase.search.query"

    assert first(api, base, FILLER[0]) == FILLER[:1]
    assert (LargeScope.objects.count(), Job.objects.count()) == (0, 0)
    subprocess.run(["env", "DJANGO_SETTINGS_MODULE=tests.settings", sys.executable, "-c", code], check=True)
