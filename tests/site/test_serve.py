import signal
import socket
import stat
from concurrent.futures import ThreadPoolExecutor

import httpx

from memorybase.site.server import WebServer
from tests.support.databases import ON_POSTGRES
from tests.support.remote import Remote, rows, sql, until

EARLIER = "bucket - interval '1 hour'" if ON_POSTGRES else "datetime(bucket, '-1 hour')"
AN_HOUR_AGO = f"UPDATE metrics_retrieval SET bucket = {EARLIER}"


def test_a_first_start_is_quiet_private_and_ends_on_ctrl_c(make_server):
    server = make_server(blank=True)
    (server.folder / "metrics.py").write_text(
        "raise SystemExit('A file of the working folder was imported.')"
    )
    server.start()
    assert server.url.startswith("http://127.0.0.1:")
    assert httpx.get(f"{server.url}/healthz").status_code == 200
    assert httpx.get(server.setup_link).status_code == 200
    assert "DEBUG" not in httpx.get(f"{server.url}/nowhere").text
    assert len(server.output.splitlines()) == 3
    assert httpx.get(server.url, headers={"Host": "elsewhere.example"}).status_code == 400
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in server.data_dir.iterdir()}
    database = () if ON_POSTGRES else ("memorybase.sqlite3", "memorybase.sqlite3-wal")
    for name in ("secret_key", "encryption_key", *database):
        assert modes[name] == 0o600

    assert server.stop(signal.SIGINT) == 0
    assert "MEMORYBASE_ALLOWED_HOSTS" in server.output
    assert "Traceback" not in server.output


def test_a_restart_keeps_the_memories_and_folds_the_buckets_with_no_network(server):
    api = Remote(server)
    base = api.new_base()
    api.write(f"{base}memories/", content="Ada prefers email.")
    api.write(f"{base}search/", query="What does Ada prefer?")
    assert server.stop() == 0
    sql(server, AN_HOUR_AGO)
    sql(server, "UPDATE access_account SET password = 'set'")
    server.env["HF_HUB_OFFLINE"] = "1"

    server.start()

    assert server.setup_link is None
    assert until(lambda: sql(server, "SELECT total_retrievals FROM metrics_recallmetrics"), 25) == [(1,)]
    assert [memory["content"] for memory in api.read(f"{base}memories/")["results"]] == ["Ada prefers email."]
    # Beat has run by now, and by default keeps its schedule in the working folder.
    assert [path.name for path in server.folder.iterdir() if path.is_file() and path.suffix != ".log"] == []


def test_jobs_cut_off_by_a_stop_and_then_a_kill_are_finished_after_a_restart(server):
    api = Remote(server)
    base = api.new_base(embedding="fast")
    job = api.start_import(base, rows(1_600))
    until(lambda: api.read(job)["progress"]["done"])
    assert server.stop() == 0
    ((state, attempts, done),) = sql(server, "SELECT state, attempts, done FROM jobs_job")
    assert (state, attempts) == ("queued", 0)

    server.start()
    until(lambda: api.read(job)["progress"]["done"] > done)
    server.stop(signal.SIGKILL)
    assert sql(server, "SELECT state FROM jobs_job") == [("running",)]

    server.start()
    assert until(lambda: api.read(job)["result"])["imported"] == 1_600
    assert api.read(base)["memory_count"] == 1_600


def test_a_stop_does_not_wait_for_an_llm_that_never_answers(make_server):
    with socket.create_server(("127.0.0.1", 0)) as llm, ThreadPoolExecutor() as pool:
        llm.settimeout(90)
        settings = {
            "MEMORYBASE_LLM_PROVIDER": "openai",
            "MEMORYBASE_LLM_MODEL": "silent",
            "MEMORYBASE_LLM_API_KEY": "none",
            "MEMORYBASE_LLM_BASE_URL": f"http://127.0.0.1:{llm.getsockname()[1]}/v1",
        }
        server = make_server(env=settings).start()
        api = Remote(server)
        messages = [{"role": "user", "content": "I live in Lisbon."}]
        pool.submit(api.write, f"{api.new_base()}capture/?wait=60", messages=messages)
        with llm.accept()[0]:
            assert server.stop() == 0

    assert "Traceback" not in server.output
    assert sql(server, "SELECT state, attempts FROM jobs_job") == [("queued", 0)]


def test_the_demo_is_added_once_and_charts_searches_that_ran(make_server):
    server = make_server("--demo").start()
    ((name, owner),) = sql(
        server, "SELECT name, username FROM bases_memorybase JOIN access_account a ON a.id = account_id"
    )
    assert (name.split(":")[0], owner) == ("Sample", "demo-owner")
    assert server.setup_link
    ((searches, found, backdated),) = sql(
        server,
        "SELECT count(*), count(*) FILTER (WHERE successful), count(*) FILTER (WHERE at < created_at) "
        "FROM metrics_retrieval, bases_memorybase",
    )
    assert searches > found > searches / 2
    assert backdated == 0

    server.stop()
    sql(server, "UPDATE bases_memorybase SET name = 'Mine now', status = 'inactive'")
    before = sql(server, "SELECT count(*) FROM metrics_retrieval")
    server.start()
    assert sql(server, "SELECT name FROM bases_memorybase") == [("Mine now",)]
    assert sql(server, "SELECT count(*) FROM metrics_retrieval") == before


def test_the_address_listened_on_is_an_allowed_host_and_sends_without_delay(settings):
    settings.ALLOWED_HOSTS = []
    web = WebServer("127.0.0.1", 0)
    listener = web._listener
    with listener, socket.create_connection(listener.getsockname()), listener.accept()[0] as accepted:
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
    assert settings.ALLOWED_HOSTS == ["127.0.0.1"]
