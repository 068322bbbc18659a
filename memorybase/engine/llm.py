"""The operator's LLM. A call gives a reply that was checked, or fails with its cause."""

import json
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import stamina
from django.conf import settings

from memorybase.engine import llm_providers
from memorybase.engine.llm_failures import BadReply, LlmFailure, explained, scrubbed, timed_out
from memorybase.engine.llm_providers import misconfigured
from memorybase.errors import Problem

logger = logging.getLogger(__name__)

T = TypeVar("T")

_PULSE_SECONDS = 1
_MOST_OPENINGS = 20
# JSON leaves these as they are, and a model may read them as the end of a line.
_LINE_BREAKS = {ord(mark): f"\\u{ord(mark):04x}" for mark in "\x85\u2028\u2029"}


def is_configured() -> bool:
    return bool(settings.LLM_PROVIDER)


def check_configuration() -> None:
    """Raises a `Problem` if the LLM's settings cannot work. It calls no network."""
    if not is_configured():
        return
    if settings.LLM_PROMPT not in ("full", "short"):
        raise misconfigured(f"MEMORYBASE_LLM_PROMPT must be full or short, not {settings.LLM_PROMPT!r}.")
    if settings.LLM_BASE_URL and not settings.LLM_BASE_URL.startswith(("http://", "https://")):
        raise misconfigured("MEMORYBASE_LLM_BASE_URL must start with http:// or https://.")
    llm_providers.classes()


@dataclass
class Spent:
    """A call that failed counts too, and so do its tokens if the server gave them."""

    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0


def _list_in(reply: object, field: str) -> list[Any]:
    """Models wrap their JSON in thoughts, fences and chatter."""
    if not isinstance(reply, str) or not reply.strip():
        raise BadReply("is empty")
    text = reply.partition("</think>")[2] if reply.lstrip().startswith("<think>") else reply
    start, decoder = -1, json.JSONDecoder(strict=False)
    for _ in range(_MOST_OPENINGS):
        if (start := text.find("{", start + 1)) < 0:
            break
        try:
            found = decoder.raw_decode(text, start)[0].get(field)
        except (ValueError, RecursionError):
            continue
        if isinstance(found, list):
            return found
    raise BadReply(f'is cut off, or is not JSON with a "{field}" list')


def _again(error: BaseException) -> bool | float:
    if not isinstance(error, LlmFailure):
        return False
    # The detail stays out of the log, since a server's message may quote the conversation.
    logger.warning("A call to the LLM failed: %s", error.code)
    return error.again


class Llm:
    """For one job. `pulse` is called while a reply is awaited, and may raise to give the wait up."""

    def __init__(self, pulse: Callable[[], None]) -> None:
        self._pulse = pulse
        self._purpose: Hashable = None
        self.spent: defaultdict[Hashable, Spent] = defaultdict(Spent)

    @cached_property
    def _provider(self) -> Any:
        check_configuration()
        try:
            return llm_providers.connect(self._meter)
        except Problem:
            raise
        except Exception as error:  # noqa: BLE001 (each provider has errors of its own)
            detail = f"The LLM could not be set up: {scrubbed(error, [settings.LLM_API_KEY])}."
            raise misconfigured(f"{detail} Check the MEMORYBASE_LLM_ settings, then retry the job.") from None

    @property
    def model(self) -> str:
        return f"{settings.LLM_PROVIDER}/{self._provider.config.model}"

    def ask(
        self, system: str, user: str, *, field: str, read: Callable[[list[Any]], T], purpose: Hashable
    ) -> T:
        """`read` takes the reply's list under `field`, and raises `BadReply` to have another."""
        messages = [
            {"role": "system", "content": system},
            {"role": "user", "content": user.translate(_LINE_BREAKS)},
        ]
        self._purpose = purpose

        @stamina.retry(
            on=_again,
            attempts=settings.LLM_ATTEMPTS,
            timeout=None,
            wait_initial=0.5,
            wait_max=20,
            wait_jitter=0.5,
        )
        def attempt() -> T:
            return read(_list_in(self._call(messages), field))

        return attempt()

    def _meter(self, prompt_tokens: int, completion_tokens: int) -> None:
        spent = self.spent[self._purpose]
        spent.prompt_tokens += prompt_tokens
        spent.completion_tokens += completion_tokens

    def _call(self, messages: list[dict[str, str]]) -> object:
        """On a thread of its own: not every provider has a time-out, and none can be cancelled."""
        self._pulse()
        provider = self._provider
        outcome: list[object] = []

        def call() -> None:
            try:
                outcome.append(
                    provider.generate_response(messages=messages, response_format={"type": "json_object"})
                )
            except Exception as error:  # noqa: BLE001 (each provider has errors of its own)
                key = getattr(getattr(provider, "client", provider), "api_key", None)
                outcome.append(explained(error, [settings.LLM_API_KEY, key]))

        self.spent[self._purpose].calls += 1
        deadline = time.monotonic() + settings.LLM_TIMEOUT
        thread = threading.Thread(target=call, name="llm", daemon=True)
        thread.start()
        thread.join(_PULSE_SECONDS)
        while thread.is_alive():
            if time.monotonic() >= deadline:
                raise timed_out()
            self._pulse()
            thread.join(_PULSE_SECONDS)
        if isinstance(outcome[0], LlmFailure):
            raise outcome[0]
        return outcome[0]
