from tests.privacy.conftest import base, llm, mem0, waits  # noqa: F401
