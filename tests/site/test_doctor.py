"""Each check sees its fault and its remedy. The System page shows them, and every page a stopped beat."""

import shutil
import socket
from datetime import timedelta
from io import StringIO

import pytest
import time_machine
from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from memorybase.erasure.models import Report
from memorybase.memories.models import Embedding, MemoryBase
from memorybase.privacy import keys
from memorybase.site.models import Heartbeats, Pulse
from tests.support.llm_server import Refusal, facts
from tests.support.visitor import Visitor, url, words


@pytest.fixture
def closed_port():
    """Ours, so that nothing else listens on it."""
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        yield taken.getsockname()[1]


def doctor(*flags):
    said, status = StringIO(), 0
    try:
        call_command("doctor", *flags, stdout=said)
    except SystemExit as end:
        status = end.code
    return status, said.getvalue()


def record_heartbeats(**seconds_ago):
    for name, seconds in seconds_ago.items():
        with time_machine.travel(timezone.now() - timedelta(seconds=seconds)):
            Pulse.record(Pulse.Of(name))


def test_wrong_counts_and_missing_vectors_are_found_and_mended_only_when_asked(api, make_base):
    base = make_base(embedding="fast")
    api.remember_all(base, ["Ada likes green tea", "Bo rides a red bike"])
    assert doctor()[0] == 0
    Embedding.objects.first().delete()
    MemoryBase.objects.update(active_count=7)

    with CaptureQueriesContext(connection) as made:
        status, report = doctor()
    assert (status, report.count("FAULT"), report.count(str(base.id)), report.count("--repair")) == (
        1,
        2,
        2,
        2,
    )
    assert not [query for query in made if query["sql"].startswith(("INSERT", "UPDATE", "DELETE"))]

    assert doctor("--repair")[0] == 0
    assert MemoryBase.objects.get().active_count == 2
    assert api.found(base, "What tea does Ada like?")[0] == "Ada likes green tea"


@pytest.mark.parametrize(
    ("ages", "stopped", "beat", "worker"),
    [
        ({"start": 900, "beat": 5, "worker": 5}, None, "ok", "ok"),
        ({"start": 900, "beat": 300, "worker": 300}, "beat", "fault", "warning"),
        ({"start": 900}, "beat", "fault", "warning"),
        ({"start": 900, "beat": 5, "worker": 300}, "worker", "ok", "fault"),
        ({"start": 5, "beat": 9_000, "worker": 9_000}, None, "warning", "warning"),
        ({"beat": 5, "worker": 5}, None, "warning", "warning"),
    ],
)
def test_a_stopped_beat_is_told_from_a_stopped_worker_and_from_a_start(findings, ages, stopped, beat, worker):
    record_heartbeats(**ages)
    found = findings()
    assert (Heartbeats.latest().stopped, found["Beat"].level, found["Worker"].level) == (
        stopped,
        beat,
        worker,
    )


def test_redis_models_key_disk_and_upkeep(base, findings, settings, tmp_path, closed_port, monkeypatch):
    keys.key_for_base(None)
    record_heartbeats(start=900)
    Report.objects.create(scheduled=True, finished_at=timezone.now(), figures={"bases_failed": 1})
    settings.REDIS_URL = f"redis://:hunter2@127.0.0.1:{closed_port}"
    settings.MODEL_DIR, settings.ENCRYPTION_KEY = tmp_path, "not the key that sealed it"
    usage = shutil.disk_usage(tmp_path)._replace(free=2**20)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)

    found = findings()

    remedies = {name: finding.remedy for name, finding in found.items() if finding.level == "fault"}
    wanted = {
        "Beat": "celery -A memorybase.site beat",
        "Redis": "REDIS_URL",
        "Models": "MEMORYBASE_MODEL_DIR",
        "Encryption key": "MEMORYBASE_ENCRYPTION_KEY",
        "Disk": "Free some space",
        "Upkeep": "memorybase upkeep",
    }
    assert remedies.keys() == wanted.keys() and all(wanted[name] in remedies[name] for name in wanted)
    assert "hunter2" not in str(found)


def test_only_the_slow_checks_call_the_llm_and_mem0(findings, llm, mem0, settings):
    assert (findings()["LLM"].level, llm.extractions) == ("ok", [])
    llm.script = [facts("User lives in Lisbon")]
    found = findings(thorough=True)
    assert "answers" in found["LLM"].detail and "answers" in found["Hosted mem0"].detail

    llm.script, settings.MEM0_API_KEY = [Refusal(401)], "a-wrong-key"
    found = findings(thorough=True)
    assert (found["LLM"].level, found["LLM"].remedy) == ("fault", "Correct MEMORYBASE_LLM_API_KEY.")
    assert found["Hosted mem0"].level == "fault" and "MEM0_API_KEY" in found["Hosted mem0"].remedy
    assert findings()["Hosted mem0"].level == "ok"


def test_doctor_reports_while_the_database_is_down(make_server, closed_port):
    server = make_server(
        env={"DATABASE_URL": f"postgresql://memorybase:hunter2@127.0.0.1:{closed_port}/gone"}
    )

    done = server.run("doctor", check=False)

    assert (done.returncode, done.stderr) == (1, "")
    assert "FAULT    Database" in done.stdout and "Check that PostgreSQL is running" in done.stdout
    assert "ok       Models" in done.stdout and "hunter2" not in done.stdout


def test_the_system_page_is_for_administrators_and_runs_slow_checks_on_demand(owner, outsider, base):
    record_heartbeats(start=900, beat=5, worker=5)
    MemoryBase.objects.update(active_count=7)
    visitor = Visitor(owner)

    quick, slow = words(visitor.read("system")), visitor.post(url("system")).text

    assert "OK Beat The last beat was" in quick and "Counts" not in quick
    assert "Fault Counts" in words(slow) and "<code>memorybase doctor --repair</code>" in slow
    assert [ask(url("system")).status_code for ask in (Visitor(outsider).get, Visitor(outsider).post)] == [
        403
    ] * 2
    assert url("system") in visitor.read("keys") and url("system") not in Visitor(outsider).read("keys")


def test_every_page_warns_of_a_stopped_beat_for_one_query(owner, outsider, base):
    visitor = Visitor(owner)
    record_heartbeats(start=5, beat=900, worker=900)
    assert "has stopped" not in visitor.read("home")

    record_heartbeats(start=800)
    for page in [("home",), ("base", base.id), ("keys",), ("sessions", base.id)]:
        with CaptureQueriesContext(connection) as made:
            assert "Beat has stopped" in visitor.read(*page)
        assert sum("operations_pulse" in query["sql"] for query in made) == 1
    assert "Tell an administrator" in Visitor(outsider).read("home")

    record_heartbeats(beat=5)
    assert "No worker is answering" in visitor.read("home")
