"""What a new table with users' data must not forget."""

from django.apps import apps

from memorybase.core.inputs import ScopedInput
from memorybase.erasure.tables import RECEIPT_NAMES, TABLES


def models_with(column):
    return {m._meta.label for m in apps.get_models() if column in [field.name for field in m._meta.fields]}


def test_every_table_that_names_a_user_is_erased_or_has_a_reason(make_base):
    base = make_base()
    erased = {table.rows(base, ScopedInput(user_id="ada")).model._meta.label for table in TABLES}

    # Keys are revoked, which has tests of its own.
    assert models_with("user_id") - erased == {"access.ApiKey"}


def test_a_table_that_names_a_user_names_an_agent_too():
    """An erasure, an export and the audit log each read both ids."""
    assert models_with("user_id") - models_with("agent_id") == set()


def test_a_receipt_counts_every_table_that_is_erased():
    # An event of mem0's protocol is only a record of a job, and a seen message only digests.
    assert {table.label for table in TABLES} - RECEIPT_NAMES.keys() == {
        "compat.Event",
        "memories.SeenMessage",
    }
