import pytest
from django.db import connection

from memorybase.core.transactions import unsynced_transaction
from tests.support.databases import ON_POSTGRES


def test_writes_wait_for_the_disk_again_after_a_search_log_that_failed(transactional_db):
    with pytest.raises(ZeroDivisionError), unsynced_transaction():
        raise ZeroDivisionError

    asked, waits = ("SHOW synchronous_commit", "on") if ON_POSTGRES else ("PRAGMA synchronous", 2)
    assert connection.cursor().execute(asked).fetchone() == (waits,)
