"""The capture job. `_Capture.run_steps` has its steps in order:

1. Extract: the strategies pick what is worth keeping, through mem0's service, an LLM or built-in extractors.
   They are given only the speakers' own words, from the messages that no earlier capture had.
2. Build an unsaved memory, a candidate, from each thing that was kept.
3. Forget what the user asked to have forgotten.
4. Resolve conflicts: each candidate confirms, supersedes or joins the stored memories, or goes to review.
5. Store everything with the job's result in one short transaction.
"""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import timedelta
from functools import lru_cache
from itertools import count
from typing import Any

from django.db import transaction
from django.db.models import Q

from memorybase.capture import dating, extract, forget, rivals
from memorybase.capture.conflicts import ConflictResolver
from memorybase.capture.extract import Candidate, CandidateBuilder, Extracted, StrategySpec
from memorybase.capture.llm import ConflictJudge, extract_with_llm
from memorybase.capture.models import TokenUsage
from memorybase.capture.nearest import nearest_rows
from memorybase.capture.own_words import OwnWordsFilter
from memorybase.capture.readers import new_reader
from memorybase.capture.results import build_result, drop_kept_from_skipped, serialize_usage
from memorybase.capture.schemas import Mem0AddRequest, TransferRequest, TrialRequest, parse_job_payload
from memorybase.capture.start import redact_request
from memorybase.capture.statement_index import CaptureScope, refresh_base
from memorybase.capture.statement_reader import StatementReader
from memorybase.capture.working_set import WorkingSet
from memorybase.core.errors import NotFound
from memorybase.core.iterables import batches
from memorybase.core.messages import Message
from memorybase.engine import llm
from memorybase.engine.adapter import engine_for
from memorybase.engine.local import CaptureInput
from memorybase.jobs.models import Job
from memorybase.jobs.run import JobRun
from memorybase.memories import changes
from memorybase.memories.models import MemoryBase, MemoryType, has_users
from memorybase.memories.writer import TextVectors, embed_texts, writing
from memorybase.search.embeddings import profiles
from memorybase.search.embeddings.encoders import Floats
from strategies.conversation import Brief, Skipped
from strategies.models import StrategyType
from strategies.own_words import ToForget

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
_EMBEDDED_AT_ONCE = 64
_MAX_CACHED_VECTORS = 10_000
# After so many rounds, the LLM and then the reader are no longer asked about what others wrote meanwhile,
# or a busy scope could starve a job.
_MAX_LLM_ROUNDS, _MAX_ROUNDS = 3, 6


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
        self.llm = llm.Llm(self._report_progress) if llm.is_configured() else None
        self.judge: ConflictJudge | None = None
        # A custom prompt's subject is matched with the fast model, whatever the base's profile is.
        self.embed_sentence = lru_cache(_MAX_CACHED_VECTORS)(self._embed_sentence)
        self.reader = new_reader(self._heartbeat, on_missing=lambda: self.warnings.append(_UNREAD))
        self.warnings: list[str] = []
        reader = StatementReader(self.reader)
        self.scope = CaptureScope(self.base, reader, job.user_id, job.agent_id, self.request.scope_columns)
        self.embedded = TextVectors(self.base.active_embedding, {}, set())
        latest = job.created_at + _CLOCK_SKEW
        if any(message.created_at and message.created_at > latest for message in self.request.all_messages):
            self.warnings.append(_IN_THE_FUTURE)
        self._progress = (0, 1)
        self._reported_at = 0.0
        self.own_words = OwnWordsFilter(run, self.scope, self.request, self.reader)
        saved = self.request.all_messages[len(self.request.messages) :]
        self.said = [*self.own_words.said, *(message.to_utterance(job.created_at) for message in saved)]
        self._brief = Brief(self.own_words.said, self.reader, self.embed_sentence)

    def run_steps(self) -> None:
        """Extracts, builds candidates, and hands them on to be resolved and stored."""
        request = self.request
        extracted = self._extract_for_request()
        extract.add_remainder(extracted, self._brief, request)
        if _UNREAD in self.warnings:
            extract.keep_unread(extracted, self.reader)
        self.own_words.finish(extracted, by_model=bool(self.llm or extracted.by_mem0))
        extract.keep_overlooked(extracted, self._brief, self.scope.reader, self.own_words.first_new)
        extract.screen_extracted(self.base.sensitive_data, extracted)
        dating.add_dates(extracted, self.said[: len(request.messages)])

        extractor, model = extract.BUILT_IN, None
        if extracted.by_mem0:
            extractor = "mem0"
        elif self.llm:
            extractor = "llm"
            model = self.llm.model if extracted.kept else None
        self.embedded = extracted.embedded or self.embedded
        builder = CandidateBuilder(self.scope, request, self.said, extractor, model, self._embed)
        self._embed(kept.text for _, kept in extracted.kept)
        candidates = []
        for strategy, kept in extracted.kept:
            self._heartbeat()
            if candidate := builder.build(strategy, kept):
                candidates.append(candidate)

        # mem0's protocol has a warning of its own for this, and a trial needs no user.
        needs_user = not (request.shared or isinstance(request, Mem0AddRequest | TrialRequest))
        if candidates and needs_user and not request.user_id and has_users(self.base):
            self.warnings.append(_NO_USER)
        if self.llm and extracted.embedded:
            self.judge = ConflictJudge(self.scope, self.llm, extracted.embedded)

        for kept in extracted.unkept:
            if candidate := builder.build(StrategySpec(StrategyType.FACTS), kept):
                candidates.append(replace(candidate, only_as_change=True))
        self._resolve_and_store(candidates, extracted, builder)

    def _resolve_and_store(
        self, candidates: Sequence[Candidate], extracted: Extracted, builder: CandidateBuilder
    ) -> None:
        """Decides what becomes of each candidate, and commits that with the job's result.

        Deciding runs models, so it is done before the base's lock is taken, and the base's revision is noted
        first. If no write since then touched this scope, the outcome holds under the lock. Otherwise the lock
        is given up for another round, in which only the new pairs cost anything. The last round decides
        again under the lock, by the answers that the reader has given so far, and leaves the new memories to
        be weighed like direct writes.
        """
        scope, requests = self.scope, extracted.forget
        will_store = bool(candidates or requests) and not self.request.dry_run
        texts = [each.memory.content for each in candidates if each.memory.type != MemoryType.TURN]
        asked = [request.text for request in requests]
        for round_number in count(1):
            embedded = self._embed([*(each.memory.content for each in candidates), *asked])
            refresh_base(self.base)
            revision = self.base.revision
            if will_store:
                scope.catch_up(self.run.update)
            if self.judge and round_number <= _MAX_LLM_ROUNDS:
                self.judge.ask_about(texts)
            nearest = nearest_rows(scope, embedded, texts, scope.rivals_q, rivals.NEAREST)
            if scope.narrowed_by.get("session_id"):
                # The same fact in many other sessions must not hide this session's own.
                own = nearest_rows(scope, embedded, texts, Q(**scope.columns), rivals.NEAREST)
                nearest = {text: [*rows, *own[text]] for text, rows in nearest.items()}
            nearest |= nearest_rows(scope, embedded, asked, forget.forgettable_q(scope), forget.NEAREST)
            resolver, forgetter = self._resolve(candidates, requests, nearest)
            if not will_store:
                self.own_words.succeed(self._result(resolver, forgetter, extracted, builder))
                return
            embedded = self._embed(memory.content for memory in resolver.working_set.new_memories)
            with writing(self.base, list(embedded.vectors), ready=embedded) as writer:
                is_stale = resolver.working_set.is_stale(revision, writer.base.revision)
                if is_stale and round_number < _MAX_ROUNDS:
                    continue
                if is_stale:
                    for keys in scope.unindexed_keys():
                        scope.index(keys)
                    resolver, forgetter = self._resolve(candidates, requests, nearest)
                new_memories = resolver.working_set.new_memories
                # Deciding again can split an old memory, whose remainder has no vectors.
                if all(memory.content in writer.embedded.vectors for memory in new_memories):
                    resolver.working_set.save(writer)
                    if is_stale:
                        writer.weigh_later(new_memories)
                    self.own_words.succeed(self._result(resolver, forgetter, extracted, builder))
                    return

    def _extract_for_request(self) -> Extracted:
        request = self.request
        if isinstance(request, Mem0AddRequest):
            return extract.for_mem0_add(self.base, request, self._brief, self._extract)
        if not isinstance(request, TransferRequest):
            return self._extract(extract.choose_strategies(self.base, request))
        if request.reason:
            self.warnings.append(request.reason)
            return Extracted(skipped=[Skipped("", request.reason)])
        return extract.for_transfer(self.base, request, self.said, self._extract)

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
        return extract.with_built_in(strategies, self._brief, self._set_progress)

    def _resolve(
        self,
        candidates: Sequence[Candidate],
        requests: Sequence[ToForget],
        nearest: Mapping[str, Sequence[int]],
    ) -> tuple[ConflictResolver, forget.Forgetter]:
        """Works the requests to forget, and then the candidates, into a new working set."""
        working_set = WorkingSet(self.scope, self.embedded)
        if self.request.dry_run and (candidates or requests):
            working_set.read_unindexed()
        working_set.load_rows(self.judge.rows if self.judge else ())
        finder = rivals.RivalFinder(working_set, nearest)
        forgetter = forget.Forgetter(working_set, finder, self.said, nearest)
        resolver = ConflictResolver(working_set, finder, self.judge.verdicts if self.judge else {})
        resolver.resolve(forgetter.apply(requests, candidates))
        return resolver, forgetter

    def _embed(self, texts: Iterable[str]) -> TextVectors:
        """Adds to `embedded` the vectors that it lacks, in batches so that the job can be cancelled."""
        profile = self.base.active_embedding
        if self.embedded.profile != profile:
            self.embedded = TextVectors(profile, {}, set())
        missing = [text for text in dict.fromkeys(texts) if text not in self.embedded.vectors]
        for batch in batches(missing, _EMBEDDED_AT_ONCE):
            self._heartbeat()
            more = embed_texts(self.base, profile, batch)
            self.embedded.vectors.update(more.vectors)
            self.embedded.unreadable.update(more.unreadable)
        return self.embedded

    def _result(
        self,
        resolver: ConflictResolver,
        forgetter: forget.Forgetter,
        extracted: Extracted,
        builder: CandidateBuilder,
    ) -> dict[str, Any]:
        request, working_set = self.request, resolver.working_set
        warnings = [*self.warnings, *sorted(resolver.warnings | forgetter.warnings)]
        if self.judge and self.judge.warning:
            warnings.append(self.judge.warning)
        kept = [each.text for _, each in extracted.kept] + [each.content for each in working_set.new_memories]
        skipped = [*resolver.skipped, *builder.echoes, *drop_kept_from_skipped(extracted.skipped, kept)]
        skipped = [item for item in skipped if not forgetter.mentions_forgotten(item.text)]
        return {
            **build_result(working_set, [*forgetter.skipped, *skipped], request),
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
