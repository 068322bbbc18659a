"""Measures capture and the prompt through the HTTP API. docs/benchmarks.md has the method."""

import argparse
from contextlib import nullcontext
from pathlib import Path

from benchmarks.capture import beam, changes, repeats, voices, year
from benchmarks.capture.run import serve
from tools.datasets import SETS

_PARTS = ("changes", "writes", "year", "voices", "beam", "repeats")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.capture", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=_PARTS, default=_PARTS, help="the parts to run")
    add("--sets", type=Path, default=SETS, help="the folder with the sets of chat")
    add("--data", type=Path, default=Path("../shared/data"), help="the folder with beam.json and locomo.json")
    add("--languages", nargs="+", choices=changes.LANGUAGES, default=changes.LANGUAGES, help="for changes")
    add("--limit", type=int, help="take only the first cases of each kind")
    add("--chats", type=int, help="take only the first chats of BEAM")
    add("--checkout", type=Path, default=Path(__file__).parents[2], help="measure the code in this folder")
    add("--against", type=Path, help="a second checkout, to compare with on BEAM")
    add("--verbose", action="store_true", help="list each failure")
    options = parser.parse_args()

    with serve(options.checkout, limit=options.limit, verbose=options.verbose) as run:
        if "changes" in options.only:
            changes.measure_captures(run, options.sets, options.languages)
        if "writes" in options.only:
            changes.measure_writes(run, options.sets)
        if "year" in options.only:
            year.measure(run, options.sets)
        if "voices" in options.only:
            voices.measure(run, options.sets)
        if "beam" in options.only:
            against = options.against and serve(options.against, limit=options.limit, verbose=False)
            with against or nullcontext() as other:
                beam.measure(run, other, options.data, options.chats)
            run.failed_jobs += other.failed_jobs if other else 0
        if "repeats" in options.only:
            repeats.measure(run, options.data)
    if run.failed_jobs:
        raise SystemExit(f"{run.failed_jobs} captures failed, and count as having kept nothing.")


if __name__ == "__main__":
    main()
