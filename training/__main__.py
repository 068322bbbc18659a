"""Fine-tunes one of the reader's three models, and writes its weights: `python -m training english`."""

import argparse
import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from strategies.reader import (
    FACTUAL,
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
from strategies.voice import Voice, spans_of
from training import tasks
from training.corpus import Example, read_examples
from training.messages import Composer, Parts, as_task, read_messages
from training.model import TunedEncoder, run_epochs
from training.tasks import Task

_SEED = 0
_BATCH = 32
# A message is longer than a pair, and teaches more.
_MESSAGES_PER_BATCH, _WEIGHT_OF_MESSAGE = 16, 2
# The heads and the token types are new, and learn faster than the rest.
_RATE_OF_NEW_PARTS = 1.5e-3
_SMOOTHING = 0.02
# For each pair of the examples, an epoch has this many pairs of strangers.
_STRANGERS_PER_PAIR = 0.08
_SHARE_OF_NEIGHBOURS = 0.35
# Each epoch draws this share of the examples in the languages that are not a model's own.
_SHARE_OF_OTHERS = 0.2
_HARD_ROUNDS, _REPEATS_OF_HARD = 2, 2
_RATE_OF_BALANCING, _EPOCHS_OF_BALANCING = 3e-4, 8


@dataclass(frozen=True)
class Recipe:
    """How a model is trained.

    An epoch shows each written message `showings` times, and `composed` messages for each written one.
    A hard round runs at `hard_pace` times the rate. With the hard examples it mixes the shares `replayed`
    of the ordinary ones, and `replayed_messages` of the ordinary messages. With `is_averaged`, the result is
    the mean of the weights before and after that round, which alone makes the judge doubt plain changes.
    """

    rank: int
    epochs: int
    rate: float
    replayed: float
    replayed_messages: float = 0
    showings: int = 0
    composed: float = 0
    frozen_layers: int = 0
    hard_pace: float = 0.4
    is_averaged: bool = False
    is_balanced: bool = False


RECIPES = {
    "english": Recipe(rank=32, epochs=3, rate=6e-4, replayed=0.25),
    "judge": Recipe(
        rank=16,
        epochs=2,
        rate=5e-4,
        replayed=0.15,
        replayed_messages=0.15,
        showings=2,
        composed=0.6,
        is_averaged=True,
    ),
    "multilingual": Recipe(
        rank=12,
        epochs=1,
        rate=4e-4,
        replayed=0.08,
        replayed_messages=1,
        showings=2,
        composed=1,
        frozen_layers=4,
        hard_pace=0.9,
        is_balanced=True,
    ),
}


def is_own(name: str, language: str) -> bool:
    return (language == "en") != (name == "multilingual")


def epoch_tasks(name: str, examples: Sequence[Example], rng: random.Random) -> list[Task]:
    """Returns one epoch's tasks. The English model reads only sentences, and the judge only pairs."""
    own = [each for each in examples if is_own(name, each.language)]
    others = [each for each in examples if not is_own(name, each.language)]
    drawn = rng.sample(others, int(_SHARE_OF_OTHERS * len(others)))
    if name == "english":
        return [*tasks.sentences(own, rng), *tasks.languages(own + drawn)]
    if name == "judge":
        neighbours = list(tasks.neighbours(own, TunedEncoder("english", rank=1).embed))
        found = rng.sample(neighbours, int(_SHARE_OF_NEIGHBOURS * len(neighbours)))
    else:
        own += drawn
        found = list(tasks.sentences(own, rng))
    pairs = [*tasks.pairs(own), *tasks.derived_pairs(own, rng), *tasks.padded_pairs(own, rng)]
    return [*found, *pairs, *tasks.strangers(own, int(_STRANGERS_PER_PAIR * len(pairs)), rng)]


def message_tasks(
    name: str, messages: Mapping[str, list[Parts]], examples: Sequence[Example], rng: random.Random
) -> Iterator[Task]:
    """Yields one epoch's messages. The multilingual model also learns from a share of the English ones."""
    recipe = RECIPES[name]
    for language, written in messages.items() if recipe.showings else ():
        if is_own(name, language):
            composer = Composer([each for each in examples if each.language == language], rng)
            yield from map(as_task, written)
            yield from (as_task(composer.varied(each)) for each in written * (recipe.showings - 1))
            yield from map(as_task, composer.composed(int(recipe.composed * len(written))))
        elif language == "en":
            yield from map(as_task, rng.sample(written, int(2 * _SHARE_OF_OTHERS * len(written))))


def batches_of(found: list[Task], rng: random.Random) -> list[list[Task]]:
    """Groups tasks of one shape and a like length, since padding costs as much as text."""
    batches = []
    for shape, size in (("sentence", _BATCH), ("pair", _BATCH), ("message", _MESSAGES_PER_BATCH)):
        alike = [task for task in found if task.shape == shape]
        alike.sort(key=lambda task: len("".join(task.texts).encode()) * rng.uniform(0.88, 1.12))
        batches += [alike[start : start + size] for start in range(0, len(alike), size)]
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


def loss_of(model: TunedEncoder, batch: Sequence[Task]) -> Tensor:
    loss = torch.zeros(())
    if batch[0].voices:
        for task, (starts, rows) in zip(batch, model.tagged([task.texts[0] for task in batch]), strict=True):
            words = [at for at, start in enumerate(starts) if at and task.texts[0][start : start + 1].strip()]
            targets = torch.tensor([[*Voice].index(task.voices[starts[at]]) for at in words])
            loss = loss + functional.cross_entropy(rows[words], targets, label_smoothing=_SMOOTHING)
        return _WEIGHT_OF_MESSAGE * loss / _BATCH
    return loss_of_scores(batch, model([task.texts for task in batch]))


def loss_of_scores(batch: Sequence[Task], scores: Tensor) -> Tensor:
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
        if batch[0].voices:
            for task, (starts, rows) in zip(batch, model.tagged([t.texts[0] for t in batch]), strict=True):
                text = task.texts[0]
                right["message"] += all(
                    task.voices[at] is span.voice
                    for span in spans_of(text, starts, rows.numpy())
                    for at in range(span.start, span.end)
                    if text[at].isalnum()
                )
            total["message"] += len(batch)
            continue
        for name, group, targets in choices(batch, model([task.texts for task in batch])):
            right[name] += int((group.argmax(1) == targets).sum())
            total[name] += len(targets)
    return ", ".join(f"{name} {right[name] / total[name]:.1%} of {total[name]}" for name in sorted(total))


def fit(model: TunedEncoder, name: str, epochs: list[list[Task]], rng: random.Random, pace: float) -> None:
    """Trains on each epoch's tasks, at `pace` times the recipe's rate, which falls to nothing at the end."""
    unseen = [each for each in read_examples() if each.is_held_out and is_own(name, each.language)]
    held_out = [*tasks.sentences(unseen)] * (name != "judge") + [*tasks.pairs(unseen)] * (name != "english")
    for language, messages in read_messages(held_out=True).items():
        held_out += map(as_task, messages if RECIPES[name].showings and is_own(name, language) else ())
    plan = [batches_of([tasks.retyped(task, rng) for task in found], rng) for found in epochs]

    trained = {key: parameter for key, parameter in model.named_parameters() if parameter.requires_grad}
    new = [key for key in trained if not key.startswith("encoder.") or "token_type" in key]
    groups = [
        {"params": [trained[key] for key in new], "lr": pace * _RATE_OF_NEW_PARTS},
        {"params": [trained[key] for key in trained if key not in new], "lr": pace * RECIPES[name].rate},
    ]
    for epoch in run_epochs(groups, plan, partial(loss_of, model)):
        print(f"{epoch} Held out: {accuracy(model, held_out)}", flush=True)


def balance(model: TunedEncoder, name: str) -> None:
    """Fits the head for sentences again, with more weight on the kinds that one short run underrates."""
    rng = random.Random(_SEED)
    examples = [*read_examples(), *read_examples(hard=True)]
    own = [
        replace(each, later=[]) for each in examples if is_own(name, each.language) and not each.is_held_out
    ]
    vectors: dict[Task, Tensor] = {}
    with torch.no_grad():
        for batch in batches_of(list(tasks.sentences(own)), rng):
            vectors.update(zip(batch, model.pooled([task.texts for task in batch]), strict=True))
    found = [*vectors, *(task for task in vectors if not task.labels & FACTUAL)]
    optimizer = torch.optim.AdamW(model.sentence.parameters(), _RATE_OF_BALANCING, weight_decay=0)
    for batch in (batch for _ in range(_EPOCHS_OF_BALANCING) for batch in batches_of(found, rng)):
        optimizer.zero_grad()
        loss_of_scores(batch, model.sentence(torch.stack([vectors[task] for task in batch]))).backward()
        optimizer.step()


def hard_round(model: TunedEncoder, name: str, start: Path, target: Path) -> None:
    """Goes on from the weights in `start` with the hard examples, and a share of the ordinary ones."""
    recipe, rng = RECIPES[name], random.Random(_SEED)
    examples = [each for each in read_examples() if not each.is_held_out]
    replayed = rng.sample(examples, int(recipe.replayed * len(examples)))
    found = epoch_tasks(name, replayed + _REPEATS_OF_HARD * read_examples(hard=True), rng)
    hard = read_messages(hard=True)
    for language, written in read_messages().items():
        drawn = rng.sample(written, int(recipe.replayed_messages * len(written)))
        found += message_tasks(name, {language: drawn + hard[language]}, examples, rng)
    model.load(start)
    fit(model, name, [found], rng, recipe.hard_pace)
    model.save(target)
    model.load(*[start] * recipe.is_averaged, target)
    if recipe.is_balanced:
        balance(model, name)
    model.save(target)


def train(name: str, target: Path, start: Path | None) -> None:
    """Learns the ordinary examples and then the hard ones. From `start`, it runs only one hard round."""
    torch.manual_seed(_SEED)
    recipe = RECIPES[name]
    model = TunedEncoder(name, recipe.rank, recipe.frozen_layers)
    if start:
        hard_round(model, name, start, target)
        return
    rng, messages = random.Random(_SEED), read_messages()
    examples = [each for each in read_examples() if not each.is_held_out]
    epochs = [
        [*epoch_tasks(name, examples, rng), *message_tasks(name, messages, examples, rng)]
        for _ in range(recipe.epochs)
    ]
    fit(model, name, epochs, rng, pace=1)
    for number in range(_HARD_ROUNDS):
        start = target.with_suffix(f".{number}")
        model.save(start)
        hard_round(model, name, start, target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m training", description=__doc__)
    parser.add_argument("name", choices=RECIPES)
    parser.add_argument("--start", type=Path, help="weights to start from, to run only one hard round")
    parser.add_argument("--output", type=Path, help="in place of the shipped file")
    options = parser.parse_args()
    train(options.name, options.output or WEIGHTS / f"{options.name}.safetensors", options.start)
