"""Puts recalled text into a prompt as data. With no `<` of its own, it cannot close or open a section."""

from collections.abc import Iterable

from memorybase.privacy.inspection import clean_cut


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: clean_cut(text, most - 1)] + "…"


def entry(text: str) -> str:
    """One item of a section. Its later lines are indented, so that none can pass for another item."""
    return "- " + "\n  ".join(text.replace("<", "&lt;").splitlines()) + "\n"


def section(name: str, entries: Iterable[str]) -> str:
    return f"\n\n<{name}>\n{''.join(entries)}</{name}>"
