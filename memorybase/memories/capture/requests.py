from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from memorybase import limits
from memorybase.errors import Invalid
from memorybase.inputs import Label, Metadata, Scoped, Tags, parse
from memorybase.memories.messages import Message
from memorybase.memories.strategies import ListedStrategy
from strategies.models import StrategyType


class CaptureRequest(Scoped):
    messages: Annotated[list[Message], Field(max_length=limits.BATCH)]
    session_id: Label | None = None
    tags: Tags = []
    metadata: Metadata = {}
    dry_run: bool = Field(False, description="Say what would be kept and skipped, and store nothing.")

    @property
    def sources(self) -> list[Message]:
        """All that a memory may come from."""
        return self.messages


class TransferRequest(CaptureRequest):
    """What a session hands over when it ends. With a `reason`, nothing is to be kept."""

    messages: list[Message]
    saved: list[Message] = Field([], description="Kept as they are written.")
    policy: str
    reason: str | None = None

    @property
    def sources(self) -> list[Message]:
        return [*self.messages, *self.saved]


class TrialRequest(CaptureRequest):
    """A dry run with strategies that need not be saved."""

    strategies: Annotated[list[ListedStrategy], Field(max_length=limits.BATCH)]

    @model_validator(mode="after")
    def _prompts_are_given(self) -> Self:
        for position, strategy in enumerate(self.strategies):
            if strategy.type == StrategyType.CUSTOM_PROMPT and not (strategy.prompt or "").strip():
                raise Invalid.field(f"strategies.{position}.prompt", "Write a prompt before you try it.")
        return self


def read_payload(payload: dict[str, Any]) -> CaptureRequest:
    if "policy" in payload:
        return parse(TransferRequest, payload)
    return parse(TrialRequest if "strategies" in payload else CaptureRequest, payload)
