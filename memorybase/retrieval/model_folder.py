"""An operator's own model, from a folder as Hugging Face or sentence-transformers saves it."""

import json
import shutil
from pathlib import Path

from memorybase.errors import Problem
from memorybase.retrieval.download import GRAPH, TOKENIZER, convert
from memorybase.retrieval.encoders import MOST_TOKENS, unit
from memorybase.retrieval.transformer import Floats, Transformer

_GRAPHS = (GRAPH, "model_quantized.onnx", "onnx/model.onnx", "onnx/model_quantized.onnx")
_POOLING = "1_Pooling/config.json"


def install(source: Path, target: Path) -> None:
    """Copies the model, so that a later change to `source` cannot change what stored vectors mean."""
    graph = next((source / name for name in _GRAPHS if (source / name).is_file()), None)
    has_weights = all((source / name).is_file() for name in ("model.safetensors", "config.json"))
    if not (source / TOKENIZER).is_file() or not (graph or has_weights):
        raise Problem(
            f"{source} is not a model folder. It needs {TOKENIZER}, and either {GRAPH} "
            "or model.safetensors with config.json."
        )
    (target / _POOLING).parent.mkdir(parents=True)
    for name in (TOKENIZER, _POOLING):
        if (source / name).is_file():
            shutil.copyfile(source / name, target / name)
    if graph is None:
        convert(source, target / GRAPH)
        return
    shutil.copyfile(graph, target / GRAPH)
    # A large graph keeps its weights in a file beside it.
    for weights in graph.parent.glob(f"{graph.name}?data"):
        shutil.copyfile(weights, target / weights.name)


class FolderModel:
    def __init__(self, folder: Path) -> None:
        self._model = Transformer(folder)
        self._model.tokenizer.enable_truncation(MOST_TOKENS)
        pooling = json.loads((folder / _POOLING).read_bytes()) if (folder / _POOLING).is_file() else {}
        self._tokens = slice(None)
        if pooling.get("pooling_mode_cls_token"):
            self._tokens = slice(1)
        elif pooling.get("pooling_mode_lasttoken"):
            self._tokens = slice(-1, None)

    def embed(self, text: str, memory_action: str) -> Floats:
        output = self._model.run(self._model.tokenizer.encode(text).ids)
        # Some graphs do their own pooling.
        return unit(output if output.ndim == 1 else output[self._tokens].sum(axis=0))
