from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
import time_machine
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone

from memorybase.capture.models import LoggedQuery
from memorybase.erasure import retention
from memorybase.erasure.models import Report
from memorybase.erasure.upkeep import check_schedule, run_if_due, run_server_upkeep
from memorybase.jobs.models import Job
from memorybase.memories import changes, writer
from memorybase.site import environment
from tests.support.agent import ok
from tests.support.traces import CARD, finish, is_stored

DAY = 86_400


def later(days):
    return time_machine.travel(timezone.now() + timedelta(days=days))


def ago(days):
    return (timezone.now() - timedelta(days=days)).isoformat()


def done(figures):
    return {name: count for name, count in figures.items() if count and "bytes" not in name}


@pytest.fixture
def upkeep(api, base):
    """Previews a policy, saves it and runs it. The run must do what the preview said."""

    def run(**policy):
        route = f"bases/{base.id}/"
        before = api.export(base.id), ok(api.get(route))
        foreseen = ok(api.post(f"{route}preview/", policy))["retention"]
        assert (api.export(base.id), ok(api.get(route))) == before
        ok(api.patch(route, policy))
        figures = finish(api, api.post(f"{route}upkeep/"))
        assert done(figures) == done(foreseen) and not changes.bases_with_wrong_counts()
        return figures

    return run


def test_nothing_expires_by_default(api, base, upkeep):
    api.remember(base, "Ada likes tea", created_at=ago(9_000))

    assert done(upkeep()) == {} and api.listed(base) == ["Ada likes tea"]


@pytest.mark.parametrize("keep", [False, True])
def test_an_expired_memory_is_deleted_unless_the_base_keeps_those(api, base, upkeep, keep):
    api.remember_all(
        base, [{"content": "Gone", "expires_at": ago(1)}, {"content": "Due", "expires_at": ago(-1)}]
    )

    assert done(upkeep(keep_expired=keep)) == ({} if keep else {"expired": 1})
    assert api.listed(base, "expired=true") == ["Gone"] * keep and api.listed(base) == ["Due"]


def test_max_age_deletes_in_batches_and_reports_the_space(api, base, upkeep):
    api.remember_all(base, [f"Quince number {number}" for number in range(520)], created_at=ago(31))
    api.remember(base, "Recent", created_at=ago(29))

    figures = upkeep(retention={"max_age": 30 * DAY, "archive_after": 30 * DAY})

    assert done(figures) == {"deleted": 520} and figures["bytes_saved"] > 520 * 256
    assert not is_stored("Quince") and api.found(base, "Quince", threshold=0) == ["Recent"]
    assert ok(api.get(f"bases/{base.id}/upkeep/"))["results"][0]["figures"] == figures


def test_a_strategys_policy_replaces_the_bases_and_a_classs_is_a_ceiling(api, base, upkeep):
    said = [
        {"role": "user", "content": text, "created_at": ago(10)}
        for text in ("I love sailing.", "I have asthma.")
    ]
    strategies = [
        {"type": kind, "retention": {"max_age": 20 * DAY}} for kind in ("user-preferences", "facts")
    ]
    ok(api.patch(f"bases/{base.id}/", {"strategies": [{"type": each["type"]} for each in strategies]}))
    finish(api, api.post(f"bases/{base.id}/capture/", {"messages": said}))
    api.remember(base, "Written directly", created_at=ago(10))
    assert len(api.listed(base)) == 3

    upkeep(
        retention={"max_age": 5 * DAY},
        strategies=strategies,
        retention_by_sensitivity={"restricted": {"max_age": 7 * DAY}, "internal": {"max_age": 90 * DAY}},
    )

    assert api.listed(base) == ["I love sailing."]


def test_max_versions_keeps_the_newest_and_a_confidential_version_goes_by_its_own_age(api, base, upkeep):
    one = f"bases/{base.id}/memories/{api.remember(base, 'First')['id']}/"
    for text in ("Second", CARD, "Fourth"):
        ok(api.patch(one, {"content": text}))

    def history():
        return [version["content"] for version in ok(api.get(f"{one}history/"))["results"]]

    upkeep(retention={"max_versions": 3})
    assert history() == ["Second", CARD, "Fourth"]
    with later(2):
        upkeep(retention_by_sensitivity={"confidential": {"max_age": DAY}})
    assert history() == ["Second", "Fourth"]


def test_an_archived_memory_leaves_search_and_stays_once_it_is_restored(api, base, upkeep):
    memory = api.remember(base, "Ada likes tea", created_at=ago(10))

    assert done(upkeep(retention={"archive_after": DAY})) == {"archived": 1}
    assert api.found(base, "tea") == [] and api.listed(base, "state=archived") == ["Ada likes tea"]
    assert ok(api.get(f"bases/{base.id}/"))["memory_count"] == 0
    ok(api.post(f"bases/{base.id}/memories/{memory['id']}/restore/"))
    assert done(upkeep()) == {} and api.found(base, "tea") == ["Ada likes tea"]


@pytest.mark.parametrize("ending", ["", CARD])
def test_a_compressed_memory_reads_as_before(api, base, upkeep, ending):
    text = f"{'The harbour crane is inspected on Mondays. ' * 100}{ending}"
    memory = api.remember(base, f"{text} Old.", metadata={"note": text}, created_at=ago(10))
    api.remember(base, "Short", created_at=ago(10))
    one = f"bases/{base.id}/memories/{memory['id']}/"
    ok(api.patch(one, {"content": text}))
    before = api.export(base.id), ok(api.get(f"{one}history/"))

    with later(2):
        figures = upkeep(retention={"compress_after": DAY})
        assert done(upkeep()) == {}

    assert done(figures) == {"compressed": 2, "versions_compressed": 1} and figures["bytes_saved"] > 3 * len(
        text
    )
    assert (api.export(base.id), ok(api.get(f"{one}history/"))) == before
    assert api.found(base, "crane inspection")[0] == text and not is_stored(CARD)


def test_session_data_goes_when_it_expires_and_by_max_age_once_the_session_is_at_rest(api, base, upkeep):
    sessions = f"bases/{base.id}/sessions/"
    for name in ("open", "ended"):
        said = [{"role": "user", "content": "Hello"}, {"role": "user", "content": "Brief", "ttl": 60}]
        ok(api.post(f"{sessions}{name}/messages/", {"messages": said}))
    ok(api.put(f"{sessions}open/storage/it/", {"value": 1, "ttl": 60}))
    ok(api.post(f"{sessions}ended/end/"))

    with later(2):
        figures = upkeep(retention={"max_age": DAY})

    assert done(figures) == {"sessions_deleted": 1, "messages_deleted": 1, "items_deleted": 1}
    assert [message["content"] for message in ok(api.get(f"{sessions}open/messages/"))["results"]] == [
        "Hello"
    ]


def test_old_queries_and_jobs_are_pruned_but_never_a_capture_that_failed(api, base):
    api.search(base, "tea")
    jobs = [ok(api.post(f"bases/{base.id}/capture/", {"messages": []}))["id"] for _ in range(3)]
    for job_id, state in zip(jobs, ("succeeded", "failed"), strict=False):
        Job.objects.filter(id=job_id).update(state=state, finished_at=timezone.now())

    for days, figures in [(29, {}), (31, {"jobs_deleted": 1}), (36, {"queries_deleted": 1})]:
        with later(days):
            assert done(run_server_upkeep(scheduled=True).figures) == figures

    assert (
        sorted(Job.objects.values_list("state", flat=True)) == ["failed", "queued"]
        and not LoggedQuery.objects.exists()
    )


def test_lifting_a_policy_stops_a_run_that_has_begun(api, base, monkeypatch):
    api.remember(base, "Old", created_at=ago(10))
    ok(api.patch(f"bases/{base.id}/", {"retention": {"max_age": DAY}}))

    @contextmanager
    def after_an_edit(base):
        ok(api.patch(f"bases/{base.id}/", {"retention": {}}))
        with writer.writing(base) as locked:
            yield locked

    monkeypatch.setattr(retention, "writing", after_an_edit)

    assert done(finish(api, api.post(f"bases/{base.id}/upkeep/"))) == {} and api.listed(base) == ["Old"]


@pytest.mark.parametrize(
    ("policy", "field"),
    [
        ({"retention": {"max_age": 0}}, "retention.max_age"),
        ({"retention": {"max_days": 3}}, "retention.max_days"),
        ({"retention_by_sensitivity": {"secret": {}}}, "retention_by_sensitivity.secret"),
        (
            {"strategies": [{"type": "facts", "retention": {"max_versions": 0}}]},
            "strategies.0.retention.max_versions",
        ),
    ],
)
def test_a_wrong_policy_is_refused_by_name(api, base, policy, field):
    for response in (api.patch(f"bases/{base.id}/", policy), api.post(f"bases/{base.id}/preview/", policy)):
        assert list(response.json()["fields"]) == [field]


def test_a_memory_counts_each_time_that_an_agent_is_given_it(api, base):
    found, filler = api.remember_all(base, ["Ada drinks green tea", "The crane is blue"], user_id="ada")
    # A weak match fills a prompt's spare room, unless it is a turn.
    missed = api.remember(base, "The harbour is closed", type="turn", user_id="ada")
    liked = api.remember(base, "Short answers, please", type="user-preference", user_id="ada")
    session = f"bases/{base.id}/sessions/s/"
    ok(
        api.post(
            f"{session}messages/", {"user_id": "ada", "messages": [{"role": "user", "content": "green tea"}]}
        )
    )

    api.search(base, "green tea", user_id="ada", limit=1)
    for _ in range(2):
        prompt = str(ok(api.post(f"{session}context/"))["messages"])
        assert filler["content"] in prompt and missed["content"] not in prompt

    now = {memory["id"]: memory for memory in api.export(base.id)}
    assert [now[memory["id"]]["recall_count"] for memory in (found, liked, filler, missed)] == [3, 2, 2, 0]
    assert now[found["id"]]["last_recalled_at"] and now[found["id"]]["updated_at"] == found["updated_at"]


def test_the_schedule_runs_once_for_each_slot_and_catches_up(api, base, settings):
    settings.UPKEEP_CRON = "30 4 * * mon"
    # The first of these is a Friday.
    for day, hour, runs in [(1, 12, 1), (2, 12, 1), (4, 4, 1), (4, 5, 2), (4, 6, 2), (20, 0, 3)]:
        with time_machine.travel(datetime(2027, 1, day, hour, tzinfo=UTC)):
            run_if_due()
        assert Report.objects.filter(base=None, finished_at__isnull=False).count() == runs

    with time_machine.travel(datetime(2027, 1, 20, 1, tzinfo=UTC)):
        assert ok(api.get(f"bases/{base.id}/upkeep/"))["next_run_at"] == "2027-01-25T04:30:00Z"


@pytest.mark.parametrize("line", ["daily", "61 * * * *", "* * * *", "0 0 30 2 *", "*/0 * * * *"])
def test_a_wrong_cron_line_stops_the_start(line, monkeypatch, settings):
    monkeypatch.setenv("MEMORYBASE_UPKEEP_CRON", line)

    with pytest.raises(ImproperlyConfigured, match="MEMORYBASE_UPKEEP_CRON"):
        settings.UPKEEP_CRON = environment.get_cron("MEMORYBASE_UPKEEP_CRON", "17 3 * * *")
        check_schedule()


def test_a_memory_that_was_just_written_again_is_not_old(api, base, upkeep):
    notes = [{"content": "Keyed", "key": "k"}, {"content": "Repeated"}]
    api.remember_all(base, [*notes, "Forgotten"], created_at=ago(10))
    ok(api.patch(f"bases/{base.id}/", {"retention": {"max_age": DAY}}))

    api.remember_all(base, notes, metadata={"round": 2})

    assert done(upkeep()) == {"deleted": 1} and api.listed(base) == ["Repeated", "Keyed"]


def test_only_a_restatement_restarts_a_memorys_age(api, base, upkeep):
    route = f"bases/{base.id}/memories/"
    ok(api.patch(f"bases/{base.id}/", {"retention": {"max_age": 30 * DAY}}))
    names = ("Tagged", "Tagged in bulk", "Rated", "Moved", "Reworded", "Repeated")
    ids = {name: api.remember(base, name, created_at=ago(40))["id"] for name in names}
    api.remember(base, "Put again", key="k", created_at=ago(40))
    api.remember(base, "Put with a note", key="n", created_at=ago(40))

    ok(api.patch(f"{route}{ids['Tagged']}/", {"tags": ["old"], "content": "Tagged"}))
    ok(api.patch(f"{route}{ids['Rated']}/", {"importance": 1, "metadata": {"seen": True}}))
    finish(api, api.post(f"{route}bulk/", {"action": "tag", "tags": ["old"], "ids": [ids["Tagged in bulk"]]}))
    finish(api, api.post(f"{route}bulk/", {"action": "move", "to": {"user_id": "bo"}, "ids": [ids["Moved"]]}))
    ok(api.patch(f"{route}{ids['Reworded']}/", {"content": "Reworded today"}))
    api.remember(base, "Repeated", tags=["again"])
    api.remember(base, "Put again", key="k")
    api.remember(base, "Put with a note", key="n", metadata={"put": 2})

    assert done(upkeep()) == {"deleted": 4}
    assert sorted(api.listed(base)) == ["Put again", "Put with a note", "Repeated", "Reworded today"]


def test_a_tag_does_not_keep_a_confidential_version_longer(api, base, upkeep):
    one = f"bases/{base.id}/memories/{api.remember(base, f'Pays with {CARD}')['id']}/"
    with later(29):
        ok(api.patch(one, {"tags": ["billing"]}))
        ok(api.patch(one, {"content": "Pays by card"}))

    with later(31):
        figures = upkeep(retention_by_sensitivity={"confidential": {"max_age": 30 * DAY}})

    assert figures["versions_deleted"] == 2 and CARD not in api.get(f"{one}history/").text
