"""Finds the model-written sets of sentences."""

from pathlib import Path

SETS = Path(__file__).parents[1] / "benchmarks" / "sets"
