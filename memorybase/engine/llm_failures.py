"""What went wrong with a call to the LLM, what to do about it, and whether to try again."""

import re
from collections.abc import Iterable
from contextlib import suppress
from email.utils import parsedate_to_datetime

from django.conf import settings
from django.utils import timezone

from memorybase.errors import Unavailable

_LONGEST_WAIT = 60
_QUOTED = 300
_LOOKS_SECRET = re.compile(r"(?:sk-|Bearer |key=)[\w*.-]{6,}|(?<=://)[^/\s@]{1,200}(?=@)")
_SIZE_REMEDY = (
    "raise MEMORYBASE_LLM_MAX_TOKENS, lower MEMORYBASE_LLM_PIECE_BYTES, or use a model with a JSON mode"
)


class LlmFailure(Unavailable):
    """`again` is whether another attempt may help, or the seconds that the server asked us to wait."""

    def __init__(self, cause: str, remedy: str, *, code: str, again: bool | float) -> None:
        super().__init__(f"{cause} The messages are kept: {remedy}, then retry the job.", code=code)
        self.again = again


class BadReply(LlmFailure):
    def __init__(self, fault: str) -> None:
        super().__init__(f"The LLM's reply {fault}.", _SIZE_REMEDY, code="llm_bad_reply", again=True)


def timed_out() -> LlmFailure:
    cause = f"The LLM did not answer within {settings.LLM_TIMEOUT} s."
    return LlmFailure(
        cause, "check its server or raise MEMORYBASE_LLM_TIMEOUT", code="llm_timeout", again=True
    )


def scrubbed(error: BaseException, keys: Iterable[object]) -> str:
    text = str(error)
    for key in keys:
        if isinstance(key, str) and key:
            text = text.replace(key, "[key]")
    printable = "".join(c if c.isprintable() else " " for c in text[: 10 * _QUOTED])
    return _LOOKS_SECRET.sub("[key]", printable)[:_QUOTED].rstrip(". ")


def _chain(error: BaseException) -> list[BaseException]:
    """Some providers wrap their client's error in a bare one."""
    inner = error.__cause__ or error.__context__
    return [error, inner] if inner else [error]


def _status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    found = [
        getattr(error, "status_code", None),
        getattr(response, "status_code", None),
        getattr(error, "code", None),
    ]
    if isinstance(response, dict):
        found.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    return next((status for status in found if isinstance(status, int) and status >= 300), None)


def asked_wait(error: BaseException) -> float | None:
    value = getattr(getattr(error, "response", None), "headers", {}).get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(value))
    with suppress(ValueError, TypeError):
        return max(0.0, (parsedate_to_datetime(value) - timezone.now()).total_seconds())
    return None


def _refusal(error: BaseException, status: int, quote: str) -> LlmFailure:
    if status in (401, 403):
        # Servers quote the key, or part of it, in this answer.
        cause = f"The LLM refused the key (HTTP {status})."
        return LlmFailure(cause, "correct MEMORYBASE_LLM_API_KEY", code="llm_refused", again=False)
    cause = f"The LLM answered HTTP {status}: {quote}."
    if status < 500 and status not in (408, 429):
        remedy = (
            "check MEMORYBASE_LLM_MODEL and _BASE_URL (for a small model, set MEMORYBASE_LLM_PROMPT=short)"
        )
        return LlmFailure(cause, remedy, code="llm_refused", again=False)
    code = "llm_rate_limited" if status == 429 else "llm_unavailable"
    wait = asked_wait(error)
    if wait and wait > _LONGEST_WAIT:
        return LlmFailure(cause, f"wait the {wait:.0f} s that it asks for", code=code, again=False)
    return LlmFailure(cause, "wait until it is back or within its quota", code=code, again=wait or True)


def explained(error: BaseException, keys: Iterable[object]) -> LlmFailure:
    quote = scrubbed(error, keys)
    for link in _chain(error):
        if status := _status(link):
            return _refusal(link, status, quote)
    if any("Timeout" in type(link).__name__ for link in _chain(error)):
        return timed_out()
    if isinstance(error, LookupError | TypeError | AttributeError | ValueError):
        return BadReply("is not a chat completion, so MEMORYBASE_LLM_BASE_URL may be wrong")
    cause = f"The LLM could not be reached: {quote}."
    return LlmFailure(
        cause, "check its server and MEMORYBASE_LLM_BASE_URL", code="llm_unavailable", again=True
    )
