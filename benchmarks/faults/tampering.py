"""Does on purpose the harm that the checks look for, to show that they can fail."""

from benchmarks.faults.checks import Findings, check, listed
from benchmarks.faults.traffic import SESSION, Traffic
from benchmarks.stack import Stack

_FIRST_MESSAGES = "SELECT id FROM agent_sessions_sessionmessage WHERE number <= 2"
_HARM = (
    f"DELETE FROM agent_sessions_messageembedding WHERE message_id IN ({_FIRST_MESSAGES})",
    f"DELETE FROM agent_sessions_sessionmessage WHERE id IN ({_FIRST_MESSAGES})",
    "DELETE FROM bases_embedding WHERE memory_id = (SELECT MIN(memory_id) FROM bases_embedding)",
    "UPDATE bases_memorybase SET active_count = active_count + 1",
    "UPDATE bases_memory SET confirmations = 1 WHERE user_id = 'visitor-1'",
    "UPDATE jobs_job SET state = 'failed', result = NULL WHERE kind = 'import'",
    "UPDATE metrics_retrieval SET bucket = '2001-01-01 00:00:00', folded = true",
    "DELETE FROM metrics_recallmetrics",
)
_NOT_STAGED = (
    "Tracebacks in the logs",
    "Users' text in the logs",
    "Damage that SQLite reports",
    "Deadlocks",
    "Jobs lost",
)


def unnoticed(stack: Stack, traffic: Traffic) -> Findings:
    """Does the harm, and counts 1 for each check that finds nothing wrong afterwards."""
    memories, post = listed(traffic, f"{traffic.base}memories/"), traffic.http.post
    lost = [memory for memory in memories if memory["content"] in (traffic.turns[-1], traffic.imported[0])]
    for memory in lost + [memory for memory in memories if memory["user_id"] == "visitor-0"]:
        traffic.http.delete(f"{traffic.base}memories/{memory['id']}/").raise_for_status()
    for user, text in (
        ("writer", traffic.turns[0]),
        ("importer", traffic.imported[1]),
        ("visitor-1", "Again."),
    ):
        post(f"{traffic.base}memories/", json={"content": text, "type": "turn", "user_id": user})
    again = {"messages": [{"role": "user", "content": traffic.messages[-1]}]}
    post(f"{traffic.base}{SESSION}messages/", json=again)
    post(f"{traffic.base}capture/?wait=60", json=again | {"dry_run": True})
    for statement in _HARM:
        stack.sql(statement)
    findings = check(stack, traffic)
    return {
        f"Harm unnoticed: {name}": int(not count)
        for name, count in findings.items()
        if name not in _NOT_STAGED
    }
