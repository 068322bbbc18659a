"""The commands of docker-compose.yml, run as processes against a real Redis."""

import shutil
import socket
from pathlib import Path

import pytest
import yaml

from tests.site.outside import Remote, rows, sql, until

SERVICES = yaml.safe_load((Path(__file__).parents[2] / "docker-compose.yml").read_text())["services"]


@pytest.fixture
def arrangement(make_server):
    """A server that is not started yet, and its Redis, which is."""
    if not (program := shutil.which("redis-server")):
        pytest.skip("redis-server is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    _, _, *flags = SERVICES["web"]["command"]
    # The last value of a flag wins.
    server = make_server(*flags, "--host", "127.0.0.1", "--port", "0")
    server.env["REDIS_URL"] = f"redis://127.0.0.1:{port}/0"
    redis = server.spawn(
        program, *SERVICES["redis"]["command"][1:], "--bind", "127.0.0.1", "--port", str(port)
    )
    redis.wait_for("Ready to accept connections")
    return server


def test_the_worker_and_beat_run_on_their_own_and_stop_cleanly(arrangement):
    server = arrangement
    # Before the server, so on a database with no tables.
    worker = server.spawn(*SERVICES["worker"]["command"])
    until(lambda: "celery@" in worker.output)
    until(lambda: server.spawn(*SERVICES["worker"]["healthcheck"]["test"][1:]).popen.wait(60) == 0)
    server.start()
    assert "celery -A memorybase.site worker" in server.output
    api = Remote(server)
    base = api.new_base(embedding="fast")

    messages = [{"role": "user", "content": "I live in Lisbon."}]
    assert api.write(f"{base}capture/?wait=60", messages=messages)["state"] == "succeeded"
    assert "Lisbon" in api.write(f"{base}search/", query="Where does the user live?")["results"][0]["content"]

    sql(server, "UPDATE metrics_retrieval SET bucket = datetime(bucket, '-1 hour')")
    beat = server.spawn(*SERVICES["beat"]["command"])
    assert until(lambda: sql(server, "SELECT total_retrievals FROM metrics_recallmetrics")) == [(1,)]

    job = api.start_import(base, rows(2_000))
    until(lambda: api.read(job)["progress"]["done"])
    assert worker.stop() == 0
    assert api.read(job)["state"] == "queued"

    second = server.spawn(*SERVICES["worker"]["command"])
    assert until(lambda: api.read(job)["result"])["imported"] == 2_000
    assert [process.stop() for process in (beat, second, server)] == [0, 0, 0]
    for process in (worker, second, beat, server):
        assert "Traceback" not in process.output and "ERROR" not in process.output
