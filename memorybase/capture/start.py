"""Starts a capture: takes out what is private or barred by `sensitive_data`, and stores the rest as a job."""

from typing import Any

from django.utils import timezone

from memorybase.accounts import audit
from memorybase.accounts.models import Action
from memorybase.capture.history import message_digests
from memorybase.capture.readers import new_reader
from memorybase.capture.schemas import DIGESTS, CaptureRequest, ChatMessage, TransferRequest, TrialRequest
from memorybase.core import fairness, limits, transactions
from memorybase.jobs.models import Job
from memorybase.jobs.queue import enqueue
from memorybase.memories.models import MemoryBase
from memorybase.memories.write import truncate_to_limit
from memorybase.privacy.detect.repeats import Secrets
from memorybase.privacy.policy import Handling, barred_kinds, redact_barred, screen_value
from memorybase.privacy.redaction import secrets_in
from strategies.private import likely_cues, without_private

KIND = "capture"


def start_capture(base: MemoryBase, request: CaptureRequest) -> Job:
    return _start(base.account_id, base, request)


def start_trial(account_id: int, base: MemoryBase | None, request: TrialRequest) -> Job:
    """Queues a dry run of the request's own strategies. With a `base`, it also shows conflicts there."""
    return _start(account_id, base, request.model_copy(update={"dry_run": True}))


def _start(account_id: int, base: MemoryBase | None, request: CaptureRequest) -> Job:
    digests = {}
    # A session has done this before it took the lock, and knows which of its messages are new.
    if not isinstance(request, TransferRequest):
        digests = (
            {DIGESTS: message_digests(request)} if base and not isinstance(request, TrialRequest) else {}
        )
        request = _without_private(request)
    if base:
        handling = base.sensitive_data
        # A session's messages were stored already and nobody would hear a refusal, so they are only redacted.
        if handling == Handling.BLOCK and not isinstance(request, TransferRequest):
            for position, message in enumerate(request.messages):
                screen_value(handling, message.content, f"messages.{position}.content")
            screen_value(handling, request.tags, "tags")
            screen_value(handling, request.metadata, "metadata")
        request = redact_request(handling, request)
    with transactions.idempotent_atomic():
        job = enqueue(
            KIND,
            account_id=account_id,
            base_id=base.id if base else None,
            payload=request.model_dump(mode="json") | digests,
            user_id=request.user_id,
            agent_id=request.agent_id,
        )
        if not request.dry_run:
            audit.record(Action.CAPTURE, base, job_id=job.id, scopes=[request])
    return job


def _without_private(request: CaptureRequest) -> CaptureRequest:
    """Reads only the likely messages, so that a long chat is accepted quickly. The job reads them all."""
    now = timezone.now()
    said = [message.to_utterance(now) for message in request.messages]
    left = without_private(said, new_reader(fairness.give_way, wait=False), likely_cues(said))
    messages = [
        message.model_copy(update={"content": utterance.text[: limits.MESSAGE]})
        for message, utterance in zip(request.messages, left, strict=True)
    ]
    return request.model_copy(update={"messages": messages})


def redact_request(handling: str, request: CaptureRequest) -> CaptureRequest:
    """Returns the request without the kinds of sensitive data that `handling` does not allow."""
    if not barred_kinds(handling):
        return request
    secrets = find_request_secrets(request)

    def redact_message(message: ChatMessage) -> ChatMessage:
        content = redact_barred(handling, message.content, secrets=secrets)
        return message.model_copy(update={"content": content[: limits.MESSAGE]})

    changed: dict[str, Any] = {
        "messages": [redact_message(message) for message in request.messages],
        "tags": truncate_to_limit("tags", redact_barred(handling, request.tags, secrets=secrets)),
        "metadata": redact_barred(handling, request.metadata, secrets=secrets),
    }
    if isinstance(request, TransferRequest):
        changed["saved"] = [redact_message(message) for message in request.saved]
    return request.model_copy(update=changed)


def find_request_secrets(request: CaptureRequest) -> Secrets:
    """Returns the secrets anywhere in the request.

    Each memory needs them all: a strategy may keep a sentence that repeats a secret, and drop the one that
    showed it to be one.
    """
    return secrets_in([[message.content for message in request.all_messages], request.tags, request.metadata])
