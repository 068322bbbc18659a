"""The System page, and the warning on every page."""

from django.db import connection
from django.test.utils import CaptureQueriesContext

from memorybase.bases.models import MemoryBase
from tests.dashboard.visitor import Visitor, url, words
from tests.operations.test_doctor import pulsed


def test_the_system_page_is_for_administrators_and_runs_slow_checks_on_demand(owner, outsider, base):
    pulsed(start=900, beat=5, worker=5)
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
    pulsed(start=5, beat=900, worker=900)
    assert "has stopped" not in visitor.read("home")

    pulsed(start=800)
    for page in [("home",), ("base", base.id), ("keys",), ("sessions", base.id)]:
        with CaptureQueriesContext(connection) as made:
            assert "Beat has stopped" in visitor.read(*page)
        assert sum("operations_pulse" in query["sql"] for query in made) == 1
    assert "Tell an administrator" in Visitor(outsider).read("home")

    pulsed(beat=5)
    assert "No worker is answering" in visitor.read("home")
