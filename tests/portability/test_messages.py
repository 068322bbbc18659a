"""What an import says is still a Message once it has been stored, so that a page can translate it."""

import json

import pytest

from memorybase.accounts.caller import Caller
from memorybase.core.messages import Message
from memorybase.jobs.models import Job
from memorybase.jobs.worker import run_job
from memorybase.portability.imports.results import job_for_display
from tests.portability.helpers import downloaded, import_job, worked
from tests.support.agent import ok

TABLE = (
    b"content,user_id,created_at,importance\n"
    b"Likes tea,ada\n"
    b"Late,bob,some Monday,\n"
    b",bob,2026-01-01,\n"
    b"Nobody's,,,\n"
    b"Long," + b"x" * 1000 + b",,\n"
)


def displayed(job):
    stored = Job.objects.get(id=job["id"])
    return job_for_display(stored, Caller(stored.account_id))


def test_warnings_and_errors_survive_a_checkpoint(api, base, cut_off):
    job = ok(api.upload(f"bases/{base.id}/import/", TABLE))
    cut_off(job["id"], after=2)
    run_job(job["id"])

    result = displayed(job).result

    assert (len(result["warnings"]), len(result["errors"])) == (2, 3)
    said = [*result["warnings"]]
    said += [error[name] for error in result["errors"] for name in ("position", "detail")]
    assert [text for text in said if not isinstance(text, Message)] == []


def test_the_download_of_rejected_rows_is_plain_english(api, base):
    job = import_job(api, TABLE, base)

    first = downloaded(api.get(f"jobs/{job['id']}/rejected/")).decode().splitlines()[0]

    cause = "created_at: 'some Monday' is not a date. Write it as 2026-03-01 or 2026-03-01 09:30."
    row = {"content": "Late", "user_id": "bob", "created_at": "some Monday", "importance": ""}
    line = {"number": 2, "position": "row 3", "cause": cause, "fields": {"row": [cause]}, "row": row}
    assert first == json.dumps(line)


@pytest.mark.parametrize("dry_run", ["true", "false"])
def test_a_redacted_cause_is_still_a_message_and_keeps_nothing_of_the_secret(api, make_base, dry_run):
    base = make_base(embedding="fast", sensitive_data="redact")
    data = b"content,created_at\nLikes tea,\nPays by card,4111 1111 1111 1111\n"

    job = import_job(api, data, base, dry_run=dry_run)

    assert isinstance(displayed(job).result["errors"][0]["detail"], Message)
    assert "4111" not in Job.objects.get(id=job["id"]).rejections.get().lines


def test_a_redacted_failure_is_still_a_message(api, base):
    detail = displayed(import_job(api, b"ada@example.com,Tromso\nbob@example.com,Oslo\n", base)).error[
        "detail"
    ]

    assert isinstance(detail, Message) and "ada@" not in repr(vars(detail))


def test_the_reasons_of_an_undo_are_messages(api):
    job = import_job(api, ["Likes tea"])
    api.post(f"bases/{job['result']['base']}/memories/", {"content": "Has a cat"})

    (kept,) = displayed(worked(api, api.post(f"jobs/{job['id']}/undo/"))).result["reasons"]

    assert kept["reason"] == "It is not empty: it has memories."
    assert isinstance(kept["reason"].params["parts"], Message)
