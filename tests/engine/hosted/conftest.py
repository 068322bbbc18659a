import pytest

from tests.support.hosted import drain, run_job


@pytest.fixture
def base(mem0, make_base):
    return make_base(engine="hosted", embedding="fast", strategies=[{"type": "facts"}])


@pytest.fixture
def reconcile(api):
    def run(base, **body):
        job = run_job(api, f"bases/{base.id}/reconcile/", body)
        assert job["state"] == "succeeded", job["error"]
        drain()
        return {name: count for name, count in job["result"].items() if count and name != "checked"}

    return run
