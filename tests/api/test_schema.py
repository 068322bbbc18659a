"""Schemathesis against a real server: no 5xx, and no answer that breaks the OpenAPI schema.

For a longer run: FUZZ_FLAGS="--phases coverage,fuzzing -n 200 --seed 2" pytest tests/api/test_schema.py
"""

import os
import shlex
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import httpx
from django.test import Client
from pydantic import create_model

from memorybase.api import openapi
from tests.support.databases import ON_POSTGRES

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]


def fuzz(server, folder):
    """In a process of its own, since Hypothesis draws on the constants of whatever modules are loaded."""
    options = {
        "checks": ",".join(CHECKS),
        "phases": "fuzzing",
        "max-examples": "7",
        # The two databases share the work of trying many.
        "seed": "2" if ON_POSTGRES else "1",
        "generation-database": "none",
        "generation-with-security-parameters": "false",
        "suppress-health-check": "all",
        "max-redirects": "0",
        "request-timeout": "120",
    }
    command = [Path(sys.executable).parent / "schemathesis", "run", f"{server.url}/api/v1/schema/"]
    command += ["--no-shrink", "--no-color", *(f"--{name}={value}" for name, value in options.items())]
    command += shlex.split(os.environ.get("FUZZ_FLAGS", ""))
    env = os.environ | {
        "FUZZ_URL": server.url,
        "FUZZ_KEY": server.create_key(),
        "SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("schema_hooks.py")),
        "PYTHONHASHSEED": "0",
        "no_proxy": "*",
    }
    return subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)


def test_no_generated_request_gets_a_server_error_or_an_answer_off_the_schema(make_server, tmp_path):
    server = make_server(env={"MEMORYBASE_RATE_LIMIT": "off"}).start()

    done = fuzz(server, tmp_path)

    assert done.returncode == 0, done.stdout + done.stderr + server.output
    assert "Traceback" not in server.output
    statuses, with_real_ids = defaultdict(set), set()
    for line in (tmp_path / "answers.tsv").read_text().splitlines():
        operation, status, is_known = line.split("\t")
        statuses[operation].add(int(status))
        with_real_ids |= {operation} if is_known == "True" else set()
    paths = httpx.get(f"{server.url}/api/v1/schema/", headers={"Accept": "application/json"}).json()["paths"]
    assert set(statuses) == {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    assert [operation for operation in with_real_ids if statuses[operation] <= {401, 403, 404}] == []
    never_served = [operation for operation, seen in statuses.items() if min(seen) >= 300]
    assert len(never_served) <= len(statuses) / 5, never_served


def test_the_schema_says_what_each_route_accepts():
    paths = (
        Client().get("/api/v1/schema/?format=json", headers={"Accept": "application/json"}).json()["paths"]
    )

    def parameter(path, name, method="get"):
        return next(each for each in paths[f"/api/v1/{path}"][method]["parameters"] if each["name"] == name)

    for path, state in {"jobs/": "queued", "{B}memories/": "archived", "{B}sessions/": "idle"}.items():
        assert state in parameter(path.format(B="bases/{base_id}/"), "state")["schema"]["enum"]
    tool = parameter("bases/{base_id}/sessions/{session_id}/suggestion/", "tool")
    assert tool["required"] and tool["schema"]["minLength"] == 1
    assert parameter("bases/", "Idempotency-Key", "post")["schema"]["maxLength"] == 255


def test_types_that_share_a_name_keep_their_own_schemas(monkeypatch):
    monkeypatch.setattr(openapi, "_components", {})

    def named(reference):
        return openapi._components[reference["$ref"].rpartition("/")[2]]["properties"]

    outers = [create_model("Outer", inner=create_model("Inner", value=kind)) for kind in (int, str, int)]
    references = [openapi.json_schema(outer) for outer in outers]

    assert [named(named(each)["inner"])["value"]["type"] for each in references] == [
        "integer",
        "string",
        "integer",
    ]
    assert len(openapi._components) == 4
