"""The providers of LLMs and embeddings: where each is, how it takes a key, and its SDK's client.

Each SDK is imported when it is first used. None retries by itself, since our callers decide that.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings

from memorybase.core.errors import Problem
from memorybase.core.messages import Message

_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_AZURE_SCOPE = "https://cognitiveservices.azure.com/.default"
OLLAMA_PORT = 11434


@dataclass(frozen=True)
class Provider:
    """How one provider is reached, and what its requests need.

    The variables are those that the provider's own tools, or mem0, read. `api_path` is added to an address
    that lacks it. `reply_tokens` is sent only to a provider that needs a limit, or whose own is too low.
    """

    address: str = ""
    address_variables: tuple[str, ...] = ()
    key_variables: tuple[str, ...] = ()
    needs_key: bool = True
    protocol: str = "openai"
    api_path: str = ""
    default_model: str = ""
    default_prompt: str = "full"
    json_mode: bool = True
    limit_field: str = "max_tokens"
    reply_tokens: int | None = None


PROVIDERS = {
    "anthropic": Provider(
        "https://api.anthropic.com",
        ("ANTHROPIC_BASE_URL",),
        ("ANTHROPIC_API_KEY",),
        protocol="anthropic",
        default_model="claude-sonnet-4-6",
        reply_tokens=16_000,
    ),
    "aws_bedrock": Provider(needs_key=False, protocol="bedrock"),
    "azure_openai": Provider(
        "",
        ("LLM_AZURE_ENDPOINT", "AZURE_OPENAI_ENDPOINT"),
        ("LLM_AZURE_OPENAI_API_KEY", "AZURE_OPENAI_API_KEY"),
        needs_key=False,
        # This API takes no dated version.
        api_path="/openai/v1",
        limit_field="max_completion_tokens",
    ),
    "deepseek": Provider("https://api.deepseek.com", ("DEEPSEEK_API_BASE",), ("DEEPSEEK_API_KEY",)),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com",
        ("GOOGLE_GEMINI_BASE_URL",),
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        api_path="/v1beta/openai",
    ),
    "groq": Provider("https://api.groq.com", ("GROQ_BASE_URL",), ("GROQ_API_KEY",), api_path="/openai/v1"),
    # It loads a model with a context that the full prompt does not fit, and a request cannot ask for more.
    "lmstudio": Provider(
        "http://localhost:1234", needs_key=False, api_path="/v1", default_prompt="short", json_mode=False
    ),
    "minimax": Provider(
        "https://api.minimax.io/v1", ("MINIMAX_API_BASE",), ("MINIMAX_API_KEY",), default_model="MiniMax-M2.7"
    ),
    "ollama": Provider(
        f"http://localhost:{OLLAMA_PORT}",
        ("OLLAMA_HOST",),
        ("OLLAMA_API_KEY",),
        needs_key=False,
        protocol="ollama",
        reply_tokens=4_000,
    ),
    "openai": Provider(
        "https://api.openai.com/v1",
        ("OPENAI_BASE_URL",),
        ("OPENAI_API_KEY",),
        default_model="gpt-5.6-luna",
        limit_field="max_completion_tokens",
    ),
    "sarvam": Provider(
        "https://api.sarvam.ai/v1",
        ("SARVAM_API_BASE",),
        ("SARVAM_API_KEY",),
        json_mode=False,
        reply_tokens=4_000,
    ),
    "together": Provider(
        "https://api.together.ai/v1",
        ("TOGETHER_BASE_URL",),
        ("TOGETHER_API_KEY",),
        default_model="MiniMaxAI/MiniMax-M3",
        reply_tokens=4_000,
    ),
    "vllm": Provider("http://localhost:8000/v1", ("VLLM_BASE_URL",), ("VLLM_API_KEY",), needs_key=False),
    "xai": Provider("https://api.x.ai/v1", ("XAI_API_BASE",), ("XAI_API_KEY",), default_model="grok-4.3"),
}


def from_environment(*names: str) -> str:
    """Returns the value of the first of these variables that is set."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")


def resolve_address(name: str, given: str) -> str:
    """Returns the root of the provider's API. It is empty if none is given and the provider has none."""
    provider = PROVIDERS[name]
    text = given or from_environment(*provider.address_variables) or provider.address
    if not text:
        return ""
    if name == "ollama" and "://" not in text:
        # OLLAMA_HOST may be a bare host.
        text = f"http://{text}" if re.search(r":\d+(/|$)", text) else f"http://{text}:{OLLAMA_PORT}"
    try:
        url = urlsplit(text)
        port = f":{url.port}" if url.port else ""
    except ValueError:
        url, port = urlsplit(""), ""
    if url.scheme not in ("http", "https") or not url.hostname:
        raise Problem(
            Message("The address of {name} must look like https://host/path or http://host:port.", name=name)
        )
    # People paste the address of one call, as often as that of the API.
    path = url.path.rstrip("/").removesuffix("/chat/completions")
    if name == "azure_openai":
        path = re.sub(r"/openai(/v1|/deployments/.*|/responses)?$", "", path)
    elif provider.protocol in ("anthropic", "ollama"):
        path = path.removesuffix("/v1")
    host = url.netloc
    if settings.LOCALHOST and url.hostname in _LOOPBACK:
        host = "".join(host.rpartition("@")[:2]) + settings.LOCALHOST + port
    return f"{url.scheme}://{host}{path.removesuffix(provider.api_path)}{provider.api_path}"


def is_another_server(name: str | None, given_address: str | None) -> bool:
    """Returns whether `openai` names someone else's server, which must not be sent the key for OpenAI."""
    return name == "openai" and bool(given_address) and urlsplit(given_address).hostname != "api.openai.com"


def lacks_key(name: str, address: str, key: str) -> bool:
    """Returns whether the provider's own service would refuse us. A server elsewhere may need no key."""
    provider = PROVIDERS[name]
    return provider.needs_key and not key and address == provider.address + provider.api_path


def is_local(address: str) -> bool:
    return urlsplit(address).hostname in (*_LOOPBACK, settings.LOCALHOST)


def _import_extra(module: str, extra: str) -> Any:
    """Imports an SDK that only an extra of the package installs, or says how to install it."""
    try:
        return import_module(module)
    except ImportError:
        detail = Message(
            "This provider needs another package. In the clone, run: .venv/bin/pip install -c "
            "constraints.txt -e '.[{extra}]'",
            extra=extra,
        )
        raise Problem(detail) from None


def create_client(name: str, address: str, key: str, *, seconds: float, region: str | None = None) -> Any:
    """Returns the client of the provider's SDK, with a time limit of `seconds`. Nothing is sent yet."""
    protocol = PROVIDERS[name].protocol
    # A proxy from the environment could not reach a server on this machine.
    direct = is_local(address) and address.startswith("http://")
    if protocol == "bedrock":
        boto3 = _import_extra("boto3", "bedrock")
        session = boto3.Session()
        config = import_module("botocore.config").Config(read_timeout=seconds, retries={"max_attempts": 0})
        region = region or from_environment("AWS_REGION") or session.region_name or "us-west-2"
        return session.client("bedrock-runtime", region, endpoint_url=address or None, config=config)
    if protocol == "ollama":
        return _ollama_client(address, key, seconds, direct=direct)
    credential: str | Callable[[], str] = key or "none"
    if name == "azure_openai" and not key:
        identity = _import_extra("azure.identity", "azure")
        credential = identity.get_bearer_token_provider(identity.DefaultAzureCredential(), _AZURE_SCOPE)
    sdk = import_module(protocol)
    return (sdk.Anthropic if protocol == "anthropic" else sdk.OpenAI)(
        base_url=address,
        api_key=credential,
        timeout=seconds,
        max_retries=0,
        http_client=sdk.DefaultHttpxClient(trust_env=False) if direct else None,
    )


def _ollama_client(address: str, key: str, seconds: float, *, direct: bool) -> Any:
    import ollama

    class Client(ollama.Client):
        """Has Ollama refuse a prompt that does not fit, where it would cut it. The SDK has no such option."""

        def _request_raw(self, method: str, path: str, **options: Any) -> Any:
            if path == "/api/chat":
                options["json"]["truncate"] = False
            return super()._request_raw(method, path, **options)  # type: ignore[no-untyped-call]

    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return Client(address, headers=headers, timeout=seconds, trust_env=not direct)
