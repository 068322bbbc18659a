import json
from pathlib import Path

HERE = Path(__file__).parents[1] / "released"
RELEASED = json.loads((HERE / "0.1.0.json").read_text())


def without_additions(now, then):
    """`now` with only the fields that `then` has. A memory's class used to be null."""
    if isinstance(then, dict):
        return {
            name: None if name == "sensitivity" else without_additions(now[name], then[name]) for name in then
        }
    return (
        [without_additions(*pair) for pair in zip(now, then, strict=True)] if isinstance(then, list) else now
    )
