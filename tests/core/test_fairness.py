"""Heavy work rests while a short request is served, and at no other time."""

import os
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from django.db import transaction

from memorybase.core import fairness
from tests.support.remote import until


class Clocks(threading.Condition):
    """Time passes only when the test computes, or the work rests."""

    now = processor = rested = 0.0

    def wait(self, seconds):
        self.now += seconds + 1e-9
        self.rested += seconds

    def compute(self, seconds):
        self.now += seconds
        self.processor += seconds
        fairness.give_way()
        rested, self.rested = self.rested, 0
        return round(rested, 6)

    def monotonic(self):
        return self.now

    def thread_time(self):
        return self.processor


@pytest.fixture
def clocks(monkeypatch):
    clocks = Clocks()
    for name, value in {
        "time": clocks,
        "_changed": clocks,
        "_short_until": {},
        "_resting_until": {},
        "_turns": {},
        "_served_at": {},
    }.items():
        monkeypatch.setattr(fairness, name, value)
    return clocks


@contextmanager
def beside_a_request():
    with fairness.track_work(is_request=True), fairness.track_work(uuid.uuid4(), is_request=True):
        yield


def test_work_rests_once_it_is_heavy_and_until_the_other_request_is_no_longer_short(clocks):
    with beside_a_request():
        assert [clocks.compute(seconds) for seconds in (0.045, 0.01, 0.06, 0.02)] == [0, 0.03, 0.105, 0]


def test_work_does_not_rest_for_itself_or_for_a_request_that_has_ended(clocks):
    with fairness.track_work(is_request=True):
        pass
    with fairness.track_work(is_request=True):
        assert clocks.compute(0.06) == 0


def test_work_that_holds_the_write_lock_rests_no_longer_than_it_has_computed(clocks, transactional_db):
    with beside_a_request(), transaction.atomic():
        assert [clocks.compute(seconds) for seconds in (0.06, 0.01)] == [0.06, 0.01]


@pytest.mark.parametrize(("cores", "served"), [(2, "a"), (3, "c")])
def test_a_keys_heavy_work_takes_the_cores_but_for_one_while_others_are_served(monkeypatch, cores, served):
    monkeypatch.setattr(os, "cpu_count", lambda: cores)
    monkeypatch.setattr(fairness, "_served_at", {})
    monkeypatch.setattr(fairness, "_RECENT_SECONDS", 600)
    with fairness.track_work(served, is_request=True):
        pass
    inside, release = [], threading.Event()

    def step(key_id, computed):
        with fairness.track_work(key_id):
            fairness.current_work().computed = computed
            with fairness.use_cpu_core():
                inside.append((key_id, computed))
                release.wait(30)

    with ThreadPoolExecutor(7) as threads:
        for work in [("a", 9)] * 5 + [("a", 0), ("b", 9)]:
            threads.submit(step, *work)
        until(lambda: len(inside) >= 4)
        release.wait(0.1)
        at_once = sorted(inside)
        release.set()

    assert (at_once, len(inside)) == ([("a", 0), ("a", 9), ("a", 9), ("b", 9)], 7)


@pytest.mark.parametrize(("keys", "waited"), [("aaa", 0.44), ("aab", 0)])
def test_a_keys_third_heavy_work_waits_only_until_a_turn_lapses(clocks, keys, waited):
    with fairness.track_work(keys[0]):
        clocks.compute(0.06)
        with fairness.track_work(keys[1]):
            clocks.compute(0.06)
            with fairness.track_work(keys[2]):
                fairness.current_work().computed = 1
                assert clocks.compute(0.001) == pytest.approx(waited, abs=0.002)

    assert not fairness._turns
