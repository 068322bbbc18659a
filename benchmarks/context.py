"""Measures whether a session's context slows down as the session grows, through the HTTP API."""

from itertools import cycle, islice
from typing import Any

from benchmarks.client import Api
from benchmarks.locomo import data_option, read_conversations
from benchmarks.search_speed import medians
from benchmarks.targets import report
from tools.server import Server

_SIZES = (100, 10_000)


def _session(api: Api, base: str, turns: list[dict[str, Any]], size: int) -> str:
    """Makes a session, and returns its path. All end in the same turns, so their windows are alike."""
    path = f"bases/{base}/sessions/of-{size}/"
    texts = [turn["text"] for turn in islice(cycle(turns), size)][::-1]
    messages = [{"role": role, "content": text} for role, text in zip(cycle(["user", "assistant"]), texts)]
    for start in range(0, size, 500):
        api.call("POST", f"{path}messages/", {"messages": messages[start : start + 500], "user_id": "ada"})
    return path


def main() -> None:
    conversations = read_conversations(data_option(__doc__).parse_args().data)
    turns = [turn for conversation in conversations for turn in conversation["turns"]]
    queries = [row["question"] for row in conversations[0]["questions"]][:100]
    with Server(env={"MEMORYBASE_RATE_LIMIT": "1000000/min"}) as server:
        api = Api(server)
        facts = [{"content": fact["text"], "user_id": "ada"} for fact in conversations[0]["facts"]]
        base = api.base("context", "english", facts)
        short, long = (f"{_session(api, base, turns, size)}context/" for size in _SIZES)
        times = medians(
            [
                lambda query: api.call("POST", short, {"query": query, "max_tokens": 4000}),
                lambda query: api.call("POST", long, {"query": query, "max_tokens": 4000}),
            ],
            queries,
        )
    for size, taken in zip(_SIZES, times, strict=True):
        report(f"Median context of a session of {size:,} messages", taken, " ms")
    report("  the long against the short", times[1] / times[0], "x", most=2)


if __name__ == "__main__":
    main()
