"""Stores memories that are already superseded or outdated, so that no model's verdict shapes a test."""

from itertools import pairwise
from uuid import uuid4

from tests.portability.helpers import imported


def timeline(*memories, link="superseded_by", **common):
    """Returns the rows of an import: one a year from 2020, each linked to the next."""
    rows = [
        {"id": str(uuid4()), "user_id": "ada", "created_at": f"{2020 + number}-06-01T00:00:00Z", **common}
        | (memory if isinstance(memory, dict) else {"content": memory})
        for number, memory in enumerate(memories)
    ]
    for earlier, later in pairwise(rows):
        earlier[link] = later["id"]
        if link == "superseded_by":
            earlier["state"] = "superseded"
    return [{"source": {"kind": "api"}, "version": 1, "confirmations": 0} | row for row in rows]


def store_timeline(api, base, *memories, **options):
    """Imports a `timeline`, and returns its ids."""
    rows = timeline(*memories, **options)
    imported(api, rows, base)
    assert base.memories.filter(id__in=[row["id"] for row in rows]).count() == len(rows)
    return [row["id"] for row in rows]
