"""Sets of strategies that a new base can start from."""

from dataclasses import dataclass

from django.utils.translation import gettext_noop

from strategies.models import StrategyType


@dataclass(frozen=True)
class Template:
    """A named set of strategies. Each is given as its type, and its prompt if it takes one."""

    id: str
    name: str
    description: str
    strategies: tuple[tuple[StrategyType, str | None], ...]


_FACTS = (StrategyType.FACTS, None)
_PREFERENCES = (StrategyType.USER_PREFERENCES, None)
_SUMMARIES = (StrategyType.SUMMARIZATION, None)


def _about(subject: str) -> tuple[StrategyType, str]:
    return StrategyType.CUSTOM_PROMPT, subject


TEMPLATES = {
    template.id: template
    for template in (
        Template(
            "personal-assistant",
            gettext_noop("Personal assistant"),
            gettext_noop("Who the user is, what they like, and what they have planned."),
            (_FACTS, _PREFERENCES, _about("Appointments, birthdays, trips, deadlines and other plans.")),
        ),
        Template(
            "customer-support",
            gettext_noop("Customer support"),
            gettext_noop(
                "Each customer's orders and problems, how they like to be served, and how each contact ended."
            ),
            (
                _FACTS,
                _PREFERENCES,
                _SUMMARIES,
                _about("Orders, deliveries, refunds, billing and product faults."),
            ),
        ),
        Template(
            "coding-agent",
            gettext_noop("Coding agent"),
            gettext_noop(
                "A project's stack, conventions and decisions, and how its developer likes to work."
            ),
            (
                _FACTS,
                _PREFERENCES,
                _about(
                    "Code conventions, architecture decisions, libraries, build and test commands, and bugs."
                ),
            ),
        ),
        Template(
            "research-notes",
            gettext_noop("Research notes"),
            gettext_noop("Findings with their sources, and a summary of each discussion."),
            (
                _FACTS,
                _SUMMARIES,
                _about("Research findings, hypotheses, methods, experiments, papers and data."),
            ),
        ),
    )
}
