"""Finds and reads the LoCoMo conversations, which are not part of the project."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any


def data_option(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data", type=Path, default=Path("../shared/data"), help="the folder with locomo.json"
    )
    return parser


def read_conversations(folder: Path) -> list[dict[str, Any]]:
    if not (path := folder / "locomo.json").is_file():
        sys.exit(
            f"{path} is missing. Name its folder with --data. docs/benchmarks.md gives the file's shape."
        )
    return list(json.loads(path.read_bytes()))
