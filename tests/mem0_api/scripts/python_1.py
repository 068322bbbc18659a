"""A program that uses mem0ai 1.0.x."""

import os
from contextlib import suppress

import mem0

assert mem0.__version__.startswith("1.0.")
ADA = {"user_id": "ada"}
client = mem0.MemoryClient(api_key=os.environ["MANAGE_KEY"], host=os.environ["MEMORYBASE_URL"])

[added] = client.add("I'm vegetarian and I live in Oslo", **ADA)["results"]
assert added["event"] == "ADD" and added["event_id"], added
[tea] = client.add("Tea", infer=False, async_mode=False, user_id="bob", version="v2")["results"]
for options in ({"filters": {"AND": [ADA]}, "version": "v2"}, {**ADA, "limit": 1}):
    assert [hit["id"] for hit in client.search("Where do I live?", **options)["results"]] == [added["id"]]
    assert [memory["id"] for memory in client.get_all(**options)["results"]] == [added["id"]]
assert client.get_all(filters={"user_id": "*"}, page=2, page_size=1)["results"][0]["id"] == added["id"]
assert len(client.get_all(filters={"user_id": "*"}, page_size=1)["results"]) == 1

client.update(added["id"], "I live in Bergen", metadata={"moved": True})
client.batch_update([{"memory_id": tea["id"], "text": "Coffee"}])
assert client.history(added["id"])[-1]["new_memory"] == "I live in Bergen"
# This version fails by itself, once it has sent the feedback.
with suppress(TypeError):
    client.feedback(tea["id"], "NEGATIVE")
assert [client.get(tea["id"])[name] for name in ("memory", "feedback")] == ["Coffee", "NEGATIVE"]
client.project.update(custom_instructions="Travel")
assert client.project.get()["custom_instructions"] == "Travel"

client.delete(tea["id"])
assert [entity["name"] for entity in client.users()["results"] if entity["type"] == "user"] == ["ada"]
with suppress(Exception):
    client.delete_users(user_id="ada#1234")
assert client.get_all(filters=ADA)["results"]
client.delete_all(**ADA)
assert client.get_all(filters={"user_id": "*"})["results"] == []
print("done")
