"""The errors of a call to an LLM or an embedder: the cause, the remedy, and whether to try again."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from django.conf import settings
from django.utils import timezone

from memorybase.core.errors import Unavailable
from memorybase.core.messages import Gettext, Message
from memorybase.engine import providers

_LONGEST_WAIT_SECONDS = 60
_QUOTED_CHARACTERS = 400
# A key in one of its usual forms, one that the server masked in part, and the password in an address.
_LOOKS_SECRET = re.compile(
    r"(?:\bsk-|\bgsk_|\bxai-|\bAIza|Bearer |key=)[\w*.-]{6,}|[\w-]{0,20}\*{3,}[\w-]*|(?<=://)[^/\s@]{1,200}(?=@)"
)
# Providers give these causes various statuses, so their words decide.
_NO_CREDIT = re.compile(r"insufficient[_ ](quota|balance)|credit balance", re.IGNORECASE)
_WRONG_KEY = re.compile(r"api[_ ]key", re.IGNORECASE)
_NO_MODEL = re.compile(r"model_not_|decommissioned|model identifier|(invalid|unknown) model|model not", re.I)
_TOO_LONG = re.compile(r"context[_ ](length|size|window)|(prompt|input) is too long", re.IGNORECASE)
_CUT_OFF = ("length", "max_tokens", "model_context_window_exceeded")
_DECLINED = ("content_filter", "content_filtered", "guardrail_intervened", "refusal")


class LlmError(Unavailable):
    """A call to the LLM that failed.

    `cause` is a sentence, and `remedy` a clause. `retry` is whether another attempt may help, or the seconds
    that the server asked us to wait.
    """

    def __init__(self, cause: str, remedy: str, *, code: str, retry: bool | float) -> None:
        detail = Message(
            "{cause} The messages are kept: {remedy}, then retry the job.", cause=cause, remedy=remedy
        )
        super().__init__(detail, code=code)
        self.cause, self.remedy, self.retry = cause, remedy, retry

    @property
    def remedy_sentence(self) -> Message:
        """The remedy as a sentence of its own, for where there is no job to retry."""
        return _Capitalized(Message("{sentence}.", sentence=self.remedy))


class _Capitalized(Message):
    """A message with its first letter in upper case, in whichever language it is shown."""

    def __new__(cls, message: Message) -> Self:
        result = str.__new__(cls, message[0].upper() + message[1:])
        result.code, result.params = message.code, message.params
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return _Capitalized, (Message(self.code, **self.params),)

    def translated(self, gettext: Gettext) -> str:
        text = super().translated(gettext)
        return text[0].upper() + text[1:]


class BadReply(LlmError):
    """A reply that cannot be used. `flaw` completes the sentence "The LLM's reply ..."."""

    def __init__(self, flaw: str, remedy: str = "", *, retry: bool = True) -> None:
        cause = Message("The LLM's reply {flaw}.", flaw=flaw)
        remedy = remedy or Message("use a model that follows instructions better")
        super().__init__(cause, remedy, code="llm_bad_reply", retry=retry)


class NoCompletion(Exception):
    """An error that a server reported with the status 200. The argument is its JSON."""


def check_finish_reason(reason: object) -> None:
    """Raises if the reply stopped early. It is not retried: it would stop there again, and be paid for."""
    if reason in _CUT_OFF:
        remedy = Message(
            "raise MEMORYBASE_LLM_MAX_TOKENS or the model's context, or lower MEMORYBASE_LLM_PIECE_BYTES"
        )
        raise BadReply(Message("was cut off at its limit of tokens"), remedy, retry=False)
    if reason in _DECLINED:
        cause = Message("The LLM declined to answer ({reason}).", reason=reason)
        remedy = Message("change its content filter or MEMORYBASE_LLM_MODEL")
        raise LlmError(cause, remedy, code="llm_refused", retry=False)


def timeout_error() -> LlmError:
    cause = Message("The LLM did not answer within {seconds} s.", seconds=settings.LLM_TIMEOUT)
    remedy = Message("check its server or raise MEMORYBASE_LLM_TIMEOUT")
    return LlmError(cause, remedy, code="llm_timeout", retry=True)


def retry_after_seconds(error: BaseException) -> float | None:
    """Returns the wait that the answer's Retry-After header asks for, as a number or as a date."""
    value = getattr(getattr(error, "response", None), "headers", {}).get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(value))
    with suppress(ValueError, TypeError):
        return max(0.0, (parsedate_to_datetime(value) - timezone.now()).total_seconds())
    return None


def _find_message(body: object) -> str:
    """Returns the sentence in an error's JSON, which each provider nests in its own way."""
    if isinstance(body, list) and body:
        return _find_message(body[0])
    if isinstance(body, dict):
        for name in ("error", "base_resp", "message", "status_msg", "detail"):
            if body.get(name):
                return _find_message(body[name])
    return body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)


@dataclass(frozen=True)
class ProviderError:
    """Any SDK's error in one shape. `message` is the provider's own words, short and with keys masked."""

    status: int | None
    message: str
    body: str

    @classmethod
    def from_exception(cls, error: BaseException, key: str) -> Self:
        response, status = getattr(error, "response", None), getattr(error, "status_code", None)
        if isinstance(error, NoCompletion):
            status, body = 200, json.dumps(error.args[0])
        elif isinstance(response, dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
            body = response.get("Error", {}).get("Message") or str(error)
        elif status:
            body = str(getattr(response, "text", None) or getattr(error, "error", ""))
        else:
            # "Connection error." says less than what caused it.
            body = str(error.__cause__ or error) or type(error).__name__
        text = body
        with suppress(ValueError, RecursionError):
            text = _find_message(json.loads(body))
        # Stand-in keys such as "none" or "ollama" are no secrets, and are words of the message.
        text = text.replace(key, "[key]") if len(key) > 6 else text
        printable = "".join(c if c.isprintable() else " " for c in text[: 10 * _QUOTED_CHARACTERS])
        text = " ".join(printable.split())
        text = _LOOKS_SECRET.sub("[key]", text)[:_QUOTED_CHARACTERS].rstrip(". ")
        if "Unknown scheme for proxy" in text:
            text = Message("{error}. Of SOCKS proxies, only socks5:// and socks5h:// can be used", error=text)
        return cls(status, text or Message("no reason given"), body)


def _from_status(error: ProviderError, wait: float | None) -> LlmError:
    status, body = error.status or 0, error.body
    cause = Message("The LLM answered HTTP {status}: {message}.", status=status, message=error.message)
    if status == 402 or _NO_CREDIT.search(body):
        return LlmError(cause, Message("add credit or raise the quota"), code="llm_refused", retry=False)
    if status >= 500 or status in (408, 429):
        code = "llm_rate_limited" if status == 429 else "llm_unavailable"
        # Gemini gives its wait in the body.
        if wait is None and (delay := re.search(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"', body)):
            wait = float(delay[1])
        if wait and wait > _LONGEST_WAIT_SECONDS:
            remedy = Message("wait the {seconds:.0f} s that it asks for", seconds=wait)
            return LlmError(cause, remedy, code=code, retry=False)
        remedy = Message("wait until it is back or within its quota")
        return LlmError(cause, remedy, code=code, retry=wait or True)
    if status == 401 or _WRONG_KEY.search(body):
        remedy = Message("correct MEMORYBASE_LLM_API_KEY")
    elif status == 404 or _NO_MODEL.search(body):
        remedy = Message("set MEMORYBASE_LLM_MODEL, since the default model may have been retired")
        if settings.LLM_MODEL:
            remedy = Message("check MEMORYBASE_LLM_MODEL and MEMORYBASE_LLM_BASE_URL")
    elif status == 403:
        remedy = Message("check that MEMORYBASE_LLM_API_KEY, or the cloud's identity, may use this model")
    elif status == 413 or _TOO_LONG.search(body):
        remedy = Message(
            "give the model a longer context, set MEMORYBASE_LLM_PROMPT=short or lower "
            "MEMORYBASE_LLM_PIECE_BYTES"
        )
    else:
        remedy = Message("check the MEMORYBASE_LLM_ settings")
    return LlmError(cause, remedy, code="llm_refused", retry=False)


def to_llm_error(error: BaseException, address: str, key: str) -> LlmError:
    """Returns our error for whatever an SDK raised. `key` is given so that it can be masked."""
    found, kind = ProviderError.from_exception(error, key), type(error).__name__
    if found.status:
        return _from_status(found, retry_after_seconds(error))
    if "Timeout" in kind:
        return timeout_error()
    if re.search("Credential|Authentication", kind):
        cause = Message("The cloud gave no credentials for the LLM: {message}.", message=found.message)
        return LlmError(cause, Message("sign in to it or set its key"), code="llm_misconfigured", retry=False)
    if isinstance(error, LookupError | TypeError | AttributeError | ValueError):
        flaw = Message("is not a chat completion ({kind}: {message})", kind=kind, message=found.message)
        return BadReply(flaw, Message("check MEMORYBASE_LLM_BASE_URL and MEMORYBASE_LLM_OPTIONS"))
    remedy = Message("check its server and MEMORYBASE_LLM_BASE_URL")
    if providers.is_local(address) and settings.LOCALHOST:
        remedy = Message(
            "have its server listen on an address that containers reach, as with OLLAMA_HOST=0.0.0.0"
        )
    elif providers.is_local(address) and Path("/.dockerenv").exists():
        remedy = Message(
            "check its server and MEMORYBASE_LLM_BASE_URL (in a container, localhost is the container "
            "unless MEMORYBASE_LOCALHOST names the host)"
        )
    host = urlsplit(address).netloc.rpartition("@")[2] or Message("its usual address")
    cause = Message("The LLM could not be reached at {host}: {message}.", host=host, message=found.message)
    return LlmError(cause, remedy, code="llm_unavailable", retry=True)
