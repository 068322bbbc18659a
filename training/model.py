"""The readers' model in training, and what the relevance judge shares: low-rank layers and the loop."""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import AutoModel

from strategies.reader import (
    BASE_MODELS,
    DISTANCES,
    PAIR_OUTPUTS,
    SENTENCE_OUTPUTS,
    TOKEN_TYPES,
    Floats,
    encode,
)
from strategies.voice import Voice, encode_message

Batch = TypeVar("Batch")

_WARM_UP = 0.05


class LowRank(nn.Module):
    """A frozen linear layer, plus the product of two thin matrices that are trained (LoRA)."""

    def __init__(self, frozen: nn.Linear, rank: int) -> None:
        super().__init__()
        self.weight, self.bias = frozen.weight, frozen.bias
        self.down = nn.Parameter(torch.randn(rank, frozen.in_features) / frozen.in_features**0.5)
        self.up = nn.Parameter(torch.zeros(frozen.out_features, rank))

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(end_dim=-2)
        frozen = nn.functional.linear(rows, self.weight, self.bias)
        return torch.addmm(frozen, rows @ self.down.T, self.up.T).unflatten(0, x.shape[:-1])


def add_low_rank(module: nn.Module, rank: int) -> None:
    """Puts a `LowRank` in the place of each of the module's linear layers."""
    for parent in list(module.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, nn.Linear):
                setattr(parent, name, LowRank(child, rank))


def trained_weights(module: nn.Module, prefix: str) -> dict[str, Tensor]:
    """Returns what is trained, without `prefix`, under the names that the product's converter looks for."""
    return {
        re.sub(r"\.(up|down)$", r".weight.\1", name.removeprefix(prefix)): value.detach()
        for name, value in module.named_parameters()
        if value.requires_grad
    }


def save_weights(weights: Mapping[str, Tensor], path: Path) -> None:
    save_file({name: value.half() for name, value in weights.items()}, path)


def load_weights(weights: Mapping[str, Tensor], *paths: Path) -> None:
    """Sets the weights to the mean of those in these files."""
    saved = [load_file(path) for path in paths]
    for name, value in weights.items():
        value.copy_(torch.stack([each[name].float() for each in saved]).mean(0))


def run_epochs(
    groups: list[dict[str, Any]], plan: Sequence[Sequence[Batch]], loss_of: Callable[[Batch], Tensor]
) -> Iterator[str]:
    """Trains on each epoch's batches, and after each yields the start of its report.

    Each group of parameters has its own rate, which warms up and then falls to nothing at the end.
    """
    optimizer = torch.optim.AdamW(groups, weight_decay=0, fused=True)
    trained = [parameter for group in groups for parameter in group["params"]]
    steps = sum(map(len, plan))
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (_WARM_UP * steps), (steps - step) / steps)
    )
    started = time.monotonic()
    for epoch, batches in enumerate(plan, start=1):
        for batch in batches:
            optimizer.zero_grad()
            loss_of(batch).backward()
            nn.utils.clip_grad_norm_(trained, 1)
            optimizer.step()
            schedule.step()
            print(f"Step {schedule.last_epoch} of {steps}", end="\r", flush=True)
        yield f"Epoch {epoch}, {time.monotonic() - started:.0f} s."


class TunedEncoder(nn.Module):
    def __init__(self, name: str, rank: int, frozen_layers: int = 0) -> None:
        super().__init__()
        repository, revision = BASE_MODELS[name]
        self.tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json", revision=revision))
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        # Dropout takes a third of a step's time on a CPU. Retyping the examples serves in its place.
        options = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
        self.encoder = AutoModel.from_pretrained(
            repository, revision=revision, dtype=torch.float32, **options
        )
        self.encoder.pooler = None
        for parameter in self.encoder.parameters():
            parameter.requires_grad = parameter.ndim == 1
        width, embeddings = self.encoder.config.hidden_size, self.encoder.embeddings
        if self.encoder.config.model_type == "deberta-v2":
            self._limit_distances()
            types = torch.zeros(TOKEN_TYPES, width)
        else:
            # Every type starts as the only one that the base model has seen.
            types = embeddings.token_type_embeddings.weight[:1].repeat(TOKEN_TYPES, 1)
        embeddings.token_type_embeddings = nn.Embedding.from_pretrained(types, freeze=False)
        layers = self.encoder.encoder.layer
        if frozen_layers:
            # No gradient then passes through them, which saves a part of each step.
            for part in (embeddings, layers[:frozen_layers]):
                part.requires_grad_(requires_grad=False)
            self.encoder.encoder.LayerNorm.requires_grad_(requires_grad=False)
        add_low_rank(layers[frozen_layers:], rank)
        self.sentence = nn.Linear(width, len(SENTENCE_OUTPUTS))
        self.pair = nn.Linear(3 * width, len(PAIR_OUTPUTS))
        self.voice = nn.Linear(width, len(Voice))

    def _limit_distances(self) -> None:
        """Keeps only the middle of DeBERTa's table of distances. Any greater one counts as the greatest."""
        layers = self.encoder.encoder
        middle = layers.position_buckets
        table = layers.rel_embeddings.weight[middle - DISTANCES : middle + DISTANCES]
        layers.rel_embeddings = nn.Embedding.from_pretrained(table.clone())
        for layer in layers.layer:
            layer.attention.self.pos_ebd_size = DISTANCES

    def _run(self, encoded: Sequence[tuple[list[int], list[int]]]) -> tuple[Tensor, Tensor, Tensor]:
        """Takes the ids and types of each text's tokens, and returns padded vectors, types and a mask."""
        ids, types, mask = (
            nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True)
            for rows in (*zip(*encoded, strict=True), [[1] * len(ids) for ids, _ in encoded])
        )
        vectors = self.encoder(input_ids=ids, token_type_ids=types, attention_mask=mask).last_hidden_state
        return vectors, types, mask

    def tagged(self, texts: Sequence[str]) -> list[tuple[list[int], Tensor]]:
        """Returns for each message where its tokens start, and their scores for each voice."""
        encoded = [encode_message(self.tokenizer, text) for text in texts]
        scores = self.voice(self._run([(ids, [0] * len(ids)) for ids, _ in encoded])[0])
        return [(starts, rows[: len(starts)]) for (_, starts), rows in zip(encoded, scores, strict=True)]

    def pooled(self, batch: Sequence[Sequence[str]]) -> Tensor:
        """Does for a batch of single texts, or of pairs, what `strategies.reader.pool` does for one."""
        vectors, types, mask = self._run([encode(self.tokenizer, texts) for texts in batch])
        parts = [(mask * (types % 2 == number)).unsqueeze(-1) for number in range(len(batch[0]))]
        first, *second = ((vectors * part).sum(1) / part.sum(1) for part in parts)
        return torch.cat([first, second[0], first * second[0]], 1) if second else first

    def forward(self, batch: Sequence[Sequence[str]]) -> Tensor:
        return (self.pair if len(batch[0]) == 2 else self.sentence)(self.pooled(batch))

    @torch.no_grad()
    def embed(self, texts: list[str]) -> Floats:
        """Returns unit vectors. Before training they are the base model's own."""
        order = sorted(range(len(texts)), key=lambda at: len(texts[at]))
        batches = (order[start : start + 64] for start in range(0, len(order), 64))
        vectors = torch.cat([self.pooled([(texts[at],) for at in batch]) for batch in batches])
        return nn.functional.normalize(vectors[torch.tensor(order).argsort()]).numpy()

    def save(self, path: Path) -> None:
        save_weights(trained_weights(self, "encoder."), path)

    def load(self, *paths: Path) -> None:
        load_weights(trained_weights(self, "encoder."), *paths)
