"""Profiles that the operator adds: a model folder, or an embedder of mem0's."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from django.core.management import call_command

from memorybase.core.errors import Problem
from memorybase.engine import embedding_profiles
from memorybase.search.embeddings import profiles
from memorybase.search.models import OperatorProfile
from tests.support.agent import ok

FACTS = ["Ada drives a red Volvo", "Ada is allergic to peanuts", "The warranty lasts for two years"]


class Embeddings(BaseHTTPRequestHandler):
    """An OpenAI-compatible embedding service."""

    def do_POST(self):
        [text] = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        known = self.headers["Authorization"] == "Bearer right-key" and self.server.embed
        body = {"data": [{"index": 0, "embedding": (3 * self.server.embed(text)).tolist()}]} if known else {}
        self.send_response(200 if known else 401)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *args):
        pass


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setenv("EMBEDDING_KEY", "right-key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Embeddings) as server:
        server.embed = profiles.FAST.encoder.query
        config = json.dumps({"model": "small", "openai_base_url": f"http://127.0.0.1:{server.server_port}"})
        server.flags = ["--embedder", "openai", "--config", config, "--api-key-env", "EMBEDDING_KEY"]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_folder_is_copied_and_is_uncalibrated_until_the_command_has_run(api, make_base, tmp_path):
    folder = shutil.copytree(profiles.E5.fetch(), tmp_path / "model")
    prefixes = ["--query-prefix", "query: ", "--passage-prefix", "passage: "]
    call_command("addprofile", "e5", "--folder", str(folder), *prefixes)
    shutil.rmtree(folder)
    base = make_base(embedding="e5")
    api.remember_all(base, FACTS)

    assert api.found(base, "What car does she have?")[0] == FACTS[0]
    assert ok(api.get("profiles/"))["results"][-1]["calibrated"] is False
    assert (
        ok(api.get("recall/"))["calibrated"] is ok(api.get(f"bases/{base.id}/recall/"))["calibrated"] is False
    )

    call_command("calibrate", "e5")

    assert ok(api.get("recall/"))["calibrated"] is True
    assert api.search(base, "What is Ada allergic to?")[0]["score"] > 0.5
    assert api.search(base, "How do volcanoes form?", threshold=0)[0]["score"] < 0.5


def test_a_base_moves_to_one_of_mem0s_embedders(api, base, service, worker):
    api.remember_all(base, FACTS)
    call_command("addprofile", "remote", *service.flags)

    moved = ok(api.patch(f"bases/{base.id}/?wait=60", {"embedding": "remote"}))

    assert moved["active_embedding"] == "remote"
    assert api.found(base, "What car does she have?")[0] == FACTS[0]
    assert "right-key" not in str(list(OperatorProfile.objects.values()))


@pytest.mark.parametrize(
    ("embed", "code"),
    [
        (None, "model_unavailable"),
        (lambda text: profiles.FAST.encoder.query(text)[::-1], "model_changed"),
        (lambda text: profiles.FAST.encoder.query(text)[:100], "model_changed"),
    ],
)
def test_a_failed_or_swapped_model_is_an_error_and_stores_nothing(
    api, make_base, service, monkeypatch, embed, code
):
    monkeypatch.setattr(embedding_profiles, "_CHECK_EVERY_SECONDS", 0)
    call_command("addprofile", "remote", *service.flags)
    base = make_base(embedding="remote")
    api.remember(base, FACTS[0])

    service.embed = embed

    for route, body in {"memories": {"content": FACTS[1]}, "search": {"query": "car"}}.items():
        response = api.post(f"bases/{base.id}/{route}/", body)
        assert (response.status_code, response.json()["code"]) == (503, code)
    assert api.listed(base) == FACTS[:1]


def test_a_profile_that_cannot_work_is_not_added(owner, service, tmp_path, monkeypatch):
    (tmp_path / "tokenizer.json").write_text("{}")
    (tmp_path / "model.onnx").write_text("not a graph")
    monkeypatch.setenv("EMBEDDING_KEY", "wrong-key")
    for arguments, cause in [
        (["english", *service.flags], "already"),
        (["Two Words", *service.flags], "lower-case"),
        (["own", *service.flags], "401"),
        (["own", *service.flags[:-1], "UNSET_VARIABLE"], "Set UNSET_VARIABLE"),
        (["own", "--embedder", "nobody"], "no embedder named nobody"),
        (["own", "--embedder", "openai", "--config", '{"api_key": "secret"}'], "--api-key-env"),
        (["own", "--embedder", "azure_openai", "--config", '{"azure_kwargs": {"api_key": "s"}}'], "-key-env"),
        (["own", "--embedder", "ollama", "--config", '{"base_url": "x"}'], "takes no option base_url"),
        (["own", "--folder", str(tmp_path / "missing")], "not a model folder"),
        (["own", "--folder", str(tmp_path)], "failed"),
    ]:
        with pytest.raises(Problem, match=cause):
            call_command("addprofile", *arguments)
    assert not OperatorProfile.objects.exists()


def test_the_key_for_openai_goes_to_another_server_only_for_a_profile_that_relies_on_it(
    db, service, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "right-key")
    with pytest.raises(Problem, match="401"):
        call_command("addprofile", "own", *service.flags[:-2])

    stored = OperatorProfile(name="own", embedder="openai", config=json.loads(service.flags[3]))
    assert embedding_profiles.OperatorEncoder(stored).witness().any()


def test_a_profile_can_be_removed_once_no_base_uses_it(api, make_base, service):
    call_command("addprofile", "remote", *service.flags)
    base = make_base(embedding="remote")

    with pytest.raises(Problem, match="use the profile"):
        call_command("removeprofile", "remote")
    api.delete(f"bases/{base.id}/")
    call_command("removeprofile", "remote")

    assert api.post("bases/", {"name": "New", "embedding": "remote"}).status_code == 400
