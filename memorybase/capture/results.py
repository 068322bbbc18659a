"""A capture's result. Each list is cut to a size, and `counts` says how long it really is.

The job stores the ids of memories, and `shown.resolve` puts their text in when it is shown.

A finished capture's result as a caller is shown it, with the text that its job only refers to.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from memorybase.accounts.caller import Caller
from memorybase.accounts.models import Action, AuditEntry, Layer
from memorybase.capture.conflicts import WorkingSet
from memorybase.capture.models import TokenUsage
from memorybase.capture.schemas import CaptureRequest
from memorybase.capture.start import find_request_secrets
from memorybase.core.iterables import batches
from memorybase.jobs.models import Job
from memorybase.memories.models import Memory, State
from memorybase.memories.schemas import MemoryBody, serialize_memory
from memorybase.privacy.detect.repeats import Secrets
from memorybase.privacy.digests import user_digest
from memorybase.privacy.disclosure import mark_shown, references_intact, track_encrypted_reads
from memorybase.privacy.redaction import kinds_in, redact, repeated_secrets, safe_cut_position
from memorybase.privacy.sensitivity import sensitivities_up_to
from strategies.conversation import Skipped
from strategies.statements.wording import tokens

_MOST_LISTED = 1_000
_MOST_CHARACTERS = 2_000_000
_EXCERPT = 1_000
_MOST_LOOKED_AT = 50


def _words(text: str) -> list[str]:
    return tokens(text[: _EXCERPT * 4])


def drop_kept_from_skipped(skipped: Iterable[Skipped], kept: Iterable[str]) -> list[Skipped]:
    """Each text once, with its first reason, unless a strategy kept it."""
    holding: defaultdict[str, list[str]] = defaultdict(list)
    for text in set(kept):
        words = _words(text)
        line = f" {' '.join(words)} "
        for word in set(words):
            holding[word].append(line)

    def is_kept(text: str) -> bool:
        words = _words(text)
        lines: list[str] = min((holding.get(word, []) for word in words), key=len, default=[])
        return any(f" {' '.join(words)} " in line for line in lines[:_MOST_LOOKED_AT])

    return [item for item in _once(skipped) if not is_kept(item.text)]


def _once(skipped: Iterable[Skipped]) -> list[Skipped]:
    first: dict[str, Skipped] = {}
    for item in skipped:
        first.setdefault(item.text, item)
    return list(first.values())


def _excerpt(text: str) -> str:
    return text if len(text) <= _EXCERPT else f"{text[: safe_cut_position(text, _EXCERPT)]}…"


def _serialize_memories(memories: Iterable[Memory]) -> list[MemoryBody]:
    bodies, size = [], 0
    for memory in islice(memories, _MOST_LISTED):
        bodies.append(serialize_memory(memory))
        if (size := size + len(str(bodies[-1]))) > _MOST_CHARACTERS:
            break
    return bodies


def build_result(ledger: WorkingSet, skipped: Iterable[Skipped], request: CaptureRequest) -> dict[str, Any]:
    """The lists as a job stores them. Only a dry run holds its memories, which are stored nowhere else."""
    entries = ledger.entries.values()
    # A memory that came back is as new to a search as one that was added.
    added = [e.memory for e in entries if e.was is None or (e.was == State.SUPERSEDED and e.is_active)]
    lists: dict[str, list[dict[str, Any]]] = {
        "confirmed": [
            {"id": str(e.memory.id), "confirmations": e.memory.confirmations}
            for e in entries
            if e.confirmed and e.is_active
        ],
        "superseded": [
            {"id": str(e.memory.id), "superseded_by": str(e.memory.superseded_by)}
            for e in entries
            if not e.is_active and e.was != State.SUPERSEDED
        ],
        "review": [
            {"id": str(r.id), "old": {"id": str(r.old.id)}, "new": {"id": str(r.new.id)}, "reason": r.reason}
            for r in ledger.reviews
        ],
    }
    skipped, secrets, dry_run = _once(skipped), find_request_secrets(request), request.dry_run
    relayed = "\n".join(message.content for message in request.messages if message.role != "user")
    return {
        "memories": _serialize_memories(added)
        if dry_run
        else [{"id": str(m.id)} for m in added[:_MOST_LISTED]],
        "skipped": [
            {"content": _excerpt(_without(secrets, item.text)), "reason": item.reason}
            for item in skipped[:_MOST_LISTED]
        ],
        **{name: items[:_MOST_LISTED] for name, items in lists.items()},
        "relayed": [at for at, item in enumerate(skipped[:_MOST_LISTED]) if item.text[:_EXCERPT] in relayed],
        "counts": {
            "memories": len(added),
            "skipped": len(skipped),
            **{name: len(items) for name, items in lists.items()},
        },
    }


def _without(secrets: Secrets, text: str) -> str:
    """A piece of a conversation may lack the words that showed a value in it to be a secret."""
    return redact(text, set(repeated_secrets(text, secrets).values()) - kinds_in(text), secrets=secrets)


def serialize_usage(usage: Sequence[TokenUsage]) -> dict[str, Any]:
    figures = ("calls", "prompt_tokens", "completion_tokens")
    rows = [
        {"strategy": row.strategy_id and str(row.strategy_id), "purpose": row.purpose}
        | {name: getattr(row, name) for name in figures}
        for row in usage
    ]
    return {**{name: sum(getattr(row, name) for row in usage) for name in figures}, "by_strategy": rows}


# The fields of a stored result that only say what its text depends on.
_REFERENCES = ("mentions", "quotes", "relayed")


@dataclass(frozen=True)
class ResolvedResult:
    """`memories` are the stored ones whose text is in `result`."""

    result: dict[str, Any]
    memories: list[Memory]


def _readable(job: Job, caller: Caller, ids: Collection[str]) -> dict[str, Memory]:
    if job.base is None or Layer.PERSISTENT not in caller.layers:
        return {}
    memories = caller.memories(job.base)
    return {str(memory.id): memory for batch in batches(ids) for memory in memories.filter(id__in=batch)}


def _withheld(item: dict[str, Any]) -> dict[str, Any]:
    return {**item, "content": "", "withheld": True} if item["content"] else item


def _skipped(job: Job, caller: Caller, *, has_every_memory: bool) -> list[dict[str, Any]]:
    """What was skipped may say the same as a memory beside it, and a session's messages are that session's.

    So its text is shown only while all of those are there, and the caller may read them.
    """
    skipped, messages, relayed = job.result["skipped"], job.result.get("quotes"), job.result.get("relayed")
    # A result that does not say whether it is a session's may be one.
    may_read = messages == {} or Layer.CONTEXTUAL in caller.layers
    if not (has_every_memory and may_read and references_intact(messages or {}, job.created_at)):
        return [_withheld(item) for item in skipped]
    # An assistant, a tool or a system message may have repeated any of the user's memories, in any words.
    deletes = AuditEntry.objects.filter(
        base_id=job.base_id, action=Action.MEMORY_DELETE, at__gte=job.created_at
    )
    if job.user_id:
        deletes = deletes.filter(subjects__contains=user_digest(job.user_id))
    places = set(relayed) if relayed and deletes.exists() else set()
    return [_withheld(item) if place in places else item for place, item in enumerate(skipped)]


def resolve_result(job: Job, caller: Caller, most: int | None = None) -> ResolvedResult:
    """The result with its memories as they are now, as far as the caller may read them.

    With `most`, only that many of the added memories are looked up.
    """
    stored = job.result
    pairs = [pair[side] for pair in stored["review"] for side in ("old", "new")]
    listed = [
        item["id"] for item in [*stored["memories"], *stored["confirmed"], *stored["superseded"], *pairs]
    ]
    unsaved = {body["id"]: body for body in stored["memories"]} if job.dry_run else {}
    ids = {*listed, *stored.get("mentions", [])}
    found = _readable(job, caller, ids - unsaved.keys() if most is None else listed[:most])
    cleared = [
        body
        for body in unsaved.values()
        if body["sensitivity"] in sensitivities_up_to(caller.max_sensitivity)
    ]
    texts = {body["id"]: body["content"] for body in cleared} | {key: m.content for key, m in found.items()}

    def with_text(item: dict[str, Any]) -> dict[str, Any]:
        return {**item, "content": _excerpt(texts[item["id"]])}

    # The caller logs the read, since a page may mask the text.
    with track_encrypted_reads():
        added = _serialize_memories(found[item["id"]] for item in stored["memories"] if item["id"] in found)
    result = {name: value for name, value in stored.items() if name not in _REFERENCES} | {
        "memories": cleared if job.dry_run else added,
        "skipped": _skipped(job, caller, has_every_memory=texts.keys() == ids),
        "confirmed": [with_text(item) for item in stored["confirmed"] if item["id"] in texts],
        "superseded": [with_text(item) for item in stored["superseded"] if item["id"] in texts],
        "review": [
            {**pair, "old": with_text(pair["old"]), "new": with_text(pair["new"])}
            for pair in stored["review"]
            if pair["old"]["id"] in texts and pair["new"]["id"] in texts
        ],
    }
    return ResolvedResult(result, [found[key] for key in dict.fromkeys(listed) if key in found])


def serialize_result(job: Job, caller: Caller) -> dict[str, Any] | None:
    """`resolve`, for an answer that masks nothing, and so counts as a read."""
    if job.result is None:
        return None
    resolved = resolve_result(job, caller)
    mark_shown(job, *resolved.memories)
    return resolved.result


def drop_skipped_text(job: Job) -> None:
    if job.result:
        skipped = [_withheld(item) for item in job.result["skipped"]]
        Job.objects.filter(id=job.id).update(result={**job.result, "skipped": skipped})
