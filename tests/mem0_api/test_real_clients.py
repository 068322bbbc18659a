"""mem0's own clients, unchanged, against one real server. `.ci/mem0-clients` installs them."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from tests.support.mem0_clients import CLIENTS, installed

SCRIPTS = Path(__file__).parent / "scripts"
MANUAL = Path(__file__).parents[2] / "docs" / "mem0.md"
OSLO = "I'm vegetarian and I live in Oslo"
CLI = {"PYTHONPATH": str(CLIENTS / "python-cli"), "BIN": str(CLIENTS / "python-cli" / "bin")}


@dataclass
class User:
    """Someone with a home of their own, and keys to a base of their own."""

    home: Path
    env: dict

    def run(self, *command, check=True, **env):
        path = os.pathsep.join(filter(None, [env.pop("BIN", None), os.environ["PATH"]]))
        done = subprocess.run(
            command,
            env={**self.env, "PATH": path, **env},
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert bool(done.returncode) != check, done.stdout + done.stderr
        return done.stdout if check else done.stdout + done.stderr

    def node(self, source):
        (self.home / "node_modules").symlink_to(CLIENTS / "node" / "node_modules")
        (self.home / "program.mjs").write_text(source)
        return self.run("node", "program.mjs")


@pytest.fixture(scope="module")
def rest(make_module_server):
    server = make_module_server().start()
    headers = {"Authorization": f"Bearer {server.create_key()}"}
    with httpx.Client(base_url=server.url, headers=headers, timeout=120) as client:
        yield client


@pytest.fixture
def user(rest, tmp_path):
    def make(what, **fields):
        return rest.post(f"/api/v1/{what}/", json=fields).raise_for_status().json()

    base, url = make("bases", name="Support")["id"], str(rest.base_url).rstrip("/")
    keys = {
        "MEMORYBASE_KEY": make("keys", base=base, permission="write")["key"],
        "MANAGE_KEY": make("keys", base=base, permission="manage")["key"],
        "UNBOUND_KEY": make("keys", permission="write")["key"],
    }
    # The first capture loads the models, which a busy machine may not do within an add's wait.
    warm_up = {"messages": [{"role": "user", "content": OSLO}], "dry_run": True}
    rest.post(f"/api/v1/bases/{base}/capture/?wait=60", json=warm_up).raise_for_status()
    hosts = {"MEMORYBASE_URL": url, "MEM0_BASE_URL": url}
    return User(
        tmp_path, {**keys, **hosts, "HOME": str(tmp_path), "MEM0_TELEMETRY": "false", "COLUMNS": "300"}
    )


def snippet(language):
    return re.search(rf"```{language}\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]


def test_the_python_client_works_sync_and_async(user):
    assert user.run(sys.executable, SCRIPTS / "python_2.py") == "done\n"


@installed
def test_the_older_python_client_works(user):
    assert user.run(sys.executable, SCRIPTS / "python_1.py", PYTHONPATH=str(CLIENTS / "python-1")) == "done\n"


@installed
def test_the_npm_client_works(user):
    assert user.node((SCRIPTS / "node.mjs").read_text()) == "done\n"


@installed
def test_the_command_line_works(user):
    def mem0(*arguments, key="MANAGE_KEY", check=True):
        return user.run("mem0", *arguments, check=check, MEM0_API_KEY=user.env[key], **CLI)

    def data(*arguments):
        return json.loads(mem0("--json", *arguments))["data"]

    assert OSLO in user.run("sh", "-ec", snippet("sh"), **CLI).split("Found 1")[1]
    [added] = data("add", "Tea", "--user-id", "bob", "--run-id", "r", "--no-infer")
    mem0("update", added["id"], "Coffee")
    assert "Coffee" in mem0("get", added["id"])
    assert [each["memory"] for each in data("list", "--after", "2020-01-01")] == ["Coffee", OSLO]
    assert [each["name"] for each in data("entity", "list", "users")] == ["ada", "bob"]
    assert OSLO in mem0("event", "status", data("event", "list")[-1]["id"])
    assert "bound to one" in mem0("list", key="UNBOUND_KEY", check=False)

    mem0("entity", "delete", "--run-id", "r", "--force")
    assert [each["memory"] for each in data("list")] == [OSLO]
    mem0("delete", "--all", "--project", "--force")
    assert data("list") == []


def test_the_manuals_python_runs(user):
    assert user.run(sys.executable, "-c", snippet("python")) == f"{OSLO}\n"


@installed
def test_the_manuals_javascript_runs(user):
    assert user.node(snippet("js")) == f"{OSLO}\n"
