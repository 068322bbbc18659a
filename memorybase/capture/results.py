"""A capture's result: as its job stores it, and as a caller is shown it.

The stored result refers to memories by id, so that it keeps no copy of text that may later be edited or
deleted. `resolve_result` puts the text in when the result is shown, as far as that caller may read it. Each
list is cut to a size, and `counts` says how long it really is.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from memorybase.accounts.caller import Caller
from memorybase.accounts.models import Action, AuditEntry, Layer
from memorybase.capture.models import TokenUsage
from memorybase.capture.schemas import CaptureRequest
from memorybase.capture.start import find_request_secrets
from memorybase.capture.working_set import WorkingSet
from memorybase.core.iterables import batches
from memorybase.jobs.models import Job
from memorybase.memories.models import Memory, State
from memorybase.memories.schemas import MemoryBody, serialize_memory
from memorybase.privacy.digests import user_digest
from memorybase.privacy.disclosure import mark_shown, references_intact, track_encrypted_reads
from memorybase.privacy.redaction import kinds_in, redact, repeated_secrets, safe_cut_position
from memorybase.privacy.sensitivity import sensitivities_up_to
from strategies.conversation import Skipped
from strategies.dates import without_dates
from strategies.statements import tokens

_MAX_LISTED = 1_000
_MAX_LIST_CHARACTERS = 2_000_000
_EXCERPT_LENGTH = 1_000
# A skipped text is looked for in at most this many kept ones.
_MAX_COMPARED = 50
# These fields of a stored result are never shown. They say what its skipped text depends on: the memories
# that it repeats, the session's messages that it quotes, and which items did not come from the user.
_INTERNAL_FIELDS = ("mentions", "quotes", "relayed")


def build_result(
    working_set: WorkingSet, skipped: Iterable[Skipped], request: CaptureRequest
) -> dict[str, Any]:
    """Returns the lists that the job stores. Only a dry run's holds memories, which exist nowhere else."""
    added, confirmed, superseded, forgotten = [], [], [], []
    for entry in working_set.entries.values():
        memory = entry.memory
        was_superseded = entry.stored_state == State.SUPERSEDED
        # A memory that came back is as new to a search as one that was added.
        if not entry.is_stored or (was_superseded and entry.is_active):
            added.append(memory)
        if entry.confirmed and entry.is_active:
            confirmed.append({"id": str(memory.id), "confirmations": memory.confirmations})
        if entry.is_forgotten:
            forgotten.append({"id": str(memory.id)})
        elif not entry.is_active and not was_superseded:
            superseded.append({"id": str(memory.id), "superseded_by": str(memory.superseded_by)})
    reviews = [
        {"id": str(r.id), "old": {"id": str(r.old.id)}, "new": {"id": str(r.new.id)}, "reason": r.reason}
        for r in working_set.reviews
    ]

    skipped = _first_of_each_text(skipped)
    secrets = find_request_secrets(request)
    not_the_users = "\n".join(message.content for message in request.messages if message.role != "user")
    listed_skipped, relayed = [], []
    for position, item in enumerate(skipped[:_MAX_LISTED]):
        # On its own, a piece of the conversation may lack the words that showed a value to be a secret.
        unrecognized = set(repeated_secrets(item.text, secrets).values()) - kinds_in(item.text)
        text = redact(item.text, unrecognized, secrets=secrets)
        listed_skipped.append({"content": _excerpt(text), "reason": item.reason})
        if item.text[:_EXCERPT_LENGTH] in not_the_users:
            relayed.append(position)

    ids = [{"id": str(memory.id)} for memory in added[:_MAX_LISTED]]
    return {
        "memories": _serialize_memories(added) if request.dry_run else ids,
        "skipped": listed_skipped,
        "confirmed": confirmed[:_MAX_LISTED],
        "superseded": superseded[:_MAX_LISTED],
        "forgotten": forgotten[:_MAX_LISTED],
        "review": reviews[:_MAX_LISTED],
        "relayed": relayed,
        "counts": {
            "memories": len(added),
            "skipped": len(skipped),
            "confirmed": len(confirmed),
            "superseded": len(superseded),
            "forgotten": len(forgotten),
            "review": len(reviews),
        },
    }


def drop_kept_from_skipped(skipped: Iterable[Skipped], kept: Iterable[str]) -> list[Skipped]:
    """Returns each skipped text once, with its first reason, unless another strategy kept its words."""
    lines_by_word: defaultdict[str, list[str]] = defaultdict(list)
    for text in set(kept):
        words = tokens(without_dates(text)[: _EXCERPT_LENGTH * 4])
        line = f" {' '.join(words)} "
        for word in set(words):
            lines_by_word[word].append(line)
    left = []
    for item in _first_of_each_text(skipped):
        words = tokens(without_dates(item.text)[: _EXCERPT_LENGTH * 4])
        phrase = f" {' '.join(words)} "
        # Only the kept texts that have its rarest word can contain it.
        lines: list[str] = min((lines_by_word.get(word, []) for word in words), key=len, default=[])
        if not any(phrase in line for line in lines[:_MAX_COMPARED]):
            left.append(item)
    return left


def serialize_usage(usage: Sequence[TokenUsage]) -> dict[str, Any]:
    """Returns the result's `tokens`: the totals, and the figures of each strategy."""
    figures = ("calls", "prompt_tokens", "completion_tokens")
    rows = [
        {"strategy": row.strategy_id and str(row.strategy_id), "purpose": row.purpose}
        | {name: getattr(row, name) for name in figures}
        for row in usage
    ]
    totals = {name: sum(getattr(row, name) for row in usage) for name in figures}
    return {**totals, "by_strategy": rows}


@dataclass(frozen=True)
class ResolvedResult:
    """A result with its text put in. `memories` are the stored ones whose text it holds."""

    result: dict[str, Any]
    memories: list[Memory]


def resolve_result(job: Job, caller: Caller, most: int | None = None) -> ResolvedResult:
    """Returns the job's result with its memories as they are now, as far as the caller may read them.

    With `most`, only that many memories are looked up. It does not note the read for the audit log, since a
    page may mask the text.
    """
    stored = job.result
    in_review = [pair[side] for pair in stored["review"] for side in ("old", "new")]
    # A result that an earlier release stored has no such list.
    forgotten = stored.get("forgotten", [])
    items = [*stored["memories"], *stored["confirmed"], *stored["superseded"], *forgotten, *in_review]
    listed = [item["id"] for item in items]
    ids = {*listed, *stored.get("mentions", [])}
    unsaved = {body["id"]: body for body in stored["memories"]} if job.dry_run else {}

    found: dict[str, Memory] = {}
    if job.base and Layer.PERSISTENT in caller.layers:
        readable = caller.memories(job.base)
        for batch in batches(ids - unsaved.keys() if most is None else listed[:most]):
            found |= {str(memory.id): memory for memory in readable.filter(id__in=batch)}
    allowed = sensitivities_up_to(caller.max_sensitivity)
    readable_unsaved = [body for body in unsaved.values() if body["sensitivity"] in allowed]
    texts = {body["id"]: body["content"] for body in readable_unsaved}
    texts |= {key: memory.content for key, memory in found.items()}

    def with_text(item: dict[str, Any]) -> dict[str, Any]:
        return {**item, "content": _excerpt(texts[item["id"]])}

    # This block catches the reads that serializing notes, and drops them.
    with track_encrypted_reads():
        added = _serialize_memories(found[item["id"]] for item in stored["memories"] if item["id"] in found)
    result = {name: value for name, value in stored.items() if name not in _INTERNAL_FIELDS} | {
        "memories": readable_unsaved if job.dry_run else added,
        "skipped": _readable_skipped(job, caller, has_every_memory=texts.keys() == ids),
        "confirmed": [with_text(item) for item in stored["confirmed"] if item["id"] in texts],
        "superseded": [with_text(item) for item in stored["superseded"] if item["id"] in texts],
        "forgotten": [with_text(item) for item in forgotten if item["id"] in texts],
        "counts": {"forgotten": 0} | stored["counts"],
        "review": [
            {**pair, "old": with_text(pair["old"]), "new": with_text(pair["new"])}
            for pair in stored["review"]
            if pair["old"]["id"] in texts and pair["new"]["id"] in texts
        ],
    }
    return ResolvedResult(result, [found[key] for key in dict.fromkeys(listed) if key in found])


def serialize_result(job: Job, caller: Caller) -> dict[str, Any] | None:
    """Returns the resolved result for an answer that masks nothing, and notes the read for the audit log."""
    if job.result is None:
        return None
    resolved = resolve_result(job, caller)
    mark_shown(job, *resolved.memories)
    return resolved.result


def drop_skipped_text(job: Job) -> None:
    """Removes the text of the skipped items from a stored result, and leaves their reasons."""
    if job.result:
        skipped = [_withhold(item) for item in job.result["skipped"]]
        Job.objects.filter(id=job.id).update(result={**job.result, "skipped": skipped})


def _readable_skipped(job: Job, caller: Caller, *, has_every_memory: bool) -> list[dict[str, Any]]:
    """Returns the skipped items, without the text that the caller must not read.

    Skipped text may say the same as one of the result's memories, and may be a copy of a session's messages.
    So it is shown only while all of those still exist, and the caller may read them.
    """
    skipped, messages, relayed = job.result["skipped"], job.result.get("quotes"), job.result.get("relayed")
    # A result that does not say whether it is a session's may be one.
    may_read = messages == {} or Layer.CONTEXTUAL in caller.layers
    if not (has_every_memory and may_read and references_intact(messages or {}, job.created_at)):
        return [_withhold(item) for item in skipped]
    # An assistant, a tool or a system message may have repeated any of the user's memories, in any words. So
    # once any of those is deleted, what did not come from the user is withheld.
    since = AuditEntry.objects.filter(base_id=job.base_id, at__gte=job.created_at)
    deletes = since.filter(action=Action.MEMORY_DELETE)
    if job.user_id:
        deletes = deletes.filter(subjects__contains=user_digest(job.user_id))
    withheld = set(relayed) if relayed and deletes.exists() else set()
    return [_withhold(item) if position in withheld else item for position, item in enumerate(skipped)]


def _withhold(item: dict[str, Any]) -> dict[str, Any]:
    return {**item, "content": "", "withheld": True} if item["content"] else item


def _first_of_each_text(skipped: Iterable[Skipped]) -> list[Skipped]:
    first: dict[str, Skipped] = {}
    for item in skipped:
        first.setdefault(item.text or item.reason, item)
    return list(first.values())


def _excerpt(text: str) -> str:
    if len(text) <= _EXCERPT_LENGTH:
        return text
    return text[: safe_cut_position(text, _EXCERPT_LENGTH)] + "…"


def _serialize_memories(memories: Iterable[Memory]) -> list[MemoryBody]:
    """Serializes as many of the memories as a result has room for."""
    bodies, size = [], 0
    for memory in islice(memories, _MAX_LISTED):
        bodies.append(serialize_memory(memory))
        size += len(str(bodies[-1]))
        if size > _MAX_LIST_CHARACTERS:
            break
    return bodies
