import pytest

from memorybase.privacy import vacuum


@pytest.fixture
def base(make_base, settings, tmp_path):
    """In files that hold nothing of the tests before."""
    settings.UPLOAD_DIR = tmp_path
    vacuum.scrub()
    return make_base(embedding="fast")
