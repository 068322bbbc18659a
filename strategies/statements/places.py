"""How large a place is. Someone can live in Berlin and in Germany, but not in Berlin and in Lisbon."""

from enum import Enum, auto
from functools import cache
from pathlib import Path

from strategies.conversation import Embed

_LONGEST_NAME = 12
_PLACES = ("a city", "a small town", "a village in Europe", "a town in America", "a city in Asia or Africa")
_OTHER_THINGS = (
    "software",
    "a programming language",
    "a database",
    "an app",
    "a company",
    "a bank",
    "a phone",
    "a department at work",
    "a subscription plan",
    "a day of the week",
)


class Size(Enum):
    CONTINENT = auto()
    COUNTRY = auto()
    REGION = auto()
    TOWN = auto()
    DISTRICT = auto()


@cache
def _known() -> dict[str, tuple[str, Size]]:
    """Each name, with the place's usual name and its size. In the file, `=` joins the names of one place."""
    known = {}
    for section in Path(__file__).with_name("places.txt").read_text("utf-8").split("# ")[1:]:
        size, *places = section.split()
        for place in places:
            names = place.replace("_", " ").split("=")
            known.update(dict.fromkeys(names, (names[0], Size[size])))
    return known


def usual_name(place: str) -> str:
    return _known()[place][0] if place in _known() else place


def size_of(place: str) -> Size | None:
    """By the longest known name that it starts with: Portland, Oregon is a town."""
    words = place.split()
    starts = [" ".join(words[:count]) for count in range(len(words), 0, -1)]
    if not place.isascii():
        if place.endswith(("区", "路", "街", "号", "村", "附近")):
            return Size.DISTRICT
        starts += [place[:count] for count in range(_LONGEST_NAME, 1, -1)]
    return next((_known()[start][1] for start in starts if start in _known()), None)


def is_place(name: str, embed: Embed) -> bool:
    """People also move to Postgres, and to Marketing."""
    if size_of(name) or not name.isascii():
        return True
    vector = embed(name)
    place, other = (max(float(vector @ embed(kind)) for kind in kinds) for kinds in (_PLACES, _OTHER_THINGS))
    return place > other
