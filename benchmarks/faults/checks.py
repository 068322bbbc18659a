"""Holds what an installation has against what it acknowledged. Every figure counts faults, and must be 0."""

from collections import Counter
from typing import Any

from benchmarks.faults.traffic import MARK, SESSION, Traffic
from benchmarks.stack import Stack

Findings = dict[str, int]


def number(stack: Stack, query: str) -> int:
    return int(stack.sql(query)[0][0] or 0)


def open_jobs(stack: Stack) -> int:
    return number(stack, "SELECT COUNT(*) FROM jobs_job WHERE state IN ('queued', 'running')")


def listed(traffic: Traffic, path: str) -> list[dict[str, Any]]:
    results, page = [], f"{path}?page_size=1000"
    while page:
        body = traffic.read(page)
        results += body["results"]
        page = body["next"]
    return results


def _once_each(what: str, acknowledged: list[str], stored: list[str]) -> Findings:
    wanted, found = Counter(acknowledged), Counter(stored)
    return {f"{what} lost": (wanted - found).total(), f"{what} in excess": (found - wanted).total()}


def _writes(traffic: Traffic, memories: list[dict[str, Any]]) -> Findings:
    def of(user: str) -> list[str]:
        return [memory["content"] for memory in memories if memory["user_id"] == user]

    messages = [message["content"] for message in listed(traffic, f"{traffic.base}{SESSION}messages/")]
    captured = [memory["user_id"] for memory in memories if memory["user_id"] not in ("writer", "importer")]
    return {
        **_once_each("Turns", traffic.turns, of("writer")),
        **_once_each("Session messages", traffic.messages, messages),
        **_once_each("Imported rows", traffic.imported, of("importer")),
        **_once_each("Captured facts", list(traffic.captures), captured),
    }


def _jobs(stack: Stack, traffic: Traffic) -> Findings:
    jobs = {job["id"]: job for job in listed(traffic, "jobs/")}
    imported = {name: (job["result"] or {}).get("imported") for name, job in jobs.items()}
    return {
        **_once_each("Jobs", [*traffic.captures.values(), *traffic.imports], list(jobs)),
        "Jobs that did not succeed": sum(job["state"] != "succeeded" for job in jobs.values()),
        "Imports with a wrong tally": sum(imported.get(job) != rows for job, rows in traffic.imports.items()),
        # A second run of a capture would find its own fact, and count that as a restatement.
        "Captures that ran twice": number(stack, "SELECT SUM(confirmations) FROM bases_memory"),
    }


def _counts(stack: Stack, traffic: Traffic) -> Findings:
    def off_by(path: str, field: str, table: str) -> int:
        return abs(
            int(traffic.read(traffic.base + path)[field]) - number(stack, f"SELECT COUNT(*) FROM {table}")
        )

    odd = 'bases_memory m WHERE (SELECT COUNT(*) FROM bases_embedding WHERE memory_id = m."row") <> 1'
    counted = traffic.read(f"{traffic.base}recall/")["total_retrievals"]
    return {
        "The base's count, against its rows": off_by("", "memory_count", "bases_memory"),
        "The session's count, against its rows": off_by(
            SESSION, "message_count", "agent_sessions_sessionmessage"
        ),
        "Memories without exactly one row of vectors": number(stack, f"SELECT COUNT(*) FROM {odd}"),
        "The recall buckets, against the logged searches": off_by(
            "recall/", "total_retrievals", "metrics_retrieval"
        ),
        "Answered searches that were not counted": max(traffic.searches - counted, 0),
    }


def _search(traffic: Traffic) -> Findings:
    def is_found(text: str) -> bool:
        answer = traffic.http.post(
            f"{traffic.base}search/", json={"query": text, "user_id": "writer", "limit": 50}
        )
        return answer.is_success and text in [hit["content"] for hit in answer.json()["results"]]

    return {"Of the last ten turns, those that a search misses": 10 - sum(map(is_found, traffic.turns[-10:]))}


def check(stack: Stack, traffic: Traffic) -> Findings:
    findings = {
        **_writes(traffic, listed(traffic, f"{traffic.base}memories/")),
        **_jobs(stack, traffic),
        **_counts(stack, traffic),
        **_search(traffic),
        "Tracebacks in the logs": stack.server.logs.count("Traceback"),
        "Users' text in the logs": stack.server.logs.count(MARK),
    }
    if stack.is_split:
        findings["Deadlocks"] = stack.postgres.output.count("deadlock detected")
    else:
        findings["Damage that SQLite reports"] = len({*stack.sql("PRAGMA integrity_check")} - {("ok",)})
    return findings
