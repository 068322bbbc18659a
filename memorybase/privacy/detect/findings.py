"""A sensitive span, and the rule for spans that overlap."""

from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from memorybase.privacy.kinds import CONFIDENTIAL_KINDS, Kind


class Finding(NamedTuple):
    start: int
    end: int
    kind: Kind


_START = attrgetter("start")


def settle(found: list[Finding]) -> list[Finding]:
    """Covers the same characters with no overlap. A restricted span keeps what no confidential one takes."""
    found = sorted(found, key=_START)
    confidential = _joined([finding for finding in found if finding.kind in CONFIDENTIAL_KINDS])
    restricted = _joined([finding for finding in found if finding.kind not in CONFIDENTIAL_KINDS])
    return sorted([*confidential, *_outside(restricted, confidential)], key=_START)


def _joined(found: list[Finding]) -> list[Finding]:
    joined: list[Finding] = []
    for finding in found:
        if not joined or finding.start >= joined[-1].end:
            joined.append(finding)
        elif finding.end > (last := joined[-1]).end:
            longer = finding if finding.end - finding.start > last.end - last.start else last
            joined[-1] = Finding(last.start, finding.end, longer.kind)
    return joined


def _outside(found: list[Finding], taken: list[Finding]) -> Iterator[Finding]:
    index = 0
    for start, end, kind in found:
        while index < len(taken) and taken[index].start < end:
            if taken[index].start > start:
                yield Finding(start, taken[index].start, kind)
            start = max(start, taken[index].end)
            if start > end:
                break
            index += 1
        if start < end:
            yield Finding(start, end, kind)
