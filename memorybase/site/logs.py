"""Filters for the server's log."""

import logging


def explain_refused_host(record: logging.LogRecord) -> bool:
    """Django's line names its own setting, and brings a traceback."""
    record.msg = record.getMessage().replace(" ALLOWED_HOSTS", " MEMORYBASE_ALLOWED_HOSTS")
    record.args = record.exc_info = None
    return True
