"""A memory, taken apart."""

from dataclasses import dataclass
from enum import StrEnum

# Stored marks are made again when this rises. Raise it whenever a rule changes a gist or a topic.
EDITION = 2

HOME = "home"
EMPLOYER = "employer"
PREFERS = "prefers"
# The speaker of words that have no name in front.
USER = ""
ASSISTANT = "assistant"


class Relation(StrEnum):
    SAME = "same"
    REPLACES = "replaces"
    DOUBTFUL = "doubtful"
    UNRELATED = "unrelated"


@dataclass(frozen=True)
class Claim:
    """That someone's `topic`, which has one value at a time, has (or has not) this `value`.

    A claim that is not `firm` can raise a doubt, but neither replaces nor is replaced. One that is not
    `plain` shares its statement with something else that would be lost with it. A `vague` one gives way only
    to a claim that `moved`: one that tells of a change. A value that `may_be_person` stands where people
    also name their manager, as in "I work for Maria".
    """

    topic: str
    value: str = ""
    affirmed: bool = True
    firm: bool = True
    plain: bool = True
    moved: bool = False
    vague: bool = False
    is_name: bool = False
    may_be_person: bool = False


@dataclass(frozen=True)
class Reading:
    """`gist` is equal for two wordings of one thing. `implied` are the gists of what it says in passing.

    It is `personal` if `who` is its subject, and not only its speaker.
    """

    gist: str
    who: str
    claims: tuple[Claim, ...] = ()
    implied: tuple[str, ...] = ()
    personal: bool = False


@dataclass(frozen=True)
class Statement:
    """A sentence or a clause that stands alone. `label` is the speaker's name as it was written."""

    text: str
    label: str
    reading: Reading

    @property
    def covers(self) -> tuple[str, ...]:
        return self.reading.gist, *self.reading.implied

    @property
    def topics(self) -> tuple[str, ...]:
        return tuple(f"{self.reading.who}?{claim.topic}" for claim in self.reading.claims)
