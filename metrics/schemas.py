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


def _serialize_counts(counts: RecallCounts) -> RecallFigures:
    return {
        "recall_rate": counts.rate,
        "total_retrievals": counts.total,
        "successful_retrievals": counts.successful,
        "empty_scope": counts.empty_scope,
    }


def serialize_recall(buckets: dict[datetime, RecallCounts]) -> RecallBody:
    return {
        **_serialize_counts(sum(buckets.values(), RecallCounts())),
        "buckets": [
            {"timestamp": f"{start:%Y-%m-%dT%H:%M:%SZ}", **_serialize_counts(counts)}
            for start, counts in buckets.items()
        ],
    }
