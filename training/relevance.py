"""Fine-tunes the relevance judge of search, and writes its weights: `python -m training.relevance`."""

import argparse
import random
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification

from tools.datasets import Mark, Store, read_stores
from training.corpus import HELD_OUT_ONE_IN, read_examples
from training.model import add_low_rank, load_weights, run_epochs, save_weights, trained_weights
from training.tasks import retype

FOLDER = Path(__file__).parent / "stores"
_BASE = "cross-encoder/ms-marco-MiniLM-L6-v2", "233902d25c440f23af6f7d6e94d2946bac0bee0a"
_TARGET = Path(__file__).parents[1] / "memorybase" / "search" / "relevance.safetensors"

_SEED = 0
_RANK, _EPOCHS, _RATE = 12, 2, 7e-4
_LISTS_PER_BATCH = 10
# Writers miss some of the memories that a task needs, so a memory that is not marked is not surely useless.
_DOUBT = {Mark.QUESTION: 0.02, Mark.TASK: 0.08, Mark.NEAR_MISS: 0.02}
_SHARE_WITH_STRANGER, _SHARE_RENAMED, _SHARE_PADDED = 0.25, 0.2, 0.12
_SMALL_TALK, _SHARE_OF_SMALL_TALK = {"chatter", "remark"}, 0.3
_NAME = re.compile(r"(?<!^)(?<![.?!] )\b(?!User)[A-Z][a-z]{2,}\b")
_WORD = re.compile(r"[a-z]{4}")


@dataclass(frozen=True)
class Choice:
    """A query with a few memories, and for each the chance that it answers. One that does is the first."""

    query: str
    memories: list[str]
    targets: list[float]


class Judge(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        repository, revision = _BASE
        self.tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json", revision=revision))
        self.tokenizer.enable_padding()
        self.model = AutoModelForSequenceClassification.from_pretrained(
            repository, revision=revision, hidden_dropout_prob=0, attention_probs_dropout_prob=0
        )
        for name, parameter in self.model.named_parameters():
            parameter.requires_grad = parameter.ndim == 1 or name.startswith("classifier")
        add_low_rank(self.model.bert, _RANK)

    def forward(self, choices: Sequence[Choice]) -> Sequence[Tensor]:
        """Returns the log odds of each choice's memories."""
        pairs = self.tokenizer.encode_batch(
            [(each.query, text) for each in choices for text in each.memories]
        )
        logits = self.model(
            input_ids=torch.tensor([pair.ids for pair in pairs]),
            token_type_ids=torch.tensor([pair.type_ids for pair in pairs]),
            attention_mask=torch.tensor([pair.attention_mask for pair in pairs]),
        ).logits
        return logits[:, 0].split([len(each.memories) for each in choices])


def read_all() -> tuple[list[Store], list[Store]]:
    """Returns the stores to train on, and those that are held out."""
    parts: tuple[list[Store], list[Store]] = [], []
    for path in sorted(FOLDER.glob("*.txt")):
        for store in read_stores(path):
            parts[zlib.crc32(store.memories[0].encode()) % HELD_OUT_ONE_IN == 0].append(store)
    return parts


def draw_choices(stores: Sequence[Store], rng: random.Random) -> Iterator[Choice]:
    """Yields one epoch: each query with a memory that it stands under, and others that do not answer it."""
    everything = [memory for store in stores for memory in store.memories]
    names = [name for memory in everything for name in _NAME.findall(memory)]
    for store in stores:
        for query in store.queries:
            words = set(_WORD.findall(query.text.lower()))
            others = [text for at, text in enumerate(store.memories) if at not in query.under]
            # Those that share the most words with the query are the hardest, and are drawn most.
            others.sort(key=lambda text: -len(words & {*_WORD.findall(text.lower())}) - 2.5 * rng.random())
            for position in query.under:
                first, wrong = store.memories[position], others[: 2 if query.answers else 1]
                others = others[1:] + others[:1]
                shared = [name for name in _NAME.findall(query.text) if name in first]
                if query.answers and shared and rng.random() < _SHARE_RENAMED:
                    # The same is said of somebody or something else.
                    wrong[1:] = [first.replace(rng.choice(shared), rng.choice(names))]
                elif rng.random() < _SHARE_WITH_STRANGER:
                    wrong[1:] = [rng.choice(everything)]
                memories = [first, *wrong]
                if len(others) > 2 and rng.random() < _SHARE_PADDED:
                    # A memory may be several sentences, of which one answers.
                    memories = [" ".join(rng.sample([text, others[-2]], 2)) for text in memories]
                targets = [0.98 if query.answers else 0.02, *[_DOUBT[query.mark]] * len(wrong)]
                yield Choice(retype(query.text, rng), [retype(text, rng) for text in memories], targets)


def draw_small_talk(stores: Sequence[Store], rng: random.Random) -> Iterator[Choice]:
    """Yields the readers' examples of small talk, which neither need a memory nor answer a query."""
    lines = [each.text for each in read_examples() if each.language == "en" and each.labels & _SMALL_TALK]
    for store in rng.sample(stores, int(_SHARE_OF_SMALL_TALK * len(stores))):
        yield Choice(rng.choice(lines), store.memories[:2], [0.02] * len(store.memories[:2]))
        yield Choice(rng.choice(store.queries).text, rng.sample(lines, 2), [0.02] * 2)


def batches_of(choices: list[Choice], rng: random.Random) -> list[list[Choice]]:
    """Groups choices of a like length, since padding costs as much as text."""
    choices.sort(key=lambda each: (len(each.query) + max(map(len, each.memories))) * rng.uniform(0.85, 1.15))
    batches = [choices[at : at + _LISTS_PER_BATCH] for at in range(0, len(choices), _LISTS_PER_BATCH)]
    rng.shuffle(batches)
    return batches


def loss_of(judge: Judge, batch: Sequence[Choice]) -> Tensor:
    """Asks for the right chance for each memory, and that one which answers comes before the others."""
    loss = torch.zeros(())
    for choice, logits in zip(batch, judge(batch), strict=True):
        targets = torch.tensor(choice.targets)
        loss = loss + nn.functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum")
        if choice.targets[0] > 0.5:
            loss = loss - logits.log_softmax(0)[0] / 2
    return loss / len(batch)


@torch.no_grad()
def report(judge: Judge, held_out: Sequence[Store]) -> str:
    passed: dict[bool, list[float]] = {True: [], False: []}
    rng = random.Random(_SEED)
    for batch in batches_of(list(draw_choices(held_out, rng)), rng):
        for choice, logits in zip(batch, judge(batch), strict=True):
            passed[choice.targets[0] > 0.5].append(float(logits[0]))
    answers, misses = torch.tensor(passed[True]), torch.tensor(passed[False])
    return f"AUC of answers against near misses {(answers[:, None] > misses).float().mean():.3f}"


def train(target: Path, start: Path | None) -> None:
    torch.manual_seed(_SEED)
    judge, rng, (stores, held_out) = Judge(), random.Random(_SEED), read_all()
    epochs = ([*draw_choices(stores, rng), *draw_small_talk(stores, rng)] for _ in range(_EPOCHS))
    plan = [batches_of(choices, rng) for choices in epochs]
    weights = trained_weights(judge.model, "bert.")
    if start:
        load_weights(weights, start)
    trained = [parameter for parameter in judge.parameters() if parameter.requires_grad]
    for epoch in run_epochs([{"params": trained, "lr": _RATE}], plan, partial(loss_of, judge)):
        print(f"{epoch} {report(judge, held_out)}", flush=True)
        save_weights(weights, target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m training.relevance", description=__doc__)
    parser.add_argument("--output", type=Path, default=_TARGET, help="in place of the shipped file")
    parser.add_argument("--start", type=Path, help="weights to go on from")
    options = parser.parse_args()
    train(options.output, options.start)
