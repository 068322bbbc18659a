def briefly(value):
    """A test's id. An archive's bytes hold the time, and all workers must collect the same ids."""
    return "bytes" if isinstance(value, bytes) else repr(value)[:40]
