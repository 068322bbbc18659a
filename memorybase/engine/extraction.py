"""Extracts facts with the operator's LLM, through mem0: one strategy on one piece of a conversation."""

import json
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from django.utils import timezone

from memorybase.core import limits
from memorybase.core.errors import Unavailable
from memorybase.core.inputs import validate_storable
from memorybase.core.messages import Message
from memorybase.engine.llm import Llm
from memorybase.engine.llm_errors import BadReply
from memorybase.engine.mem0_memory import Embedder, ExtractionModel, NeighbourStore, build_memory
from memorybase.memories.models import MemoryBase
from memorybase.search.embeddings.encoders import Floats
from memorybase.search.embeddings.profiles import Profile
from strategies import prompts
from strategies.conversation import Utterance
from strategies.models import StrategyType

# How much the LLM is shown of each earlier message, and of each nearby memory.
_EARLIER_CHARACTERS = 200
_NEIGHBOUR_CHARACTERS = 1_000
_SAMPLE = "I moved to Lisbon last year, and I work there as a teaching assistant."


@dataclass(frozen=True)
class ExtractionTask:
    """A piece of a conversation, and the instructions for what to keep of it.

    `earlier` is what was said just before. `neighbours` gives the texts of the memories near a vector.
    `purpose` is what the tokens are counted under in `Llm.spent`.
    """

    utterances: Sequence[Utterance]
    earlier: Sequence[Utterance]
    instructions: str
    neighbours: Callable[[Floats], Sequence[str]]
    purpose: Hashable


@dataclass(frozen=True)
class ExtractedFact:
    """A fact that the LLM kept. `role` is the speaker to whom it credits the fact, if it says."""

    text: str
    role: str | None
    vectors: Floats


def extract_facts(base: MemoryBase, profile: Profile, llm: Llm, task: ExtractionTask) -> list[ExtractedFact]:
    """Returns the facts that the LLM keeps, each with its vectors. Storing them is left to the caller."""
    roles, embedded = _add_through_mem0(llm, task, Embedder(profile), str(base.id))
    if lost := len(roles) - len(embedded):
        detail = Message(
            "{lost} of the {total} memories could not be embedded, so none was stored. The "
            "messages are kept: check the {profile} embedding profile, then retry the job.",
            lost=lost,
            total=len(roles),
            profile=profile.name,
        )
        raise Unavailable(detail, code="embedding_failed")
    return [ExtractedFact(text, roles[text], vectors) for text, vectors in embedded]


def extract_sample(llm: Llm) -> list[str]:
    """Returns what the LLM keeps of a sample message, asked as a capture asks. It needs no base or model."""
    from mem0.embeddings.mock import MockEmbeddings

    task = ExtractionTask(
        utterances=[Utterance(role="user", text=_SAMPLE, at=timezone.now())],
        earlier=[],
        instructions=prompts.instructions(StrategyType.FACTS, None),
        neighbours=lambda vector: [],
        purpose=None,
    )
    roles, _ = _add_through_mem0(llm, task, MockEmbeddings(), "sample")
    return list(roles)


def _add_through_mem0(
    llm: Llm, task: ExtractionTask, embedder: object, user_id: str
) -> tuple[dict[str, str | None], list[tuple[str, Floats]]]:
    """Returns the role of each fact that the LLM gave, by its text, and those that mem0 then embedded."""
    from mem0.exceptions import LLMError

    roles: dict[str, str | None] = {}

    def ask(system: str, user: str) -> list[str]:
        nonlocal roles
        if llm.connection.prompt == "short":
            system = prompts.SHORT_SYSTEM
        roles = llm.ask(system, user, field="memory", read=_read_facts, purpose=task.purpose)
        return list(roles)

    store = NeighbourStore(lambda vector: [text[:_NEIGHBOUR_CHARACTERS] for text in task.neighbours(vector)])
    memory = build_memory(
        store,
        embedder=embedder,
        llm=ExtractionModel(ask, said_on=task.utterances[0].at.date()),
        earlier=[_to_message(each, each.text[-_EARLIER_CHARACTERS:]) for each in task.earlier],
    )
    messages = [_to_message(utterance, utterance.text) for utterance in task.utterances]
    try:
        memory.add(messages, user_id=user_id, infer=True, prompt=task.instructions)
    except LLMError as error:
        raise error.__cause__ or error from None
    return roles, store.inserted


def _to_message(utterance: Utterance, text: str) -> dict[str, str]:
    """Returns a message for mem0. As JSON, its text is one line, and cannot fake a heading or a speaker."""
    content = {"name": utterance.name, "text": text} if utterance.name else text
    return {"role": utterance.role, "content": json.dumps(content, ensure_ascii=False)}


def _read_facts(items: list[Any]) -> dict[str, str | None]:
    """Checks the list in the LLM's reply, and returns the role of each fact by its text."""
    roles = {}
    for item in items:
        if not isinstance(item, dict) or not isinstance(text := item.get("text"), str):
            raise BadReply(Message('has a memory that is not an object with a "text"'))
        if len(text) > limits.CONTENT:
            raise BadReply(Message("has a memory of more than {limit:,} characters", limit=limits.CONTENT))
        try:
            validate_storable(text)
        except ValueError:
            raise BadReply(Message("has a memory with a NUL character or a lone surrogate in it")) from None
        role = item.get("attributed_to")
        if text.strip():
            roles[text.strip()] = role if isinstance(role, str) else None
    return roles
