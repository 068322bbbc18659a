"""The embedding profiles that a base can choose: the built-in ones, and those that the operator adds.

An operator's profile is a folder with a model in it, or one of mem0's embedders. Its row keeps the vector
of one fixed sentence, its `witness`, which later shows whether the model behind it is still the same.
"""

import json
import re
import shutil
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np
from django.db import transaction
from django.db.models import Q

from memorybase.core.errors import Conflict, NotFound, Problem, Unavailable
from memorybase.core.messages import Message
from memorybase.engine import providers
from memorybase.engine.llm_errors import ProviderError
from memorybase.engine.mem0_memory import build_ollama_embedder, replace_client
from memorybase.engine.providers import PROVIDERS, from_environment, is_another_server
from memorybase.memories.models import Embedding, MemoryBase
from memorybase.search import calibration
from memorybase.search.embeddings import download
from memorybase.search.embeddings.encoders import Floats, FolderModel, normalize
from memorybase.search.embeddings.profiles import BUILT_IN_PROFILES, Profile
from memorybase.search.models import OperatorProfile
from memorybase.search.score import Calibration

_WITNESS_TEXT = "Dana keeps 3 hives of bees behind the old mill, and prefers to be called after noon."
# The same model on another processor, or behind a service, varies a little.
_SAME_MODEL_ABOVE = 0.98
_CHECK_EVERY_SECONDS = 300
_TIMEOUT_SECONDS = 30
# The embedders that a new profile can name, each with the model that mem0 takes when it is given none.
EMBEDDERS = {
    "aws_bedrock": "amazon.titan-embed-text-v1",
    "azure_openai": None,
    "gemini": "models/gemini-embedding-001",
    "lmstudio": "nomic-ai/nomic-embed-text-v1.5-GGUF/nomic-embed-text-v1.5.f16.gguf",
    "ollama": "nomic-embed-text",
    "openai": "text-embedding-3-small",
    "together": "intfloat/multilingual-e5-large-instruct",
}
# What an embedder takes in --config, besides its model, dimensions and address.
_OTHER_OPTIONS = {
    "aws_bedrock": ["aws_region"],
    "azure_openai": ["azure_kwargs"],
    "gemini": ["output_dimensionality"],
}
_GEMINI_DIMENSIONS = 768

_encoders: dict[UUID, "OperatorEncoder"] = {}


class ModelUnavailable(Unavailable):
    code = "model_unavailable"


def list_profiles() -> list[Profile]:
    """Returns the built-in profiles, and then the operator's."""
    return [*BUILT_IN_PROFILES.values(), *map(_from_row, OperatorProfile.objects.all())]


def get_profile(name: str) -> Profile:
    if name in BUILT_IN_PROFILES:
        return BUILT_IN_PROFILES[name]
    if row := OperatorProfile.objects.filter(name=name).first():
        return _from_row(row)
    raise ModelUnavailable(Message("There is no embedding profile named {name}.", name=name))


def _from_row(row: OperatorProfile) -> Profile:
    """Returns an operator's profile. Only its encoder is cached, so a new calibration applies at once."""
    return Profile(
        row.name,
        row.description,
        lambda: _encoders.setdefault(row.id, OperatorEncoder(row)),
        Calibration(**row.calibration),
        english_only=row.english_only,
        calibrated=row.calibrated,
    )


def add_profile(row: OperatorProfile, folder: Path | None) -> None:
    """Saves `row` once its model has been seen to work. Its calibration starts as a guess."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", row.name):
        raise Problem(
            Message("A profile's name has up to 64 lower-case letters, digits, dots, dashes and underscores.")
        )
    if row.name in BUILT_IN_PROFILES or OperatorProfile.objects.filter(name=row.name).exists():
        detail = Message(
            "There is a profile named {name} already. Another model needs another name.", name=row.name
        )
        raise Conflict(detail)
    if row.embedder and row.embedder not in EMBEDDERS:
        detail = Message(
            "There is no embedder named {embedder}. Use one of {embedders}. For a model from "
            "Hugging Face use --folder, and for any server of OpenAI's protocol use openai.",
            embedder=row.embedder,
            embedders=", ".join(EMBEDDERS),
        )
        raise Problem(detail)
    if re.search(r'"(api_key|aws_secret_access_key|aws_session_token)":', json.dumps(row.config)):
        raise Problem(
            Message("A key is not stored in the database. Name its environment variable with --api-key-env.")
        )
    if row.embedder:
        known = {"model", "embedding_dims", f"{row.embedder}_base_url", *_OTHER_OPTIONS.get(row.embedder, ())}
        if unknown := sorted(row.config.keys() - known):
            detail = Message(
                "{embedder} takes no option {option}. It takes {known}.",
                embedder=row.embedder,
                option=unknown[0],
                known=", ".join(sorted(known)),
            )
            raise Problem(detail)
    if not row.api_key_variable and is_another_server(row.embedder, row.config.get("openai_base_url")):
        row.api_key_variable = ""
    try:
        if folder:
            download.install_model_folder(folder, row.folder)
        encoder = OperatorEncoder(row)
        row.witness = encoder.witness().astype("<f4").tobytes()
        row.calibration = asdict(calibration.estimate_calibration(encoder))
        row.save()
    except BaseException:
        shutil.rmtree(row.folder, ignore_errors=True)
        raise


def get_operator_profile(name: str) -> OperatorProfile:
    """Returns the row of a profile that the operator added, in order to calibrate or remove it."""
    if name in BUILT_IN_PROFILES:
        detail = Message(
            "The profile {name} is built in. It is calibrated already, and cannot be removed.", name=name
        )
        raise Problem(detail)
    if row := OperatorProfile.objects.filter(name=name).first():
        return row
    detail = Message("There is no profile named {name}. Add it with `memorybase addprofile`.", name=name)
    raise NotFound(detail)


def remove_profile(row: OperatorProfile) -> None:
    """Deletes a profile that no base uses, with its model's folder."""
    folder = row.folder
    with transaction.atomic():
        if count := MemoryBase.objects.filter(Q(embedding=row.name) | Q(active_embedding=row.name)).count():
            detail = Message(
                "{count} base(s) use the profile {name}. Move them to another profile first.",
                count=count,
                name=row.name,
            )
            raise Conflict(detail)
        # Left by a cancelled job, they would pass for the vectors of the next model with this name.
        Embedding.objects.filter(profile=row.name).delete()
        row.delete()
    shutil.rmtree(folder, ignore_errors=True)


class OperatorEncoder:
    """The encoder of an operator's profile. It loads the model, or connects, on first use.

    It refuses to work once the model is another than the one that made the stored vectors.
    """

    def __init__(self, row: OperatorProfile) -> None:
        self._row = row
        self._model: Any = None
        self._key = ""
        self._checked_at = -np.inf

    def query(self, text: str) -> Floats:
        return self._embed_checked(self._row.query_prefix + text, "search")

    def passage(self, text: str) -> Floats:
        return self._embed_checked(self._row.passage_prefix + text, "add")

    def witness(self) -> Floats:
        """Returns the vector that the model gives the fixed sentence now."""
        return self._embed(_WITNESS_TEXT, "add")

    def _embed_checked(self, text: str, action: str) -> Floats:
        """Embeds the text, and every few minutes checks the model against the stored witness."""
        known = np.frombuffer(self._row.witness, "<f4")
        vector = self._embed(text, action)
        same_shape = vector.shape == known.shape
        if same_shape and time.monotonic() <= self._checked_at + _CHECK_EVERY_SECONDS:
            return vector
        if not same_shape or self.witness() @ known < _SAME_MODEL_ABOVE:
            detail = Message(
                "The model behind the profile {name} is not the one that it was added with. Put that "
                "one back, or add the new model as another profile and move the base to it.",
                name=self._row.name,
            )
            raise Unavailable(detail, code="model_changed")
        self._checked_at = time.monotonic()
        return vector

    def _embed(self, text: str, action: str) -> Floats:
        try:
            if self._model is None and self._row.embedder:
                address, self._key = _address_and_key(self._row)
                self._model = _build_embedder(self._row, address, self._key)
            elif self._model is None:
                self._model = FolderModel(self._row.folder)
            vector = np.asarray(self._model.embed(text, action), np.float32)
        except Problem:
            raise
        except Exception as error:  # Each provider has exceptions of its own.
            raise self._to_error(error, text) from error
        if vector.ndim != 1 or not vector.any() or not np.isfinite(vector).all():
            detail = Message("The model of the profile {name} gave no vector.", name=self._row.name)
            raise ModelUnavailable(detail)
        return normalize(vector)

    def _to_error(self, error: Exception, text: str) -> Unavailable:
        # mem0's embedder for Bedrock wraps the SDK's error in a bare one.
        inner = error.__context__
        is_wrapped = self._row.embedder == "aws_bedrock" and hasattr(inner, "response")
        found = ProviderError.from_exception(inner if inner and is_wrapped else error, self._key)
        cause = f"HTTP {found.status}: {found.message}" if found.status else found.message
        # Whoever searches sees this, and it is logged. Only a refusal of the text itself would quote it.
        if text != _WITNESS_TEXT and self._model and found.status in (None, 400, 413, 422):
            cause = f"HTTP {found.status}" if found.status else type(error).__name__
        detail = Message(
            "The model of the profile {name} failed ({cause}). Check its service, options and key.",
            name=self._row.name,
            cause=cause,
        )
        return ModelUnavailable(detail)


def _address_and_key(row: OperatorProfile) -> tuple[str, str]:
    """Returns where a profile's embedder is and the key for it, from its options or the environment."""
    name, variable = row.embedder, row.api_key_variable
    key = from_environment(variable) if variable else ""
    if variable and not key:
        raise ModelUnavailable(
            Message("Set {variable} to the API key of the profile {name}.", variable=variable, name=row.name)
        )
    if name not in EMBEDDERS:
        return "", key
    azure = row.config.get("azure_kwargs") or {}
    given = row.config.get(f"{name}_base_url") or azure.get("azure_endpoint") or ""
    key_variables = PROVIDERS[name].key_variables
    if name == "azure_openai":
        given = given or from_environment("EMBEDDING_AZURE_ENDPOINT")
        key = key or azure.get("api_key") or ""
        key_variables = ("EMBEDDING_AZURE_OPENAI_API_KEY", "AZURE_OPENAI_API_KEY")
    elif name == "openai":
        given = given or from_environment("OPENAI_API_BASE")
    # With None the provider's own variable is read, and with an empty name no key is sent.
    if variable is None:
        key = key or from_environment(*key_variables)
    address = providers.resolve_address(name, given)
    if name == "azure_openai" and not address:
        detail = Message(
            'Give the address in --config: {"azure_openai_base_url": "https://NAME.openai.azure.com"}'
        )
        raise Problem(detail)
    if providers.lacks_key(name, address, key):
        detail = Message(
            "The profile {name} needs a key. Set {variable}.", name=row.name, variable=key_variables[0]
        )
        raise ModelUnavailable(detail)
    return address, key


def _build_embedder(row: OperatorProfile, address: str, key: str) -> Any:
    """Returns mem0's embedder, on our client. The one for OpenAI serves every provider of that protocol."""
    from mem0.utils.factory import EmbedderFactory

    name, config = row.embedder, row.config
    if name not in EMBEDDERS:
        # A stored profile may name any embedder of mem0's, and its vectors are of use with no other.
        return EmbedderFactory.create(name, config | ({"api_key": key} if key else {}), None)
    region = config.get("aws_region")
    client = providers.create_client(name, address, key, seconds=_TIMEOUT_SECONDS, region=region)
    model = config.get("model") or EMBEDDERS[name]
    dimensions = config.get("embedding_dims") if name in ("openai", "gemini") else None
    if name == "azure_openai":
        deployment = (config.get("azure_kwargs") or {}).get("azure_deployment")
        model = deployment or from_environment("EMBEDDING_AZURE_DEPLOYMENT") or model
        if not model:
            raise Problem(Message('Give the name of your deployment in --config: {"model": "NAME"}'))
    elif name == "gemini":
        dimensions = dimensions or config.get("output_dimensionality") or _GEMINI_DIMENSIONS
    if name == "aws_bedrock":
        options = {option: value for option, value in config.items() if option != "aws_bedrock_base_url"}
        embedder = EmbedderFactory.create(name, options, None)
        if "aws_secret_access_key" in config:
            return embedder
    elif name == "ollama":
        embedder = build_ollama_embedder(client, str(model))
    else:
        options = {
            "model": model,
            "embedding_dims": dimensions,
            "api_key": "none",
            "openai_base_url": address,
        }
        embedder = EmbedderFactory.create("openai", options, None)
    return replace_client(embedder, client)
