"""Many memories at once, the users who have them, and what changed in one."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memorybase.accounts.models import AuditEntry
from memorybase.jobs.run import JobRun
from memorybase.jobs.worker import run_job
from memorybase.memories import bulk, changes
from memorybase.memories.history import diff_text
from tests.support.agent import ok
from tests.support.traces import CARD, finish, is_stored

TEA, CELLO, OSLO = "Likes green tea", "Plays the cello", "Lives in Oslo"


@pytest.fixture
def ids(api, base):
    rows = [{"content": TEA, "tags": ["food"]}, CELLO, {"content": OSLO, "user_id": "bo"}]
    return [memory["id"] for memory in api.remember_all(base, rows, user_id="ada")]


@pytest.fixture
def change(api, base):
    def change(action, base=base, **fields):
        result = finish(api, api.post(f"bases/{base.id}/memories/bulk/", {"action": action, **fields}))
        assert not changes.bases_with_wrong_counts().exists()
        return result["changed"], result["unchanged"], result["reasons"]

    return change


def test_tags_are_added_and_removed_as_versions(api, base, ids, change):
    api.remember(base, "Full", user_id="ada", tags=[str(number) for number in range(50)])

    assert change("tag", filters={"user_id": "ada"}, tags=["food"]) == (1, 1, {"too_many_tags": 1})
    assert api.listed(base, "tag=food") == [CELLO, TEA]
    assert change("untag", ids=ids[1:], tags=["food"]) == (1, 1, {})
    assert (api.listed(base, "tag=food"), base.memories.get(id=ids[1]).version) == ([TEA], 3)


def test_memories_are_archived_restored_and_deleted(api, base, ids, change):
    assert change("archive", ids=ids[:2]) == (2, 0, {})
    assert api.found(base, TEA, user_id="ada") == []
    assert change("restore", filters={"tag": "food"}) == (1, 0, {})
    assert api.found(base, TEA, user_id="ada") == [TEA]
    assert change("delete", filters={}) == (2, 0, {})
    assert [memory["content"] for memory in api.export(base.id)] == [CELLO]


def test_what_is_written_after_the_request_is_left_alone(api, base, ids):
    job = api.post(f"bases/{base.id}/memories/bulk/", {"action": "delete", "filters": {}})
    api.remember(base, "Later")

    assert (finish(api, job)["changed"], api.listed(base)) == (3, ["Later"])


def test_a_move_to_another_user_keeps_ids_and_history(api, base, ids, change):
    ok(api.patch(f"bases/{base.id}/memories/{ids[0]}/", {"importance": 1}))
    api.remember(base, CELLO, user_id="bo")
    assert api.found(base, TEA, user_id="ada", limit=1) == [TEA]
    before = ok(api.get(f"bases/{base.id}/memories/{ids[0]}/"))

    assert change("move", ids=ids, to={"user_id": "bo"}) == (1, 1, {"duplicate": 1})

    assert ok(api.get(f"bases/{base.id}/memories/{ids[0]}/")) == before | {"user_id": "bo"}
    assert ok(api.get(f"bases/{base.id}/memories/{ids[0]}/history/"))["count"] == 2
    assert api.found(base, TEA, user_id="ada", threshold=0) == [CELLO]
    assert api.found(base, TEA, user_id="bo", filters={"tag": "food"}) == [TEA]
    assert change("move", ids=ids[:1], to={"user_id": None}) == (1, 0, {})
    assert api.found(base, TEA) == [TEA]


def test_a_move_to_another_base_takes_its_profile_strategy_and_key(api, base, facts_base, capture, change):
    [home] = capture(facts_base, "I live in Lisbon.", user_id="ada")["memories"]
    paying = api.remember(facts_base, f"Pays with {CARD}", user_id="ada")["id"]
    ok(api.patch(f"bases/{facts_base.id}/memories/{paying}/", {"importance": 1}))

    assert change("move", facts_base, filters={}, to={"base": str(base.id)}) == (2, 0, {})
    api.delete(f"bases/{facts_base.id}/")

    [hit] = api.search(base, "Where do I live?", user_id="ada", limit=1)
    assert (hit["id"], hit["source"], hit["strategy"]) == (
        home["id"],
        home["source"],
        str(base.strategies.get(type="facts").id),
    )
    versions = ok(api.get(f"bases/{base.id}/memories/{paying}/history/"))["results"]
    assert ([version["content"] for version in versions], is_stored(CARD)) == (
        [f"Pays with {CARD}"] * 2,
        False,
    )


def test_a_move_heeds_the_other_bases_rules(api, base, make_base, change):
    blocking, redacting = (make_base(name, sensitive_data=name) for name in ("block", "redact"))
    api.remember(blocking, "Theirs", key="home")
    paying = api.remember(base, f"Pays with {CARD}")["id"]
    ok(api.patch(f"bases/{base.id}/memories/{paying}/", {"importance": 1}))
    api.remember(base, "Ours", key="home")

    assert change("move", filters={}, to={"base": str(blocking.id)}) == (
        0,
        0,
        {"sensitive_data": 1, "key_in_use": 1},
    )
    assert change("move", filters={}, to={"base": str(redacting.id)}, redact=True) == (2, 0, {})
    history = api.get(f"bases/{redacting.id}/memories/{paying}/history/").text
    assert (history.count("Pays with"), CARD in history, len(api.found(redacting, "Pays with", limit=1))) == (
        2,
        False,
        1,
    )


@pytest.mark.parametrize("handling", ["redact", "block"])
def test_a_move_destroys_no_text_unless_it_is_told_to(api, base, make_base, change, handling):
    other = make_base("Other", sensitive_data=handling)
    paying = api.remember(base, f"Pays with {CARD}")["id"]
    # Only its first version has the number now.
    ok(api.patch(f"bases/{base.id}/memories/{paying}/", {"content": "Pays in cash"}))
    api.remember(base, TEA)
    move = {"action": "move", "filters": {}, "to": {"base": str(other.id)}}

    foreseen = finish(
        api, api.post(f"bases/{base.id}/memories/bulk/", move | {"dry_run": True, "redact": True})
    )
    assert (foreseen["changed"], foreseen["redacted"], foreseen["redacted_ids"]) == (2, 1, [paying])
    assert api.listed(other) == []

    assert change(**move) == (1, 0, {"would_be_redacted": 1})
    assert CARD in api.get(f"bases/{base.id}/memories/{paying}/history/").text
    assert change(**move, redact=True) == (1, 0, {})
    assert CARD not in api.get(f"bases/{other.id}/memories/{paying}/history/").text


@pytest.mark.parametrize(
    "fields", [{"action": "delete"}, {"action": "share"}, {"action": "tag", "tags": ["food"]}], ids=str
)
def test_a_dry_run_counts_what_the_change_does_and_leaves_no_trace(api, base, ids, change, fields):
    api.remember(base, "Nobody's")
    before = list(base.memories.values()), AuditEntry.objects.count()

    foreseen = change(filters={}, dry_run=True, **fields)

    assert (list(base.memories.values()), AuditEntry.objects.count()) == before
    assert foreseen == change(filters={}, **fields)


def test_memories_with_no_user_are_shared_and_unshared(api, base, ids, change):
    hours = "The shop opens at nine"
    api.remember(base, hours)
    assert hours not in api.found(base, hours, user_id="bo")

    assert change("share", filters={}) == (1, 0, {"has_user": 3})
    assert hours in api.found(base, hours, user_id="bo")
    assert change("share", filters={"no_user": True}) == (0, 1, {})
    assert change("unshare", filters={"shared": True}) == (1, 0, {})
    assert hours not in api.found(base, hours, user_id="bo")


def test_a_move_shares_only_when_it_says_so(api, base, ids, change):
    def moved(**to):
        assert change("move", ids=ids[:1], to=to) == (1, 0, {})
        memory = base.memories.get(id=ids[0])
        return memory.user_id, memory.shared, TEA in api.found(base, TEA, user_id="bo")

    assert moved(user_id=None) == (None, False, False)
    assert moved(shared=True) == (None, True, True)
    assert moved(agent_id="helper") == (None, True, True)
    assert moved(user_id="ada") == ("ada", False, False)
    assert moved(shared=True) == (None, True, True)
    assert moved(user_id=None) == (None, False, False)


def test_an_expired_memory_is_not_counted_as_restored(api, base, ids, change):
    change("archive", ids=ids[:2])
    ok(api.patch(f"bases/{base.id}/memories/{ids[0]}/", {"expires_at": "2020-01-01T00:00:00Z"}))

    assert change("restore", ids=ids[:2]) == (1, 0, {"expired": 1})


def test_a_move_that_fails_half_way_loses_nothing_and_carries_on(api, base, ids, make_base, monkeypatch):
    other, progress = make_base("Other"), JobRun.progress
    monkeypatch.setattr(bulk, "_BATCH", 2)
    monkeypatch.setattr(
        JobRun, "progress", lambda run, done, *a, **k: 1 / (3 - done) and progress(run, done, *a, **k)
    )
    job = ok(
        api.post(
            f"bases/{base.id}/memories/bulk/",
            {"action": "move", "filters": {}, "to": {"base": str(other.id)}},
        )
    )

    run_job(job["id"])

    assert (api.listed(base), api.listed(other)) == ([OSLO], [CELLO, TEA])
    monkeypatch.setattr(JobRun, "progress", progress)
    assert finish(api, api.post(f"jobs/{job['id']}/retry/", {}))["changed"] == 3
    assert (api.listed(base), api.listed(other)) == ([], [OSLO, CELLO, TEA])


def test_a_request_that_is_unclear_or_reaches_too_far_is_refused(
    api, base, ids, make_base, make_agent, outsider
):
    route, theirs = f"bases/{base.id}/memories/bulk/", make_base(account=outsider)
    elsewhere = api.remember(other := make_base("Other"), "Elsewhere")["id"]

    for body, field in [
        ({"action": "delete"}, "ids"),
        ({"action": "delete", "ids": [ids[0], elsewhere]}, "ids"),
        ({"action": "delete", "filters": {"user_id": None}}, "filters.user_id"),
        ({"action": "tag", "ids": ids}, "tags"),
        ({"action": "move", "ids": ids, "to": {}}, "to"),
        ({"action": "move", "ids": ids, "to": {"user_id": "bo", "shared": True}}, "to.shared"),
        ({"action": "delete", "ids": ids, "redact": True}, "redact"),
        ({"action": "delete", "ids": ids, "to": {"user_id": "bo"}}, "to"),
    ]:
        assert list(api.post(route, body).json()["fields"]) == [field]
    for agent, target in ((api, theirs), (make_agent(base=base.id), other)):
        assert (
            agent.post(route, {"action": "move", "ids": ids, "to": {"base": str(target.id)}}).status_code
            == 404
        )
    assert make_agent(user_id="ada").post(route, {"action": "delete", "filters": {}}).status_code == 403


def test_chosen_memories_are_exported(api, base, ids):
    exported = json.loads(api.get(f"bases/{base.id}/export.json?ids={ids[0]},{ids[2]}").getvalue())

    assert [memory["content"] for memory in exported] == [TEA, OSLO]


def test_users_and_agents_are_listed_with_their_counts(api, base, ids, change, make_agent):
    api.remember(base, "Shared", agent_id="helper", shared=True)
    api.remember_all(base, ["Nobody's", "Nobody's either"], agent_id="helper")
    change("archive", ids=ids[1:2])
    api.search(base, TEA, user_id="ada", limit=1)

    def listed(agent, query=""):
        rows, path = [], f"bases/{base.id}/scopes/?page_size=1&{query}"
        while path:
            page = ok(agent.get(path))
            rows, path = rows + page["results"], (page["next"] or "").partition("/api/v1/")[2]
        return [
            (row["id"] or row["shared"], row["memory_count"], row["set_aside"], row["recalls"])
            for row in rows
        ]

    assert listed(api) == [(False, 2, 0, 0), (True, 1, 0, 0), ("ada", 1, 1, 1), ("bo", 1, 0, 0)]
    assert listed(api, "by=agent") == [(False, 2, 1, 1), ("helper", 3, 0, 0)]
    assert [row[0] for row in listed(make_agent("read", user_id="bo"))] == [True, "bo"]


def test_two_versions_are_compared(api, base):
    route = f"bases/{base.id}/memories/{api.remember(base, 'Ada lives in Lisbon with a cat')['id']}/"
    ok(api.patch(route, {"content": "Ada lives in Oslo with a cat"}))
    ok(api.patch(route, {"tags": ["home"]}))

    last, whole = (ok(api.get(f"{route}diff/?{query}")) for query in ("", "old=1"))

    assert (last["old"], last["new"], last["fields"]) == (2, 3, {"tags": {"old": [], "new": ["home"]}})
    assert [(each["change"], each["text"]) for each in whole["content"]] == [
        ("kept", "Ada lives in "),
        ("removed", "Lisbon "),
        ("added", "Oslo "),
        ("kept", "with a cat"),
    ]
    assert "old" in api.get(f"{route}diff/?old=9").json()["fields"]


def test_a_key_that_is_barred_from_a_version_cannot_compare_it(api, base, make_agent):
    route = f"bases/{base.id}/memories/{api.remember(base, f'Pays with {CARD}')['id']}/"
    ok(api.patch(route, {"content": "Pays in cash"}))
    barred = make_agent("read", max_sensitivity="internal")

    assert (barred.get(f"{route}diff/?old=1").status_code, ok(barred.get(f"{route}diff/"))["old"]) == (400, 2)


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(*[st.text("ab 茶.\n", max_size=30)] * 2, st.sampled_from([1, 1, 1, 60]))
def test_a_difference_spells_both_versions(old, new, times):
    found = diff_text(old * times, new * times)

    for left_out, text in (("added", old), ("removed", new)):
        assert "".join(each["text"] for each in found if each["change"] != left_out) == text * times


def test_two_changes_far_apart_in_a_long_text_stay_small():
    sentences = [f"Parcel {number} went out on time today." for number in range(400)]
    edited = ["Parcel 0 went out late today.", *sentences[1:-1], "Parcel 399 went missing today."]

    added = [
        each["text"] for each in diff_text(" ".join(sentences), " ".join(edited)) if each["change"] == "added"
    ]

    assert added == ["late ", "missing "]
