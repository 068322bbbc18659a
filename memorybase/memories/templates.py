"""What a new base can start from: a template, or another base's settings."""

from typing import Any

from memorybase.bases.models import MemoryBase
from memorybase.memories.retention import ClassRetention, Retention
from memorybase.memories.strategies import Config, ListedStrategy
from memorybase.privacy.policy import Handling
from strategies.models import RecallConfig, StrategyType
from strategies.templates import Template


def template_settings(template: Template) -> dict[str, Any]:
    """As fields of a `BaseRequest`."""
    strategies = [ListedStrategy(type=kind, prompt=prompt) for kind, prompt in template.strategies]
    return {"description": template.description, "strategies": strategies}


def _config(source: RecallConfig) -> Config:
    return Config(max_memories=source.max_memories, similarity_threshold=source.similarity_threshold)


def copied_settings(base: MemoryBase) -> dict[str, Any]:
    """As fields of a `BaseRequest`. Its name, description, status, memories and keys are its own."""
    strategies = [
        ListedStrategy(
            type=StrategyType(each.type),
            prompt=each.prompt,
            enabled=each.enabled,
            config=_config(each),
            retention=Retention(**each.retention),
        )
        for each in base.strategies.all()
    ]
    return {
        "strategies": strategies,
        "engine": base.engine,
        "embedding": base.embedding,
        "config": _config(base),
        "sensitive_data": Handling(base.sensitive_data),
        "retention": Retention(**base.retention),
        "retention_by_sensitivity": ClassRetention(**base.retention_by_sensitivity),
        "keep_expired": base.keep_expired,
    }
