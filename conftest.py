pytest_plugins = [
    "tests.support.databases",
    "tests.support.no_skips",
    "tests.support.speedups",
    "tests.support.server",
]
