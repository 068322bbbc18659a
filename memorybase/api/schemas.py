"""The API's answers for bases, strategies, keys, jobs and search hits.

An answer that only one view gives is beside that view. Those for memories and sessions are with their
features.
"""

from typing import Annotated, Any, NotRequired, cast

from pydantic import WithJsonSchema
from typing_extensions import TypedDict

from memorybase.accounts.caller import Caller
from memorybase.accounts.models import ApiKey
from memorybase.capture import start
from memorybase.capture.results import serialize_result
from memorybase.core.errors import ErrorBody
from memorybase.jobs.models import Job
from memorybase.memories.reembed import reembedding_job
from memorybase.memories.schemas import IdText, MemoryBody, TimeText, format_time, serialize_memory
from memorybase.portability.imports.results import job_for_display
from memorybase.privacy.disclosure import mark_shown
from memorybase.search.query import Hit
from strategies.models import MemoryStrategy, RecallConfig

# An uploaded file, as a field of a request.
File = Annotated[Any, WithJsonSchema({"type": "string", "format": "binary"})]


class ConfigBody(TypedDict):
    max_memories: int
    similarity_threshold: float


class StrategyBody(TypedDict):
    id: IdText
    type: str
    prompt: str | None
    enabled: bool
    config: ConfigBody
    retention: dict[str, Any]


class BaseBody(TypedDict):
    id: IdText
    name: str
    description: str
    status: str
    strategies: list[StrategyBody]
    engine: str
    embedding: str
    active_embedding: str
    embedding_job: IdText | None
    config: ConfigBody
    sensitive_data: str
    sensitive_data_job: IdText | None
    retention: dict[str, Any]
    retention_by_sensitivity: dict[str, Any]
    keep_expired: bool
    memory_count: int
    last_used_at: TimeText | None
    created_at: TimeText
    updated_at: TimeText


class KeyBody(TypedDict):
    id: IdText
    name: str
    prefix: str
    permission: str
    base: IdText | None
    user_id: str | None
    agent_id: str | None
    layers: list[str] | None
    max_sensitivity: str
    expires_at: TimeText | None
    created_at: TimeText


class NewKeyBody(KeyBody):
    key: str | None


class ProgressBody(TypedDict):
    done: int
    total: int


class JobBody(TypedDict):
    id: IdText
    kind: str
    state: str
    progress: ProgressBody
    result: dict[str, Any] | None
    error: ErrorBody | None
    base: IdText | None
    undone_by: IdText | None
    created_at: TimeText
    finished_at: TimeText | None


class HitBody(MemoryBody):
    score: float
    passage: NotRequired[str]
    explain: NotRequired[dict[str, float]]
    layer: NotRequired[str]


def _serialize_config(config: RecallConfig) -> ConfigBody:
    return {"max_memories": config.max_memories, "similarity_threshold": config.similarity_threshold}


def serialize_strategy(strategy: MemoryStrategy) -> StrategyBody:
    return {
        "id": str(strategy.id),
        "type": strategy.type,
        "prompt": strategy.prompt,
        "enabled": strategy.enabled,
        "config": _serialize_config(strategy),
        "retention": strategy.retention,
    }


def serialize_base(base: Any) -> BaseBody:
    """`base` must come from a queryset with `annotate_counts`."""
    job = reembedding_job(base) if base.embedding != base.active_embedding else None
    return {
        "id": str(base.id),
        "name": base.name,
        "description": base.description,
        "status": base.status,
        "strategies": [serialize_strategy(strategy) for strategy in base.strategies.all()],
        "engine": base.engine,
        "embedding": base.embedding,
        "active_embedding": base.active_embedding,
        "embedding_job": str(job.id) if job else None,
        "config": _serialize_config(base),
        "sensitive_data": base.sensitive_data,
        "sensitive_data_job": str(base.protecting) if base.protecting else None,
        "retention": base.retention,
        "retention_by_sensitivity": base.retention_by_sensitivity,
        "keep_expired": base.keep_expired,
        "memory_count": base.memory_count,
        "last_used_at": format_time(base.last_used_at),
        "created_at": format_time(base.created_at),
        "updated_at": format_time(base.updated_at),
    }


def serialize_key(key: ApiKey) -> KeyBody:
    return {
        "id": str(key.id),
        "name": key.name,
        "prefix": key.prefix,
        "permission": key.permission,
        "base": str(key.base_id) if key.base_id else None,
        "user_id": key.user_id,
        "agent_id": key.agent_id,
        "layers": key.layers,
        "max_sensitivity": key.max_sensitivity,
        "expires_at": format_time(key.expires_at),
        "created_at": format_time(key.created_at),
    }


def serialize_job(caller: Caller, job: Job) -> JobBody:
    """Returns a job as the API shows it, with only what `caller` may read of its result."""
    job = job_for_display(job, caller)
    result = job.result
    if job.kind == start.KIND:
        result = serialize_result(job, caller)
    elif result:
        mark_shown(job)
    return {
        "id": str(job.id),
        "kind": job.kind,
        "state": job.state,
        "progress": {"done": job.done, "total": job.total},
        "result": result,
        "error": job.error,
        "base": str(job.base_id) if job.base_id else None,
        "undone_by": str(job.undone_by_id) if job.undone_by_id else None,
        "created_at": format_time(job.created_at),
        "finished_at": format_time(job.finished_at),
    }


def serialize_hit(hit: Hit, *, whole: bool = True) -> HitBody:
    """Without `whole`, a long turn has its matching passage as its content."""
    body = cast(HitBody, serialize_memory(hit.memory))
    body["score"] = hit.score
    if hit.passage:
        body["passage"] = hit.passage
    if hit.passage_of_turn and not whole:
        body["content"] = hit.passage_of_turn
    if hit.shares is not None:
        body["explain"] = hit.shares
    return body
