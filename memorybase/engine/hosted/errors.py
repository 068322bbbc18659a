"""What went wrong with a call to mem0's service. No message quotes a reply, which may quote a memory."""

import httpx

from memorybase.core.errors import Conflict, Unavailable
from memorybase.core.messages import Message
from memorybase.engine.llm_errors import retry_after_seconds

KEY_REFUSED = "mem0_key_refused"
WRONG_ADDRESS = "mem0_wrong_address"


class ServiceError(Unavailable):
    # Whether the service may have done what was asked all the same.
    unsure = False
    # The status that the service answered with, if it answered.
    answer: int | None = None


class Outage(ServiceError):
    """It may pass by itself, so it is retried."""

    code = "mem0_unreachable"

    def __init__(
        self, cause: str, *, unsure: bool = True, wait: float | None = None, answer: int | None = None
    ) -> None:
        super().__init__(Message("mem0's service {cause}.", cause=cause))
        self.cause, self.unsure, self.wait, self.answer = cause, unsure, wait, answer


class QuotaUsed(ServiceError):
    code = "mem0_quota_used"

    def __init__(self, status: int) -> None:
        super().__init__(
            Message(
                "The mem0 account's quota is used up (HTTP {status}). Raise it, or wait for its reset.",
                status=status,
            )
        )
        self.answer = status


class NoKey(ServiceError):
    code = "mem0_no_key"

    def __init__(self) -> None:
        super().__init__(
            Message("MEM0_API_KEY is not set. Set it to the key of the mem0 project, and restart.")
        )


class OtherProject(ServiceError):
    code = "mem0_other_project"

    def __init__(self, pinned: str, found: str) -> None:
        super().__init__(
            Message(
                "This base lives in the mem0 project {pinned}, but MEM0_API_KEY belongs to {found}. "
                "Set the old key again, or have an administrator move the base to the new project.",
                pinned=pinned,
                found=found,
            )
        )


class Misconfigured(ServiceError):
    """The operator must act. It is shown as an error, and never passed off as an outage."""

    status = 502


class Rejected(ServiceError):
    """The service will not take this one request."""

    status = 502
    code = "mem0_rejected"

    def __init__(self, answer: int) -> None:
        super().__init__(Message("mem0's service rejected the request (HTTP {answer}).", answer=answer))
        self.answer = answer


def wrong_address(status: int) -> Misconfigured:
    detail = Message(
        "The address answered HTTP {status}, as mem0's API would not. Correct MEM0_BASE_URL, and restart.",
        status=status,
    )
    return Misconfigured(detail, code=WRONG_ADDRESS)


def _of_status(error: httpx.HTTPStatusError) -> ServiceError:
    status = error.response.status_code
    if status in (401, 403):
        detail = Message(
            "mem0 refused the API key (HTTP {status}). Correct MEM0_API_KEY, and restart.", status=status
        )
        return Misconfigured(detail, code=KEY_REFUSED)
    if status in (402, 413) or (status == 429 and "quota" in error.response.text.lower()):
        return QuotaUsed(status)
    if status >= 500 or status in (408, 429):
        return Outage(
            Message("answered HTTP {status}", status=status),
            unsure=status != 429,
            wait=retry_after_seconds(error),
            answer=status,
        )
    return (
        wrong_address(status)
        if status < 400 or error.request.url.path.endswith("/ping/")
        else Rejected(status)
    )


def to_service_error(error: BaseException) -> ServiceError:
    """The client wraps httpx's errors in several kinds of its own, and passes a broken body on as it is."""
    link: BaseException | None = error
    while link:
        if isinstance(link, ServiceError):
            return link
        if isinstance(link, httpx.HTTPStatusError):
            return _of_status(link)
        if isinstance(link, httpx.ConnectError | httpx.ConnectTimeout):
            return Outage(Message("could not be connected to"), unsure=False)
        if isinstance(link, httpx.TimeoutException | TimeoutError):
            return Outage(Message("did not answer in time"))
        if isinstance(link, httpx.HTTPError):
            return Outage(Message("dropped the connection"))
        link = link.__context__
    return Outage(Message("gave an empty or unreadable answer"), answer=200)


class EventFailed(ServiceError):
    code = "mem0_event_failed"


class Busy(Conflict):
    code = "mem0_busy"

    def __init__(self) -> None:
        super().__init__(Message("The base is busy sending to mem0. Try again in a minute."))
