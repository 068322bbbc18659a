"""Makes long computations give way to short requests.

A process runs one Python thread at a time, and a machine has few cores. So a request or a job that has
computed for a while counts as heavy, and rests at each `give_way` while a short request is being served. It
rests for three times as long as it has just computed, and no longer than there is such a request: it loses
nothing on a quiet server, and keeps a quarter of a core on a busy one. All of one key's heavy work shares
that quarter, however many threads it has. Inside a transaction other writers may be waiting, so there it
rests in all no longer than it has computed, and the lock is held at most twice as long.

Two of a key's heavy requests or jobs compute at once, and its others take turns with them. A turn lapses
unless it is used, so work that goes on to wait for a network or a lock holds up nobody.
"""

import os
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from uuid import UUID

from django.db import connection

_HEAVY_AFTER_SECONDS = 0.05
# A request that has taken longer is waiting for something, and gains nothing from the others' rest.
_SHORT_SECONDS = 0.25
_REST_FACTOR = 3
_LONGEST_REST_SECONDS = 2
_SLICE_SECONDS = 0.0005
_RECENT_SECONDS = 2
_HEAVY_AT_ONCE = 2
_TURN_SECONDS = 0.5


@dataclass(eq=False)
class Work:
    """A request or a job, and the processor time that it has used. `key_id` is its API key, if it has one."""

    key_id: UUID | None = None
    computed: float = 0
    turn_ends_at: float = 0
    # Inside a transaction: the seconds that it has computed there, less those that it has rested.
    rest_allowance: float = 0


class _Clock(threading.local):
    """Holds this thread's processor time as it was when it was last charged to some work."""

    read_at = 0.0


_current: ContextVar[Work | None] = ContextVar("work", default=None)
_clock = _Clock()
# Guards all the state below, and is notified whenever a waiting thread may be able to go on.
_changed = threading.Condition()
# When each request that is still short stops being so.
_short_until: dict[Work, float] = {}
# By key, when its heavy work may compute again. All of its threads add to this one time.
_resting_until: dict[UUID | None, float] = {}
# By key, the heavy work that has a turn, and after it the work that waits for one.
_turns: dict[UUID | None, list[Work]] = {}
# By key, how many of its heavy steps are running outside Python.
_on_cores = Counter[UUID | None]()
# The last two keys that were served a short request, and when. Two are enough for any key to find another.
_served_at: dict[UUID | None, float] = {}


def current_work() -> Work:
    """Returns the request or job that this code runs for. Outside both, it is an empty one."""
    return _current.get() or Work()


@contextmanager
def track_work(key_id: UUID | None = None, *, is_request: bool = False) -> Iterator[None]:
    """Counts the block's processor time as one request's or job's. Use it on that work's own thread."""
    work = Work(key_id)
    token = _current.set(work)
    _clock.read_at = time.thread_time()
    if is_request:
        with _changed:
            _short_until[work] = time.monotonic() + _SHORT_SECONDS
    try:
        yield
    finally:
        _current.reset(token)
        _unmark_short(work)
        if work.computed >= _HEAVY_AFTER_SECONDS:
            with _changed:
                if others := [other for other in _turns.pop(work.key_id, []) if other is not work]:
                    _turns[work.key_id] = others
                    _changed.notify_all()
        elif is_request and work.key_id:
            with _changed:
                _served_at.pop(work.key_id, None)
                _served_at[work.key_id] = time.monotonic()
                if len(_served_at) > 2:
                    del _served_at[next(iter(_served_at))]


def _wait_for_turn(work: Work) -> None:
    """Waits until the work is one of the first two in its key's line, and gives it a turn.

    A turn ends by the clock, without its holder doing anything. So a waiter sleeps only until the earliest
    turn can end, then drops the lapsed ones from the line itself.
    """
    with _changed:
        while work.turn_ends_at <= (now := time.monotonic()):
            # Work whose turn has ended joins the line again when it next computes.
            line = [other for other in _turns.get(work.key_id, []) if not 0 < other.turn_ends_at <= now]
            if work not in line:
                work.turn_ends_at = 0
                line.append(work)
            _turns[work.key_id] = line
            if work in line[:_HEAVY_AT_ONCE]:
                work.turn_ends_at = now + _TURN_SECONDS
                _changed.notify_all()
            else:
                _changed.wait(min(other.turn_ends_at or now + _TURN_SECONDS for other in line) - now)


def _unmark_short(work: Work) -> None:
    if work in _short_until:
        with _changed:
            _short_until.pop(work, None)
            _changed.notify_all()


def is_serving_short_request() -> bool:
    """Tells whether a request that has computed little is being served now."""
    return bool(_short_until)


def _rest(until: float) -> float:
    """Waits until that time, or until no short request is being served. Returns the seconds waited."""
    began = time.monotonic()
    with _changed:
        while (left := min(until, max(_short_until.values(), default=0)) - time.monotonic()) > 0:
            _changed.wait(left)
    return time.monotonic() - began


def give_way() -> None:
    """Lets short requests go first, if the current work is heavy.

    Call it between the steps of anything that grows with the input. It costs about a microsecond.
    """
    work = _current.get()
    now = time.thread_time()
    spent = now - _clock.read_at
    if work is None or spent < _SLICE_SECONDS:
        return
    _clock.read_at = now
    work.computed += spent
    if work.computed < _HEAVY_AFTER_SECONDS:
        return
    _unmark_short(work)
    if connection.in_atomic_block:
        work.rest_allowance += spent
        work.rest_allowance -= _rest(time.monotonic() + min(work.rest_allowance, _SHORT_SECONDS))
        return
    work.rest_allowance = 0
    _wait_for_turn(work)
    with _changed:
        now = time.monotonic()
        owed = max(_resting_until.get(work.key_id, now) - now, 0) + _REST_FACTOR * spent
        until = _resting_until[work.key_id] = now + min(owed, _LONGEST_REST_SECONDS)
        _rest(until)
        if time.monotonic() < until or _resting_until.get(work.key_id) == until:
            _resting_until.pop(work.key_id, None)


@contextmanager
def use_cpu_core() -> Iterator[None]:
    """Takes a core for a step that computes outside Python and waits for nothing, such as a model's run.

    A request that arrives cannot make such steps rest before they end. So a key's heavy work has no more of
    them running than there are cores, and leaves one core free while other keys are being served.
    """
    give_way()
    work = current_work()
    if work.computed < _HEAVY_AFTER_SECONDS:
        yield
        return

    def has_room() -> bool:
        recently = time.monotonic() - _RECENT_SECONDS
        others_are_served = any(key != work.key_id and at > recently for key, at in _served_at.items())
        cores = (os.cpu_count() or 1) - (1 if others_are_served else 0)
        return _on_cores[work.key_id] < max(cores, 1)

    with _changed:
        _changed.wait_for(has_room)
        _on_cores[work.key_id] += 1
    try:
        yield
    finally:
        with _changed:
            _on_cores[work.key_id] -= 1
            if not _on_cores[work.key_id]:
                del _on_cores[work.key_id]
            _changed.notify_all()
