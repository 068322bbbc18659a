"""Ctrl-C may reach `memorybase import` at any moment, also in the middle of a query."""

import pytest
from django.core.management import call_command
from django.db import connection

from memorybase.jobs import queue, worker
from memorybase.jobs.models import Job


@pytest.mark.only_on("postgresql")
def test_an_interrupt_in_the_middle_of_a_query_still_cancels_the_import(base, tmp_path, monkeypatch):
    def interrupted(job, seconds):
        connection.connection.pgconn.send_query(b"SELECT 1")
        raise KeyboardInterrupt

    monkeypatch.setattr(worker, "run_job", lambda job_id: None)
    monkeypatch.setattr(queue, "wait", interrupted)
    (tmp_path / "rows.json").write_text('[{"content": "Likes tea"}]')

    with pytest.raises(KeyboardInterrupt):
        call_command("import", str(base.id), str(tmp_path / "rows.json"))

    assert Job.objects.get(kind="import").state == Job.State.CANCELLED
