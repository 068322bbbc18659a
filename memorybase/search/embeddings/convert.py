"""Turns the weights of a plain BERT model, or of a tuned DeBERTa one, into an int8 ONNX file, without torch.

Run it as `python -m memorybase.search.embeddings.convert SOURCE_FOLDER TARGET_FILE [TUNING_FILE]`. The
conversion needs several times the model's size in memory, and a process of its own gives that back.
"""

import json
import logging
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper, save_model
from onnxruntime.quantization import QuantType, quantize_dynamic
from safetensors.numpy import load_file

from strategies.reader import DISTANCES, TOKEN_TYPES

_CONTRIB = "com.microsoft"
_PROJECTIONS = ("query", "key", "value")
# Processors without VNNI saturate on weights that use the full range of int8.
_REDUCED_RANGE = 64


class _Graph:
    """Builds a graph for one unpadded text at a time, which therefore needs no attention mask."""

    def __init__(self, weights: dict[str, NDArray[Any]], config: dict[str, Any]) -> None:
        self.weights = weights
        self.config = config
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, value: NDArray[Any]) -> str:
        name = f"constant{len(self.constants)}"
        kind = np.float32 if value.dtype.kind == "f" else value.dtype
        self.constants.append(numpy_helper.from_array(np.ascontiguousarray(value, dtype=kind), name))
        return name

    def weight(self, name: str) -> str:
        return self.constant(self.weights[name])

    def op(self, kind: str, *inputs: str, **options: Any) -> str:
        output = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output], f"node{len(self.nodes)}", **options))
        return output

    def project(self, x: str, layer: str) -> str:
        return self.op("MatMul", x, self.constant(self.weights[f"{layer}.weight"].T))

    def dense(self, x: str, layer: str) -> str:
        return self.op("Add", self.project(x, layer), self.weight(f"{layer}.bias"))

    def add_and_norm(self, x: str, residual: str, layer: str) -> str:
        scale, bias = self.weight(f"{layer}.LayerNorm.weight"), self.weight(f"{layer}.LayerNorm.bias")
        total = self.op("Add", x, residual)
        return self.op("LayerNormalization", total, scale, bias, epsilon=self.config["layer_norm_eps"])

    def embeddings(self) -> str:
        length = self.op("Shape", "input_ids", start=1)
        table = self.weight("embeddings.position_embeddings.weight")
        positions = self.op("Slice", table, self.constant(np.zeros(1, np.int64)), length)
        words = self.op("Gather", self.weight("embeddings.word_embeddings.weight"), "input_ids")
        types = self.op("Gather", self.weight("embeddings.token_type_embeddings.weight"), "token_type_ids")
        return self.add_and_norm(self.op("Add", words, types), positions, "embeddings")

    def attention(self, x: str, layer: str) -> str:
        weight = np.hstack([self.weights[f"{layer}.self.{part}.weight"].T for part in _PROJECTIONS])
        bias = np.hstack([self.weights[f"{layer}.self.{part}.bias"] for part in _PROJECTIONS])
        heads = self.config["num_attention_heads"]
        inputs = x, self.constant(weight), self.constant(bias)
        y = self.op("Attention", *inputs, domain=_CONTRIB, num_heads=heads)
        return self.add_and_norm(self.dense(y, f"{layer}.output.dense"), x, f"{layer}.output")

    def block(self, x: str, layer: str) -> str:
        x = self.attention(x, f"{layer}.attention")
        inner = f"{layer}.intermediate.dense"
        y = self.op("BiasGelu", self.project(x, inner), self.weight(f"{inner}.bias"), domain=_CONTRIB)
        return self.add_and_norm(self.dense(y, f"{layer}.output.dense"), x, f"{layer}.output")

    def classifier(self, x: str) -> str:
        first_token = self.op("Gather", x, self.constant(np.zeros(1, np.int64)), axis=1)
        return self.dense(self.op("Tanh", self.dense(first_token, "pooler.dense")), "classifier")

    def model(self) -> ModelProto:
        x = self.embeddings()
        for number in range(self.config["num_hidden_layers"]):
            x = self.block(x, f"encoder.layer.{number}")
        if "classifier.weight" in self.weights:
            x = self.classifier(x)
        inputs = [
            helper.make_tensor_value_info(name, TensorProto.INT64, [1, "tokens"])
            for name in ("input_ids", "token_type_ids")
        ]
        output = helper.make_tensor_value_info(x, TensorProto.FLOAT, [1, None, None])
        graph = helper.make_graph(self.nodes, "bert", inputs, [output], self.constants)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_CONTRIB, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)

    def save(self, target: Path) -> None:
        quantize_dynamic(
            self.model(),
            target,
            weight_type=QuantType.QInt8,
            per_channel=True,
            reduce_range=True,
            extra_options={"DefaultTensorType": TensorProto.FLOAT},
        )


class _DebertaGraph(_Graph):
    """DeBERTa v3 has no table of positions. Attention adds terms for the distance between two tokens.

    The weights are rounded to int8 as the graph is built, since the quantizer would take 4 GB of memory.
    """

    def save(self, target: Path) -> None:
        save_model(self.model(), target)

    def rounded(self, rows: NDArray[Any], most: int) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
        """Returns the rows as integers up to `most`, and the scale of each."""
        scales = np.maximum(rows.max(1), -rows.min(1)).astype("f") / most
        whole = np.empty(rows.shape, np.int8)
        for part in np.array_split(np.arange(len(rows)), 100):
            whole[part] = np.rint(rows[part] / scales[part, None])
        return whole, scales

    def integers(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def project(self, x: str, layer: str) -> str:
        """A few tokens have huge values. Each is scaled alone, or in int8 the others' would round to 0."""
        top = self.op("ReduceMax", self.op("Abs", x), axes=[-1])
        whole, scales = self.rounded(self.weights[f"{layer}.weight"], _REDUCED_RANGE)
        inputs = self.op("Div", x, top), self.constant(whole.T), self.constant(scales)
        return self.op("Mul", self.op("DynamicQuantizeMatMul", *inputs, domain=_CONTRIB), top)

    def words(self) -> str:
        whole, scales = self.rounded(self.weights["embeddings.word_embeddings.weight"], 127)
        found = self.op("Cast", self.op("Gather", self.constant(whole), "input_ids"), to=TensorProto.FLOAT)
        return self.op("Mul", found, self.op("Gather", self.constant(scales[:, None]), "input_ids"))

    def embeddings(self) -> str:
        length = self.op("Squeeze", self.op("Shape", "input_ids", start=1))
        zero, one, most = (self.constant(np.array(value, np.int64)) for value in (0, 1, 2 * DISTANCES - 1))
        places = self.op("Range", zero, length, one)
        apart = self.op("Sub", self.op("Unsqueeze", places, self.integers(1)), places)
        rows = self.op("Clip", self.op("Add", apart, self.integers(DISTANCES)), zero, most)
        # For each head and pair of tokens, the row of their distance.
        self.by_query = self.op("Expand", rows, self.integers(self.config["num_attention_heads"], 1, 1))
        self.by_key = self.op("Transpose", self.by_query, perm=[0, 2, 1])

        middle = self.config["position_buckets"]
        table = self.weights["encoder.rel_embeddings.weight"][middle - DISTANCES : middle + DISTANCES].astype(
            "f"
        )
        table = (table - table.mean(1, keepdims=True)) / table.std(1, keepdims=True)
        self.distances = (
            table * self.weights["encoder.LayerNorm.weight"] + self.weights["encoder.LayerNorm.bias"]
        )

        # DeBERTa has no types of tokens, unless training added them.
        untrained = np.zeros((TOKEN_TYPES, self.config["hidden_size"]))
        by_type = self.constant(self.weights.get("embeddings.token_type_embeddings.weight", untrained))
        return self.add_and_norm(self.words(), self.op("Gather", by_type, "token_type_ids"), "embeddings")

    def attention(self, x: str, layer: str) -> str:
        heads, width = self.config["num_attention_heads"], self.config["hidden_size"]
        size = width // heads

        def by_head(part: str) -> str:
            y = self.op("Reshape", self.dense(x, f"{layer}.self.{part}_proj"), self.integers(-1, heads, size))
            return self.op("Transpose", y, perm=[1, 0, 2])

        def distance_term(vectors: str, part: str, rows: str) -> str:
            weight, bias = (self.weights[f"{layer}.self.{part}_proj.{name}"] for name in ("weight", "bias"))
            table = (self.distances @ weight.T + bias).reshape(-1, heads, size).transpose(1, 2, 0)
            scores = self.op("MatMul", vectors, self.constant(table))
            return self.op("GatherElements", scores, rows, axis=2)

        query, key, value = map(by_head, _PROJECTIONS)
        scores = self.op(
            "Sum",
            self.op("MatMul", query, self.op("Transpose", key, perm=[0, 2, 1])),
            distance_term(query, "key", self.by_query),
            self.op("Transpose", distance_term(key, "query", self.by_key), perm=[0, 2, 1]),
        )
        shares = self.op("Softmax", self.op("Div", scores, self.constant(np.sqrt([3 * size]))))
        y = self.op("Transpose", self.op("MatMul", shares, value), perm=[1, 0, 2])
        y = self.op("Reshape", y, self.integers(1, -1, width))
        return self.add_and_norm(self.dense(y, f"{layer}.output.dense"), x, f"{layer}.output")


def _apply_tuning(weights: dict[str, NDArray[Any]], tuning: dict[str, NDArray[Any]]) -> None:
    """Applies what `training` saved: it changes a matrix by two thin ones, and replaces the rest."""
    # The base model's own head gives way to ours, which runs outside the graph.
    weights.pop("classifier.weight", None)
    for name, value in tuning.items():
        matrix, _, half = name.rpartition(".")
        if half == "up":
            weights[matrix] = weights[matrix] + value.astype("f") @ tuning[f"{matrix}.down"].astype("f")
        elif half != "down":
            weights[name] = value.astype("f")


def convert(source: Path, target: Path, tuning: Path | None = None) -> None:
    config = json.loads((source / "config.json").read_bytes())
    is_deberta = tuning and config["model_type"] == "deberta-v2"
    if not is_deberta and (config.get("model_type") != "bert" or config.get("hidden_act") != "gelu"):
        raise SystemExit("only a plain BERT model can be converted. Export this one to ONNX first")
    stored = load_file(source / "model.safetensors")
    weights = {name.removeprefix("bert.").removeprefix("deberta."): value for name, value in stored.items()}
    if tuning:
        _apply_tuning(weights, load_file(tuning))
    (_DebertaGraph if is_deberta else _Graph)(weights, config).save(target)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    convert(*map(Path, sys.argv[1:]))
