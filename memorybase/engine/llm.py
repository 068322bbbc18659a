"""Reads the LLM's settings, and makes one call in its provider's protocol.

mem0's own classes for the providers are not used. They add sampling parameters that today's models refuse,
rewrite words of the conversation, and drop the reason why a reply ended.

The operator's LLM. A call gives a reply that was checked, or fails with its cause.
"""

import json
import logging
import math
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import urlsplit

import stamina
from django.conf import settings

from memorybase.core.errors import Problem, Unavailable
from memorybase.core.messages import Message
from memorybase.engine import providers
from memorybase.engine.llm_errors import (
    BadReply,
    LlmError,
    NoCompletion,
    ProviderError,
    check_finish_reason,
    timeout_error,
    to_llm_error,
)
from memorybase.engine.providers import PROVIDERS, Provider

_OUR_FIELDS = ("model", "messages", "system", "stream")
# Ollama's tokens for each system prompt, and for what surrounds a piece: instructions and nearby memories.
_SYSTEM_TOKENS = {"full": 9_000, "short": 500}
_SURROUNDING_TOKENS = 3_000
_CONTEXT_STEP = 4_096


def _misconfigured(detail: str) -> Unavailable:
    return Unavailable(detail, code="llm_misconfigured")


@dataclass(frozen=True)
class Reply:
    """`ending` is the provider's word for why the text ended."""

    text: object
    ending: object
    prompt_tokens: object
    completion_tokens: object


@dataclass
class Connection:
    """`refused` holds the optional fields of a request that this server turned out not to take."""

    name: str
    model: str
    prompt: str
    address: str
    key: str = field(repr=False)
    client: Any = None
    refused: set[str] = field(default_factory=set)

    @property
    def provider(self) -> Provider:
        return PROVIDERS[self.name]

    @property
    def reply_tokens(self) -> int | None:
        return settings.LLM_MAX_TOKENS or self.provider.reply_tokens

    def complete(self, system: str, user: str) -> Reply:
        calls = {"openai": _openai, "anthropic": _anthropic, "ollama": _ollama, "bedrock": _bedrock}
        return calls[self.provider.protocol](self, system, user)


def connection_from_settings() -> Connection:
    """The connection that the settings describe, with no client yet."""
    name = settings.LLM_PROVIDER.lower().removesuffix("_structured")
    if name == "litellm":
        raise _misconfigured(
            Message(
                "MEMORYBASE_LLM_PROVIDER cannot be litellm. Name the model's own provider, or set it "
                "to openai and MEMORYBASE_LLM_BASE_URL to the address of a LiteLLM proxy."
            )
        )
    if name not in PROVIDERS:
        raise _misconfigured(
            Message(
                "MEMORYBASE_LLM_PROVIDER is {name!r}. Use one of {providers}.",
                name=name,
                providers=", ".join(PROVIDERS),
            )
        )
    if settings.LLM_PROMPT not in ("", "full", "short"):
        raise _misconfigured(
            Message(
                "MEMORYBASE_LLM_PROMPT must be full or short, not {llm_prompt!r}.",
                llm_prompt=settings.LLM_PROMPT,
            )
        )
    if ours := [option for option in _OUR_FIELDS if option in settings.LLM_OPTIONS]:
        raise _misconfigured(Message("MEMORYBASE_LLM_OPTIONS cannot set {ours}.", ours=ours[0]))
    try:
        address = providers.resolve_address(name, settings.LLM_BASE_URL)
    except Problem as problem:
        raise _misconfigured(
            Message("MEMORYBASE_LLM_BASE_URL is wrong. {detail}", detail=problem.detail)
        ) from None
    key = settings.LLM_API_KEY
    if not key and not providers.is_another_server(name, settings.LLM_BASE_URL):
        key = providers.from_environment(*PROVIDERS[name].key_variables)
    if name == "openai" and urlsplit(address).port == providers.OLLAMA_PORT:
        # Through OpenAI's protocol, Ollama cannot be told a context size, and cuts the prompt in silence.
        name, address = "ollama", address.removesuffix("/v1")
    provider = PROVIDERS[name]
    if name == "azure_openai" and not address:
        raise _misconfigured(
            Message(
                "MEMORYBASE_LLM_BASE_URL must be set, to an address such as https://NAME.openai.azure.com."
            )
        )
    if not (model := settings.LLM_MODEL or provider.default_model):
        what = Message("your deployment") if name == "azure_openai" else Message("the model to use")
        raise _misconfigured(
            Message(
                "MEMORYBASE_LLM_MODEL must be set for {name}, to the name of {what}.", name=name, what=what
            )
        )
    if not (key.isascii() and key.isprintable()):
        raise _misconfigured(Message("MEMORYBASE_LLM_API_KEY has characters that no key has."))
    if providers.lacks_key(name, address, key):
        raise _misconfigured(Message("MEMORYBASE_LLM_API_KEY must be set for {name}.", name=name))
    return Connection(name, model, settings.LLM_PROMPT or provider.default_prompt, address, key)


def connect() -> Connection:
    connection = connection_from_settings()
    try:
        connection.client = providers.create_client(
            connection.name, connection.address, connection.key, seconds=settings.LLM_TIMEOUT
        )
    except Problem as problem:
        raise _misconfigured(
            Message("The LLM could not be set up. {detail}", detail=problem.detail)
        ) from None
    except Exception as error:  # noqa: BLE001 (each SDK has errors of its own)
        cause = ProviderError.of(error, connection.key).message
        raise _misconfigured(Message("The LLM could not be set up: {cause}.", cause=cause)) from None
    return connection


def _messages(system: str, user: str) -> list[dict[str, str]]:
    return [{"role": "system", "content": system}, {"role": "user", "content": user}]


def _openai(llm: Connection, system: str, user: str) -> Reply:
    """Servers of this protocol differ. One that refuses a field of our choosing is asked again without it."""
    import openai

    while True:
        fields: dict[str, Any] = {}
        if llm.provider.json_mode and "response_format" not in llm.refused:
            fields["response_format"] = {"type": "json_object"}
        if llm.reply_tokens and not {"max_tokens", "max_completion_tokens"} & settings.LLM_OPTIONS.keys():
            is_older = "max_completion_tokens" in llm.refused
            fields["max_tokens" if is_older else llm.provider.limit_field] = llm.reply_tokens
        try:
            answer = llm.client.chat.completions.with_raw_response.create(
                model=llm.model, messages=_messages(system, user), extra_body=fields | settings.LLM_OPTIONS
            )
            break
        except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
            # Groq's JSON mode fails the whole call when a model writes anything around its JSON.
            said = error.response.text.replace("json_validate_failed", "response_format")
            optional = fields.keys() - settings.LLM_OPTIONS.keys() - {"max_tokens"}
            if not (named := {name for name in optional if name in said}):
                raise
            llm.refused |= named
    body = json.loads(answer.http_response.content)
    if not body.get("choices"):
        raise NoCompletion(body)
    choice, usage = body["choices"][0], body.get("usage") or {}
    return Reply(
        choice["message"].get("content"),
        "refusal" if choice["message"].get("refusal") else choice.get("finish_reason"),
        usage.get("prompt_tokens"),
        usage.get("completion_tokens"),
    )


def _anthropic(llm: Connection, system: str, user: str) -> Reply:
    answer = llm.client.messages.create(
        model=llm.model,
        system=system,
        messages=[{"role": "user", "content": user}],
        max_tokens=llm.reply_tokens,
        extra_body=settings.LLM_OPTIONS,
    )
    text = "".join(block.text for block in answer.content if block.type == "text")
    return Reply(text, answer.stop_reason, answer.usage.input_tokens, answer.usage.output_tokens)


def _ollama(llm: Connection, system: str, user: str) -> Reply:
    """Ollama reloads the model when the context changes, so all but unusual calls ask for the same size."""
    usual = _SYSTEM_TOKENS[llm.prompt] + _SURROUNDING_TOKENS + settings.LLM_PIECE_BYTES / 2
    this_call = len(system) / 4 + len(user.encode()) / 2
    options = {"num_predict": llm.reply_tokens} | settings.LLM_OPTIONS
    needed = max(usual, this_call) + (llm.reply_tokens or 0)
    options.setdefault("num_ctx", math.ceil(needed / _CONTEXT_STEP) * _CONTEXT_STEP)
    beside = {name: options.pop(name) for name in ("think", "keep_alive") if name in options}
    answer = llm.client.chat(llm.model, _messages(system, user), format="json", options=options, **beside)
    return Reply(answer.message.content, answer.done_reason, answer.prompt_eval_count, answer.eval_count)


def _bedrock(llm: Connection, system: str, user: str) -> Reply:
    options = dict(settings.LLM_OPTIONS)
    shared = {"temperature": "temperature", "top_p": "topP"}
    inference = {theirs: options.pop(ours) for ours, theirs in shared.items() if ours in options}
    answer = llm.client.converse(
        modelId=llm.model,
        system=[{"text": system}],
        messages=[{"role": "user", "content": [{"text": user}]}],
        inferenceConfig=inference | ({"maxTokens": llm.reply_tokens} if llm.reply_tokens else {}),
        **({"additionalModelRequestFields": options} if options else {}),
    )
    text = "".join(block.get("text", "") for block in answer["output"]["message"]["content"])
    return Reply(text, answer["stopReason"], answer["usage"]["inputTokens"], answer["usage"]["outputTokens"])


logger = logging.getLogger(__name__)

T = TypeVar("T")

_PULSE_SECONDS = 1
_MOST_OPENINGS = 20
_THOUGHTS = r"(?:think|thinking|thought)"
_OBJECT_OR_END_OF_THOUGHTS = re.compile(rf'(\{{\s*")|</{_THOUGHTS}>|\[/THINK\]')
# JSON leaves these as they are, and a model may read them as the end of a line.
_LINE_BREAKS = {ord(mark): f"\\u{ord(mark):04x}" for mark in "\x85\u2028\u2029"}


def is_configured() -> bool:
    return bool(settings.LLM_PROVIDER)


def check_configuration() -> None:
    """Raises a `Problem` if the LLM's settings cannot work. It does not call the LLM."""
    if is_configured():
        connect()


@dataclass
class TokenUsage:
    """A call that failed counts too, and so do its tokens if the server gave them."""

    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0


def _has_list(item: object, field: str) -> bool:
    return isinstance(item, dict) and isinstance(item.get(field), list)


def _list_in(reply: object, field: str) -> list[Any]:
    """The list under `field`, in the first JSON object that follows the model's thoughts.

    Models wrap their JSON in fences and chatter, and their thoughts may hold a draft of it. Some chat
    templates open the thoughts themselves, so the reply has only the closing tag.
    """
    if not isinstance(reply, str) or not reply.strip():
        raise BadReply(Message("is empty"))
    is_thinking = bool(re.match(rf"\s*(<{_THOUGHTS}>|\[THINK\])", reply))
    answer, at, broken, decoder = None, 0, 0, json.JSONDecoder(strict=False)
    while mark := _OBJECT_OR_END_OF_THOUGHTS.search(reply, at):
        at = mark.end()
        if not mark[1]:
            answer, is_thinking, broken = None, False, 0
        elif broken < _MOST_OPENINGS:
            try:
                # Going on from the object's end passes over a tag that is a memory's own text.
                found, at = decoder.raw_decode(reply, mark.start())
            except (ValueError, RecursionError):
                broken += 1
                continue
            lists = [item[field] for item in (found, *found.values()) if _has_list(item, field)]
            if answer is None and lists:
                answer = lists[0]
    if is_thinking or not isinstance(answer, list):
        raise BadReply(Message('is cut off, or is not JSON with a "{field}" list', field=field))
    return answer


def _count(tokens: object) -> int:
    return tokens if isinstance(tokens, int) and 0 <= tokens < 2**31 else 0


def _again(error: BaseException) -> bool | float:
    if not isinstance(error, LlmError):
        return False
    # The detail stays out of the log, since a server's message may quote the conversation.
    logger.warning("A call to the LLM failed: %s", error.code)
    return error.again


class Llm:
    """For one job. `pulse` is called while a reply is awaited, and may raise to give the wait up."""

    def __init__(self, pulse: Callable[[], None], *, attempts: int | None = None) -> None:
        self._pulse = pulse
        self._attempts = attempts or settings.LLM_ATTEMPTS
        self.spent: defaultdict[Hashable, TokenUsage] = defaultdict(TokenUsage)

    @cached_property
    def _connection(self) -> Connection:
        return connect()

    @property
    def model(self) -> str:
        return f"{self._connection.name}/{self._connection.model}"

    @property
    def wants_short_prompt(self) -> bool:
        return self._connection.prompt == "short"

    def ask(
        self, system: str, user: str, *, field: str, read: Callable[[list[Any]], T], purpose: Hashable
    ) -> T:
        """`read` takes the reply's list under `field`, and raises `BadReply` to have another."""

        @stamina.retry(
            on=_again,
            attempts=self._attempts,
            timeout=None,
            wait_initial=0.5,
            wait_max=20,
            wait_jitter=0.5,
        )
        def attempt() -> T:
            return read(_list_in(self._call(system, user.translate(_LINE_BREAKS), purpose), field))

        return attempt()

    def _call(self, system: str, user: str, purpose: Hashable) -> object:
        """The reply's text. It is awaited on another thread, since no SDK's call can be cancelled."""
        self._pulse()
        connection = self._connection
        outcome: list[Reply | LlmError] = []

        def call() -> None:
            try:
                outcome.append(connection.complete(system, user))
            except Exception as error:  # noqa: BLE001 (each SDK has errors of its own)
                outcome.append(to_llm_error(error, connection.address, connection.key))

        spent = self.spent[purpose]
        spent.calls += 1
        deadline = time.monotonic() + settings.LLM_TIMEOUT
        thread = threading.Thread(target=call, name="llm", daemon=True)
        thread.start()
        thread.join(_PULSE_SECONDS)
        while thread.is_alive():
            if time.monotonic() >= deadline:
                raise timeout_error()
            self._pulse()
            thread.join(_PULSE_SECONDS)
        if isinstance(reply := outcome[0], LlmError):
            raise reply
        spent.prompt_tokens += _count(reply.prompt_tokens)
        spent.completion_tokens += _count(reply.completion_tokens)
        check_finish_reason(reply.ending)
        return reply.text
