from typing import Annotated, Self

from pydantic import Field, model_validator

from memorybase import limits
from memorybase.errors import Invalid
from memorybase.inputs import Label, Metadata, Scoped, Tags
from memorybase.memories.messages import Message
from memorybase.memories.strategies import ListedStrategy
from strategies.models import StrategyType


class CaptureRequest(Scoped):
    messages: Annotated[list[Message], Field(max_length=limits.BATCH)]
    session_id: Label | None = None
    tags: Tags = []
    metadata: Metadata = {}
    dry_run: bool = Field(False, description="Say what would be kept and skipped, and store nothing.")


class TrialRequest(CaptureRequest):
    """A dry run with strategies that need not be saved."""

    strategies: Annotated[list[ListedStrategy], Field(max_length=limits.BATCH)]

    @model_validator(mode="after")
    def _prompts_are_given(self) -> Self:
        for position, strategy in enumerate(self.strategies):
            if strategy.type == StrategyType.CUSTOM_PROMPT and not (strategy.prompt or "").strip():
                raise Invalid.field(f"strategies.{position}.prompt", "Write a prompt before you try it.")
        return self
