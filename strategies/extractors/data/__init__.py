"""The extractors' word lists. All of the text is model-written."""

from pathlib import Path

FOLDER = Path(__file__).parent


def text(name: str) -> str:
    return (FOLDER / f"{name}.txt").read_text("utf-8")
