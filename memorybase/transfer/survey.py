"""An import's first pass. It reads the file to its end, so that a bad file changes nothing."""

from memorybase.bases.models import MemoryBase
from memorybase.errors import Forbidden, Invalid
from memorybase.jobs.run import Run
from memorybase.memories.pace import Pace
from memorybase.transfer.importing import importer
from memorybase.transfer.parts.catalogue import PARTS
from memorybase.transfer.parts.part import Entry, Landing
from memorybase.transfer.readers import Unreadable
from memorybase.transfer.sources import Source

_REST_EVERY = 200
_REPORT_EVERY = 10_000


class _Trial:
    """Looks for one row that could be imported."""

    def __init__(self, run: Run) -> None:
        landing = Landing(run.job, importer(run.job), MemoryBase(), dry_run=True, older=0)
        self._loaders = {name: part.loader(landing) for name, part in PARTS.items()}
        self.passed = False
        self.first_fault = ""

    def try_row(self, entry: Entry) -> None:
        try:
            self._loaders[entry.part].check(entry.sound())
        except (Invalid, Forbidden) as problem:
            fault = f" The first fault is at {entry.position}: {entry.fault or problem.detail}"
            self.first_fault = self.first_fault or fault
        else:
            self.passed = True


def survey(run: Run, source: Source) -> int:
    """Returns the number of rows."""
    if source.base_count > 1 and run.job.base_id:
        raise Unreadable(
            f"The archive holds {source.base_count} bases. Import it as new bases, not into one.",
            code="several_bases",
        )
    trial, pace, total = _Trial(run), Pace(), 0
    for index in range(source.base_count):
        # A base's settings are worth restoring, even if it was empty.
        trial.passed |= source.settings(index) is not None and not run.job.base_id
        for entry in source.entries(index):
            total += 1
            if not trial.passed:
                trial.try_row(entry)
            if total % _REST_EVERY == 0:
                pace.rest()
            if total % _REPORT_EVERY == 0:
                run.progress(0, total)
    if not trial.passed:
        raise Unreadable(f"The file holds no memories.{trial.first_fault}", code="no_memories")
    return total
