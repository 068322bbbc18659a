"""Trains the adapters of query vectors, and writes their weights: `python -m training.adapters`.

An adapter is a low-rank linear map that turns a query's vector toward the memories that such a query needs.
Memories' vectors stay as they are, so nothing that is stored has to be embedded again.
"""

import os
from collections.abc import Sequence

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor

from memorybase.search.embeddings import profiles
from memorybase.search.embeddings.encoders import CachingEncoder, Encoder
from memorybase.search.text import extract_terms
from tools.datasets import Store
from training.relevance import read_all

_SEED = 0
_RANK, _EPOCHS, _BATCH, _RATE, _DECAY = 32, 6, 512, 3e-3, 0.5
# Each profile with what its cosines are multiplied by in the softmax. Those of `english` lie close together.
_SHARPNESS = ((profiles.ENGLISH, 50), (profiles.FAST, 20))
# Half of the learnt change does better on other people's text than all of it.
_SHARE_KEPT = 0.5
_PACE_OF_BIAS = 0.1
_MAX_SHARED = 0.4


def _shared_words(query: str, text: str) -> float:
    terms = set(extract_terms(query))
    return len(terms.intersection(extract_terms(text))) / max(len(terms), 1)


def train(encoder: Encoder, stores: Sequence[Store], sharpness: float) -> dict[str, Tensor]:
    """Teaches each query to pick its memory out of those of its batch and as many drawn at random."""
    torch.manual_seed(_SEED)
    texts = list(dict.fromkeys(text for store in stores for text in store.memories))
    number = {text: at for at, text in enumerate(texts)}
    asked = [(q.text, store.memories[at]) for store in stores for q in store.queries for at in q.answers]
    # A memory that has most of its query's words is found without help.
    pairs = [(query, number[text]) for query, text in asked if _shared_words(query, text) < _MAX_SHARED]
    memories = torch.tensor(np.stack([encoder.passage(text) for text in texts]))
    queries = torch.tensor(np.stack([encoder.query(text) for text, _ in pairs]))
    answers, mean = torch.tensor([answer for _, answer in pairs]), queries.mean(0)

    down = (0.05 * torch.randn(len(mean), _RANK)).requires_grad_()
    up, bias = torch.zeros(_RANK, len(mean), requires_grad=True), torch.zeros(len(mean), requires_grad=True)
    optimizer = torch.optim.AdamW([down, up, bias], _RATE, weight_decay=_DECAY)
    for batch in (batch for _ in range(_EPOCHS) for batch in torch.randperm(len(pairs)).split(_BATCH)):
        choices = torch.cat([answers[batch], torch.randint(len(texts), (_BATCH,))])
        adapted = queries[batch] + (queries[batch] - mean) @ down @ up + _PACE_OF_BIAS * bias
        logits = sharpness * adapted @ memories[choices].T
        is_again = (choices == answers[batch, None]) & ~torch.eye(*logits.shape, dtype=torch.bool)
        optimizer.zero_grad()
        logits = logits.masked_fill(is_again, -torch.inf)
        torch.nn.functional.cross_entropy(logits, torch.arange(len(batch))).backward()
        optimizer.step()
    offset = _PACE_OF_BIAS * bias - mean @ down @ up
    return {"down": down, "up": _SHARE_KEPT * up, "bias": _SHARE_KEPT * offset}


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "memorybase.site.settings")
    stores, weights = [store for part in read_all() for store in part], {}
    for profile, sharpness in _SHARPNESS:
        for part, matrix in train(CachingEncoder(profile.encoder), stores, sharpness).items():
            weights[f"{profile.name}.{part}"] = matrix.detach().half()
    save_file(weights, profiles.ADAPTERS)


if __name__ == "__main__":
    main()
