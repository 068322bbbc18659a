pytest_plugins = ["tests.databases", "tests.no_skips", "tests.quick", "tests.server"]
