from tests.conftest import mem0  # noqa: F401
from tests.privacy.conftest import base  # noqa: F401
