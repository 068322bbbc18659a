"""What a check says."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from django.utils import timezone
from django.utils.timesince import timesince

from memorybase import limits


class Level(StrEnum):
    OK = "ok"
    OFF = "off"
    SKIPPED = "skipped"
    WARNING = "warning"
    FAULT = "fault"


@dataclass(frozen=True)
class Finding:
    """A warning or a fault has a remedy. Commands in it stand between backticks."""

    level: Level
    detail: str
    remedy: str = ""


def ago(moment: datetime) -> str:
    seconds = max(int((timezone.now() - moment).total_seconds()), 0)
    return f"{seconds} s ago" if seconds < 120 else f"{timesince(moment, depth=1)} ago".replace("\xa0", " ")


def size(count: int) -> str:
    return f"{count / limits.GIB:,.1f} GiB" if count >= limits.GIB else f"{count / limits.MIB:,.1f} MiB"
