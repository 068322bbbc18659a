"""The errors of a call to mem0's service. None quotes a reply, since a reply may quote a memory."""

import httpx

from memorybase.core.errors import Conflict, Unavailable
from memorybase.core.messages import Message, joined
from memorybase.engine.llm_errors import retry_after_seconds

KEY_REFUSED = "mem0_key_refused"
WRONG_ADDRESS = "mem0_wrong_address"


class ServiceError(Unavailable):
    """A call that failed. Its detail is the `cause`, and then the `remedy` if the operator has one."""

    # Whether the service may have done what was asked all the same.
    maybe_applied = False
    # The status that the service answered with, if it answered. `status` is the one that we answer with.
    remote_status: int | None = None

    def __init__(self, cause: str, remedy: str = "", *, code: str | None = None) -> None:
        super().__init__(joined([cause, remedy]), code=code)
        self.cause = cause
        self.remedy = remedy


class Outage(ServiceError):
    """An error that may pass by itself, and so is retried. `wait` is the pause that the service asked for."""

    code = "mem0_unreachable"

    def __init__(
        self,
        cause: str,
        *,
        maybe_applied: bool = True,
        wait: float | None = None,
        remote_status: int | None = None,
    ) -> None:
        super().__init__(cause)
        self.maybe_applied = maybe_applied
        self.wait = wait
        self.remote_status = remote_status


class QuotaUsed(ServiceError):
    code = "mem0_quota_used"

    def __init__(self, status: int) -> None:
        cause = Message("The mem0 account's quota is used up (HTTP {status}).", status=status)
        super().__init__(cause, Message("Raise it, or wait for its reset."))
        self.remote_status = status


class NoKey(ServiceError):
    code = "mem0_no_key"

    def __init__(self) -> None:
        cause = Message("MEM0_API_KEY is not set.")
        super().__init__(cause, Message("Set it to the key of the mem0 project, and restart."))


class OtherProject(ServiceError):
    code = "mem0_other_project"

    def __init__(self, pinned: str, found: str) -> None:
        cause = Message(
            "This base lives in the mem0 project {pinned}, but MEM0_API_KEY belongs to {found}.",
            pinned=pinned,
            found=found,
        )
        remedy = Message("Set the old key again, or have an administrator move the base to the new project.")
        super().__init__(cause, remedy)


class Misconfigured(ServiceError):
    """A wrong key or address. The operator must act, so it is never passed off as an outage."""

    status = 502


class Rejected(ServiceError):
    """The service will not take this one request."""

    status = 502
    code = "mem0_rejected"

    def __init__(self, status: int) -> None:
        super().__init__(Message("mem0's service rejected the request (HTTP {status}).", status=status))
        self.remote_status = status


class EventFailed(ServiceError):
    """The service took an add, and its event then ended in failure."""

    code = "mem0_event_failed"


class Busy(Conflict):
    """Another thread holds the base's lease."""

    code = "mem0_busy"

    def __init__(self) -> None:
        super().__init__(Message("The base is busy sending to mem0. Try again in a minute."))


def to_service_error(error: BaseException) -> ServiceError:
    """Returns our error for whatever a call raised.

    mem0's client wraps httpx's errors in several kinds of its own, so the chain of exceptions is followed.
    If httpx is nowhere in it, the client stumbled over the body of a successful reply.
    """
    current: BaseException | None = error
    while current:
        if isinstance(current, ServiceError):
            return current
        if isinstance(current, httpx.HTTPStatusError):
            return _from_status(current)
        if isinstance(current, httpx.ConnectError | httpx.ConnectTimeout):
            return Outage(Message("mem0's service could not be connected to."), maybe_applied=False)
        if isinstance(current, httpx.TimeoutException | TimeoutError):
            return Outage(Message("mem0's service did not answer in time."))
        if isinstance(current, httpx.HTTPError):
            return Outage(Message("mem0's service dropped the connection."))
        current = current.__context__
    return Outage(Message("mem0's service gave an empty or unreadable answer."), remote_status=200)


def _from_status(error: httpx.HTTPStatusError) -> ServiceError:
    status = error.response.status_code
    if status in (401, 403):
        cause = Message("mem0 refused the API key (HTTP {status}).", status=status)
        return Misconfigured(cause, Message("Correct MEM0_API_KEY, and restart."), code=KEY_REFUSED)
    if status in (402, 413) or (status == 429 and "quota" in error.response.text.lower()):
        return QuotaUsed(status)
    if status >= 500 or status in (408, 429):
        cause = Message("mem0's service answered HTTP {status}.", status=status)
        wait = retry_after_seconds(error)
        return Outage(cause, maybe_applied=status != 429, wait=wait, remote_status=status)
    if status < 400 or error.request.url.path.endswith("/ping/"):
        cause = Message("The address answered HTTP {status}, as mem0's API would not.", status=status)
        return Misconfigured(cause, Message("Correct MEM0_BASE_URL, and restart."), code=WRONG_ADDRESS)
    return Rejected(status)
