"""Instructions that hold for every strategy: what is never to be kept, and what alone is."""

import re
from collections.abc import Iterator
from dataclasses import replace

from strategies.conversation import Brief, Skipped, gettext_noop
from strategies.extractors.lines import Line, read
from strategies.extractors.subject import subject_of

_RULED_OUT = gettext_noop("The custom instructions rule it out.")
_KEEP = r"(?:extract|store|keep|remember|save|capture|record|track|retain|include|focus on)"
# "Only write in English" is about the wording, and must not be taken for the one subject to keep.
_LIMITS = re.compile(
    rf"\b(?:only {_KEEP}|{_KEEP} only|focus only|{_KEEP}\b[^.\n]{{1,200}} only(?=[.:]|$))"
    "|[只仅](?:提取|记|保)",
    re.I | re.M,
)


def admitted(brief: Brief) -> Iterator[Line | Skipped]:
    """The conversation as `read` gives it, with the lines that the brief's rules forbid as skipped."""
    if not brief.rules:
        yield from read(brief)
        return
    subject = subject_of(brief.rules, brief.embed)
    if not _LIMITS.search(brief.rules):
        subject = replace(subject, wanted=[])
    for item in read(brief):
        yield Skipped(item.text, _RULED_OUT) if isinstance(item, Line) and not subject.covers(item) else item
