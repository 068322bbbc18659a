"""Requests take turns, and none that waits for something else holds up the rest."""

import asyncio
import time

from memorybase.site import concurrency_limit
from memorybase.site.concurrency_limit import ConcurrencyLimit


def test_requests_enter_a_few_at_a_time_in_order_and_one_that_left_the_queue_is_passed_over(monkeypatch):
    monkeypatch.setattr(concurrency_limit, "_POLL_SECONDS", 3600)
    gate, inside, seen = ConcurrencyLimit(places=2, threads=32), set(), []

    async def request(number):
        async with gate.turn("one"):
            inside.add(number)
            seen.append((number, len(inside)))
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            inside.remove(number)

    async def crowd():
        requests = [asyncio.create_task(request(number)) for number in range(8)]
        await asyncio.sleep(0)
        requests[4].cancel()
        await asyncio.wait(requests, timeout=30)

    asyncio.run(crowd())

    assert [number for number, _ in seen] == [0, 1, 2, 3, 5, 6, 7]
    assert max(together for _, together in seen) == 2


def all_get_in(count):
    gate, everyone = ConcurrencyLimit(places=2, threads=32), asyncio.Barrier(count)

    async def request():
        async with gate.turn("one"):
            return await everyone.wait()

    async def crowd():
        return await asyncio.wait_for(asyncio.gather(*(request() for _ in range(count))), 30)

    return sorted(asyncio.run(crowd())) == list(range(count))


def test_requests_that_only_wait_make_way(monkeypatch):
    monkeypatch.setattr(concurrency_limit, "_TURN_SECONDS", 3600)
    monkeypatch.setattr(time, "process_time", lambda: 0)

    assert all_get_in(12)


def test_long_requests_make_way_in_a_busy_process(monkeypatch):
    monkeypatch.setattr(time, "process_time", time.monotonic)

    assert all_get_in(4)


def entered(gate, callers, *, stay):
    """The callers in the order that they got in. With `stay`, those who did while nobody left."""
    seen = []

    async def request(caller):
        async with gate.turn(caller):
            seen.append(caller)
            await asyncio.sleep(3600 if stay else 0)

    async def crowd():
        await asyncio.wait([asyncio.create_task(request(caller)) for caller in callers], timeout=0.3)
        return "".join(seen)

    return asyncio.run(crowd())


def test_callers_take_turns():
    order = entered(ConcurrencyLimit(places=1, threads=32), "a" * 12 + "bbbccc", stay=False)

    assert order.endswith("a" * 7) and len(order) == 18


def test_one_callers_slow_requests_leave_threads_for_others(monkeypatch):
    monkeypatch.setattr(concurrency_limit, "_TURN_SECONDS", 0)

    assert sorted(entered(ConcurrencyLimit(places=8, threads=8), "a" * 20 + "bc", stay=True)) == list(
        "aaaaaabc"
    )
