// A program that uses mem0ai from npm.
import assert from "node:assert/strict";
import { MemoryClient } from "mem0ai";

const host = process.env.MEMORYBASE_URL;
const client = new MemoryClient({ apiKey: process.env.MEMORYBASE_KEY, host });
const manager = new MemoryClient({ apiKey: process.env.MANAGE_KEY, host: `${host}/` });
const listed = async (filters) => (await client.getAll({ filters })).results.map((each) => each.memory).sort();

const reply = await client.add("I'm vegetarian and I live in Oslo", { userId: "ada", metadata: { from_app: 1 } });
const [{ id }] = reply.results;
assert.ok(reply.eventId);
const filters = { userId: "ada", metadata: { from_app: 1 } };
const [hit] = (await client.search("Where do I live?", { filters, topK: 1 })).results;
assert.deepEqual([hit.id, hit.userId], [id, "ada"]);

await client.update(id, { text: "I live in Bergen" });
assert.equal((await client.get(id)).memory, "I live in Bergen");
assert.deepEqual((await client.history(id)).map((change) => change.event), ["ADD", "UPDATE"]);
assert.equal((await client.feedback({ memoryId: id, feedback: "POSITIVE" })).feedback, "POSITIVE");

const messages = [..."abc"].map((content) => ({ role: "user", content }));
const [a, b, c] = (await client.add(messages, { userId: "a/b c", runId: "r", infer: false })).results;
await client.batchUpdate([{ memoryId: a.id, text: "d" }]);
await client.batchDelete([b.id]);
await client.delete(c.id);
assert.deepEqual(await listed({ run_id: "r" }), ["d"]);
assert.equal((await client.getAll({ filters: { user_id: "*" }, page: 2, pageSize: 1 })).results[0].id, id);

await assert.rejects(client.deleteAll({ filters: { user_id: "ada" } }), /userId/);
await assert.rejects(client.deleteAll({ userId: undefined }), /Nothing was deleted/);
await assert.rejects(client.deleteUsers({ userId: "" }), /Nothing was deleted/);
await assert.rejects(client.delete(""), /no such memory/);
await assert.rejects(client.getWebhooks(), /not offer/);
assert.equal((await listed({ user_id: "*" })).length, 2);
assert.equal((await client.users()).totalUsers, 2);

await manager.updateProject({ customInstructions: "Travel" });
assert.equal((await client.getProject({ fields: ["customInstructions"] })).customInstructions, "Travel");
await client.deleteUsers({ userId: "a/b c" });
await client.deleteAll({ userId: "ada" });
assert.deepEqual(await listed({ user_id: "*" }), []);
console.log("done");
