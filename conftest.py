"""Plugins and fixtures for every test. Those that need the database are in tests/conftest.py."""

pytest_plugins = [
    "tests.support.databases",
    "tests.support.markers",
    "tests.support.no_skips",
    "tests.support.speedups",
    "tests.support.server",
    "tests.support.served",
]
