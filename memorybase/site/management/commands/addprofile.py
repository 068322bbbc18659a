"""`memorybase addprofile` adds an embedding profile with the operator's own model."""

import json
from argparse import ArgumentParser, ArgumentTypeError
from contextlib import suppress
from pathlib import Path
from typing import Any

from memorybase.core.errors import Problem
from memorybase.engine.embedding_profiles import EMBEDDERS, add_profile
from memorybase.search.models import OperatorProfile
from memorybase.site import startup
from memorybase.site.management.base import MemorybaseCommand


def _json_object(text: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(value := json.loads(text), dict):
            return value
    raise ArgumentTypeError('must be a JSON object, such as {"model": "text-embedding-3-small"}')


class Command(MemorybaseCommand):
    help = "Add an embedding profile for bases to choose. Its model is a folder, or an embedder of mem0's."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", metavar="NAME")
        model = parser.add_mutually_exclusive_group(required=True)
        model.add_argument("--folder", type=Path, help="a tokenizer.json, and an ONNX graph or BERT weights")
        model.add_argument("--embedder", help=f"one of {', '.join(EMBEDDERS)}")
        parser.add_argument("--config", type=_json_object, default={}, help="the embedder's options, as JSON")
        parser.add_argument(
            "--api-key-env",
            dest="api_key_variable",
            metavar="VARIABLE",
            help="the variable that holds its key",
        )
        parser.add_argument(
            "--query-prefix", default="", help="put before each query, if the model expects it"
        )
        parser.add_argument("--passage-prefix", default="", help="put before each memory")
        parser.add_argument(
            "--english-only", action="store_true", help="find other languages by keyword only"
        )
        parser.add_argument("--description", help="shown where a profile is chosen")

    def handle(self, **options: Any) -> None:
        if options["folder"] and (options["config"] or options["api_key_variable"]):
            raise Problem("--config and --api-key-env go with --embedder, not with --folder.")
        startup.migrate_database()
        row = OperatorProfile(
            name=options["name"],
            description=options["description"] or "Added by the operator.",
            embedder=options["embedder"],
            config=options["config"],
            api_key_variable=options["api_key_variable"],
            query_prefix=options["query_prefix"],
            passage_prefix=options["passage_prefix"],
            english_only=options["english_only"],
        )
        add_profile(row, options["folder"])
        self.say(f"Added the profile {row.name}. It is uncalibrated until `memorybase calibrate {row.name}`.")
