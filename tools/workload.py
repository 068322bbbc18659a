"""A random mix of changes to one base, for checking that a hosted base and mem0's service end up equal."""

import random
from typing import Any


class Workload:
    """Random writes, edits and deletes, and what must be left of them."""

    def __init__(self, seed: int) -> None:
        self.chance = random.Random(seed)
        self.expected: dict[str, str] = {}

    def step(self, call: Any, base: str, number: int) -> None:
        text, route, roll = f"Parcel {number} was sent", f"bases/{base}/memories/", self.chance.random()
        if roll < 0.55 or not self.expected:
            user = self.chance.choice([None, "ada", "bob"])
            self.expected[call("POST", route, {"content": text, "user_id": user})["id"]] = text
            return
        # Mostly a recent one, whose add may still be in flight.
        chosen = self.chance.choice(list(self.expected)[-self.chance.choice([3, 1_000]) :])
        if roll < 0.75:
            self.expected[chosen] = call("PATCH", f"{route}{chosen}/", {"content": text})["content"]
        else:
            call("DELETE", f"{route}{chosen}/")
            del self.expected[chosen]
