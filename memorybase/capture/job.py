"""The capture job: the slow work first, then one short transaction."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import timedelta
from functools import lru_cache
from itertools import count
from typing import Any
from uuid import UUID

from django.db import transaction

from memorybase.capture.conflicts import ConflictResolver, WorkingSet
from memorybase.capture.extract import (
    Candidate,
    CandidateBuilder,
    Extracted,
    StrategySpec,
    extract_built_in,
    extract_for_mem0_add,
    extract_for_transfer,
    screen_extracted,
)
from memorybase.capture.llm import ConflictJudge, extract_with_llm
from memorybase.capture.models import TokenUsage
from memorybase.capture.results import build_result, drop_kept_from_skipped, serialize_usage
from memorybase.capture.schemas import (
    CaptureRequest,
    Mem0AddRequest,
    TransferRequest,
    TrialRequest,
    parse_job_payload,
)
from memorybase.capture.start import KIND, redact_request
from memorybase.capture.statement_index import CaptureScope, refresh_base, statement_keys
from memorybase.core.errors import NotFound
from memorybase.core.messages import Message
from memorybase.engine import llm
from memorybase.engine.hosted.errors import EventFailed, Misconfigured, Rejected, ServiceError
from memorybase.engine.hosted.extraction import extract_with_mem0
from memorybase.jobs.models import Job
from memorybase.jobs.run import JobRun, handler
from memorybase.memories import changes
from memorybase.memories.models import MemoryBase, has_users
from memorybase.memories.writer import TextVectors, embed_texts, writing
from memorybase.search.embeddings import profiles
from memorybase.search.embeddings.encoders import Floats
from strategies.conversation import Skipped, Utterance
from strategies.models import StrategyType

_NO_TEXT = Message("The conversation has no messages with text.")
_NO_STRATEGY = Message("The base has no enabled strategy. Add or enable one.")
_IN_THE_FUTURE = Message(
    "A message is dated in the future, so the time of the request was used in its place."
)
_NO_USER = Message(
    "This names no user, so no user finds its memories, and every search that names none does."
)
_CLOCKS_DIFFER = timedelta(minutes=5)
_PULSE_SECONDS = 1
# Each takes 1.5 KB, and its text is a sentence.
_MOST_VECTORS = 10_000
# After this many, the rules alone weigh what others wrote meanwhile, or a busy scope could starve a job.
_MOST_JUDGINGS = 3


def _strategies(base: MemoryBase, request: CaptureRequest) -> list[StrategySpec]:
    if isinstance(request, TrialRequest):
        tried = [strategy for strategy in request.strategies if strategy.enabled]
        return [
            StrategySpec(s.type, s.prompt if s.type == StrategyType.CUSTOM_PROMPT else None) for s in tried
        ]
    return [StrategySpec(s.type, s.prompt, s.id) for s in base.strategies.filter(enabled=True)]


class _Capture:
    def __init__(self, run: JobRun) -> None:
        job = run.job
        self.run = run
        self.base = job.base or MemoryBase(active_embedding=profiles.FAST.name)
        # The setting may have changed while the job waited.
        self.request = redact_request(self.base.sensitive_data, parse_job_payload(job.payload))
        self.scope = CaptureScope(self.base, job.user_id, job.agent_id, self.request.within)
        self.said = [message.utterance(job.created_at) for message in self.request.sources]
        self.llm = llm.Llm(self.report) if llm.is_configured() else None
        self.extractor = "llm" if self.llm else "built-in"
        self.embed = lru_cache(_MOST_VECTORS)(self._embed)
        self.judge: ConflictJudge | None = None
        self.warnings: list[str] = []
        if any(m.created_at and m.created_at > job.created_at + _CLOCKS_DIFFER for m in self.request.sources):
            self.warnings.append(_IN_THE_FUTURE)
        self._echoed: set[UUID] = set()
        self._progress, self._heard = (0, 1), 0.0

    def report(self) -> None:
        """Reporting progress is also how a job learns that it was cancelled."""
        self.run.progress(*self._progress)
        self._heard = time.monotonic()

    def pulse(self) -> None:
        if time.monotonic() - self._heard >= _PULSE_SECONDS:
            self.report()

    def advance(self, done: int, total: int) -> None:
        # Storing is the last step.
        self._progress = (done, total + 1)
        self.pulse()

    def _embed(self, text: str) -> Floats:
        self.pulse()
        return profiles.FAST.encoder.passage(text)

    def harvest(self) -> Extracted:
        if isinstance(self.request, Mem0AddRequest):
            return extract_for_mem0_add(self.base, self.request, self.said, self._extract, self.embed)
        if not isinstance(self.request, TransferRequest):
            return self._extract()
        if reason := self.request.reason:
            self.warnings.append(reason)
            return Extracted(skipped=[Skipped("", reason)])
        return extract_for_transfer(self.base, self.request, self.said, self._extract)

    def _extract(self, strategies: list[StrategySpec] | None = None) -> Extracted:
        strategies = _strategies(self.base, self.request) if strategies is None else strategies
        said = self.said[: len(self.request.messages)]
        texts = [utterance.text for utterance in said if utterance.text.strip()]
        if not (texts and strategies):
            self.warnings.append(_NO_STRATEGY if texts else _NO_TEXT)
            return Extracted(skipped=[Skipped(text, self.warnings[0]) for text in texts or [""]])
        if self.base.is_hosted and not self.request.dry_run and (harvest := self._by_mem0(strategies, said)):
            return harvest
        if self.llm:
            return extract_with_llm(strategies, said, self.scope, self.llm, self.advance)
        return extract_built_in(strategies, said, self.embed, self.advance)

    def _by_mem0(self, strategies: list[StrategySpec], said: Sequence[Utterance]) -> Extracted | None:
        """None in an outage, when the conversation is extracted here so that it can be found at once."""
        try:
            return extract_with_mem0(
                strategies, said, self.scope, self.run, advance=self.advance, pulse=self.pulse
            )
        except (Misconfigured, Rejected, EventFailed):
            raise
        except ServiceError as failure:
            self.warnings.append(
                f"{failure.detail} The memories were extracted here, and will be sent later."
            )
            return None

    def candidates(self, harvest: Extracted) -> tuple[list[Candidate], list[Skipped]]:
        model = self.llm.model if self.llm and self.extractor == "llm" and harvest.kept else None
        drafter = CandidateBuilder(self.scope, self.request, self.said, self.extractor, model)
        candidates = []
        for strategy, kept in harvest.kept:
            self.pulse()
            if candidate := drafter.draft(strategy, kept):
                candidates.append(candidate)
        self._echoed = drafter.echoed
        return candidates, [
            *drafter.echoes,
            *drop_kept_from_skipped(harvest.skipped, (kept.text for _, kept in harvest.kept)),
        ]

    def settle(self, candidates: Sequence[Candidate]) -> ConflictResolver:
        keys = statement_keys(
            part for candidate in candidates for part in self.scope.parts(candidate.memory.content)
        )
        rows = self.scope.holders(keys) | (self.judge.rows if self.judge else set())
        if self.scope.widest != self.scope:
            rows |= self.scope.widest.holders(keys)
        if self.request.dry_run and candidates:
            rows |= self.scope.unmarked_holders(keys)
        settlement = ConflictResolver(
            WorkingSet(self.scope, rows), self.embed, self.judge.verdicts if self.judge else {}
        )
        settlement.settle(candidates)
        return settlement

    def work(self) -> None:
        harvest = self.harvest()
        screen_extracted(self.base.sensitive_data, harvest)
        self.extractor = "mem0" if harvest.by_mem0 else self.extractor
        candidates, skipped = self.candidates(harvest)
        # mem0's door has a warning of its own.
        is_meant = (
            self.request.user_id
            or self.request.shared
            or isinstance(self.request, Mem0AddRequest | TrialRequest)
        )
        if candidates and not is_meant and has_users(self.scope.base):
            self.warnings.append(_NO_USER)
        if self.llm and harvest.embedded:
            self.judge = ConflictJudge(self.scope, self.llm, harvest.embedded)
        embedded = harvest.embedded
        for attempt in count(1):
            refresh_base(self.base)
            revision = self.base.revision
            settlement = self._prepare(candidates)
            if self.request.dry_run or not candidates:
                self.run.succeed(self.result(settlement, skipped))
                return
            embedded = self._with_vectors(settlement, embedded)
            with writing(self.base, list(embedded.vectors), ready=embedded) as writer:
                if writer.base.revision != revision:
                    written = self.scope.changed_since(revision)
                    if self.judge and attempt < _MOST_JUDGINGS and written.exists():
                        continue
                    for batch in self.scope.unmarked(written):
                        self.scope.mark(batch)
                    settlement = self.settle(candidates)
                # Settling again can leave a new remainder of some memory, which is embedded outside the lock.
                if all(memory.content in writer.embedded.vectors for memory in settlement.ledger.new):
                    settlement.ledger.commit(writer)
                    self.run.succeed(self.result(settlement, skipped))
                    return

    def _prepare(self, candidates: Sequence[Candidate]) -> ConflictResolver:
        """Settles them before the lock is taken. That holds unless someone writes to the base meanwhile."""
        if candidates and not self.request.dry_run:
            self.scope.widest.catch_up(self.run.update)
        if self.judge:
            self.judge.weigh([candidate.memory.content for candidate in candidates])
        return self.settle(candidates)

    def _with_vectors(self, settlement: ConflictResolver, ready: TextVectors | None) -> TextVectors:
        profile = self.base.active_embedding
        found = ready if ready and ready.profile == profile else TextVectors(profile, {}, set())
        for memory in settlement.ledger.new:
            self.pulse()
            if memory.content not in found.vectors:
                more = embed_texts(self.base, profile, [memory.content])
                found.vectors.update(more.vectors)
                found.unreadable.update(more.unreadable)
        return found

    def usage(self) -> list[TokenUsage]:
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

    def result(self, settlement: ConflictResolver, skipped: list[Skipped]) -> dict[str, Any]:
        request = self.request
        return {
            **build_result(settlement.ledger, [*settlement.skipped, *skipped], request),
            "mentions": sorted(map(str, {*settlement.mentioned, *self._echoed})),
            "quotes": request.quotes if isinstance(request, TransferRequest) else {},
            "extractor": self.extractor,
            "tokens": serialize_usage(self.usage()),
            "dry_run": self.request.dry_run,
            "warnings": [
                *self.warnings,
                *sorted(settlement.warnings),
                *filter(None, [self.judge and self.judge.warning]),
            ],
        }


def _may_be_slow(job: Job) -> bool:
    """An LLM or mem0's service must not hold every worker thread, nor hold up captures that need neither."""
    return llm.is_configured() or bool(job.base and job.base.is_hosted)


@handler(KIND, long=_may_be_slow)
def run_capture_job(run: JobRun) -> None:
    attempt = _Capture(run)
    try:
        attempt.work()
    finally:
        # The tokens were spent whatever became of the job.
        if run.job.base and (usage := attempt.usage()):
            with suppress(NotFound), transaction.atomic():
                changes.lock_base(run.job.base)
                TokenUsage.objects.bulk_create(usage)
