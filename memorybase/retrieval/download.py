"""Fetches a pinned model into the cache folder, once. After that no network is needed."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from django.conf import settings
from filelock import FileLock

from memorybase.errors import Unavailable

GRAPH = "model.onnx"
TOKENIZER = "tokenizer.json"


@dataclass(frozen=True)
class HubModel:
    """A model on Hugging Face. Without an `onnx` file of its own, it is converted from its weights."""

    repository: str
    revision: str
    onnx: str | None = None

    @property
    def folder(self) -> Path:
        return Path(settings.MODEL_DIR) / f"{self.repository.replace('/', '--')}-{self.revision[:12]}"

    def is_ready(self) -> bool:
        return all((self.folder / name).is_file() for name in (GRAPH, TOKENIZER))

    def fetch(self) -> Path:
        if self.is_ready():
            return self.folder
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / "lock"):
                if not self.is_ready():
                    self._install()
        except OSError as error:
            raise Unavailable(
                f"Cannot write the model {self.repository} to {settings.MODEL_DIR} ({error.strerror}). "
                "Set MEMORYBASE_MODEL_DIR to a writable folder with 1 GB free.",
                code="model_unavailable",
            ) from error
        return self.folder

    def _install(self) -> None:
        staging = self.folder / "download"
        for name in [TOKENIZER, self.onnx] if self.onnx else [TOKENIZER, "config.json", "model.safetensors"]:
            self._download(name, staging)
        graph = staging / (self.onnx or GRAPH)
        if not self.onnx:
            convert(staging, graph)
        # Renamed last, so that an interrupted download never looks finished.
        (staging / TOKENIZER).replace(self.folder / TOKENIZER)
        graph.replace(self.folder / GRAPH)
        shutil.rmtree(staging)

    def _download(self, name: str, staging: Path) -> None:
        from huggingface_hub import hf_hub_download

        try:
            hf_hub_download(self.repository, name, revision=self.revision, local_dir=staging)
        # The hub's client passes on the errors of whichever HTTP library its version uses.
        except Exception as error:
            raise Unavailable(
                f"Could not download the model {self.repository} ({type(error).__name__}). Check the connection "
                "to huggingface.co and the free disk space, or set HF_ENDPOINT to a mirror, and try again.",
                code="model_unavailable",
            ) from error


def convert(source: Path, target: Path) -> None:
    command = [sys.executable, "-m", "memorybase.retrieval.bert", str(source), str(target)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        cause = (done.stderr.strip().splitlines() or ["the converter was stopped; it needs 3 GB of memory"])[
            -1
        ]
        raise Unavailable(f"Could not convert the model in {source}: {cause}.", code="model_unavailable")
