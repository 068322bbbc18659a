"""Fine-tunes one of the reader's three models, and writes its weights: `python -m training english`."""

import argparse
import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from strategies.reader import (
    PAIR_OUTPUTS,
    SENTENCE_OUTPUTS,
    TOPICS,
    WEIGHTS,
    AssistantKind,
    Flag,
    Kind,
    Relation,
    Reply,
)
from training import tasks
from training.corpus import Example, read_examples
from training.model import TunedEncoder
from training.tasks import Task

_SEED = 0
_BATCH = 32
# The heads and the token types are new, and learn faster than the rest.
_RATE_OF_NEW_PARTS = 1.5e-3
_WARM_UP = 0.05
_SMOOTHING = 0.02
# For each pair of the examples, an epoch has this many pairs of strangers.
_STRANGERS_PER_PAIR = 0.08
_SHARE_OF_NEIGHBOURS = 0.35
# Each epoch draws this share of the examples in the languages that are not a model's own.
_SHARE_OF_OTHERS = 0.15
_REPEATS_OF_HARD, _PACE_OF_LAST_ROUND = 2, 0.4


@dataclass(frozen=True)
class Recipe:
    """`replayed` is the share of the ordinary examples that the last round mixes with the hard ones."""

    rank: int
    epochs: int
    rate: float
    replayed: float


RECIPES = {
    "english": Recipe(rank=32, epochs=3, rate=6e-4, replayed=0.25),
    "judge": Recipe(rank=16, epochs=1, rate=4e-4, replayed=0.2),
    "multilingual": Recipe(rank=16, epochs=3, rate=5e-4, replayed=0.6),
}


def is_own(name: str, example: Example) -> bool:
    return (example.language == "en") != (name == "multilingual")


def epoch_tasks(name: str, examples: Sequence[Example], rng: random.Random) -> list[Task]:
    """Returns one epoch's tasks. The English model reads only sentences, and the judge only pairs."""
    own = [each for each in examples if is_own(name, each)]
    others = [each for each in examples if not is_own(name, each)]
    drawn = rng.sample(others, int(_SHARE_OF_OTHERS * len(others)))
    if name == "english":
        return [*tasks.sentences(own, rng), *tasks.languages(own + drawn)]
    if name == "judge":
        neighbours = list(tasks.neighbours(own, TunedEncoder("english", rank=1).embed))
        found = rng.sample(neighbours, int(_SHARE_OF_NEIGHBOURS * len(neighbours)))
    else:
        own += drawn
        found = list(tasks.sentences(own, rng))
    pairs = [*tasks.pairs(own), *tasks.derived_pairs(own, rng)]
    return [*found, *pairs, *tasks.strangers(own, int(_STRANGERS_PER_PAIR * len(pairs)), rng)]


def batches_of(found: list[Task], rng: random.Random) -> list[list[Task]]:
    """Groups tasks of one shape and a like length, since padding costs as much as text."""
    batches = []
    for size in (1, 2):
        alike = [task for task in found if len(task.texts) == size]
        alike.sort(key=lambda task: len("".join(task.texts).encode()) * rng.uniform(0.88, 1.12))
        batches += [alike[start : start + _BATCH] for start in range(0, len(alike), _BATCH)]
    rng.shuffle(batches)
    return batches


def choices(batch: Sequence[Task], scores: Tensor) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Yields, for each group of outputs of which one is right, the scores and targets of the rows it has."""
    is_pair = len(batch[0].texts) == 2
    outputs = PAIR_OUTPUTS if is_pair else SENTENCE_OUTPUTS
    groups: dict[str, Sequence[str | None]] = {"relation": [*Relation], "reply": [*Reply]}
    if not is_pair:
        groups = {"kind": [*Kind], "assistant": [*AssistantKind], "topic": TOPICS}
    for name, group in groups.items():
        # A user's sentence with no topic has the topic None.
        needed = {*Kind} if name == "topic" else {*group}
        rows = [at for at, task in enumerate(batch) if task.labels & needed]
        targets = [next((n for n, label in enumerate(group) if label in batch[at].labels), 0) for at in rows]
        if rows:
            yield name, scores[rows][:, [outputs.index(label) for label in group]], torch.tensor(targets)


def loss_of(batch: Sequence[Task], scores: Tensor) -> Tensor:
    loss = torch.zeros(())
    for _, group, targets in choices(batch, scores):
        loss = loss + functional.cross_entropy(group, targets, reduction="sum", label_smoothing=_SMOOTHING)
    if len(batch[0].texts) == 1:
        flagged = torch.tensor([[float(flag in task.labels) for flag in Flag] for task in batch])
        known = torch.tensor([[f is Flag.FOREIGN or bool(t.labels & {*Kind}) for f in Flag] for t in batch])
        flags = scores[:, -len(Flag) :]
        loss = loss + functional.binary_cross_entropy_with_logits(flags, flagged, 2 * known, reduction="sum")
    return loss / _BATCH


@torch.no_grad()
def accuracy(model: TunedEncoder, held_out: list[Task]) -> str:
    right: Counter[str] = Counter()
    total: Counter[str] = Counter()
    for batch in batches_of(held_out, random.Random(_SEED)):
        for name, group, targets in choices(batch, model([task.texts for task in batch])):
            right[name] += int((group.argmax(1) == targets).sum())
            total[name] += len(targets)
    return ", ".join(f"{name} {right[name] / total[name]:.1%} of {total[name]}" for name in sorted(total))


def fit(model: TunedEncoder, name: str, epochs: list[list[Task]], rng: random.Random, pace: float) -> None:
    """Trains on each epoch's tasks, at `pace` times the recipe's rate, which falls to nothing at the end."""
    unseen = [each for each in read_examples() if each.is_held_out and is_own(name, each)]
    held_out = [*tasks.sentences(unseen)] * (name != "judge") + [*tasks.pairs(unseen)] * (name != "english")
    plan = [batches_of([tasks.retyped(task, rng) for task in found], rng) for found in epochs]

    trained = {key: parameter for key, parameter in model.named_parameters() if parameter.requires_grad}
    new = [key for key in trained if not key.startswith("encoder.") or "token_type" in key]
    groups = [
        {"params": [trained[key] for key in new], "lr": pace * _RATE_OF_NEW_PARTS},
        {"params": [trained[key] for key in trained if key not in new], "lr": pace * RECIPES[name].rate},
    ]
    optimizer = torch.optim.AdamW(groups, weight_decay=0, fused=True)
    steps = sum(map(len, plan))
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (_WARM_UP * steps), (steps - step) / steps)
    )
    started = time.monotonic()
    for epoch, batches in enumerate(plan, start=1):
        for batch in batches:
            optimizer.zero_grad()
            loss_of(batch, model([task.texts for task in batch])).backward()
            torch.nn.utils.clip_grad_norm_(trained.values(), 1)
            optimizer.step()
            schedule.step()
            print(f"Step {schedule.last_epoch} of {steps}", end="\r", flush=True)
        scores = accuracy(model, held_out)
        print(f"Epoch {epoch}, {time.monotonic() - started:.0f} s. Held out: {scores}", flush=True)


def train(name: str, target: Path, start: Path | None) -> None:
    """Learns the ordinary examples, unless `start` has the weights from that, and then the hard ones."""
    torch.manual_seed(_SEED)
    model = TunedEncoder(name, RECIPES[name].rank)
    examples = [each for each in read_examples() if not each.is_held_out]
    if start is None:
        rng = random.Random(_SEED)
        fit(model, name, [epoch_tasks(name, examples, rng) for _ in range(RECIPES[name].epochs)], rng, pace=1)
        model.save(target)
    model.load(start or target)

    rng = random.Random(_SEED)
    replayed = rng.sample(examples, int(RECIPES[name].replayed * len(examples)))
    last_round = epoch_tasks(name, replayed + _REPEATS_OF_HARD * read_examples(hard=True), rng)
    fit(model, name, [last_round], rng, _PACE_OF_LAST_ROUND)
    model.save(target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m training", description=__doc__)
    parser.add_argument("name", choices=RECIPES)
    parser.add_argument("--start", type=Path, help="weights to start from, to run only the last round")
    parser.add_argument("--output", type=Path, help="in place of the shipped file")
    options = parser.parse_args()
    train(options.name, options.output or WEIGHTS / f"{options.name}.safetensors", options.start)
