"""A program that uses mem0ai 2.x."""

import asyncio
import os

import mem0
from mem0.client.types import AddMemoryOptions
from mem0.exceptions import AuthenticationError, MemoryNotFoundError, ValidationError

assert mem0.__version__.startswith("2.")
HOST, KEY = os.environ["MEMORYBASE_URL"], os.environ["MEMORYBASE_KEY"]
ADA, ODD = {"user_id": "ada"}, {"user_id": "team/a b?é#%41"}


def refusal(kind, call, *args, **options):
    try:
        call(*args, **options)
    except kind as error:
        return str(error)
    raise AssertionError(f"{call.__name__} was not refused")


def listed(filters):
    return sorted(memory["memory"] for memory in client.get_all(filters=filters)["results"])


assert "API keys page" in refusal(ValueError, mem0.MemoryClient, os.environ["UNBOUND_KEY"], HOST)
refusal(ValueError, mem0.MemoryClient, "wrong", HOST)
client, manager = mem0.MemoryClient(KEY, HOST), mem0.MemoryClient(os.environ["MANAGE_KEY"], HOST)

chat = [
    {"role": "user", "content": "Hi, I'm Ada. I'm a vegetarian and I'm allergic to nuts."},
    {"role": "assistant", "content": "Hello Ada! I'll keep that in mind."},
]
reply = client.add(chat, metadata={"topic": "food"}, **ADA)
assert reply["status"] == "SUCCEEDED" and reply["event_id"], reply
[best, *_] = client.search("What are my dietary restrictions?", filters={"AND": [ADA]}, top_k=3)["results"]
assert "vegetarian" in best["memory"] and 0 < best["score"] <= 1 and best["metadata"] == {"topic": "food"}
assert client.get_all(filters=ADA, page=2, page_size=1)["count"] == 2

client.update(best["id"], text="Ada is vegan")
assert client.get(best["id"])["memory"] == "Ada is vegan"
assert [change["event"] for change in client.history(best["id"])] == ["ADD", "UPDATE"]
assert "allergic" in client.history(best["id"])[0]["input"][0]["content"]
assert client.feedback(best["id"], "positive", "Right")["feedback"] == "POSITIVE"
client.delete(best["id"])
refusal(MemoryNotFoundError, client.get, best["id"])

notes = client.add(
    [{"role": "user", "content": t} for t in "abc"], AddMemoryOptions(filters=ODD, infer=False)
)
a, b, _ = ({"memory_id": note["id"]} for note in notes["results"])
client.batch_update([{**a, "text": "d"}])
client.batch_delete([b])
assert listed(ODD) == ["c", "d"]

refusal(AuthenticationError, client.delete_users, user_id="")
refusal(AuthenticationError, client.reset)
refusal(MemoryNotFoundError, client.delete, "")
for options in ({}, {"user_id": ""}, {"user_id": None}, {"filters": {"user_id": None}}):
    refusal(ValidationError, client.delete_all, **options)
assert len(listed({"user_id": "*"})) == 3
assert [e["name"] for e in client.users()["results"] if e["type"] == "user"] == ["ada", ODD["user_id"]]
client.delete_users(**ODD)
assert listed(ODD) == [] != listed(ADA)
client.delete_all(filters=ADA)
assert listed(ADA) == []

manager.project.update(custom_instructions="Only extract food preferences.")
assert "food" in client.project.get(fields=["custom_instructions", "name"])["custom_instructions"]
client.add("I love sushi. I play tennis on Sundays.", run_id="r", app_id="shop", **ADA)
assert listed({"app_id": "shop"}) == ["I love sushi."]
assert "not offer" in refusal(MemoryNotFoundError, client.get_summary, ADA)
manager.project.update(custom_instructions="")
refusal(AuthenticationError, manager.delete_users, user_id="")
assert listed({"app_id": "shop"})
manager.delete_all(user_id="*", agent_id="*", app_id="*", run_id="*")
assert client.users()["results"] == []


async def with_a_slash_after_the_host():
    async with mem0.AsyncMemoryClient(KEY, f"{HOST}/") as client:
        await asyncio.gather(*(client.add("I'm travelling to SF", user_id=user) for user in ("cy", "di")))
        found = await client.search("Where am I travelling?", filters={"user_id": "cy"})
        assert [(hit["user_id"], hit["memory"]) for hit in found["results"]] == [
            ("cy", "I'm travelling to SF")
        ]


asyncio.run(with_a_slash_after_the_host())
print("done")
