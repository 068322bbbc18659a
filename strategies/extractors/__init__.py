"""The built-in extractors, which need no LLM."""

from collections.abc import Callable

from strategies.conversation import Brief, Extraction
from strategies.extractors import statements, summary

_EXTRACTORS: dict[str, Callable[[Brief], Extraction]] = {
    "custom-prompt": statements.on_subject,
    "user-preferences": statements.preferences,
    "facts": statements.facts,
    "summarization": summary.summarise,
}


def extract(strategy_type: str, brief: Brief) -> Extraction:
    if strategy_type not in _EXTRACTORS:
        raise ValueError(
            f"There is no extractor for {strategy_type!r}. Use one of: {', '.join(_EXTRACTORS)}."
        )
    return _EXTRACTORS[strategy_type](brief)
