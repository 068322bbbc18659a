"""The capture job. `_Capture.run_steps` has its steps in order:

1. Extract: the strategies pick what is worth keeping, through mem0's service, an LLM or built-in extractors.
   They are given only the speakers' own words, from the messages that no earlier capture had.
2. Build an unsaved memory, a candidate, from each thing that was kept.
3. Resolve conflicts: each candidate confirms, supersedes or joins the stored memories, or goes to review.
4. Embed the new memories, and store everything with the job's result in one short transaction.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import timedelta
from functools import lru_cache
from itertools import count
from typing import Any

from django.db import transaction

from memorybase.capture import dating, extract
from memorybase.capture.conflicts import ConflictResolver, WorkingSet
from memorybase.capture.extract import Candidate, CandidateBuilder, Extracted, StrategySpec
from memorybase.capture.llm import ConflictJudge, extract_with_llm
from memorybase.capture.models import TokenUsage
from memorybase.capture.own_words import OwnWordsFilter
from memorybase.capture.readers import new_reader
from memorybase.capture.results import build_result, drop_kept_from_skipped, serialize_usage
from memorybase.capture.schemas import Mem0AddRequest, TransferRequest, TrialRequest, parse_job_payload
from memorybase.capture.start import redact_request
from memorybase.capture.statement_index import CaptureScope, refresh_base, statement_keys
from memorybase.core.errors import NotFound
from memorybase.core.messages import Message
from memorybase.engine import llm
from memorybase.engine.adapter import engine_for
from memorybase.engine.local import CaptureInput
from memorybase.jobs.models import Job
from memorybase.jobs.run import JobRun
from memorybase.memories import changes
from memorybase.memories.models import Memory, MemoryBase, has_users
from memorybase.memories.writer import TextVectors, embed_texts, writing
from memorybase.search.embeddings import profiles
from memorybase.search.embeddings.encoders import Floats
from strategies.conversation import Brief, Skipped
from strategies.models import StrategyType

_NO_TEXT = Message("The conversation has no messages with text.")
_NO_STRATEGY = Message("The base has no enabled strategy. Add or enable one.")
_IN_THE_FUTURE = Message(
    "A message is dated in the future, so the time of the request was used in its place."
)
_NO_USER = Message(
    "This names no user, so no user finds its memories, and every search that names none does."
)
_UNREAD = Message(
    "The model that reads other languages than English could not be downloaded. Such sentences were kept as "
    "they are, and changed or forgot no memory. The server's log has the cause."
)
# A client's clock may be this far ahead of ours without a warning.
_CLOCK_SKEW = timedelta(minutes=5)
_HEARTBEAT_SECONDS = 1
# Each takes 1.5 KB, and its text is a sentence.
_MAX_CACHED_VECTORS = 10_000
# After this many, the rules alone judge what others wrote meanwhile, or a busy scope could starve a job.
_MAX_LLM_ROUNDS = 3


def run_capture_job(run: JobRun) -> None:
    """Runs a capture, and records the tokens that it spent, whatever became of it."""
    capture = _Capture(run)
    try:
        capture.run_steps()
    finally:
        if run.job.base and (usage := capture.token_usage()):
            with suppress(NotFound), transaction.atomic():
                changes.lock_base(run.job.base)
                TokenUsage.objects.bulk_create(usage)


def may_be_slow(job: Job) -> bool:
    """Says whether a capture waits for an LLM or for mem0's service.

    Such jobs have a lane of their own, so that they cannot hold up the captures that need neither.
    """
    return llm.is_configured() or bool(job.base and engine_for(job.base).is_remote)


class _Capture:
    """One attempt at a capture job."""

    def __init__(self, run: JobRun) -> None:
        job = run.job
        self.run = run
        self.base = job.base or MemoryBase(active_embedding=profiles.FAST.name)
        # The setting may have changed while the job waited.
        self.request = redact_request(self.base.sensitive_data, parse_job_payload(job.payload))
        self.scope = CaptureScope(self.base, job.user_id, job.agent_id, self.request.scope_columns)
        self.llm = llm.Llm(self._report_progress) if llm.is_configured() else None
        self.judge: ConflictJudge | None = None
        # The built-in rules compare sentences with the fast model, whatever the base's profile is.
        self.embed_sentence = lru_cache(_MAX_CACHED_VECTORS)(self._embed_sentence)
        self.reader = new_reader(self._heartbeat, on_missing=lambda: self.warnings.append(_UNREAD))
        self.warnings: list[str] = []
        latest = job.created_at + _CLOCK_SKEW
        if any(message.created_at and message.created_at > latest for message in self.request.all_messages):
            self.warnings.append(_IN_THE_FUTURE)
        self._progress = (0, 1)
        self._reported_at = 0.0
        self.own_words = OwnWordsFilter(run, self.scope, self.request, self.reader)
        saved = self.request.all_messages[len(self.request.messages) :]
        self.said = [*self.own_words.said, *(message.to_utterance(job.created_at) for message in saved)]

    def run_steps(self) -> None:
        """Extracts, resolves conflicts, and stores the outcome.

        Resolving may call an LLM, so it is done before the base's lock is taken, and the base's revision is
        noted first. If the revision is the same under the lock, nobody wrote meanwhile and the outcome holds.
        If not, the rules resolve again under the lock. But when another write touched this very scope and an
        LLM is judging, the lock is given up and the LLM is asked about the new pairs. Resolving again can
        also split an old memory, whose remainder has no vectors: that too means another round.
        """
        request = self.request
        extracted = self._extract_for_request()
        extract.add_remainder(extracted, self._brief(), request)
        if _UNREAD in self.warnings:
            extract.keep_unread(extracted, self.reader)
        self.own_words.finish(extracted, by_model=bool(self.llm or extracted.by_mem0))
        extract.screen_extracted(self.base.sensitive_data, extracted)
        dating.add_dates(extracted, self.said[: len(request.messages)])

        extractor, model = extract.BUILT_IN, None
        if extracted.by_mem0:
            extractor = "mem0"
        elif self.llm:
            extractor = "llm"
            model = self.llm.model if extracted.kept else None
        builder = CandidateBuilder(self.scope, request, self.said, extractor, model)
        candidates = []
        for strategy, kept in extracted.kept:
            self._heartbeat()
            if candidate := builder.build(strategy, kept):
                candidates.append(candidate)
        skipped = drop_kept_from_skipped(extracted.skipped, (kept.text for _, kept in extracted.kept))

        # mem0's protocol has a warning of its own for this, and a trial needs no user.
        needs_user = not (request.shared or isinstance(request, Mem0AddRequest | TrialRequest))
        if candidates and needs_user and not request.user_id and has_users(self.base):
            self.warnings.append(_NO_USER)
        if self.llm and extracted.embedded:
            self.judge = ConflictJudge(self.scope, self.llm, extracted.embedded)

        will_store = bool(candidates) and not request.dry_run
        embedded = extracted.embedded
        for round_number in count(1):
            refresh_base(self.base)
            revision = self.base.revision
            if will_store:
                self.scope.across_sessions.catch_up(self.run.update)
            if self.judge:
                self.judge.ask_about([candidate.memory.content for candidate in candidates])
            resolver = self._resolve(candidates)
            if not will_store:
                self.own_words.succeed(self._result(resolver, builder, skipped))
                return
            embedded = self._embed_memories(resolver.working_set.new_memories, embedded)
            with writing(self.base, list(embedded.vectors), ready=embedded) as writer:
                if writer.base.revision != revision:
                    written = self.scope.changed_since(revision)
                    if self.judge and round_number < _MAX_LLM_ROUNDS and written.exists():
                        continue
                    for batch in self.scope.unindexed(written):
                        self.scope.index(batch)
                    resolver = self._resolve(candidates)
                new_memories = resolver.working_set.new_memories
                if all(memory.content in writer.embedded.vectors for memory in new_memories):
                    resolver.working_set.save(writer)
                    self.own_words.succeed(self._result(resolver, builder, skipped))
                    return

    def _extract_for_request(self) -> Extracted:
        request = self.request
        if isinstance(request, Mem0AddRequest):
            return extract.for_mem0_add(self.base, request, self._brief(), self._extract)
        if not isinstance(request, TransferRequest):
            return self._extract(extract.choose_strategies(self.base, request))
        if request.reason:
            self.warnings.append(request.reason)
            return Extracted(skipped=[Skipped("", request.reason)])
        return extract.for_transfer(self.base, request, self.said, self._extract)

    def _brief(self) -> Brief:
        return Brief(self.said[: len(self.request.messages)], self.reader, self.embed_sentence)

    def _extract(self, strategies: list[StrategySpec]) -> Extracted:
        """Runs the strategies on the messages: by the base's engine if it can, else by an LLM or built in."""
        said = self.said[: len(self.request.messages)]
        texts = [utterance.text for utterance in said if utterance.text.strip() and not utterance.is_context]
        if not texts and self.own_words.has_set_aside:
            return Extracted()
        if not texts or not strategies:
            reason = _NO_STRATEGY if texts else _NO_TEXT
            self.warnings.append(reason)
            return Extracted(skipped=[Skipped(text, reason) for text in texts or [""]])
        strategies = sorted(strategies, key=lambda each: extract.RUN_ORDER.index(StrategyType(each.type)))
        if not self.request.dry_run:
            conversation = CaptureInput(
                run=self.run,
                utterances=said,
                user_id=self.scope.user_id,
                shared=self.request.shared,
                known=self.scope.memories(),
                on_progress=self._set_progress,
                heartbeat=self._heartbeat,
                warn=self.warnings.append,
            )
            # None from a local base, and from a hosted one during an outage.
            kept = engine_for(self.base).extract(strategies, conversation)
            if kept is not None:
                reason = Message("mem0 found nothing new to keep in it.")
                return Extracted(kept, extract.skipped_messages(said, kept, reason), by_mem0=True)
        if self.llm:
            return extract_with_llm(strategies, said, self.scope, self.llm, self._set_progress)
        return extract.with_built_in(strategies, self._brief(), self._set_progress)

    def _resolve(self, candidates: Sequence[Candidate]) -> ConflictResolver:
        """Loads the stored memories that the candidates may bear on, and decides what becomes of each."""
        scope = self.scope
        keys = statement_keys(part for each in candidates for part in scope.split(each.memory.content))
        rows = scope.rows_with(keys)
        if self.judge:
            rows |= self.judge.rows
        if scope.across_sessions != scope:
            rows |= scope.across_sessions.rows_with(keys)
        if self.request.dry_run and candidates:
            rows |= scope.unindexed_rows_with(keys)
        verdicts = self.judge.verdicts if self.judge else {}
        resolver = ConflictResolver(WorkingSet(scope, rows), self.embed_sentence, verdicts)
        resolver.resolve(candidates)
        return resolver

    def _embed_memories(self, memories: Sequence[Memory], ready: TextVectors | None) -> TextVectors:
        """Adds the vectors that `ready` lacks, one memory at a time so that the job can be cancelled."""
        profile = self.base.active_embedding
        embedded = ready if ready and ready.profile == profile else TextVectors(profile, {}, set())
        for memory in memories:
            self._heartbeat()
            if memory.content not in embedded.vectors:
                more = embed_texts(self.base, profile, [memory.content])
                embedded.vectors.update(more.vectors)
                embedded.unreadable.update(more.unreadable)
        return embedded

    def _result(
        self, resolver: ConflictResolver, builder: CandidateBuilder, skipped: list[Skipped]
    ) -> dict[str, Any]:
        request = self.request
        warnings = [*self.warnings, *sorted(resolver.warnings)]
        if self.judge and self.judge.warning:
            warnings.append(self.judge.warning)
        return {
            **build_result(resolver.working_set, [*resolver.skipped, *builder.echoes, *skipped], request),
            "mentions": sorted(map(str, resolver.mentioned | builder.echoed)),
            "quotes": request.quotes if isinstance(request, TransferRequest) else {},
            "extractor": builder.extractor,
            "tokens": serialize_usage(self.token_usage()),
            "dry_run": request.dry_run,
            "warnings": warnings,
        }

    def token_usage(self) -> list[TokenUsage]:
        """Returns unsaved rows for what the LLM has spent so far, on each strategy and on judging."""
        if self.llm is None:
            return []
        return [
            TokenUsage(
                base_id=self.base.id,
                strategy_id=purpose.id if isinstance(purpose, StrategySpec) else None,
                purpose=purpose.type if isinstance(purpose, StrategySpec) else TokenUsage.JUDGING,
                model=self.llm.model,
                **asdict(spent),
            )
            for purpose, spent in self.llm.spent.items()
        ]

    def _embed_sentence(self, text: str) -> Floats:
        self._heartbeat()
        return profiles.FAST.encoder.passage(text)

    def _set_progress(self, done: int, total: int) -> None:
        # One more step follows extraction: storing.
        self._progress = (done, total + 1)
        self._heartbeat()

    def _heartbeat(self) -> None:
        """Reports progress, unless that was done within the last second."""
        if time.monotonic() - self._reported_at >= _HEARTBEAT_SECONDS:
            self._report_progress()

    def _report_progress(self) -> None:
        """Saves the job's progress. This raises if the job was cancelled, which is how it learns of that."""
        self.run.progress(*self._progress)
        self._reported_at = time.monotonic()
