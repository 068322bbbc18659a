"""A `Message` stays one through storage and redaction, and never keeps what was redacted."""

import json

import pytest

from memorybase.core.messages import Message, joined, to_json
from memorybase.jobs.models import Job
from memorybase.privacy.redaction import redact
from memorybase.privacy.sensitivity import ALL_KINDS
from tests.support.traces import CARD


def test_a_message_is_read_back_with_its_code_and_parameters(owner):
    detail = joined([Message("Line {line:,} is empty.", line=1200), Message("Try again.")])
    job = Job.objects.create(account=owner, kind="import", result=[detail], checkpoint=detail)
    Job.objects.update(error={"detail": detail})

    job.refresh_from_db()

    assert [to_json(each) for each in (job.result[0], job.checkpoint, job.error["detail"])] == [
        to_json(detail)
    ] * 3


def test_a_message_is_read_back_from_a_column_that_is_not_encrypted():
    field, value = Job._meta.get_field("result"), {"warning": Message("Line {line} is empty.", line=3)}

    column = field.get_db_prep_value(field.to_stored(value, None).value, None)

    assert to_json(field.from_db_value(column, None, None)) == to_json(value)


def test_a_redacted_message_can_still_be_translated():
    message = joined([Message("Cannot read {value}.", value=CARD), Message("Try again.")])

    clean = redact(message, ALL_KINDS)

    assert to_json(clean) == to_json(
        joined([Message("Cannot read {value}.", value="[CARD]"), Message("Try again.")])
    )


@pytest.mark.parametrize(
    ("message", "secret"),
    [
        (Message("The password is {value}.", value="Zq1pass99"), "Zq1pass99"),
        (Message("Use {first} {rest}.", first=CARD[:9], rest=CARD[10:]), CARD[:9]),
        (Message("Use {number:d}.", number=4111111111111111), "4111111111111111"),
    ],
)
def test_a_redacted_message_keeps_no_secret_in_its_parameters(message, secret):
    clean = redact(message, ALL_KINDS)

    assert clean == redact(str(message), ALL_KINDS)
    assert secret not in json.dumps(to_json(clean))
