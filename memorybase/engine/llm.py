"""Calls the operator's LLM: reads its settings, speaks its provider's protocol and checks its reply.

mem0's own classes for the providers are not used. They add sampling parameters that today's models refuse,
rewrite words of the conversation, and drop the reason why a reply ended.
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

logger = logging.getLogger(__name__)

T = TypeVar("T")

_HEARTBEAT_SECONDS = 1
# The fields of a request that MEMORYBASE_LLM_OPTIONS may not set.
_OUR_FIELDS = ("model", "messages", "system", "stream")
# Ollama's tokens for each system prompt, and for what surrounds a piece: instructions and nearby memories.
_SYSTEM_TOKENS = {"full": 9_000, "short": 500}
_SURROUNDING_TOKENS = 3_000
_CONTEXT_STEP = 4_096
# How many starts of a JSON object are tried in vain in one reply. Each try may read to the reply's end.
_MAX_BROKEN_OBJECTS = 20
_THOUGHTS = r"(?:think|thinking|thought)"
_OBJECT_OR_END_OF_THOUGHTS = re.compile(rf'(\{{\s*")|</{_THOUGHTS}>|\[/THINK\]')
# JSON leaves these as they are, and a model may read them as the end of a line.
_LINE_BREAKS = {ord(mark): f"\\u{ord(mark):04x}" for mark in "\x85\u2028\u2029"}


def is_configured() -> bool:
    """Returns whether the operator has named an LLM. Without one, the built-in extractors capture."""
    return bool(settings.LLM_PROVIDER)


def check_configuration() -> None:
    """Raises a `Problem` if the LLM's settings cannot work. It does not call the LLM."""
    if is_configured():
        _connect()


@dataclass
class TokenCounts:
    """What the calls for one purpose have cost. One that failed counts too, with its tokens if known."""

    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0


class Llm:
    """The LLM, as one job uses it. `spent` counts its calls and tokens by purpose.

    `heartbeat` is called while a reply is awaited, and may raise to give the wait up.
    """

    def __init__(self, heartbeat: Callable[[], None], *, attempts: int | None = None) -> None:
        self._heartbeat = heartbeat
        self._attempts = attempts or settings.LLM_ATTEMPTS
        self.spent: defaultdict[Hashable, TokenCounts] = defaultdict(TokenCounts)

    @cached_property
    def connection(self) -> "Connection":
        return _connect()

    @property
    def model(self) -> str:
        return f"{self.connection.name}/{self.connection.model}"

    def ask(
        self, system: str, user: str, *, field: str, read: Callable[[list[Any]], T], purpose: Hashable
    ) -> T:
        """Sends the two prompts, and returns what `read` makes of the list under `field` in the reply.

        `read` raises `BadReply` to have the LLM asked again. Errors that may pass are retried too.
        """

        @stamina.retry(
            on=_should_retry,
            attempts=self._attempts,
            timeout=None,
            wait_initial=0.5,
            wait_max=20,
            wait_jitter=0.5,
        )
        def attempt() -> T:
            return read(_find_list(self._call(system, user.translate(_LINE_BREAKS), purpose), field))

        return attempt()

    def _call(self, system: str, user: str, purpose: Hashable) -> object:
        """Makes one call, and returns the reply's text.

        No SDK's call can be cancelled, so it runs on a thread of its own while this one keeps the job alive.
        After a timeout or a cancellation that thread is left to end by itself. It touches no database, and
        nobody reads its outcome.
        """
        self._heartbeat()
        connection = self.connection
        outcome: list[_Reply | LlmError] = []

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
        thread.join(_HEARTBEAT_SECONDS)
        while thread.is_alive():
            if time.monotonic() >= deadline:
                raise timeout_error()
            self._heartbeat()
            thread.join(_HEARTBEAT_SECONDS)
        reply = outcome[0]
        if isinstance(reply, LlmError):
            raise reply
        spent.prompt_tokens += _token_count(reply.prompt_tokens)
        spent.completion_tokens += _token_count(reply.completion_tokens)
        check_finish_reason(reply.finish_reason)
        return reply.text


def _find_list(reply: object, field: str) -> list[Any]:
    """Returns the list under `field`, in the first JSON object that follows the model's thoughts.

    Models wrap their JSON in fences and chatter, and their thoughts may hold a draft of it. Some chat
    templates open the thoughts themselves, so the reply has only the closing tag.
    """
    if not isinstance(reply, str) or not reply.strip():
        raise BadReply(Message("is empty"))
    is_thinking = bool(re.match(rf"\s*(<{_THOUGHTS}>|\[THINK\])", reply))
    decoder = json.JSONDecoder(strict=False)
    answer, at, broken = None, 0, 0
    while mark := _OBJECT_OR_END_OF_THOUGHTS.search(reply, at):
        at = mark.end()
        if not mark[1]:
            # The thoughts end here, so whatever was found so far was a draft.
            answer, is_thinking, broken = None, False, 0
        elif broken < _MAX_BROKEN_OBJECTS:
            try:
                # Going on from the object's end passes over a tag that is a memory's own text.
                found, at = decoder.raw_decode(reply, mark.start())
            except (ValueError, RecursionError):
                broken += 1
                continue
            # Some models wrap the object in one more.
            objects = [item for item in (found, *found.values()) if isinstance(item, dict)]
            lists = [item[field] for item in objects if isinstance(item.get(field), list)]
            if answer is None and lists:
                answer = lists[0]
    if is_thinking or not isinstance(answer, list):
        raise BadReply(Message('is cut off, or is not JSON with a "{field}" list', field=field))
    return answer


def _token_count(tokens: object) -> int:
    """Returns a count that the server gave, or 0 if it is no number that the database can hold."""
    return tokens if isinstance(tokens, int) and 0 <= tokens < 2**31 else 0


def _should_retry(error: BaseException) -> bool | float:
    """Logs a failed call, and returns whether to try again, or after how many seconds."""
    if not isinstance(error, LlmError):
        return False
    # The detail stays out of the log, since a server's message may quote the conversation.
    logger.warning("A call to the LLM failed: %s", error.code)
    return error.retry


class _Misconfigured(Unavailable):
    code = "llm_misconfigured"


@dataclass(frozen=True)
class _Reply:
    """A reply in one shape for all protocols. The values are as the server gave them, and unchecked."""

    text: object
    finish_reason: object
    prompt_tokens: object
    completion_tokens: object


@dataclass
class Connection:
    """The LLM's provider, model and address, with its SDK's client.

    `prompt` is "full" or "short". `refused_fields` holds the optional fields of a request that this server
    turned out not to take.
    """

    name: str
    model: str
    prompt: str
    address: str
    key: str = field(repr=False)
    client: Any = None
    refused_fields: set[str] = field(default_factory=set)

    @property
    def provider(self) -> Provider:
        return PROVIDERS[self.name]

    @property
    def reply_tokens(self) -> int | None:
        return settings.LLM_MAX_TOKENS or self.provider.reply_tokens

    def complete(self, system: str, user: str) -> _Reply:
        calls = {
            "openai": _call_openai,
            "anthropic": _call_anthropic,
            "ollama": _call_ollama,
            "bedrock": _call_bedrock,
        }
        return calls[self.provider.protocol](self, system, user)


def connection_from_settings() -> Connection:
    """Checks the LLM's settings, and returns the connection that they describe, with no client yet."""
    name = settings.LLM_PROVIDER.lower().removesuffix("_structured")
    if name == "litellm":
        detail = Message(
            "MEMORYBASE_LLM_PROVIDER cannot be litellm. Name the model's own provider, or set it "
            "to openai and MEMORYBASE_LLM_BASE_URL to the address of a LiteLLM proxy."
        )
        raise _Misconfigured(detail)
    if name not in PROVIDERS:
        detail = Message(
            "MEMORYBASE_LLM_PROVIDER is {name!r}. Use one of {providers}.",
            name=name,
            providers=", ".join(PROVIDERS),
        )
        raise _Misconfigured(detail)
    if settings.LLM_PROMPT not in ("", "full", "short"):
        raise _Misconfigured(
            Message("MEMORYBASE_LLM_PROMPT must be full or short, not {value!r}.", value=settings.LLM_PROMPT)
        )
    if ours := [option for option in _OUR_FIELDS if option in settings.LLM_OPTIONS]:
        raise _Misconfigured(Message("MEMORYBASE_LLM_OPTIONS cannot set {field}.", field=ours[0]))
    try:
        address = providers.resolve_address(name, settings.LLM_BASE_URL)
    except Problem as problem:
        detail = Message("MEMORYBASE_LLM_BASE_URL is wrong. {error}", error=problem.detail)
        raise _Misconfigured(detail) from None
    key = settings.LLM_API_KEY
    if not key and not providers.is_another_server(name, settings.LLM_BASE_URL):
        key = providers.from_environment(*PROVIDERS[name].key_variables)
    if name == "openai" and urlsplit(address).port == providers.OLLAMA_PORT:
        # Through OpenAI's protocol, Ollama cannot be told a context size, and cuts the prompt in silence.
        name, address = "ollama", address.removesuffix("/v1")
    provider = PROVIDERS[name]
    if name == "azure_openai" and not address:
        detail = Message(
            "MEMORYBASE_LLM_BASE_URL must be set, to an address such as https://NAME.openai.azure.com."
        )
        raise _Misconfigured(detail)
    model = settings.LLM_MODEL or provider.default_model
    if not model:
        what = Message("your deployment") if name == "azure_openai" else Message("the model to use")
        detail = Message(
            "MEMORYBASE_LLM_MODEL must be set for {name}, to the name of {what}.", name=name, what=what
        )
        raise _Misconfigured(detail)
    if not (key.isascii() and key.isprintable()):
        raise _Misconfigured(Message("MEMORYBASE_LLM_API_KEY has characters that no key has."))
    if providers.lacks_key(name, address, key):
        raise _Misconfigured(Message("MEMORYBASE_LLM_API_KEY must be set for {name}.", name=name))
    return Connection(name, model, settings.LLM_PROMPT or provider.default_prompt, address, key)


def _connect() -> Connection:
    """Returns the connection with its client. Nothing is sent yet."""
    connection = connection_from_settings()
    try:
        connection.client = providers.create_client(
            connection.name, connection.address, connection.key, seconds=settings.LLM_TIMEOUT
        )
    except Problem as problem:
        raise _Misconfigured(Message("The LLM could not be set up. {error}", error=problem.detail)) from None
    except Exception as error:  # noqa: BLE001 (each SDK has errors of its own)
        cause = ProviderError.from_exception(error, connection.key).message
        raise _Misconfigured(Message("The LLM could not be set up: {cause}.", cause=cause)) from None
    return connection


def _chat_messages(system: str, user: str) -> list[dict[str, str]]:
    return [{"role": "system", "content": system}, {"role": "user", "content": user}]


def _call_openai(llm: Connection, system: str, user: str) -> _Reply:
    """Calls a server of OpenAI's protocol.

    These servers differ in which optional fields they take. One that refuses a field of our choosing is sent
    another request without it, and the connection remembers that.
    """
    import openai

    while True:
        fields: dict[str, Any] = {}
        if llm.provider.json_mode and "response_format" not in llm.refused_fields:
            fields["response_format"] = {"type": "json_object"}
        if llm.reply_tokens and not {"max_tokens", "max_completion_tokens"} & settings.LLM_OPTIONS.keys():
            is_older = "max_completion_tokens" in llm.refused_fields
            fields["max_tokens" if is_older else llm.provider.limit_field] = llm.reply_tokens
        try:
            answer = llm.client.chat.completions.with_raw_response.create(
                model=llm.model,
                messages=_chat_messages(system, user),
                extra_body=fields | settings.LLM_OPTIONS,
            )
            break
        except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
            # Groq's JSON mode fails the whole call when a model writes anything around its JSON.
            complaint = error.response.text.replace("json_validate_failed", "response_format")
            optional = fields.keys() - settings.LLM_OPTIONS.keys() - {"max_tokens"}
            if not (named := {name for name in optional if name in complaint}):
                raise
            llm.refused_fields |= named
    body = json.loads(answer.http_response.content)
    if not body.get("choices"):
        raise NoCompletion(body)
    choice, usage = body["choices"][0], body.get("usage") or {}
    return _Reply(
        choice["message"].get("content"),
        "refusal" if choice["message"].get("refusal") else choice.get("finish_reason"),
        usage.get("prompt_tokens"),
        usage.get("completion_tokens"),
    )


def _call_anthropic(llm: Connection, system: str, user: str) -> _Reply:
    answer = llm.client.messages.create(
        model=llm.model,
        system=system,
        messages=[{"role": "user", "content": user}],
        max_tokens=llm.reply_tokens,
        extra_body=settings.LLM_OPTIONS,
    )
    text = "".join(block.text for block in answer.content if block.type == "text")
    return _Reply(text, answer.stop_reason, answer.usage.input_tokens, answer.usage.output_tokens)


def _call_ollama(llm: Connection, system: str, user: str) -> _Reply:
    """Calls Ollama. It reloads the model when the context's size changes, so most calls ask for the same."""
    usual = _SYSTEM_TOKENS[llm.prompt] + _SURROUNDING_TOKENS + settings.LLM_PIECE_BYTES / 2
    this_call = len(system) / 4 + len(user.encode()) / 2
    options = {"num_predict": llm.reply_tokens} | settings.LLM_OPTIONS
    needed = max(usual, this_call) + (llm.reply_tokens or 0)
    options.setdefault("num_ctx", math.ceil(needed / _CONTEXT_STEP) * _CONTEXT_STEP)
    top_level = {name: options.pop(name) for name in ("think", "keep_alive") if name in options}
    answer = llm.client.chat(
        llm.model, _chat_messages(system, user), format="json", options=options, **top_level
    )
    return _Reply(answer.message.content, answer.done_reason, answer.prompt_eval_count, answer.eval_count)


def _call_bedrock(llm: Connection, system: str, user: str) -> _Reply:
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
    return _Reply(text, answer["stopReason"], answer["usage"]["inputTokens"], answer["usage"]["outputTokens"])
