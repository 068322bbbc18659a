"""Capture: a conversation goes through the base's strategies, in a job."""

from memorybase.memories.capture.job import KIND
from memorybase.memories.capture.requests import (
    CaptureRequest,
    DirectedRequest,
    TransferRequest,
    TrialRequest,
)
from memorybase.memories.capture.starting import start_capture, start_trial

__all__ = [
    "KIND",
    "CaptureRequest",
    "DirectedRequest",
    "TransferRequest",
    "TrialRequest",
    "start_capture",
    "start_trial",
]
