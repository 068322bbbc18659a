"""With TEST_DATABASE=postgresql, the tests that touch storage run on a PostgreSQL of their own.

PYTEST_DONT_REWRITE: the settings import this before pytest loads it.
"""

import atexit
import os
from functools import cache

import pytest

from tools.services import UNSAFE, Postgres

VENDOR = os.environ.get("TEST_DATABASE") or "sqlite"
ON_POSTGRES = VENDOR == "postgresql"
_STORAGE = {"db", "transactional_db", "make_server", "make_module_server", "served", "stack", "postgres"}
# These are slow, and are about a browser, a client or a connection. Other tests make the same queries.
_ABOUT_CLIENTS = {
    "test_accessibility.py",
    "test_bridge.py",
    "test_browser.py",
    "test_llm_providers.py",
    "test_real_clients.py",
    "test_scripts.py",
    "test_slow_clients.py",
    "test_snippets.py",
}


@cache
def cluster():
    started = Postgres(UNSAFE).start()
    atexit.register(started.close)
    return started


@pytest.fixture
def postgres():
    """For a test that is marked `only_on("postgresql")`."""
    return cluster()


@pytest.fixture(scope="session", autouse=True)
def quick_flush():
    """Django's way to empty the database after each test takes longer than most tests do."""
    from django.db.backends.postgresql.operations import DatabaseOperations

    def delete(self, style, tables, **options):
        return ["; ".join(f'DELETE FROM "{table}"' for table in tables)]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DatabaseOperations, "sql_flush", delete)
        # It would make Django's permissions again, which nothing here uses.
        patch.setattr("django.core.management.commands.flush.emit_post_migrate_signal", lambda *_: None)
        yield


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "only_on(vendor): the test is about one database, sqlite or postgresql"
    )


def _belongs(item):
    if marker := item.get_closest_marker("only_on"):
        return marker.args[0] == VENDOR
    uses_storage = not _STORAGE.isdisjoint(item.fixturenames) and item.path.name not in _ABOUT_CLIENTS
    return not ON_POSTGRES or uses_storage


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not _belongs(item)])
    items[:] = filter(_belongs, items)
