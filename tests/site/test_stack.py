"""docker-compose.yml: what Docker Compose makes of it, and its very commands, run as processes."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from copy import copy
from datetime import timedelta
from functools import partial
from pathlib import Path

import pytest
from django.utils import timezone

from metrics.recall import bucket_of
from tests.support.databases import ON_POSTGRES
from tests.support.remote import Remote, rows, sql, until
from tools.server import Server
from tools.services import UNSAFE, Postgres, free_port

ROOT = Path(__file__).parents[2]
OURS = ("web", "worker", "beat")
STAY_ON_SQLITE = "DATABASE_URL=sqlite:////data/memorybase.sqlite3"
LIMIT = 30
UTC = "+00" if ON_POSTGRES else ""


def compose(folder, dotenv=""):
    """The services, as `docker compose config` resolves them beside that .env file."""
    shutil.copy(ROOT / "docker-compose.yml", folder)
    (folder / ".env").write_text(dotenv)
    program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(program[0]) or subprocess.run([*program, "version"], capture_output=True).returncode:
        pytest.skip("It needs Docker Compose. conda-forge has it as docker-compose.")
    env = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    command = [*program, "config", "--format", "json"]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.replace("$$", "$"))["services"]


def test_compose_accepts_the_file_and_starts_each_service_after_what_it_needs(tmp_path):
    services = compose(tmp_path)

    def needs(name):
        return {other: how["condition"] for other, how in services[name].get("depends_on", {}).items()}

    once, healthy = "service_completed_successfully", "service_healthy"
    assert (needs("postgres"), needs("migrate")) == ({"secrets": once}, {"postgres": healthy})
    assert [needs(name) for name in OURS] == [{"migrate": once, "redis": healthy}] * 3
    for name, service in services.items():
        assert ("healthcheck" in service) != (service["restart"] == "no"), name
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
    # A volume on a folder that the image lacks would belong to root.
    image = (ROOT / "Dockerfile").read_text()
    owned = re.search(r"install -d -o memorybase .* 700 (.*)", image)[1].split()
    assert {volume["target"] for volume in services["web"]["volumes"]} == set(owned)
    assert "\nUSER memorybase\n" in image and "[azure,bedrock,postgres]" in image
    for name in OURS:
        host = services[name]["environment"]["MEMORYBASE_LOCALHOST"]
        assert re.search(f"{host}[:=]host-gateway", str(services[name]["extra_hosts"]))


class Deployment:
    """Stands in for Docker: volumes are folders, and the services' names and ports are ports on loopback."""

    def __init__(self, folder, dotenv, parts):
        self.services, self.parts = compose(folder, dotenv), parts
        (folder / "secrets").mkdir()
        self.redis_port = free_port()
        self.places = {
            r"(?:^|(?<=[ /]))/data": str(folder / "data"),
            "^/secrets": str(folder / "secrets"),
            "redis:6379": f"127.0.0.1:{self.redis_port}",
            "^6379$": str(self.redis_port),
            "^0.0.0.0$": "127.0.0.1",
            "^8000$": "0",
        }

    def local(self, text):
        for pattern, place in self.places.items():
            text = re.sub(pattern, place, text)
        return text

    def container(self, name):
        settings = self.services[name].get("environment", {})
        # The models that the other tests use stand in for that volume.
        env = {key: self.local(value) for key, value in settings.items() if value != "/models"}
        env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        container = Server(env=env, data_dir=Path(self.local("/data")))
        return self.parts.enter_context(closing(container))

    def start(self, name, *flags):
        container = self.container(name)
        command = map(self.local, self.services[name]["command"])
        container.process = container.spawn(shutil.which("env"), *command, *flags)
        return container

    def finish(self, name):
        process = self.start(name).process
        assert process.popen.wait(600) == 0, process.output

    def start_postgres(self):
        service = self.services["postgres"]
        password = Path(self.local(service["environment"]["POSTGRES_PASSWORD_FILE"])).read_text()
        options = [word for word in service["command"][1:] if word != "-c"]
        postgres = self.parts.enter_context(Postgres([*options, *UNSAFE], password=password))
        self.places |= {"postgres:5432": f"127.0.0.1:{postgres.port}", "^5432$": str(postgres.port)}
        return postgres.database(service["environment"]["POSTGRES_DB"])

    def is_healthy(self, name):
        kind, *words = self.services[name]["healthcheck"]["test"]
        command = ["sh", "-c"] * (kind == "CMD-SHELL") + [*map(self.local, words)]
        return self.container(name).spawn(shutil.which("env"), *command).popen.wait(120) == 0


def serving(web):
    web.url = web.process.wait_for(r"is running at (\S+) ")[1]
    return web


@pytest.fixture
def stack(tmp_path):
    """Without PostgreSQL, it is what someone who stays on SQLite runs."""
    dotenv = f"MEMORYBASE_RATE_LIMIT={LIMIT}/day\n{'' if ON_POSTGRES else STAY_ON_SQLITE}"
    with ExitStack() as parts:
        stack = Deployment(tmp_path, dotenv, parts)
        stack.finish("secrets")
        stack.start("redis", "--bind", "127.0.0.1", "--port", str(stack.redis_port))
        # The test's own way into the database.
        stack.inside = stack.container("migrate")
        if ON_POSTGRES:
            stack.inside.env["DATABASE_URL"] = stack.start_postgres()
        yield stack


def found(api, base, user):
    hits = api.write(f"{base}search/", query="Where does the user live?", user_id=user)["results"]
    return [hit["content"] for hit in hits]


def check_writes_and_erasure(one, other, base):
    # The second process now has the user's index in its memory.
    assert found(other, base, "ada") == []
    one.write(f"{base}memories/", content="The user lives in Osaka.", user_id="ada")
    assert found(other, base, "ada") == ["The user lives in Osaka."]

    messages = [{"role": "user", "content": "I live in Lisbon."}]
    assert other.write(f"{base}capture/?wait=60", messages=messages, user_id="bo")["state"] == "succeeded"
    assert "Lisbon" in found(one, base, "bo")[0]

    assert one.write(f"{base}erase/?wait=60", user_id="ada")["state"] == "succeeded"
    assert found(other, base, "ada") == []


def check_rate_limit(one, other):
    key = {"Authorization": f"Bearer {one.write('keys/', permission='read')['key']}"}
    statuses = [api.get("bases/", headers=key).status_code for api in (one, other) * (LIMIT // 2 + 1)]
    assert statuses == [200] * LIMIT + [429] * 2


def check_buckets(stack, apis, base):
    """Of the four searches, two found something."""
    before = timezone.now() - timedelta(minutes=20)
    sql(stack.inside, f"UPDATE metrics_retrieval SET bucket = '{bucket_of(before):%Y-%m-%d %H:%M:%S}{UTC}'")
    beat = stack.start("beat")
    folded = "SELECT total_retrievals, successful_retrievals FROM metrics_recallmetrics"
    assert until(lambda: sql(stack.inside, folded)) == [(4, 2)]
    for api in apis:
        buckets = api.read(f"{base}recall/")["buckets"]
        assert [bucket["recall_rate"] for bucket in buckets if bucket["total_retrievals"]] == [50]
    return beat


def check_handing_over(stack, worker, api, base):
    job = api.start_import(base, rows(1_100))
    progress = "SELECT state FROM jobs_job WHERE kind = 'import' AND done > 0"
    until(lambda: sql(stack.inside, progress))
    assert (worker.stop(), sql(stack.inside, progress)) == (0, [("queued",)])
    second = stack.start("worker")
    assert api.read(f"{job}?wait=60")["result"]["imported"] == 1_100
    return second


@pytest.mark.skipif(not shutil.which("redis-server"), reason="It needs redis-server on the PATH")
def test_two_web_processes_a_worker_and_beat_act_as_one(stack):
    stack.finish("migrate")
    worker, *webs = (stack.start(name) for name in ("worker", "web", "web"))
    one = Remote(serving(webs[0]))
    other = copy(one)
    other.base_url = f"{serving(webs[1]).url}/api/v1/"
    stack.places["127.0.0.1:8000"] = webs[0].url.removeprefix("http://")
    base = one.new_base(embedding="fast")

    check_writes_and_erasure(one, other, base)
    check_rate_limit(one, other)
    assert not stack.is_healthy("beat")
    beat = check_buckets(stack, (one, other), base)
    for name in ("web", "worker", "beat", "redis", *["postgres"] * ON_POSTGRES):
        until(partial(stack.is_healthy, name))
    second = check_handing_over(stack, worker, one, base)

    one.close()
    assert [part.stop() for part in (beat, second, *webs)] == [0] * 4
    for part in (worker, second, beat, *webs):
        assert "Traceback" not in part.output and "ERROR" not in part.output
