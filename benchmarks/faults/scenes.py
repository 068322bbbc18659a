"""The faults. Each runs under traffic, and leaves the installation whole again."""

import random
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import redis

from benchmarks.faults import disk
from benchmarks.faults.checks import Findings, number
from benchmarks.faults.interfaces import Interfaces
from benchmarks.faults.traffic import NO_ANSWER, Traffic, until
from benchmarks.stack import STACKS, Stack

# Longer than the intervals of the sweeper and of the recall buckets' task.
_OUTAGE_SECONDS = 35
_IMPORTS = "FROM jobs_job WHERE kind = 'import'"


@dataclass
class Scene:
    stack: Stack
    traffic: Traffic
    chance: random.Random
    kills: int
    disk: Path | None
    findings: Findings = field(default_factory=dict)

    def reach_an_import(self) -> None:
        """Returns at a random moment soon after an import has committed a batch."""

        def unfinished() -> set[tuple[object, ...]]:
            return set(self.stack.sql(f"SELECT id, done {_IMPORTS} AND state = 'running' AND done > 0"))

        # The import of a worker that was killed counts as running until the sweeper takes it back.
        before = unfinished()
        time.sleep(1)
        if unfinished() <= before:
            self.traffic.start_import()

        def has_got_further() -> bool:
            if not number(self.stack, f"SELECT COUNT(*) {_IMPORTS} AND state IN ('queued', 'running')"):
                self.traffic.start_import()
            return bool(unfinished() - before)

        until(has_got_further, "an import to get further")
        time.sleep(self.chance.uniform(0, 0.5))

    def expect(self, when: str, answers: dict[str, str], wanted: tuple[str, ...]) -> None:
        wrong = {name: answer for name, answer in answers.items() if answer not in wanted}
        self.findings[f"Interfaces with a wrong answer {when} {wrong or ''}".strip()] = len(wrong)


def kill_server(scene: Scene) -> None:
    for _ in range(scene.kills):
        scene.reach_an_import()
        scene.stack.server.stop(signal.SIGKILL)
        scene.stack.server.start()
        scene.traffic.wait_for_more()


def kill_worker(scene: Scene) -> None:
    for _ in range(scene.kills):
        scene.reach_an_import()
        scene.stack.worker.stop(signal.SIGKILL)
        scene.traffic.wait_for_more()
        # On a small machine, the agents would leave the new worker little time to start in.
        with scene.traffic.pause:
            scene.stack.start_worker()


def _hang_redis(scene: Scene) -> None:
    process = scene.stack.redis.process
    assert process
    process.send_signal(signal.SIGSTOP)
    try:
        for _ in range(5):
            scene.traffic.wait_for_more()
    finally:
        process.send_signal(signal.SIGCONT)


def lose_redis(scene: Scene) -> None:
    stack, traffic = scene.stack, scene.traffic
    scene.reach_an_import()
    stack.redis.stop(signal.SIGKILL)
    traffic.start_import()
    time.sleep(_OUTAGE_SECONDS)
    traffic.wait_for_more()
    stack.redis.start()
    # Only beat's sweep and the worker, both connected again, can run what was queued meanwhile.
    queued = list(traffic.captures.values())[-1]
    until(lambda: traffic.read(f"jobs/{queued}/")["state"] == "succeeded", "a capture from the outage")
    _hang_redis(scene)
    with redis.Redis.from_url(stack.redis.url) as client:
        for _ in range(20):
            client.flushall()
            time.sleep(scene.chance.uniform(0, 0.5))
        until(lambda: client.keys("memorybase*rate*"), "the rate limit to be shared again")
    ping = stack.server.spawn("celery", "-A", "memorybase.site", "inspect", "ping", "--timeout", "20")
    scene.findings["The worker fails its health check"] = abs(ping.popen.wait())


def restart_postgres(scene: Scene) -> None:
    stack, interfaces = scene.stack, Interfaces(scene.stack, scene.traffic)
    for name, how, seconds in (("shutdown", signal.SIGINT, _OUTAGE_SECONDS), ("crash", signal.SIGQUIT, 2)):
        scene.reach_an_import()
        stack.postgres.stop(how)
        scene.expect(
            f"after a {name}", interfaces.probe(), ("503", "503 database_unavailable", "503 unavailable")
        )
        time.sleep(seconds)
        stack.postgres.start()
        scene.expect(f"once back from the {name}", interfaces.probe(), ("200",))
        scene.traffic.wait_for_more()


def fill_disk(scene: Scene) -> None:
    assert scene.disk
    stack, traffic, ballast = scene.stack, scene.traffic, scene.disk / "ballast"
    interfaces = Interfaces(stack, traffic)
    scene.reach_an_import()
    deadline = time.monotonic() + _OUTAGE_SECONDS
    while time.monotonic() < deadline:
        # Again and again, since the database gives space back as it works.
        disk.fill(ballast)
        time.sleep(0.05)
    scene.expect("to a search or a page", interfaces.probe(), ("200",))
    scene.findings["Searches that failed"] = traffic.failed_searches
    file = b"A line of a large file.\n" * 200_000
    scene.expect("to an upload", {"REST": traffic.upload_once(file)}, ("503 disk_full",))
    ballast.unlink()
    scene.findings["No write was told that the disk is full"] = int(not traffic.failures["503 disk_full"])
    scene.findings["The log does not say that the disk is full"] = int("is full" not in stack.server.logs)


@dataclass(frozen=True)
class Fault:
    """One way to break the installation. Meanwhile agents may get success or one of `failures`."""

    play: Callable[[Scene], None]
    stacks: tuple[str, ...]
    failures: tuple[str, ...] = ()


_SPLIT = ("postgresql",)
FAULTS = {
    "kill-server": Fault(kill_server, STACKS, (NO_ANSWER,)),
    "kill-worker": Fault(kill_worker, _SPLIT),
    "redis": Fault(lose_redis, _SPLIT),
    "postgresql": Fault(restart_postgres, _SPLIT, ("503 database_unavailable",)),
    "full-disk": Fault(fill_disk, STACKS, ("503 disk_full",)),
    "tampering": Fault(Scene.reach_an_import, STACKS),
}
