"""Fine-tunes one of the two readers, and writes its weights: `python -m training english`."""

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
_RATE = 1e-3
_WARM_UP = 0.06
_SMOOTHING = 0.03
# For each pair of the examples, an epoch has this many pairs of strangers.
_STRANGERS_PER_PAIR = 0.15
_SHARE_OF_NEIGHBOURS = 0.35


@dataclass(frozen=True)
class Recipe:
    """`others` is the share of the examples in the other model's languages that each epoch draws."""

    rank: int
    epochs: int
    others: float


RECIPES = {"english": Recipe(rank=32, epochs=5, others=0.2), "multilingual": Recipe(16, 4, 0.3)}


def epoch_tasks(name: str, examples: Sequence[Example], rng: random.Random) -> list[Task]:
    own = [each for each in examples if (each.language == "en") == (name == "english")]
    others = [each for each in examples if (each.language == "en") != (name == "english")]
    drawn = rng.sample(others, int(RECIPES[name].others * len(others)))
    if name == "english":
        found = list(tasks.languages(own + drawn))
    else:
        found, own = [], own + drawn
    return [*found, *tasks.sentences(own, rng), *tasks.pairs(own), *tasks.derived_pairs(own, rng)]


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
        loss = loss + functional.binary_cross_entropy_with_logits(flags, flagged, known, reduction="sum")
    return loss / _BATCH


@torch.no_grad()
def accuracy(model: TunedEncoder, held_out: Sequence[Example]) -> str:
    right: Counter[str] = Counter()
    total: Counter[str] = Counter()
    for batch in batches_of([*tasks.sentences(held_out), *tasks.pairs(held_out)], random.Random(_SEED)):
        for name, group, targets in choices(batch, model([task.texts for task in batch])):
            right[name] += int((group.argmax(1) == targets).sum())
            total[name] += len(targets)
    return ", ".join(f"{name} {right[name] / total[name]:.1%} of {total[name]}" for name in sorted(total))


def train(name: str, target: Path, epochs: int) -> None:
    torch.manual_seed(_SEED)
    rng = random.Random(_SEED)
    model = TunedEncoder(name, RECIPES[name].rank)
    everything = read_examples()
    examples = [each for each in everything if not each.is_held_out]
    own = [each for each in everything if (each.language == "en") == (name == "english")]
    learnt = [each for each in own if not each.is_held_out]
    strangers, neighbours = tasks.Strangers(learnt, model.embed), list(tasks.neighbours(learnt, model.embed))
    plan = []
    for _ in range(epochs):
        found = epoch_tasks(name, examples, rng)
        found += strangers.draw(int(_STRANGERS_PER_PAIR * sum(len(task.texts) - 1 for task in found)), rng)
        found += rng.sample(neighbours, int(_SHARE_OF_NEIGHBOURS * len(neighbours)))
        plan.append(batches_of([tasks.retyped(task, rng) for task in found], rng))

    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, _RATE, weight_decay=0, fused=True)
    steps = sum(map(len, plan))
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (_WARM_UP * steps), (steps - step) / steps)
    )
    started = time.monotonic()
    for epoch, batches in enumerate(plan, start=1):
        for batch in batches:
            optimizer.zero_grad()
            loss_of(batch, model([task.texts for task in batch])).backward()
            torch.nn.utils.clip_grad_norm_(trained, 1)
            optimizer.step()
            schedule.step()
        scores = accuracy(model, [each for each in own if each.is_held_out])
        print(f"Epoch {epoch}, {time.monotonic() - started:.0f} s. Held out: {scores}", flush=True)
        model.save(target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m training", description=__doc__)
    parser.add_argument("name", choices=RECIPES)
    parser.add_argument("--epochs", type=int, help="in place of the recipe's, for a quick trial")
    parser.add_argument("--output", type=Path, help="in place of the shipped file")
    options = parser.parse_args()
    output = options.output or WEIGHTS / f"{options.name}.safetensors"
    train(options.name, output, options.epochs or RECIPES[options.name].epochs)
