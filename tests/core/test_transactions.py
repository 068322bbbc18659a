import pytest
from django.db import connection
from django.forms.models import model_to_dict

from memorybase.core.bulk import fetch
from memorybase.core.transactions import unsynced_transaction
from memorybase.memories.models import Memory
from tests.support.databases import ON_POSTGRES


def test_a_prepared_lookup_reads_what_the_orm_does(api, base):
    api.remember(base, "绿茶 100%s", tags=["a"], metadata={"n": [1.5]}, expires_at="2999-01-01T00:00:00.5Z")
    stored = Memory.objects.get()

    [found] = fetch(Memory, "id", stored.id)

    assert model_to_dict(found) == model_to_dict(stored)
    assert fetch(Memory, "row") == fetch(Memory, "key", "' OR 1=1 --") == []


def test_writes_wait_for_the_disk_again_after_a_search_log_that_failed(transactional_db):
    with pytest.raises(ZeroDivisionError), unsynced_transaction():
        raise ZeroDivisionError

    asked, waits = ("SHOW synchronous_commit", "on") if ON_POSTGRES else ("PRAGMA synchronous", 2)
    assert connection.cursor().execute(asked).fetchone() == (waits,)
