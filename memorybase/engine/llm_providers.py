"""Sets up any of mem0's LLM providers from our settings, and evens out how they differ."""

import inspect
import os
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from typing import Any

from django.conf import settings

from memorybase.errors import Unavailable

# We ask for plain JSON, which is all that sets these apart, and their own call is gone from OpenAI's client.
_SERVED_BY = {"openai_structured": "openai", "azure_openai_structured": "azure_openai"}
# mem0 has no option for their address, but their clients do.
_ADDRESS_ON_CLIENT = ("groq", "together")
_ADDRESS_ELSEWHERE = ("azure_openai", "sarvam", *_ADDRESS_ON_CLIENT)
_PACKAGES = {"gemini": "google-genai", "aws_bedrock": "boto3", "azure_openai": "azure-identity"}
_CALLS = ("chat.completions.create", "messages.create", "models.generate_content", "converse", "chat")
_TOKEN_COUNTS = (
    ("usage.prompt_tokens", "usage.completion_tokens"),
    ("usage.input_tokens", "usage.output_tokens"),
    ("usage.inputTokens", "usage.outputTokens"),
    ("usage_metadata.prompt_token_count", "usage_metadata.candidates_token_count"),
    ("prompt_eval_count", "eval_count"),
)

# Told the prompt and completion tokens of each reply.
Meter = Callable[[int, int], None]


def misconfigured(detail: str) -> Unavailable:
    return Unavailable(detail, code="llm_misconfigured")


def _name() -> str:
    name: str = settings.LLM_PROVIDER.lower()
    return _SERVED_BY.get(name, name)


def classes() -> tuple[Any, Any]:
    """The provider's class, and the class of its configuration."""
    from mem0.utils.factory import LlmFactory, load_class

    name = _name()
    # `langchain` takes a Python object, which no setting can name.
    known = {
        key: at for key, at in LlmFactory.provider_to_class.items() if key not in ("langchain", "memorybase")
    }
    if name not in known:
        raise misconfigured(f"MEMORYBASE_LLM_PROVIDER is {name!r}. Use one of {', '.join(sorted(known))}.")
    path, config = known[name]
    # Otherwise importing litellm downloads a price list.
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    try:
        provider = load_class(path)
    except ImportError:
        package = _PACKAGES.get(name, name)
        raise misconfigured(f"The LLM provider {name} needs a package. Run: pip install {package}") from None
    takes_address = name in _ADDRESS_ELSEWHERE or f"{name}_base_url" in inspect.signature(config).parameters
    if settings.LLM_BASE_URL and not takes_address:
        raise misconfigured(f"The LLM provider {name} takes no address. Unset MEMORYBASE_LLM_BASE_URL.")
    return provider, config


def _key() -> str | None:
    # A local server needs no key, and must not be sent the one that the environment holds for OpenAI.
    return settings.LLM_API_KEY or ("none" if settings.LLM_BASE_URL and _name() == "openai" else None)


def _options() -> dict[str, Any]:
    name, address = _name(), settings.LLM_BASE_URL
    options: dict[str, Any] = {
        "model": settings.LLM_MODEL,
        "api_key": _key(),
        "max_tokens": settings.LLM_MAX_TOKENS,
    }
    if name == "azure_openai":
        options["azure_kwargs"] = {"api_key": _key(), "azure_endpoint": address or None}
    elif name not in _ADDRESS_ELSEWHERE:
        options[f"{name}_base_url"] = address
    return {option: value for option, value in options.items() if value}


def _adjust(llm: Any) -> None:
    name, address = _name(), settings.LLM_BASE_URL
    # We retry, so the client must not.
    options: dict[str, Any] = {"max_retries": 0, "timeout": settings.LLM_TIMEOUT}
    if name == "openai":
        # mem0 sends everything to OpenRouter whenever OPENROUTER_API_KEY is set.
        if not (key := _key() or os.environ.get("OPENAI_API_KEY")):
            raise misconfigured("The LLM provider openai needs a key. Set MEMORYBASE_LLM_API_KEY.")
        address = address or os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
        options |= {"api_key": key, "base_url": address}
    elif address and name in _ADDRESS_ON_CLIENT:
        options["base_url"] = address
    elif address and name == "sarvam":
        llm.base_url = address.rstrip("/")
    if hasattr(getattr(llm, "client", None), "with_options"):
        llm.client = llm.client.with_options(**options)


def _count(reply: Any, path: str) -> int | None:
    for name in path.split("."):
        reply = reply.get(name) if isinstance(reply, dict) else getattr(reply, name, None)
    return reply if isinstance(reply, int) and 0 <= reply < 2**31 else None


def _metered(call: Callable[..., Any], meter: Meter) -> Callable[..., Any]:
    def metered(*args: Any, **options: Any) -> Any:
        reply = call(*args, **options)
        for prompt, completion in _TOKEN_COUNTS:
            if (count := _count(reply, prompt)) is not None:
                meter(count, _count(reply, completion) or 0)
                break
        return reply

    return metered


def _attach(llm: Any, meter: Meter) -> None:
    """mem0's providers return only the text, so the token counts are read from the client's own call."""
    for path in _CALLS:
        owner, _, name = f"client.{path}".rpartition(".")
        with suppress(AttributeError):
            holder = attrgetter(owner)(llm)
            setattr(holder, name, _metered(getattr(holder, name), meter))
            return


def connect(meter: Meter) -> Any:
    provider, config = classes()
    llm = provider(config(**_options()))
    _adjust(llm)
    _attach(llm, meter)
    return llm
