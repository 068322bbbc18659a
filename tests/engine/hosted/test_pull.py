import pytest

from memorybase.jobs import worker
from tests.support.agent import ok
from tests.support.hosted import come_back, drain, go_down, run_job
from tests.support.visitor import Visitor, url

OLD = [f"Old note {number}" for number in range(5)]


@pytest.fixture
def project(api, mem0, make_base):
    mem0.page_size = 2
    api.remember(make_base(engine="hosted", embedding="fast"), "Of another base")
    drain()
    for text in OLD:
        mem0.store(text, 1_600_000_000, {"ticket": 7}, user_id="ada", run_id="run-1", categories=["travel"])
    mem0.store("An agent's", agent_id="sales", categories=None)


def pull(api, base):
    return run_job(api, f"bases/{base.id}/pull/")


def test_a_pull_takes_every_page_but_no_row_of_another_base(api, base, mem0, project):
    job = pull(api, base)
    drain()

    assert (job["result"]["imported"], job["progress"]) == (6, {"done": 6, "total": 6})
    assert mem0.texts(base) == api.listed(base, "order=oldest") == [*OLD, "An agent's"]
    first = api.search(base, "Old note 0", user_id="ada")[0]
    assert (first["session_id"], first["tags"], first["created_at"]) == (
        "run-1",
        ["travel"],
        "2020-09-13T12:26:40Z",
    )
    assert first["metadata"]["ticket"] == 7
    assert len(mem0.rows) == 13


def test_a_second_pull_adds_what_is_new_and_nothing_that_was_deleted(api, base, mem0, project):
    pull(api, base)
    api.delete(f"bases/{base.id}/memories/{api.search(base, 'Old note 3', user_id='ada')[0]['id']}/")
    drain()
    mem0.store("Newer", user_id="bob")

    result = pull(api, base)["result"]

    assert (result["imported"], result["duplicates"], "Old note 3" in api.listed(base)) == (1, 5, False)


def test_a_pull_that_was_undone_can_be_made_again(api, base, project):
    run_job(api, f"jobs/{pull(api, base)['id']}/undo/")
    assert api.listed(base) == []

    assert pull(api, base)["result"]["imported"] == 6


def test_a_pull_in_an_outage_fails_and_can_be_retried(api, make_base, mem0, project):
    base = make_base(embedding="fast")
    go_down(mem0)
    job = pull(api, base)
    assert (job["error"]["code"], api.listed(base)) == ("mem0_unreachable", [])

    come_back(mem0)

    assert run_job(api, f"jobs/{job['id']}/retry/")["result"]["imported"] == 6


def test_an_empty_project_says_so(api, base):
    assert "nothing to pull" in pull(api, base)["error"]["detail"]


def test_only_an_administrator_pulls(base, project, owner, outsider, make_base, make_agent, api):
    theirs = make_base(account=outsider)
    assert make_agent(account=outsider).post(f"bases/{theirs.id}/pull/").status_code == 403
    assert Visitor(outsider).post(url("pull", theirs.id)).status_code == 403

    Visitor(owner).post(url("pull", base.id))
    worker.run_job(base.jobs.get(kind="import").id)

    assert ok(api.get(f"bases/{base.id}/"))["memory_count"] == 6
