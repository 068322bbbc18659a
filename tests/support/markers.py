"""Marks each test by the fixtures that it uses. `make test-quick` runs the tests that get none of the marks.

A fixture counts however it is reached, also through another fixture. A test that is slow for a reason of its
own can be given `@pytest.mark.slow` by hand.
"""

import pytest

# Each marker: what it means, and the fixtures that bring it.
_MARKERS = {
    "server": (
        "it starts a server or a Redis",
        {"make_server", "make_module_server", "shared_server", "site", "small_server", "stack", "tls_redis"},
    ),
    "browser": ("it drives Chromium", {"browse", "page"}),
    "slow": (
        "it renders pages, holds conversations, waits for a worker or fills a whole base",
        {"visitor", "chat", "worker", "full", "paths", "planted", "stock"},
    ),
}


def pytest_configure(config):
    for name, (meaning, _) in _MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


def pytest_itemcollected(item):
    for name, (_, fixtures) in _MARKERS.items():
        if not fixtures.isdisjoint(item.fixturenames):
            item.add_marker(name)
