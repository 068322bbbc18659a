"""The store beside LangGraph's InMemoryStore, and inside a real graph."""

import asyncio
import random
from dataclasses import dataclass

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from langgraph.store.base import GetOp, ListNamespacesOp, MatchCondition, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from tests.langgraph.helpers import USERS

LABELS = ["memories", "ada", "bob"]
OPERATORS = ["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"]


class Ops:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick, self.number = self.random.choice, self.random.randint

    def path(self, least, labels=LABELS):
        return tuple(self.random.choices(labels, k=self.number(least, 3)))

    def value(self):
        return {
            "text": self.pick(["green tea", "black coffee", "a red bicycle"]),
            "n": self.pick([0, 1, 2.5, "3", True]),
            **self.pick([{}, {"tags": ["a", "b"]}, {"tags": ["b"]}, {"of": {"size": 1, "kind": "x"}}]),
        }

    def filter(self):
        operation = {
            "n": {name: self.number(0, 3) for name in self.random.sample(OPERATORS, self.number(1, 2))}
        }
        others = [
            {"tags": ["b"]},
            {"tags": None},
            {"of": {"size": {"$gte": 1}}},
            {"text": "green tea", "n": 1},
        ]
        return self.pick([None, operation, operation, self.pick(others)])

    def conditions(self):
        kinds = self.random.sample(["prefix", "suffix"], self.number(0, 2))
        return tuple(MatchCondition(kind, self.path(1, [*LABELS, "*", "*"])[:2]) for kind in kinds)

    def one(self):
        name = self.path(1), self.pick("ab")
        return self.pick(
            [
                *[PutOp(*name, self.value(), index=self.pick([None, False, ["text"]]))] * 3,
                PutOp(*name, None),
                GetOp(*name),
                *[SearchOp(self.path(0)[:2], self.filter(), 500, query=self.pick([None, "tea"]))] * 2,
                ListNamespacesOp(
                    self.conditions(), self.pick([None, 1, 2]), self.number(1, 9), self.number(0, 2)
                ),
            ]
        )


def comparable(op, result):
    """Stores differ in their times, and in the order of a search's results."""
    if isinstance(op, SearchOp):
        return sorted((item.namespace, item.key, repr(item.value)) for item in result)
    return result and (result.namespace, result.key, result.value) if isinstance(op, GetOp) else result


@pytest.mark.parametrize(("seed", "users"), [(1, ()), (2, USERS), (3, ("*", "memories"))])
def test_random_batches_give_what_the_in_memory_store_gives(make_store, seed, users):
    ours, theirs, ops, answered = make_store(users=users), InMemoryStore(), Ops(seed), set()

    for turn in range(40):
        batch = [ops.one() for _ in range(ops.number(1, 5))]
        # InMemoryStore goes on listing a namespace that was emptied, or only read. Its SQL stores do not.
        results = []
        for op in batch:
            for namespace in [namespace for namespace, held in theirs._data.items() if not held]:
                del theirs._data[namespace]
            results.append(None if isinstance(op, PutOp) else theirs.batch([op])[0])
        theirs.batch([op for op in batch if isinstance(op, PutOp)])

        got = asyncio.run(ours.abatch(batch)) if turn % 2 else ours.batch(batch)

        assert list(map(comparable, batch, got)) == list(map(comparable, batch, results)), batch
        answered |= {type(op) for op, result in zip(batch, got, strict=True) if result}
    assert answered == {GetOp, SearchOp, ListNamespacesOp}


@dataclass
class Who:
    user_id: str


def reply(state: MessagesState, runtime: Runtime[Who]):
    namespace, said = ("memories", runtime.context.user_id), state["messages"][-1]
    known = runtime.store.search(namespace, query=said.content, limit=1)
    if not said.content.endswith("?"):
        runtime.store.put(namespace, said.id, {"text": said.content})
    return {"messages": [("ai", known[0].value["text"] if known else "I know nothing.")]}


async def reply_async(state: MessagesState, runtime: Runtime[Who]):
    namespace, said = ("memories", runtime.context.user_id), state["messages"][-1]
    known = await runtime.store.asearch(namespace, query=said.content, limit=1)
    if not said.content.endswith("?"):
        await runtime.store.aput(namespace, said.id, {"text": said.content})
    return {"messages": [("ai", known[0].value["text"] if known else "I know nothing.")]}


@pytest.mark.parametrize("node", [reply, reply_async])
def test_a_graph_remembers_a_user_across_threads_and_restarts(make_store, served, node):
    def chat(user_id, text):
        builder = (
            StateGraph(MessagesState, context_schema=Who).add_node("reply", node).add_edge(START, "reply")
        )
        graph = builder.compile(store=make_store(users=USERS), checkpointer=InMemorySaver())
        arguments = {"messages": [("user", text)]}, {"configurable": {"thread_id": text}}
        if node is reply:
            return graph.invoke(*arguments, context=Who(user_id))["messages"][-1].content
        return asyncio.run(graph.ainvoke(*arguments, context=Who(user_id)))["messages"][-1].content

    for fact in ["I have a golden retriever.", "I am allergic to peanuts."]:
        chat("ada", fact)

    assert chat("ada", "Which foods must I avoid?") == "I am allergic to peanuts."
    assert chat("bob", "Which foods must I avoid?") == "I know nothing."
    assert served.contents("user_id=ada") == ["I have a golden retriever.", "I am allergic to peanuts."]
