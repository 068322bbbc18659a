"""Measures what reaches the prompt after a year of untidy chat."""

import re
from datetime import timedelta
from pathlib import Path
from statistics import median

from benchmarks.capture.run import BUDGET, Run, report_share
from benchmarks.capture.sets import Request, Year, read_year
from benchmarks.targets import report

# The words with which a prompt says that one of its lines is not current.
_MARKED = re.compile(r"outdated|no longer true", re.IGNORECASE)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def measure(run: Run, sets: Path) -> None:
    years = [read_year(path) for path in sorted(sets.glob("year_*.txt"))]
    if not years:
        raise SystemExit(f"{sets} has no year_*.txt. Name the folder of the sets with --sets.")
    print("\nA year of chat", flush=True)
    base = run.new_base("Year")

    def live(_: int, year: Year) -> list[tuple[Request, str]]:
        for number, (start, chat) in enumerate(year.sessions[: run.limit]):
            session = f"{base}sessions/{year.name}-{number}/"
            messages = [
                {**message, "created_at": (start + timedelta(minutes=position)).isoformat()}
                for position, message in enumerate(chat)
            ]
            run.api.call("POST", f"{session}messages/", {"messages": messages, "user_id": year.name})
            run.job(f"{session}end/", {})
        return [
            (request, _recalled_text(run, f"{base}sessions/{year.name}-asks-{number}/", year.name, request))
            for number, request in enumerate(year.requests[: run.limit])
        ]

    contexts = [context for contexts in run.each(live, years) for context in contexts]
    present: list[bool] = []
    doubted: list[bool] = []
    served: list[bool] = []
    for request, text in contexts:
        lines = _lines(text[:BUDGET])
        for needed in request.needed:
            found = [line for line in lines if needed.search(line)]
            present.append(bool(found))
            doubted.append(bool(found) and all(map(_MARKED.search, found)))
            if not found:
                run.failure(f"{request.text!r} lacks /{needed.pattern}/")
            elif doubted[-1]:
                run.failure(f"{request.text!r} was served a needed fact as outdated:", found)
        if request.outdated:
            as_current = [
                line
                for line in lines
                if not _MARKED.search(line)
                and any(fact.value.search(line) and not fact.change.search(line) for fact in request.outdated)
            ]
            served.append(bool(as_current))
            if as_current:
                run.failure(f"{request.text!r} was served as current:", as_current)
    report_share("Needed facts in the context", present, least=85)
    report_share("Needed facts that were there, but marked as outdated", doubted)
    report_share("Requests that were served an outdated fact as current", served, most=20)
    lengths = [len(text) for _, text in contexts]
    report("Characters of recalled text: the median", median(lengths))
    report("  the most", max(lengths), most=BUDGET)


def _recalled_text(run: Run, session: str, user: str, request: Request) -> str:
    """Opens a session with the request, and returns what its context adds to the system prompt."""
    message = {"role": "user", "content": request.text}
    run.api.call("POST", f"{session}messages/", {"messages": [message], "user_id": user})
    system_message: str = run.api.call("POST", f"{session}context/", {})["messages"][0]["content"]
    # Left to go idle, the session would be transferred.
    run.api.call("DELETE", session)
    # The default system prompt is one paragraph.
    return system_message.partition("\n\n")[2]


def _lines(text: str) -> list[str]:
    """Returns each recalled entry as one line, without dates, whose digits could pass for a fact's."""
    joined = _DATE.sub("", text).replace("\n  ", " ").replace("&lt;", "<")
    return [line[2:] for line in joined.split("\n") if line.startswith("- ")]
