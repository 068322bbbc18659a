"""Breaks an installation under traffic, and checks that it has lost nothing. Exits with 1 if it has."""

import argparse
import random
import sys
from contextlib import nullcontext
from pathlib import Path

from benchmarks.faults import checks, tampering
from benchmarks.faults.disk import small_disk
from benchmarks.faults.scenes import FAULTS, Scene
from benchmarks.faults.traffic import Traffic, until
from benchmarks.stack import STACKS, Stack
from tools.services import Missing


def _settle(stack: Stack, traffic: Traffic) -> checks.Findings:
    """Lets every job end. One that failed must say why, and is retried, as its owner would."""
    traffic.wait_for_more()
    traffic.stop()
    until(lambda: not checks.open_jobs(stack), "every job to end", seconds=900)
    failed = [job for job in checks.listed(traffic, "jobs/") if job["state"] == "failed"]
    for job in failed:
        print(f"  A job ({job['kind']}) failed visibly, and is retried: {job['error']}")
        traffic.http.post(f"jobs/{job['id']}/retry/", json={}).raise_for_status()
    until(lambda: not checks.open_jobs(stack), "the retried jobs to end")
    return {
        "Jobs that failed and name no cause": sum(job["error"]["code"] == "internal_error" for job in failed),
        "Processes of ours that ended": sum(process.popen.poll() is not None for process in stack.processes),
    }


def _play(name: str, stack: Stack, disk: Path | None, options: argparse.Namespace) -> checks.Findings:
    fault, traffic = FAULTS[name], Traffic(stack, options.seed)
    scene = Scene(stack, traffic, random.Random(options.seed), options.kills, disk)
    traffic.start()
    try:
        fault.play(scene)
        findings = scene.findings | _settle(stack, traffic) | checks.check(stack, traffic)
    finally:
        traffic.stop()
    print(
        f"  Acknowledged: {len(traffic.turns)} turns, {len(traffic.messages)} messages, "
        f"{len(traffic.captures)} captures, {len(traffic.imported)} imported rows, "
        f"{traffic.searches} searches\n"
        f"  Other answers: {dict(traffic.failures) or 'none'}\n"
        f"  Warnings and errors in the logs: {sum(map(stack.server.logs.count, ('WARNING', 'ERROR')))}"
    )
    findings |= {
        f"Answers of {kind}": count for kind, count in traffic.failures.items() if kind not in fault.failures
    }
    return findings | (tampering.unnoticed(stack, traffic) if name == "tampering" else {})


def run(name: str, stack_name: str, options: argparse.Namespace) -> bool:
    print(f"{name} on {stack_name}, seed {options.seed}", flush=True)
    with (
        small_disk() if name == "full-disk" else nullcontext() as disk,
        Stack(stack_name, disk=disk) as stack,
    ):
        try:
            findings = _play(name, stack, disk, options)
        except TimeoutError as error:
            findings = {str(error): 1}
        finally:
            if options.logs:
                options.logs.mkdir(parents=True, exist_ok=True)
                (options.logs / f"{name}-{stack_name}.log").write_text(stack.server.logs)
                if stack.is_split:
                    (options.logs / f"{name}-database.log").write_text(stack.postgres.output)
    wrong = {check: count for check, count in findings.items() if count}
    for check, count in wrong.items():
        print(f"  FAILED  {check}: {count}")
    print(f"  {len(findings) - len(wrong)} of {len(findings)} checks passed\n", flush=True)
    return not wrong


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
    parser.add_argument("--stack", choices=STACKS, help="default: both")
    parser.add_argument("--fault", choices=FAULTS, action="append", help="may be repeated; default: all")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1, help="of the pauses, and of the moments of the faults")
    parser.add_argument("--logs", type=Path, help="a folder to keep the processes' logs in")
    options = parser.parse_args()
    runs = [
        (name, stack)
        for name in options.fault or FAULTS
        for stack in FAULTS[name].stacks
        if options.stack in (None, stack)
    ]
    if not runs:
        parser.error("that fault is of a process which only the postgresql stack has")
    try:
        passed = [run(name, stack, options) for name, stack in runs]
    except Missing as error:
        sys.exit(str(error))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
