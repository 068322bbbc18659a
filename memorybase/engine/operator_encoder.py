"""The encoder of a profile that the operator added: a model folder, or one of mem0's embedders."""

import os
import time
from typing import Any

import numpy as np

from memorybase.errors import Problem, Unavailable
from memorybase.retrieval.encoders import unit
from memorybase.retrieval.model_folder import FolderModel
from memorybase.retrieval.models import OperatorProfile
from memorybase.retrieval.transformer import Floats

_WITNESS = "Dana keeps 3 hives of bees behind the old mill, and prefers to be called after noon."
# The same model on another processor, or behind a service, varies a little.
_SAME_MODEL_ABOVE = 0.98
_CHECK_EVERY_SECONDS = 300
_TIMEOUT_SECONDS = 30


def _from_mem0(row: OperatorProfile) -> Any:
    from mem0.utils.factory import EmbedderFactory

    offered = [name for name, path in EmbedderFactory.provider_to_class.items() if path.startswith("mem0.")]
    if row.embedder not in offered:
        raise Problem(f"mem0 has no embedder named {row.embedder}. It has {', '.join(sorted(offered))}.")
    config = dict(row.config)
    if variable := row.api_key_variable:
        if not os.environ.get(variable):
            raise Unavailable(
                f"Set {variable} to the API key of the profile {row.name}.", code="model_unavailable"
            )
        config["api_key"] = os.environ[variable]
    embedder = EmbedderFactory.create(row.embedder, config, None)
    if hasattr(getattr(embedder, "client", None), "with_options"):
        # OpenAI's client would wait ten minutes.
        embedder.client = embedder.client.with_options(timeout=_TIMEOUT_SECONDS)
    return embedder


class OperatorEncoder:
    """Refuses to work once the model is another than the one that made the stored vectors."""

    def __init__(self, row: OperatorProfile) -> None:
        self._row = row
        self._model: Any = None
        self._checked_at = -np.inf

    def query(self, text: str) -> Floats:
        return self._checked(self._row.query_prefix + text, "search")

    def passage(self, text: str) -> Floats:
        return self._checked(self._row.passage_prefix + text, "add")

    def witness(self) -> Floats:
        return self._embed(_WITNESS, "add")

    def _checked(self, text: str, action: str) -> Floats:
        known = np.frombuffer(self._row.witness, "<f4")
        vector = self._embed(text, action)
        if vector.shape != known.shape or time.monotonic() > self._checked_at + _CHECK_EVERY_SECONDS:
            if vector.shape != known.shape or self.witness() @ known < _SAME_MODEL_ABOVE:
                raise Unavailable(
                    f"The model behind the profile {self._row.name} is not the one that it was added with. "
                    "Put that one back, or add the new model as another profile and move the base to it.",
                    code="model_changed",
                )
            self._checked_at = time.monotonic()
        return vector

    def _embed(self, text: str, action: str) -> Floats:
        try:
            if self._model is None:
                self._model = _from_mem0(self._row) if self._row.embedder else FolderModel(self._row.folder)
            vector = np.asarray(self._model.embed(text, action), np.float32)
        except Problem:
            raise
        # Each provider has exceptions of its own.
        except Exception as error:
            raise self._failure(error) from error
        if vector.ndim != 1 or not vector.any() or not np.isfinite(vector).all():
            raise Unavailable(
                f"The model of the profile {self._row.name} gave no vector.", code="model_unavailable"
            )
        return unit(vector)

    def _failure(self, error: Exception) -> Unavailable:
        # Once there is a model, a message may quote the key or a user's text.
        status = getattr(error, "status_code", "")
        cause = f"{type(error).__name__} {status}".strip() if self._model else str(error).rstrip(".")
        detail = (
            f"The model of the profile {self._row.name} failed ({cause}). Check its service, options and key."
        )
        return Unavailable(detail, code="model_unavailable")
