"""Sets Django up, for a benchmark that calls the project's code itself."""

import os
import tempfile

import django

_scratch = tempfile.TemporaryDirectory(prefix="memorybase-benchmark-")


def set_up_django() -> str:
    """Sets Django up on a scratch data folder, and returns that. The settings switch mem0's telemetry off."""
    os.environ.update(MEMORYBASE_DATA_DIR=_scratch.name, DJANGO_SETTINGS_MODULE="memorybase.site.settings")
    django.setup()
    return _scratch.name
