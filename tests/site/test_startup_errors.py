"""Each thing that can stop a start gives one line with the remedy."""

import signal
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.remote import table_names, the_one_line


def refusal(server, *flags):
    return the_one_line(server.run("serve", "--port", "0", *flags, check=False, seconds=60))


@pytest.fixture
def closed_port():
    """Ours, so that nothing else listens on it."""
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        yield taken.getsockname()[1]


@pytest.fixture
def hub():
    """A model hub that answers with `hub.status`, and never sends a file's last byte."""
    ended = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            hub.requests += 1
            self.send_response(hub.status)
            for header in {"Content-Length": "1000", "ETag": '"abc"', "X-Repo-Commit": "0" * 40}.items():
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            if hub.status == 200:
                ended.wait()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.status, hub.requests, hub.url = 200, 0, f"http://127.0.0.1:{hub.server_port}"
        threading.Thread(target=hub.serve_forever, args=[0.02]).start()
        yield hub
        ended.set()
        hub.shutdown()


def without_models(tmp_path, hub_url):
    return {"MEMORYBASE_MODEL_DIR": str(tmp_path), "HF_ENDPOINT": hub_url, "HF_HUB_OFFLINE": "0"}


def test_a_busy_port_is_reported_before_anything_slow(make_server):
    server = make_server(blank=True)
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        line = refusal(server, "--port", str(port))
    assert f"Port {port} is in use" in line and "--port" in line
    assert not table_names(server)


def test_a_data_folder_that_cannot_be_written(make_server, tmp_path):
    (tmp_path / "file").touch()
    assert "MEMORYBASE_DATA_DIR" in refusal(make_server(data_dir=tmp_path / "file" / "data"))


@pytest.mark.only_on("sqlite")
def test_a_database_that_is_not_one_is_left_as_it_is(make_server, tmp_path):
    (tmp_path / "memorybase.sqlite3").write_text("notes " * 100)
    assert "file is not a database" in refusal(make_server(data_dir=tmp_path))
    assert (tmp_path / "memorybase.sqlite3").read_text() == "notes " * 100


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MEMORYBASE_RATE_LIMIT", "fast"),
        ("MEMORYBASE_WEB_THREADS", "0"),
        ("MEMORYBASE_LLM_PROVIDER", "nonesuch"),
        ("DATABASE_URL", "mysql://localhost/memories"),
        ("DATABASE_URL", "sqlite:////dev/null/memories"),
        ("REDIS_URL", "localhost"),
        ("REDIS_URL", "redis://localhost:port"),
    ],
)
def test_a_wrong_setting_is_named(make_server, name, value):
    assert name in refusal(make_server(env={name: value}))


def test_a_wrong_setting_in_the_env_file_stops_a_worker_too(make_server):
    server = make_server()
    (server.folder / ".env").write_text("MEMORYBASE_RATE_LIMIT=fast\n")
    worker = server.spawn("celery", "-A", "memorybase.site", "worker")
    assert worker.popen.wait(60) == 1
    (line,) = worker.output.splitlines()
    assert "MEMORYBASE_RATE_LIMIT" in line


def test_a_redis_that_is_down_is_reported_without_its_password(make_server, closed_port):
    line = refusal(make_server(env={"REDIS_URL": f"redis://:hunter2@127.0.0.1:{closed_port}"}))
    assert "REDIS_URL" in line and "hunter2" not in line


def test_a_hub_that_cannot_be_reached(make_server, tmp_path, closed_port):
    line = refusal(make_server(env=without_models(tmp_path, f"http://127.0.0.1:{closed_port}")))
    assert "Could not download the model" in line and "HF_ENDPOINT" in line


def test_a_hub_that_fails_is_not_asked_again_and_again(make_server, tmp_path, hub):
    hub.status = 503
    assert "(HTTP 503)" in refusal(make_server(env=without_models(tmp_path, hub.url)))
    assert hub.requests <= 2


def test_a_model_folder_that_cannot_be_written(make_server):
    assert "MEMORYBASE_MODEL_DIR" in refusal(make_server(env={"MEMORYBASE_MODEL_DIR": "/dev/null/models"}))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_download_shows_progress_and_can_be_stopped(make_server, tmp_path, hub, how):
    process = make_server(env=without_models(tmp_path, hub.url)).spawn("memorybase", "serve", "--port", "0")
    process.wait_for(r"tokenizer\.json: +0%")
    assert process.stop(how) == 0
    assert "Traceback" not in process.output
    assert not list(tmp_path.glob("*/tokenizer.json"))
