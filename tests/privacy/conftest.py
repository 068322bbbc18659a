import pytest

from memorybase.bases import scrubbing
from tests.capture.conftest import llm, waits  # noqa: F401
from tests.hosted.conftest import mem0  # noqa: F401


@pytest.fixture
def base(make_base, settings, tmp_path):
    """In files that hold nothing of the tests before."""
    settings.UPLOAD_DIR = tmp_path
    scrubbing.scrub()
    return make_base(embedding="fast")
