"""Marks each test by the fixtures that it uses. `make test-quick` runs those that get no mark here.

A fixture counts however it is reached, also through another fixture. A test that is slow for a reason of its
own can carry `@pytest.mark.slow`. Hypothesis marks its tests itself, and they are left out too.
"""

# Each marker: what it means, and the fixtures that bring it.
_MARKERS = {
    "server": (
        "it starts a server or a Redis",
        {"make_server", "make_module_server", "shared_server", "site", "small_server", "stack", "tls_redis"},
    ),
    "browser": ("it drives Chromium", {"browse", "page"}),
    "slow": (
        "its kind of test is slow on average",
        {
            # They render pages, hold conversations, wait for a worker or keep mem0's service in step.
            *("visitor", "chat", "worker", "mem0"),
            # They fill a whole base.
            *("full", "paths", "planted", "stock"),
            # Most tests with files of their own run programs, or compact the database.
            "tmp_path",
        },
    ),
}


def pytest_configure(config):
    for name, (meaning, _) in _MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


def pytest_itemcollected(item):
    for name, (_, fixtures) in _MARKERS.items():
        if not fixtures.isdisjoint(item.fixturenames):
            item.add_marker(name)
