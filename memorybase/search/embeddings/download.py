"""Puts models on disk: a pinned one from Hugging Face, or an operator's own from a folder.

A model is fetched once. After that no network is needed.
"""

import hashlib
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.request import getproxies

from django.conf import settings
from filelock import FileLock
from tqdm import tqdm

from memorybase.core.errors import Problem, Unavailable
from memorybase.core.messages import Message

GRAPH_FILE = "model.onnx"
TOKENIZER_FILE = "tokenizer.json"
POOLING_FILE = "1_Pooling/config.json"
_WEIGHT_FILES = ("config.json", "model.safetensors")
# Where an operator's folder may have its ONNX graph.
_GRAPHS = (GRAPH_FILE, "model_quantized.onnx", "onnx/model.onnx", "onnx/model_quantized.onnx")
_ANSWER_SECONDS = 15


@dataclass(frozen=True)
class HubModel:
    """A model on Hugging Face. Without an `onnx` file of its own, it is converted from its weights.

    `tuning` is a file of our own changes to those weights, which the conversion applies.
    """

    repository: str
    revision: str
    onnx: str | None = None
    tuning: Path | None = None

    @property
    def _base_name(self) -> str:
        return f"{self.repository.replace('/', '--')}-{self.revision[:12]}"

    @cached_property
    def _folder_name(self) -> str:
        name = self._base_name
        return f"{name}-{hashlib.sha256(self.tuning.read_bytes()).hexdigest()[:12]}" if self.tuning else name

    @property
    def folder(self) -> Path:
        return Path(settings.MODEL_DIR) / self._folder_name

    def is_ready(self) -> bool:
        return all((self.folder / name).is_file() for name in (GRAPH_FILE, TOKENIZER_FILE))

    def fetch(self) -> Path:
        """Returns the model's folder. If it is missing, one process downloads it while the others wait."""
        if self.is_ready():
            return self.folder
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / "lock"):
                if not self.is_ready():
                    self._install()
        except OSError as error:
            detail = Message(
                "Cannot write the model {repository} to {folder} ({cause}). Set "
                "MEMORYBASE_MODEL_DIR to a writable folder with 1 GB free.",
                repository=self.repository,
                folder=settings.MODEL_DIR,
                cause=error.strerror,
            )
            raise Unavailable(detail, code="model_unavailable") from error
        return self.folder

    def _install(self) -> None:
        staging = self.folder / "download"
        files = [TOKENIZER_FILE, self.onnx] if self.onnx else [TOKENIZER_FILE, *_WEIGHT_FILES]
        self._download(files, staging)
        graph = staging / (self.onnx or GRAPH_FILE)
        if not self.onnx:
            print("Converting it for the CPU, which takes a few seconds.", file=sys.stderr, flush=True)
            convert_to_onnx(staging, graph, self.tuning)
        # Renamed last, so that an interrupted download never looks finished.
        (staging / TOKENIZER_FILE).replace(self.folder / TOKENIZER_FILE)
        graph.replace(self.folder / GRAPH_FILE)
        shutil.rmtree(staging)
        if self.tuning:
            self._remove_old_tunings()

    def _remove_old_tunings(self) -> None:
        """Deletes the folders of earlier tunings but the last, which a rollback or an older process needs."""
        others = set(self.folder.parent.glob(f"{self._base_name}-*")) - {self.folder}
        for folder in sorted(others, key=lambda each: each.stat().st_mtime)[:-1]:
            shutil.rmtree(folder, ignore_errors=True)

    def _download(self, files: list[str], staging: Path) -> None:
        from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

        try:
            # The download would retry for half a minute before it admits that there is no hub.
            url = hf_hub_url(self.repository, TOKENIZER_FILE, revision=self.revision)
            get_hf_file_metadata(url, timeout=_ANSWER_SECONDS)
            note = f"Downloading the model {self.repository} to {settings.MODEL_DIR}. This happens only once."
            print(note, file=sys.stderr, flush=True)
            for name in files:
                # The hub's own bar hides from pipes, and a container's log is one.
                hf_hub_download(
                    self.repository, name, revision=self.revision, local_dir=staging, tqdm_class=tqdm
                )
        # The hub's client passes on the errors of whichever HTTP library its version uses.
        except Exception as error:
            if "Unknown scheme for proxy" in str(error):
                detail = Message(
                    "Could not download the model {repository}, because ALL_PROXY, HTTPS_PROXY or HTTP_PROXY "
                    "names a kind of proxy that cannot be used. Write a SOCKS proxy as socks5://host:port.",
                    repository=self.repository,
                )
                raise Unavailable(detail, code="model_unavailable") from None
            detail = Message(
                "Could not download the model {repository} ({cause}). Check the connection to huggingface.co "
                "and the free disk space, or set HF_ENDPOINT to a mirror, and try again.",
                repository=self.repository,
                cause=_download_error_cause(error),
            )
            raise Unavailable(detail, code="model_unavailable") from error


def _download_error_cause(error: Exception) -> str:
    """Says in a few words why a download failed. The hub's own messages run to several lines."""
    if status := getattr(getattr(error, "response", None), "status_code", None):
        return f"HTTP {status}"
    cause = getattr(error, "strerror", None) or type(error).__name__
    proxies = getproxies()
    if proxy := proxies.get("https") or proxies.get("all"):
        return Message("{cause}, with the proxy {proxy} set", cause=cause, proxy=re.sub(r"[^/]*@", "", proxy))
    return cause


def convert_to_onnx(source: Path, target: Path, tuning: Path | None = None) -> None:
    """Converts a folder of BERT weights to an ONNX file, in a process of its own (see `convert`)."""
    paths = [str(path) for path in (source, target, tuning) if path]
    command = [sys.executable, "-P", "-m", "memorybase.search.embeddings.convert", *paths]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        detail = Message(
            "Could not convert the model in {source} ({cause}). Make sure that 4 GB of memory "
            "and 1 GB of disk are free, delete that folder, and try again.",
            source=source,
            cause=done.stderr.strip().rpartition("\n")[2] or "the converter was stopped",
        )
        raise Unavailable(detail, code="model_unavailable")


def install_model_folder(source: Path, target: Path) -> None:
    """Copies an operator's model, as Hugging Face or sentence-transformers saves it, to `target`.

    It is copied so that a later change to `source` cannot change what stored vectors mean.
    """
    graph = next((source / name for name in _GRAPHS if (source / name).is_file()), None)
    has_weights = all((source / name).is_file() for name in _WEIGHT_FILES)
    if not (source / TOKENIZER_FILE).is_file() or not (graph or has_weights):
        raise Problem(
            Message(
                "{source} is not a model folder. It needs {tokenizer_file}, and either {graph_file} "
                "or model.safetensors with config.json.",
                source=source,
                tokenizer_file=TOKENIZER_FILE,
                graph_file=GRAPH_FILE,
            )
        )
    (target / POOLING_FILE).parent.mkdir(parents=True)
    for name in (TOKENIZER_FILE, POOLING_FILE):
        if (source / name).is_file():
            shutil.copyfile(source / name, target / name)
    if graph is None:
        convert_to_onnx(source, target / GRAPH_FILE)
        return
    shutil.copyfile(graph, target / GRAPH_FILE)
    # A large graph keeps its weights in a file beside it.
    for weights in graph.parent.glob(f"{graph.name}?data"):
        shutil.copyfile(weights, target / weights.name)
