pytest_plugins = ["tests.no_skips", "tests.server"]


def pytest_make_parametrize_id(val, argname):
    """An archive's bytes hold the time, and the workers must all collect the same names."""
    return argname if isinstance(val, bytes) else None
