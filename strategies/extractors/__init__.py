"""The built-in extractors, which need no LLM."""

from collections.abc import Callable
from dataclasses import replace

from strategies.conversation import Brief, Extraction
from strategies.extractors import statements, summary

_EXTRACTORS: dict[str, Callable[[Brief], Extraction]] = {
    "custom-prompt": statements.on_subject,
    "user-preferences": statements.preferences,
    "facts": statements.facts,
    "summarization": summary.summarise,
}


def extract(strategy_type: str, brief: Brief) -> Extraction:
    """A prompt is a custom-prompt strategy's subject. To any other strategy it gives rules."""
    if strategy_type not in _EXTRACTORS:
        raise ValueError(
            f"There is no extractor for {strategy_type!r}. Use one of: {', '.join(_EXTRACTORS)}."
        )
    if strategy_type != "custom-prompt" and brief.prompt:
        brief = replace(brief, prompt=None, rules=brief.prompt)
    return _EXTRACTORS[strategy_type](brief)
