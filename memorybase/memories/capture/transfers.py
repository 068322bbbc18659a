"""What a session's transfer policy changes about a capture."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from memorybase import limits
from memorybase.bases.models import MemoryBase
from memorybase.memories.capture.extracting import Harvest, Strategy
from memorybase.memories.capture.requests import TransferRequest
from strategies.conversation import Kept, Utterance
from strategies.explicit import asked_to_remember
from strategies.models import Policy, StrategyType


def _own_or_default(base: MemoryBase, kind: str) -> list[Strategy]:
    """A base that has switched such a strategy off does not get the default in its place."""
    own = list(base.strategies.filter(type=kind))
    return (
        [Strategy(kind, id=strategy.id) for strategy in own if strategy.enabled] if own else [Strategy(kind)]
    )


def harvest_session(
    base: MemoryBase,
    request: TransferRequest,
    said: Sequence[Utterance],
    run: Callable[[list[Strategy] | None], Harvest],
) -> Harvest:
    """`said` holds the messages, then what was saved. `run` takes None for the base's strategies."""
    spoken, as_told = len(request.messages), Strategy(StrategyType.FACTS, as_told=True)
    if request.policy == Policy.EXPLICIT_ONLY:
        found = asked_to_remember(said[:spoken])
        asked = [replace(kept, text=kept.text[: limits.CONTENT]) for kept in found.kept]
        harvest = Harvest([(as_told, kept) for kept in asked], found.skipped)
    elif request.saved and not spoken:
        harvest = Harvest()
    elif request.policy == Policy.FACTS_ONLY:
        harvest = run(
            [
                *_own_or_default(base, StrategyType.USER_PREFERENCES),
                *_own_or_default(base, StrategyType.FACTS),
            ]
        )
    else:
        harvest = run(None)
    harvest.kept += [(as_told, Kept(said[at].text, (at,))) for at in range(spoken, len(said))]
    return harvest
