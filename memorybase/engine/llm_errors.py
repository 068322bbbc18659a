"""What went wrong with a call to a provider, what to do about it, and whether to try again."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path
from urllib.parse import urlsplit

from django.conf import settings
from django.utils import timezone

from memorybase.core.errors import Unavailable
from memorybase.core.messages import Message
from memorybase.engine import providers

_LONGEST_WAIT = 60
_QUOTED = 400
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
    """`again` is whether another attempt may help, or the seconds that the server asked us to wait."""

    def __init__(self, cause: str, remedy: str, *, code: str, again: bool | float) -> None:
        super().__init__(f"{cause} The messages are kept: {remedy}, then retry the job.", code=code)
        self.cause, self.remedy, self.again = cause, remedy, again


class BadReply(LlmError):
    def __init__(
        self,
        fault: str,
        remedy: str = Message("use a model that follows instructions better"),
        *,
        again: bool = True,
    ) -> None:
        super().__init__(
            Message("The LLM's reply {fault}.", fault=fault), remedy, code="llm_bad_reply", again=again
        )


class NoCompletion(Exception):
    """Some servers report an error with the status 200. The argument is their JSON."""


def check_finish_reason(ending: object) -> None:
    """Raises if the reply stopped early. The same request would stop there again, and be paid for again."""
    if ending in _CUT_OFF:
        remedy = Message(
            "raise MEMORYBASE_LLM_MAX_TOKENS or the model's context, or lower MEMORYBASE_LLM_PIECE_BYTES"
        )
        raise BadReply(Message("was cut off at its limit of tokens"), remedy, again=False)
    if ending in _DECLINED:
        cause = Message("The LLM declined to answer ({ending}).", ending=ending)
        remedy = Message("change its content filter or MEMORYBASE_LLM_MODEL")
        raise LlmError(cause, remedy, code="llm_refused", again=False)


def timeout_error() -> LlmError:
    cause = Message("The LLM did not answer within {llm_timeout} s.", llm_timeout=settings.LLM_TIMEOUT)
    return LlmError(
        cause, Message("check its server or raise MEMORYBASE_LLM_TIMEOUT"), code="llm_timeout", again=True
    )


def retry_after_seconds(error: BaseException) -> float | None:
    """The seconds in the answer's Retry-After header."""
    value = getattr(getattr(error, "response", None), "headers", {}).get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(value))
    with suppress(ValueError, TypeError):
        return max(0.0, (parsedate_to_datetime(value) - timezone.now()).total_seconds())
    return None


def _message_in(body: object) -> str:
    """The sentence in an error's JSON, which each provider nests in its own way."""
    if isinstance(body, list) and body:
        return _message_in(body[0])
    if isinstance(body, dict):
        for name in ("error", "base_resp", "message", "status_msg", "detail"):
            if body.get(name):
                return _message_in(body[name])
    return body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)


@dataclass(frozen=True)
class ProviderError:
    """Any SDK's error in one shape. `message` is the provider's own words, short and with keys masked."""

    status: int | None
    message: str
    body: str

    @classmethod
    def of(cls, error: BaseException, key: str) -> "ProviderError":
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
            text = _message_in(json.loads(body))
        # Stand-in keys such as "none" or "ollama" are no secrets, and are words of the message.
        text = text.replace(key, "[key]") if len(key) > 6 else text
        text = " ".join("".join(c if c.isprintable() else " " for c in text[: 10 * _QUOTED]).split())
        text = _LOOKS_SECRET.sub("[key]", text)[:_QUOTED].rstrip(". ")
        if "Unknown scheme for proxy" in text:
            text += Message(". Of SOCKS proxies, only socks5:// and socks5h:// can be used")
        return cls(status, text or Message("no reason given"), body)


def _refusal(error: ProviderError, wait: float | None) -> LlmError:
    status, body = error.status or 0, error.body
    cause = Message("The LLM answered HTTP {status}: {message}.", status=status, message=error.message)
    if status == 402 or _NO_CREDIT.search(body):
        return LlmError(cause, Message("add credit or raise the quota"), code="llm_refused", again=False)
    if status >= 500 or status in (408, 429):
        code = "llm_rate_limited" if status == 429 else "llm_unavailable"
        # Gemini gives its wait in the body.
        if wait is None and (delay := re.search(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"', body)):
            wait = float(delay[1])
        if wait and wait > _LONGEST_WAIT:
            return LlmError(
                cause, Message("wait the {wait:.0f} s that it asks for", wait=wait), code=code, again=False
            )
        return LlmError(
            cause, Message("wait until it is back or within its quota"), code=code, again=wait or True
        )
    if status == 401 or _WRONG_KEY.search(body):
        remedy = Message("correct MEMORYBASE_LLM_API_KEY")
    elif status == 404 or _NO_MODEL.search(body):
        remedy = (
            Message("check MEMORYBASE_LLM_MODEL and MEMORYBASE_LLM_BASE_URL")
            if settings.LLM_MODEL
            else Message("set MEMORYBASE_LLM_MODEL, since the default model may have been retired")
        )
    elif status == 403:
        remedy = Message("check that MEMORYBASE_LLM_API_KEY, or the cloud's identity, may use this model")
    elif status == 413 or _TOO_LONG.search(body):
        remedy = Message(
            "give the model a longer context, set MEMORYBASE_LLM_PROMPT=short or lower "
            "MEMORYBASE_LLM_PIECE_BYTES"
        )
    else:
        remedy = Message("check the MEMORYBASE_LLM_ settings")
    return LlmError(cause, remedy, code="llm_refused", again=False)


def to_llm_error(error: BaseException, address: str, key: str) -> LlmError:
    found, kind = ProviderError.of(error, key), type(error).__name__
    if found.status:
        return _refusal(found, retry_after_seconds(error))
    if "Timeout" in kind:
        return timeout_error()
    if re.search("Credential|Authentication", kind):
        cause = Message("The cloud gave no credentials for the LLM: {message}.", message=found.message)
        return LlmError(cause, Message("sign in to it or set its key"), code="llm_misconfigured", again=False)
    if isinstance(error, LookupError | TypeError | AttributeError | ValueError):
        fault = Message("is not a chat completion ({kind}: {message})", kind=kind, message=found.message)
        return BadReply(fault, Message("check MEMORYBASE_LLM_BASE_URL and MEMORYBASE_LLM_OPTIONS"))
    remedy = Message("check its server and MEMORYBASE_LLM_BASE_URL")
    if providers.is_local(address) and settings.LOCALHOST:
        remedy = Message(
            "have its server listen on an address that containers reach, as with OLLAMA_HOST=0.0.0.0"
        )
    elif providers.is_local(address) and Path("/.dockerenv").exists():
        remedy += " (in a container, localhost is the container unless MEMORYBASE_LOCALHOST names the host)"
    host = urlsplit(address).netloc.rpartition("@")[2] or Message("its usual address")
    cause = Message("The LLM could not be reached at {host}: {message}.", host=host, message=found.message)
    return LlmError(cause, remedy, code="llm_unavailable", again=True)
