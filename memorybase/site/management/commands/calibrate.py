from argparse import ArgumentParser
from typing import Any

from memorybase.engine import operator_profiles
from memorybase.engine.operator_encoder import OperatorEncoder
from memorybase.retrieval.calibrate import assess, calibrate
from memorybase.retrieval.encoders import Remembering
from memorybase.site import database
from memorybase.site.management.base import MemorybaseCommand


class Command(MemorybaseCommand):
    help = "Fit the score to a profile that you added. After it, 0.5 means what it does in the built-in ones."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", metavar="NAME")
        parser.add_argument(
            "--chinese", action="store_true", help="fit on Chinese questions as well as English"
        )

    def handle(self, **options: Any) -> None:
        database.migrate()
        row = operator_profiles.named(options["name"])
        self.note("Embedding a few hundred model-written sentences. None of your memories is used.")
        encoder = Remembering(OperatorEncoder(row))
        calibration = calibrate(encoder, multilingual=options["chinese"])
        figures = assess(encoder, calibration, multilingual=options["chinese"])
        operator_profiles.save_calibration(row, calibration)
        self.say(
            f"Calibrated {row.name}. On the {figures.questions} questions that it was fitted to:\n"
            f"  right fact first      {figures.right_first:.0%}\n"
            f"  answerable over 0.5   {figures.answerable_over_half:.0%}\n"
            f"  off-topic over 0.5    {figures.off_topic_over_half:.0%}"
        )
