"""Reads the model-written sets of chat. docs/benchmarks.md gives their formats."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

LABELS = ("change", "both")
VOICE_KINDS = ("others", "recalled", "optout")
_ROLES = {"U:": "user", "A:": "assistant"}

Chat = list[dict[str, str]]


@dataclass(frozen=True)
class Pair:
    label: str
    earlier: str
    later: str


@dataclass(frozen=True)
class OutdatedFact:
    """`value` matches a line that names the old value, and `change` one that tells that it is over."""

    value: re.Pattern[str]
    change: re.Pattern[str]


@dataclass(frozen=True)
class Request:
    text: str
    needed: list[re.Pattern[str]] = field(default_factory=list)
    outdated: list[OutdatedFact] = field(default_factory=list)


@dataclass(frozen=True)
class Year:
    name: str
    sessions: list[tuple[datetime, Chat]] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)


@dataclass(frozen=True)
class VoiceCase:
    """One user's conversations, with the words that no memory may hold, and those that some memory must."""

    kind: str
    conversations: list[Chat] = field(default_factory=lambda: [[]])
    barred: list[str] = field(default_factory=list)
    own: list[str] = field(default_factory=list)


def read_pairs(path: Path) -> list[Pair]:
    pairs = []
    for label, lines in _sections(path):
        for line in lines:
            if label not in LABELS or line.count(" | ") != 1:
                raise _unreadable(path, f"{line}, under {label}")
            pairs.append(Pair(label, *line.replace("\\n", "\n").split(" | ")))
    return pairs


def read_year(path: Path) -> Year:
    year = Year(path.stem.removeprefix("year_"))
    for heading, lines in _sections(path):
        if heading != "requests":
            start = datetime.fromisoformat(heading).replace(tzinfo=UTC)
            year.sessions.append((start, [_message(path, line) for line in lines]))
            continue
        for line in lines:
            sign, _, text = line.partition(" ")
            if sign == "?":
                year.requests.append(Request(text.replace("\\n", "\n")))
            elif sign == "+" and year.requests:
                year.requests[-1].needed.append(re.compile(text, re.IGNORECASE))
            elif sign == "-" and year.requests and text.count(" ~~ ") == 1:
                patterns = (re.compile(pattern, re.IGNORECASE) for pattern in text.split(" ~~ "))
                year.requests[-1].outdated.append(OutdatedFact(*patterns))
            else:
                raise _unreadable(path, line)
    return year


def read_voices(path: Path) -> list[VoiceCase]:
    cases = []
    for kind, lines in _sections(path):
        if kind not in VOICE_KINDS:
            raise _unreadable(path, f"# {kind}")
        cases.append(case := VoiceCase(kind))
        for line in lines:
            if line == "---":
                case.conversations.append([])
            elif line.startswith(("- ", "+ ")):
                markers = case.barred if line[0] == "-" else case.own
                markers.extend(filter(None, (marker.strip().casefold() for marker in line[2:].split(","))))
            else:
                case.conversations[-1].append(_message(path, line))
    return cases


def _sections(path: Path) -> list[tuple[str, list[str]]]:
    """Returns each heading of a file, with the lines under it."""
    if not path.is_file():
        raise SystemExit(f"{path} is missing. Name the folder of the sets with --sets.")
    sections: list[tuple[str, list[str]]] = []
    for line in filter(None, map(str.strip, path.read_text("utf-8").split("\n"))):
        if line.startswith("# "):
            sections.append((line[2:], []))
        elif sections:
            sections[-1][1].append(line)
        else:
            raise _unreadable(path, line)
    return sections


def _message(path: Path, line: str) -> dict[str, str]:
    if line[:2] not in _ROLES:
        raise _unreadable(path, line)
    return {"role": _ROLES[line[:2]], "content": line[2:].strip().replace("\\n", "\n")}


def _unreadable(path: Path, line: str) -> SystemExit:
    return SystemExit(f"{path} has a line that does not fit its format: {line}")
