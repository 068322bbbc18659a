"""`memorybase evaluate` runs a base's test questions, and fails if the figures are too low."""

import json
import sys
from argparse import ArgumentParser
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from django.utils import timezone
from pydantic import Field

from memorybase.core import limits
from memorybase.core.errors import Problem
from memorybase.core.inputs import Input, Proportion, parse
from memorybase.insight import evaluation, questions
from memorybase.insight.models import Evaluation, Question
from memorybase.insight.schemas import serialize_evaluation, serialize_outcomes
from memorybase.memories.models import MemoryBase
from memorybase.portability import question_files
from memorybase.portability.readers.source import TextEncoding
from memorybase.site import startup
from memorybase.site.management.base import BASE_HELP, MemorybaseCommand, find_base
from metrics.recall import round_half_up

_EXIT_TOO_LOW = 3


class _Minimums(Input):
    min_recall: Annotated[float, Field(ge=0, le=100)] = 0
    min_mrr: Proportion = 0


def _given_options(kind: type[Input], options: dict[str, Any]) -> dict[str, Any]:
    """Returns the options that are fields of `kind`, leaving out those that were not given."""
    return {name: options[name] for name in kind.model_fields if options[name] is not None}


class Command(MemorybaseCommand):
    help = (
        "Run a base's test questions, and give recall@k and MRR. "
        f"It exits with {_EXIT_TOO_LOW} if a figure is under its bar, and with 1 if it could not run."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("base", metavar="BASE", help=BASE_HELP)
        parser.add_argument("--min-recall", metavar="PERCENT", help="the bar for recall@k, from 0 to 100")
        parser.add_argument("--min-mrr", metavar="FIGURE", help="the bar for MRR, from 0 to 1")
        parser.add_argument("--limit", metavar="K", help="in place of the base's max_memories")
        parser.add_argument("--threshold", metavar="SCORE", help="in place of its similarity_threshold")
        parser.add_argument("--rerank", action="store_true", help="search with the reranker")
        parser.add_argument(
            "--questions",
            metavar="FILE",
            type=Path,
            help="ask these in place of the base's, and store nothing",
        )
        parser.add_argument("--encoding", metavar="NAME", help="of that file; by default it is detected")
        parser.add_argument("--json", action="store_true", help="print the run as JSON")

    def handle(self, **options: Any) -> None:
        minimums = parse(_Minimums, _given_options(_Minimums, options), from_text=True)
        if 0 < minimums.min_recall <= 1:
            raise Problem("--min-recall is a percentage. For nine in ten, give 90.")
        trial = parse(evaluation.Trial, _given_options(evaluation.Trial, options), from_text=True)
        encoding = parse(TextEncoding, {"encoding": options["encoding"]}).encoding
        startup.migrate_database()
        base, file = find_base(options["base"]), options["questions"]
        asked = self._read_questions(base, file, encoding) if file else list(base.questions.order_by("row"))
        run = evaluation.evaluate(base, asked, trial, lambda done, total: None)
        run.created_at = timezone.now()
        if not file:
            evaluation.save_evaluation(run)
        self._report(run, asked, as_json=options["json"])
        figures = {
            f"recall@{run.limit}": (run.recall, minimums.min_recall),
            "MRR": (run.mrr, minimums.min_mrr),
        }
        # A mean of floats can fall a hair under a bar that it meets.
        under = [
            f"{name} is {got:g}, under {bar:g}."
            for name, (got, bar) in figures.items()
            if round_half_up(got, 9) < bar
        ]
        if under:
            self.note(" ".join(under))
            sys.exit(_EXIT_TOO_LOW)

    def _read_questions(self, base: MemoryBase, path: Path, encoding: str | None) -> list[Question]:
        """Returns the questions in a file, unsaved, with repeats merged."""
        try:
            with path.open("rb") as file:
                chunks = iter(partial(file.read, limits.MIB), b"")
                read, ignored, used = question_files.read_questions(base, chunks, encoding)
        except OSError as error:
            raise Problem(f"Cannot read {path} ({error.strerror}).") from error
        if used != "utf-8":
            self.note(f"The file was read as {used}. If that is wrong, give --encoding.")
        if ignored:
            self.note(f"These columns were passed over: {', '.join(ignored)}.")
        return [saved.question for saved in questions.merge_questions(read) if saved.created]

    def _report(self, run: Evaluation, asked: list[Question], *, as_json: bool) -> None:
        """Prints the results. Questions go by their number, since a CI's log is no place for users' text."""
        if as_json:
            self.say(json.dumps({**serialize_evaluation(run), "outcomes": serialize_outcomes(run)}))
            return
        numbers = {str(question.id): number for number, question in enumerate(asked, start=1)}
        for outcome in run.outcomes:
            if outcome["found"] < outcome["expected"]:
                number = numbers[outcome["question"]]
                self.say(f"Question {number}: {outcome['found']} of {outcome['expected']} found")
        self.say(f"recall@{run.limit}: {round_half_up(run.recall, 1):g}%\nMRR: {round_half_up(run.mrr, 4):g}")
        self.say(f"questions: {run.questions}")
        if run.unanswered:
            self.note(f"Left out, since they expect nothing yet: {run.unanswered}.")
        if run.degraded:
            self.note(f"Answered by the local copy, since mem0's service did not answer: {run.degraded}.")
