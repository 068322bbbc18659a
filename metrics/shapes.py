"""The recall rate as JSON, for the API and the chart."""

from datetime import datetime

from typing_extensions import TypedDict

from metrics.recall import Tally


class Figures(TypedDict):
    recall_rate: float | None
    total_retrievals: int
    successful_retrievals: int
    empty_scope: int


class BucketBody(Figures):
    timestamp: str


class RecallBody(Figures):
    buckets: list[BucketBody]


def describe_tally(tally: Tally) -> Figures:
    return {
        "recall_rate": tally.rate,
        "total_retrievals": tally.total,
        "successful_retrievals": tally.successful,
        "empty_scope": tally.empty_scope,
    }


def describe_recall(buckets: dict[datetime, Tally]) -> RecallBody:
    return {
        **describe_tally(sum(buckets.values(), Tally())),
        "buckets": [
            {"timestamp": f"{start:%Y-%m-%dT%H:%M:%SZ}", **describe_tally(tally)}
            for start, tally in buckets.items()
        ],
    }
