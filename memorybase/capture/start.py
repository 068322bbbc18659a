"""Applies a base's `sensitive_data` to a capture: to the conversation, and to what was extracted from it.

Starts a capture: the request is screened, and stored as a job.
"""

from typing import Any

from memorybase.accounts import audit
from memorybase.accounts.models import Action
from memorybase.capture.schemas import CaptureRequest, ChatMessage, TransferRequest, TrialRequest
from memorybase.core import limits, transactions
from memorybase.jobs.models import Job
from memorybase.jobs.queue import enqueue
from memorybase.memories.models import MemoryBase
from memorybase.memories.write import truncate_to_limit
from memorybase.privacy.detect.repeats import Secrets
from memorybase.privacy.policy import Handling, barred_kinds, redact_barred, screen_value
from memorybase.privacy.redaction import secrets_in


def find_request_secrets(request: CaptureRequest) -> Secrets:
    """A strategy may keep the sentence that repeats a secret, and drop the one that named it."""
    return secrets_in([[message.content for message in request.sources], request.tags, request.metadata])


def refuse_blocked(handling: str, request: CaptureRequest) -> None:
    """What a session hands over was stored already, and nobody is there to hear a refusal."""
    if handling == Handling.BLOCK and not isinstance(request, TransferRequest):
        for position, message in enumerate(request.messages):
            screen_value(handling, message.content, f"messages.{position}.content")
        for name in ("tags", "metadata"):
            screen_value(handling, getattr(request, name), name)


def redact_request(handling: str, request: CaptureRequest) -> CaptureRequest:
    if not barred_kinds(handling):
        return request

    secrets = find_request_secrets(request)

    def clean(message: ChatMessage) -> ChatMessage:
        content = redact_barred(handling, message.content, secrets=secrets)
        return message.model_copy(update={"content": content[: limits.MESSAGE]})

    changed: dict[str, Any] = {
        "messages": [clean(message) for message in request.messages],
        **{
            name: truncate_to_limit(name, redact_barred(handling, getattr(request, name), secrets=secrets))
            for name in ("tags", "metadata")
        },
    }
    if isinstance(request, TransferRequest):
        changed["saved"] = [clean(message) for message in request.saved]
    return request.model_copy(update=changed)


KIND = "capture"


def _start(account_id: int, base: MemoryBase | None, request: CaptureRequest) -> Job:
    if base:
        refuse_blocked(base.sensitive_data, request)
        request = redact_request(base.sensitive_data, request)
    with transactions.idempotent_atomic():
        job = _enqueue(account_id, base, request)
        if not request.dry_run:
            audit.record(Action.CAPTURE, base, job_id=job.id, scopes=[request])
    return job


def _enqueue(account_id: int, base: MemoryBase | None, request: CaptureRequest) -> Job:
    return enqueue(
        KIND,
        account_id=account_id,
        base_id=base.id if base else None,
        payload=request.model_dump(mode="json"),
        user_id=request.user_id,
        agent_id=request.agent_id,
    )


def start_capture(base: MemoryBase, request: CaptureRequest) -> Job:
    return _start(base.account_id, base, request)


def start_trial(account_id: int, base: MemoryBase | None, request: TrialRequest) -> Job:
    """With a `base`, the result also shows what would be confirmed and superseded in it."""
    return _start(account_id, base, request.model_copy(update={"dry_run": True}))
