"""Capture: a conversation goes through the base's strategies, in a job."""

from memorybase.memories.capture.job import KIND, start_capture, start_trial
from memorybase.memories.capture.requests import (
    CaptureRequest,
    DirectedRequest,
    TransferRequest,
    TrialRequest,
)

__all__ = [
    "KIND",
    "CaptureRequest",
    "DirectedRequest",
    "TransferRequest",
    "TrialRequest",
    "start_capture",
    "start_trial",
]
