"""`memorybase calibrate` fits the score to an operator's embedding profile."""

from argparse import ArgumentParser
from dataclasses import asdict
from typing import Any

from memorybase.engine.embedding_profiles import OperatorEncoder, get_operator_profile
from memorybase.search.calibration import assess_calibration, calibrate
from memorybase.search.embeddings.encoders import CachingEncoder
from memorybase.site import startup
from memorybase.site.management.base import MemorybaseCommand


class Command(MemorybaseCommand):
    help = "Fit the score to a profile that you added. After it, 0.5 means what it does in the built-in ones."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", metavar="NAME")
        parser.add_argument(
            "--chinese", action="store_true", help="fit on Chinese questions as well as English"
        )

    def handle(self, **options: Any) -> None:
        startup.migrate_database()
        row = get_operator_profile(options["name"])
        self.note("Embedding a few hundred model-written sentences. None of your memories is used.")
        encoder = CachingEncoder(OperatorEncoder(row))
        calibration = calibrate(encoder, multilingual=options["chinese"])
        figures = assess_calibration(encoder, calibration, multilingual=options["chinese"])
        row.calibration, row.calibrated = asdict(calibration), True
        row.save(update_fields=["calibration", "calibrated"])
        self.say(
            f"Calibrated {row.name}. On the {figures.questions} questions that it was fitted to:\n"
            f"  right fact first      {figures.right_first:.0%}\n"
            f"  answerable over 0.5   {figures.answerable_over_half:.0%}\n"
            f"  off-topic over 0.5    {figures.off_topic_over_half:.0%}"
        )
