"""One strategy on one piece of a conversation, through mem0's extraction."""

import json
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from django.utils import timezone

from memorybase.core import limits
from memorybase.core.errors import Unavailable
from memorybase.core.inputs import validate_storable
from memorybase.core.messages import Message
from memorybase.engine.llm import Llm
from memorybase.engine.llm_errors import BadReply
from memorybase.engine.mem0_memory import Embedder, NullHistory, StoreRow, VectorStore
from memorybase.memories.models import MemoryBase
from memorybase.search.embeddings.encoders import Floats
from memorybase.search.embeddings.profiles import Profile
from strategies import prompts
from strategies.conversation import Utterance
from strategies.models import StrategyType

# Nothing before this heading can hold a line break of a user's, so the first one is mem0's own.
_OBSERVED = re.compile(r"(?<=\n## Observation Date\n)[\d-]+")
_CONTEXT = 200
_NEIGHBOUR = 1_000
_SAMPLE = "I moved to Lisbon last year, and I work there as a teaching assistant."


@dataclass(frozen=True)
class ExtractionTask:
    """`earlier` is what was said just before. `neighbours` gives the memories near a vector."""

    utterances: Sequence[Utterance]
    earlier: Sequence[Utterance]
    instructions: str
    neighbours: Callable[[Floats], Sequence[str]]
    purpose: Hashable


@dataclass(frozen=True)
class ExtractedFact:
    text: str
    role: str | None
    vectors: Floats


def _message(utterance: Utterance, text: str) -> dict[str, str]:
    """As JSON, a user's text is one line, and cannot pass for a heading or for another speaker."""
    said = {"name": utterance.name, "text": text} if utterance.name else text
    return {"role": utterance.role, "content": json.dumps(said, ensure_ascii=False)}


def _fact(item: object) -> tuple[str, str | None]:
    if not isinstance(item, dict) or not isinstance(text := item.get("text"), str):
        raise BadReply(Message('has a memory that is not an object with a "text"'))
    if len(text) > limits.CONTENT:
        raise BadReply(Message("has a memory of more than {content:,} characters", content=limits.CONTENT))
    try:
        validate_storable(text)
    except ValueError:
        raise BadReply(Message("has a memory with a NUL character or a lone surrogate in it")) from None
    role = item.get("attributed_to")
    return text.strip(), role if isinstance(role, str) else None


def _facts(items: list[Any]) -> dict[str, str | None]:
    return {text: role for text, role in map(_fact, items) if text}


@dataclass
class _Model:
    """What mem0 takes for its LLM. Left to itself, it reads a bad reply as "nothing to remember"."""

    llm: Llm
    task: ExtractionTask
    facts: dict[str, str | None] = field(default_factory=dict)

    def generate_response(self, messages: list[dict[str, str]], response_format: object) -> str:
        system, user = (message["content"] for message in messages)
        # mem0 always gives today's date.
        user = _OBSERVED.sub(self.task.utterances[0].at.date().isoformat(), user, count=1)
        system = prompts.SHORT_SYSTEM if self.llm.wants_short_prompt else system
        self.facts = self.llm.ask(system, user, field="memory", read=_facts, purpose=self.task.purpose)
        # mem0 strips think tags from the reply, even from inside a memory's text.
        return json.dumps({"memory": [{"text": text} for text in self.facts]}).replace("<", "\\u003c")


class _Neighbours(VectorStore):
    def __init__(self, task: ExtractionTask) -> None:
        super().__init__()
        self._task = task

    def search(self, query: str, vectors: Floats, top_k: int, filters: object) -> list[StoreRow]:
        texts = self._task.neighbours(vectors)
        return [StoreRow(str(number), {"data": text[:_NEIGHBOUR]}) for number, text in enumerate(texts)]


@dataclass
class _Earlier(NullHistory):
    utterances: Sequence[Utterance]

    def get_last_messages(self, scope: str, limit: int) -> list[dict[str, str]]:
        return [_message(utterance, utterance.text[-_CONTEXT:]) for utterance in self.utterances]


def _through_mem0(
    llm: Llm, task: ExtractionTask, embedder: object, user_id: str
) -> tuple[VectorStore, _Model]:
    from mem0.exceptions import LLMError

    from memorybase.engine.mem0_memory import build_memory

    store, model = _Neighbours(task), _Model(llm, task)
    memory = build_memory(store, embedder=embedder, llm=model)
    memory.db = _Earlier(task.earlier)
    messages = [_message(utterance, utterance.text) for utterance in task.utterances]
    try:
        memory.add(messages, user_id=user_id, infer=True, prompt=task.instructions)
    except LLMError as error:
        raise error.__cause__ or error from None
    return store, model


def extract_sample(llm: Llm) -> list[str]:
    """What the LLM keeps of a sample message, asked as a capture asks. It needs no base and no encoder."""
    from mem0.embeddings.mock import MockEmbeddings

    said = Utterance(role="user", text=_SAMPLE, at=timezone.now())
    task = ExtractionTask(
        [said], [], prompts.instructions(StrategyType.FACTS, None), lambda vector: [], purpose=None
    )
    _, model = _through_mem0(llm, task, MockEmbeddings(), "sample")
    return list(model.facts)


def extract_facts(base: MemoryBase, profile: Profile, llm: Llm, task: ExtractionTask) -> list[ExtractedFact]:
    """Nothing is stored until the caller commits it."""
    store, model = _through_mem0(llm, task, Embedder(profile), str(base.id))
    if lost := len(model.facts) - len(store.inserted):
        raise Unavailable(
            Message(
                "{lost} of the {count} memories could not be embedded, so none was stored. The "
                "messages are kept: check the {name} embedding profile, then retry the job.",
                lost=lost,
                count=len(model.facts),
                name=profile.name,
            ),
            code="embedding_failed",
        )
    return [ExtractedFact(row.text, model.facts[row.text], row.vectors) for row in store.inserted]
