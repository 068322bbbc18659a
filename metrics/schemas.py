"""The recall rate as JSON, for the API and the chart."""

from datetime import datetime

from typing_extensions import TypedDict

from metrics.recall import RecallCounts


class RecallFigures(TypedDict):
    recall_rate: float | None
    total_retrievals: int
    successful_retrievals: int
    empty_scope: int


class BucketBody(RecallFigures):
    timestamp: str


class RecallBody(RecallFigures):
    buckets: list[BucketBody]


def serialize_counts(tally: RecallCounts) -> RecallFigures:
    return {
        "recall_rate": tally.rate,
        "total_retrievals": tally.total,
        "successful_retrievals": tally.successful,
        "empty_scope": tally.empty_scope,
    }


def serialize_recall(buckets: dict[datetime, RecallCounts]) -> RecallBody:
    return {
        **serialize_counts(sum(buckets.values(), RecallCounts())),
        "buckets": [
            {"timestamp": f"{start:%Y-%m-%dT%H:%M:%SZ}", **serialize_counts(tally)}
            for start, tally in buckets.items()
        ],
    }
